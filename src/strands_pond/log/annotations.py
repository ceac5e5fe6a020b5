"""What an application has noted on a message, such as feedback. Each message's notes are one value of its session."""

from typing import Any, Final

from . import codec
from .records import MAIN, Record
from .views import View, value_of

PREFIX: Final = "annotations/"
"""Then the message's id."""


def of(view: View, entry: Record) -> dict[str, Any]:
    annotations: dict[str, Any] = value_of(view, MAIN, PREFIX + entry.message_id, {})
    return annotations


def record(entry: Record, annotations: dict[str, Any]) -> Record:
    return Record(MAIN, PREFIX + entry.message_id, codec.encode(annotations))


def are_in(record: Record) -> bool:
    return isinstance(record.slot, str) and record.stream == MAIN and record.slot.startswith(PREFIX)
