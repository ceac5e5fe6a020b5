"""The order of a session's history, where it has subagents.

An import reads a subagent's file before or after its parent's, so the order of writing says nothing. Each subagent's
entries go together at the time that it started, and always between the first prompt and the last reply.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from datetime import datetime, timezone
from itertools import takewhile
from typing import NamedTuple

from .. import clients
from ..log import MAIN, Record, View, backwards, forwards, stream_backwards, stream_forwards

_LONG_AGO = datetime.min.replace(tzinfo=timezone.utc)


class _Run(NamedTuple):
    stream: str
    start: int
    stop: int


def latest_first(view: View, before: Record | None) -> Iterator[Record]:
    """The entries that come before this one, or all of them."""
    subagents = list(filter(clients.of(view.head.format).is_subagent, view.streams()))
    if not subagents:
        yield from backwards(view, before)
        return
    for stream, start, stop in reversed(_runs(view, subagents)):
        if before and before.stream == stream and start <= before.position < stop:
            stop, before = before.position, None
        if before is None and start < stop:
            yield from takewhile(lambda record: record.position >= start, stream_backwards(view, stream, stop))  # noqa: B023


def earliest_first(view: View, after: Record) -> Iterator[Record]:
    """The entries that come after this one."""
    subagents = list(filter(clients.of(view.head.format).is_subagent, view.streams()))
    if not subagents:
        yield from forwards(view, after)
        return
    is_past = False
    for stream, start, stop in _runs(view, subagents):
        if after.stream == stream and start <= after.position < stop:
            start, is_past = after.position + 1, True
        if is_past:
            yield from takewhile(lambda record: record.position < stop, stream_forwards(view, stream, start))  # noqa: B023


def _runs(view: View, subagents: list[str]) -> list[_Run]:
    def time_of(records: Iterable[Record]) -> datetime:
        messages = (clients.read(view.head.format, record) for record in records)
        return next((message.created_at for message in messages if message and message.created_at), _LONG_AGO)

    def first_said(records: Iterable[Record], role: str) -> int | None:
        pairs = ((record, clients.read(view.head.format, record)) for record in records)
        return next((record.position for record, said in pairs if said and said.is_said and said.role == role), None)

    end = view.end(MAIN)
    prompt, reply = (
        first_said(stream_forwards(view, MAIN), "user"),
        first_said(stream_backwards(view, MAIN, end), "assistant"),
    )
    earliest = 0 if prompt is None else prompt + 1
    latest = max(end if reply is None else reply, earliest)
    runs, start = [], 0
    for started, stream in sorted((time_of(stream_forwards(view, stream)), stream) for stream in subagents):
        place = bisect_right(
            range(end),
            started,
            max(earliest, start),
            latest,
            key=lambda at: time_of(stream_backwards(view, MAIN, at + 1)),
        )
        runs += [_Run(MAIN, start, place), _Run(stream, 0, view.end(stream))]
        start = place
    return [*runs, _Run(MAIN, start, end)]
