"""Strands as a format: reading its records, and writing sessions for it."""

import re
from pathlib import Path

from ... import clock, codec
from ...log import INJECTED, MAIN, Record, View, value_of
from ...model import Message, Part
from ..base import Target
from ..claude import new_id
from ..fields import IMAGE_TYPES, as_object
from . import agent, slots
from .agent import Placed
from .messages import from_turn, to_message
from .slots import SOURCE

__all__ = ["FILE_TYPES", "SOURCE", "branch", "context", "files", "new_id", "read", "write"]

FILE_TYPES = IMAGE_TYPES | {"application/pdf"}

_EXTENSION = re.compile(r"\.\w+$")


def read(record: Record) -> Message | None:
    if isinstance(record.slot, str):
        return _stored_value(record.slot, record.body) if record.slot.startswith(slots.STORAGE) else None
    stored, created_at, _ = codec.decode(record.body)
    message = to_message(as_object(stored))
    message.created_at = clock.parse(created_at)
    return message


def context(view: View, stream: str, before: Record | None) -> list[Message]:
    window, saved = _window(view, stream, before)
    summary = [saved.summary] if saved and saved.summary and not saved.is_exact else []
    return [to_message(message) for message in (*summary, *(placed.message for placed in window))]


def write(turns: list[Message], target: Target) -> list[Record]:
    records = [Record(target.agent_id, name, codec.encode({})) for name in (slots.STATE, slots.INTERNALS)]
    for position, turn in enumerate(turns):
        assert turn.created_at is not None
        message = from_turn(turn, new_id(f"{target.session_id}/{position}"))
        records.append(slots.entry(target.agent_id, position, message, turn.created_at.isoformat()))
    return records


def branch(view: View, before: Record | None, target: Target) -> list[Record]:
    """Each agent's messages up to that point, with its state as it is now."""
    records = [
        record for name in view.names(MAIN, slots.MULTI_AGENT) if not before and (record := view.get(MAIN, name))
    ]
    for stream in filter(None, view.streams()):
        later = (record for record in view.entries(stream) if before and record.seq >= before.seq)
        cut = next(later, None)
        window, saved = _window(view, stream, cut)
        kept = {placed.position for placed in window}
        entries = [record for record in view.entries(stream) if not cut or record.seq < cut.seq or record.slot in kept]
        current = saved or agent.load(view, stream)
        internals = saved.internals if saved else {}
        if cut:
            # An interrupt, or a server's response id, belongs to the turns that are being left behind.
            internals = {name: internals[name] for name in (agent.MANAGER_STATE, agent.COUNTED) if name in internals}
        values = {
            slots.STATE: current.state if current else {},
            slots.INTERNALS: internals,
            slots.GAPS: slots.gaps_in(record.position for record in entries),
            slots.WINDOW: {
                "ranges": slots.ranges_of(placed.position for placed in window),
                "tail": entries[-1].position + 1 if entries else 0,
                "removed": saved.removed if saved else 0,
                "summarized": bool(saved and saved.is_exact and saved.summary),
            },
            **{f"{slots.EDIT}{placed.position}": placed.message for placed in window if placed.edited},
            **{name: value_of(view, stream, name) for name in view.names(stream, slots.ARCHIVE)},
        }
        records += entries + [Record(stream, name, codec.encode(value)) for name, value in values.items()]
    return sorted(records, key=lambda record: record.seq)


def files(view: View, cwd: str, folder: Path | None) -> dict[Path, bytes]:
    return {}


def _window(view: View, stream: str, before: Record | None) -> tuple[list[Placed], agent.SavedAgent | None]:
    """The agent's window, cut short at `before`. Where that leaves no window, all the history and no saved agent."""
    if saved := agent.load(view, stream):
        if saved.is_exact and saved.window:
            window = agent.exact_window(view, stream, saved.window)
        else:
            window = agent.counted_window(view, stream, saved)
        positions = [placed.position for placed in window]
        if before:
            window = window[: positions.index(before.position)] if before.slot in positions else []
        if window:
            return window, saved
    entries = view.entries(stream, stop=before.position) if before else view.entries(stream)
    # What a summary stood in for is back, so the summary is not.
    return agent.as_placed([record for record in entries if not record.marks & INJECTED]), None


def _stored_value(name: str, body: bytes) -> Message | None:
    """A `Storage` value as the SDK searches it: its key without the extension, and its text."""
    data = codec.decode(body)
    if not isinstance(data, bytes):
        return None
    key = _EXTENSION.sub("", name.removeprefix(slots.STORAGE))
    is_binary = b"\0" in data[:1024]
    return Message("system", [Part("text", key), Part("text", "" if is_binary else data.decode(errors="replace"))])
