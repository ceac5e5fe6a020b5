"""What each line says: by itself, and in the light of those before it."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from ...log import Record, View, clock, stream_backwards, stream_forwards
from ...model import Message, Part, Usage
from ..shared.fields import obj, text
from .bookkeeping import is_bookkeeping, opens_as_bookkeeping
from .failures import Failures
from .items import read_item
from .lines import EVENT, ITEM, Line, line_in, parse_body
from .usage import Meter, reports_usage

_RECENT_LINES = 128


def read(record: Record) -> Message | None:
    is_line = isinstance(record.slot, int)
    return read_line(line_in(record)) if is_line and not opens_as_bookkeeping(record.body) else None


def read_line(line: Line) -> Message | None:
    if is_bookkeeping(line.kind, line.type):
        return None
    if line.kind == "inter_agent_communication":
        message: Message | None = Message("tool", [Part("text", text(line.payload, "content"))])
    else:
        message = read_item(line.payload) if line.kind == ITEM else None
    kind = line.type if line.kind in (ITEM, EVENT) else line.kind
    message = message or Message("system", [], unknown=[kind or "untyped"])
    message.created_at = clock.parse(line.timestamp)
    for part in message.parts if is_summary(line) else ():
        part.injected = True
    return message if message.parts or message.unknown else None


def is_summary(line: Line) -> bool:
    """Whether it is the model's answer to Codex's request for a summary."""
    return bool(obj(line.entry, "metadata").get("compaction_output"))


class _Bill(NamedTuple):
    model: str
    usage: Usage


class Reader:
    """Adds tokens and failures to `read_line`. They take the whole of a turn to work out, so the last is kept."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._stream, self._turn = "", range(0)
        self._bills: dict[int, _Bill] = {}
        self._failed: set[int] = set()
        self._parsed = lru_cache(_RECENT_LINES)(parse_body)

    def __call__(self, record: Record) -> Message | None:
        if not isinstance(record.slot, int):
            return None
        line = self._parsed(record.body)
        if reports_usage(line):
            self._study_turn(record)
            if not (bill := self._bills.get(record.slot)):
                return None
            return Message("system", [], clock.parse(line.timestamp), bill.model or None, bill.usage)
        message = read_line(line)
        if message and line.type.endswith("_call_output") and message.parts:
            self._study_turn(record)
            message.parts[0].is_failure |= record.slot in self._failed
        return message

    def _study_turn(self, record: Record) -> None:
        if record.stream == self._stream and record.position in self._turn:
            return
        meter, failures, model = Meter(), Failures(), ""
        self._bills, self._failed = {}, set()
        start, stop = 0, record.position
        for position, line in self._around(record):
            if line.kind == "turn_context":
                if position > record.position:
                    break
                start, model = position, text(line.payload, "model")
            elif line.event == "thread_settings_applied":
                model = text(obj(line.payload, "thread_settings"), "model") or model
            if usage := meter.read(line):
                self._bills[position] = _Bill(text(line.payload, "model") or model, usage)
            if failures.read(line):
                self._failed.add(position)
            stop = position
        self._stream, self._turn = record.stream, range(start, stop + 1)

    def _around(self, record: Record) -> Iterator[tuple[int, Line]]:
        """The lines from the last running total ahead of the record's turn, onwards."""
        earlier, has_left_turn = [], False
        for other in stream_backwards(self._view, record.stream, record.position):
            earlier.append((other.position, line := self._parsed(other.body)))
            if has_left_turn and line.event == "token_count":
                break
            has_left_turn |= line.kind == "turn_context"
        later = stream_forwards(self._view, record.stream, record.position)
        return chain(reversed(earlier), ((other.position, self._parsed(other.body)) for other in later))
