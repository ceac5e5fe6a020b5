"""A stored session, whichever version of opencode wrote it.

Each entry is a message, as in opencode's export. An entry is never removed: what opencode has since deleted is listed
in a value. So one session may hold messages of both versions, of which only one version's still stand.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec.structs import replace

from ...log import MAIN, Record, View, value_of
from ...model import Message
from ..shared.fields import Json, as_object, count, obj, object_in, objects, text
from . import version1, version2

SOURCE = "opencode"

INFO = "info"
"""The value that holds the session's own `info`."""

DELETED = "deleted"
"""The value that names each deleted entry by its position, and each deleted part by its id.

With each is the number of entries that there were when it was found to be gone.
"""


def version_of(message: Json) -> int:
    return 1 if "info" in message or "parts" in message else 2


def fields_of(message: Json) -> Json:
    """Where a message has its id and times."""
    return obj(message, "info") if version_of(message) == 1 else message


def id_of(message: Json) -> str:
    return text(fields_of(message), "id")


def created(holder: Json) -> int:
    """When a message was first written, in milliseconds. It is the same in every copy that opencode makes."""
    return count(obj(fields_of(holder), "time"), "created")


def folder_of(session: Json) -> str | None:
    return text(session, "directory") or text(obj(session, "location"), "directory") or None


def session_in(view: View | None) -> Json:
    return as_object(value_of(view, MAIN, INFO)) if view else {}


def deleted_in(view: View | None) -> dict[str, Any]:
    return as_object(value_of(view, MAIN, DELETED)) if view else {}


def read(message: Json) -> Message | None:
    return version1.read(message) if version_of(message) == 1 else version2.read(message)


def context(messages: dict[str, Json]) -> list[Message]:
    """What opencode sends its model, given the messages that stand."""
    send = version1.context if version_in(messages.values()) == 1 else version2.context
    ids = list(messages)
    return [replace(message, id=ids[number]) for number, message in send(list(messages.values()))]


def version_in(messages: Iterable[Json]) -> int:
    """That of the first that has an id. Anything may be among them, and is kept."""
    return next((version_of(message) for message in messages if id_of(message)), 1)


def standing(view: View, before: Record | None) -> dict[str, Json]:
    """The messages that were not undone, now or when that record was written, by the ids of their records."""
    stop = before.position if before else view.end(MAIN)
    deleted = deleted_in(view)
    gone = {name for name in deleted if count(deleted, name) <= stop}
    records = (record for record in view.entries(MAIN, stop=stop) if record.message_id not in gone)
    messages = {record.message_id: object_in(record) for record in records}
    for message in messages.values():
        if gone and isinstance(parts := message.get("parts"), list):
            message["parts"] = [part for part in parts if text(as_object(part), "id") not in gone]
    if version_in(messages.values()) == 1 and all(map(created, messages.values())):
        # That is opencode's order. A row that could not be read at first has a later entry.
        messages = dict(sorted(messages.items(), key=lambda item: created(item[1])))
    return messages if before else dict(_until(obj(session_in(view), "revert"), messages))


def _until(revert: Json, messages: dict[str, Json]) -> Iterator[tuple[str, Json]]:
    """opencode only notes an undo, and deletes what was undone at the next prompt."""
    for name, message in messages.items():
        if revert and id_of(message) == revert.get("messageID"):
            parts = objects(message, "parts")
            if (part_id := text(revert, "partID")) in (ids := [part.get("id") for part in parts]):
                yield name, {**message, "parts": parts[: ids.index(part_id)]}
            return
        yield name, message
