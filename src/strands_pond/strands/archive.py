"""A context manager's archive. Where it is kept only in memory, it is saved with its agent."""

from typing import Any

from ..clients.shared.fields import Json
from ..clients.strands import slots
from ..log import REMOVED, Record, View, codec, value_of
from ..system.threads import finish
from .internals import archived_bytes

Entries = dict[str, Any]
"""The archive's own bytes objects by key, which take no more memory and are equal at a glance."""


def restore(archive: Any, view: View, agent_id: str, inline: Json) -> Entries:
    """Fill the archive, and give the entries that are saved with the agent. `inline` ones are only in a snapshot."""
    names = view.names(agent_id, slots.ARCHIVE)
    saved = {name.removeprefix(slots.ARCHIVE): value_of(view, agent_id, name) for name in names}

    async def load() -> Entries:
        await archive.load_snapshot({**inline, **saved})
        return {key: await archived_bytes(archive, key) for key in saved}

    return finish(load())


def redact(archive: Any, messages: list[Any]) -> None:
    """Replace what the archive has of these messages by what they now say."""
    for message in messages:
        finish(archive.redact_message(message, archive.owner_ids_of(message)))


def changes(archive: Any, agent_id: str, saved: Entries, thorough: bool) -> tuple[Entries, list[Record]]:
    """The entries now, and the records that save them. Only with `thorough` is a known key read again."""

    async def read() -> Entries:
        return {
            key: await archived_bytes(archive, key) if thorough or key not in saved else saved[key]
            for key in await archive.list()
        }

    entries = finish(read())
    records = [Record(agent_id, slots.ARCHIVE + key, REMOVED) for key in saved.keys() - entries.keys()]
    for key, data in entries.items():
        if data != saved.get(key):
            body = REMOVED if data is None else codec.encode(codec.parse_input(data), "The archive")
            records.append(Record(agent_id, slots.ARCHIVE + key, body))
    return entries, records
