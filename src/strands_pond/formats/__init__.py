"""Each client's records, read into the canonical model and written out of it. Formats know no backend."""

from collections.abc import Callable

from ..errors import UnsupportedError
from ..log import CANONICAL, INHERITED, INJECTED, REPEAT, Record
from ..model import Message
from . import canonical, claude, codex, opencode, strands
from .base import Format

FORMATS: dict[str, Format] = {module.SOURCE: module for module in (strands, claude, codex, opencode)}

_READERS: dict[str, Callable[[Record], Message | None]] = {
    **{source: module.read for source, module in FORMATS.items()},
    CANONICAL: canonical.read,
}


def read(format_name: str, record: Record) -> Message | None:
    """What a record says, or None if it is bookkeeping."""
    if format_name not in _READERS:
        raise UnsupportedError(f"This version cannot read {format_name!r} sessions. Upgrade strands-pond.")
    message = None if record.marks & REPEAT or not record.body else _READERS[format_name](record)
    if message:
        message.id, message.stream = record.message_id, record.stream
        message.inherited = bool(record.marks & INHERITED)
        if record.marks & INJECTED:
            for part in message.parts:
                part.injected = True
    return message
