"""Large tool results that a client keeps among a project's loose values, under keys that name only the call."""

from collections.abc import Collection

from .. import clients
from ..clients.base import Client
from ..log import LOOSE, MAIN, REMOVED, Change, Key, Record, View, backwards, codec, skimmed
from .writer import Writer


def calls_in(view: View | None, client: Client) -> dict[str, str]:
    """The id of the call that each loose value is a result of, if it is one."""
    if view is None or client.offloaded_call is None:
        return {}
    return {name: call for name in view.names(MAIN) if (call := client.offloaded_call(name))}


def call_ids(view: View) -> set[str]:
    """The calls that a session has made or answered."""
    messages = (clients.read(view.head.format, record) for record in backwards(skimmed(view)))
    return {part.call_id for message in messages if message for part in message.parts} - {""}


def remove(writer: Writer, client: Client, project: str, calls: Collection[str]) -> None:
    def plan(view: View | None) -> Change | None:
        names = [name for name, call in calls_in(view, client).items() if call in calls]
        if view is None or not names:
            return None
        info = view.head.info
        if info.imported:
            # The folder that they were imported from still has them.
            info = info.but(deleted=[*info.deleted, *map(codec.digest, names)])
        return Change([Record(MAIN, name, REMOVED) for name in names], info, purge=True)

    if calls and client.offloaded_call:
        writer.write(Key(project, LOOSE), plan)
