"""Telling which lines a fork or a subagent copied from its parent.

A copied line gets a new time and may have no id, so it is known by what it says. That is not enough by itself, since
a user may say "continue" in both threads. So the file is also searched for where its copy ends.
"""

from collections import Counter
from collections.abc import Container, Iterable, Iterator
from datetime import timedelta
from typing import NamedTuple

from ...log import MAIN, REPEAT, Record, View, clock, codec, stream_forwards
from ...model import Message
from ..shared.fields import count, obj, text
from ..shared.ids import UUID
from ..shared.stamps import micros
from .items import is_prompt
from .lines import META, Line, line_in
from .messages import read_line
from .threads import BASE
from .usage import reports_usage

_PAUSE = timedelta(seconds=1)


class Extent(NamedTuple):
    """How many of a file's lines, its header included, come before the thread's own."""

    at_least: int
    at_most: int


def has_copy(header: Line, following: Iterable[Line]) -> bool:
    if header.base_id:
        return False
    is_declared = text(header.payload, "forked_from_id") or count(header.payload, "subagent_history_start_ordinal")
    return bool(is_declared or copied_header_id(header, following))


def copied_header_id(header: Line, following: Iterable[Line]) -> str:
    """The earliest forks name their parent only by the copy of its header."""
    ids = (text(line.payload, "id") for line in following if line.kind == META)
    return next((other for other in ids if other != text(header.payload, "id")), "")


def identity(line: Line) -> str | None:
    """A digest that is the same for a line and its copy, or None if the line holds no conversation and no tokens."""
    if reports_usage(line):
        total = obj(obj(line.payload, "info"), "total_token_usage")
        counts = [str(count(total, name)) for name in ("input_tokens", "output_tokens")]
        return codec.digest(line.kind, text(line.payload, "response_id"), *counts)
    message = read_line(line)
    return identity_of(message) if message else None


def identity_of(message: Message) -> str:
    if message.text:
        # Compacting keeps only the text of a prompt.
        return codec.digest(message.role, message.text)
    parts = ((part.type, part.text, part.call_id, part.name, part.data or b"") for part in message.parts)
    return codec.digest(message.role, *message.unknown, *(field for part in parts for field in part))


def identified(view: View) -> Iterator[tuple[Record, str]]:
    """An identity that recurs in a thread is numbered from its second time on."""
    seen = Counter[str]()
    for stream in (BASE, MAIN):
        for record in stream_forwards(view, stream):
            if not record.marks & REPEAT and (name := identity(line_in(record))):
                seen[name] += 1
                yield record, name if seen[name] == 1 else f"{name} {seen[name]}"


def copies(view: View, held: Container[str]) -> list[Record]:
    opening = [line_in(record) for record in view.entries(MAIN, stop=2)]
    if not opening or not has_copy(opening[0], opening):
        return []
    extent = extent_of_copy(map(line_in, stream_forwards(view, MAIN)))
    found: list[Record] = []
    turn_start = 0
    for record, name in identified(view):
        if record.position >= extent.at_most:
            break
        message = read_line(line_in(record))
        turn_start = len(found) if is_prompt(message) else turn_start
        if name in held or (record.position < extent.at_least and name.partition(" ")[0] in held):
            found.append(record)
        elif record.position >= extent.at_least and message and message.is_said:
            # A turn is copied whole, so one that went another way only began the same.
            return found[:turn_start]
    return found


def extent_of_copy(lines: Iterable[Line]) -> Extent:
    """It is exact from 2026 on, when turns got ids that tell their time."""
    numbered = enumerate(lines)
    _, header = next(numbered)
    thread_id = text(header.payload, "id")
    born = _millisecond_in(thread_id) or micros(header.payload, "timestamp") // 1000
    # Migrating sets this to the end of the file, so it is only a limit.
    limit = count(header.payload, "subagent_history_start_ordinal")
    end, is_exact = 1, False
    for number, line in numbered:
        is_start = line.event == "task_started" or line.kind == "turn_context"
        started = _millisecond_in(text(line.payload, "turn_id")) if is_start else 0
        names_thread = line.event == "thread_settings_applied" or line.kind == "token_usage_record"
        if started >= born > 0 or (names_thread and line.payload.get("thread_id") == thread_id):
            break
        if limit and (line.ordinal or number) >= limit:
            break
        end, is_exact = number + 1, is_exact or started > 0
    return Extent(end if is_exact else 1, end)


def end_of_first_write(lines: Iterable[Line]) -> int | None:
    """How many lines come before the first pause, if there is one. A copy is written all at once, with the header."""
    previous = None
    for number, line in enumerate(lines):
        if now := clock.parse(line.timestamp):
            if previous and now - previous >= _PAUSE:
                return number if number > 2 else None
            previous = now
    return None


def _millisecond_in(uuid: str) -> int:
    """The time in a UUID of version 7, or 0."""
    return int(uuid[:13].replace("-", ""), 16) if UUID.fullmatch(uuid) and uuid[14] == "7" else 0
