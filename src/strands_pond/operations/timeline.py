"""The order of a session's history, where it has subagents.

An import reads a subagent's file before or after its parent's, so the order of writing says nothing. Each subagent's
entries go together at the time that it started, and always between the first prompt and the last reply.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from datetime import datetime, timezone
from itertools import chain, takewhile
from typing import NamedTuple

from cachetools import LRUCache, cached

from .. import clients
from ..log import MAIN, Record, Streaming, View, backwards, forwards, skimmed, stream_backwards, stream_forwards
from ..system import forks

_LONG_AGO = datetime.min.replace(tzinfo=timezone.utc)


class _Run(NamedTuple):
    stream: str
    start: int
    stop: int


def latest_first(view: View, before: Record | None) -> Iterator[Record]:
    """The entries that come before this one, or all of them."""
    if not (runs := _Runs.of(view)):
        yield from backwards(view, before)
        return
    for number in range(runs.holding(before) if before else len(runs) - 1, -1, -1):
        stream, start, stop = runs[number]
        stop, before = before.position if before else stop, None
        if start < stop:
            yield from takewhile(lambda record: record.position >= start, stream_backwards(view, stream, stop))  # noqa: B023


def earliest_first(view: View, after: Record | None) -> Iterator[Record]:
    """The entries that come after this one, or all of them."""
    if not (runs := _Runs.of(view)):
        yield from forwards(view, after)
        return
    for number in range(runs.holding(after) if after else 0, len(runs)):
        stream, start, stop = runs[number]
        start, after = after.position + 1 if after else start, None
        yield from takewhile(lambda record: record.position < stop, stream_forwards(view, stream, start))  # noqa: B023


class _Runs:
    """Stretches of the main stream, with a subagent between each two. Only those that are asked for are placed."""

    def __init__(self, view: View, subagents: list[tuple[datetime, str]]) -> None:
        self._view, self._subagents, self._end = view, subagents, view.end(MAIN)
        prompt = self._first_said(stream_forwards(view, MAIN), "user")
        reply = self._first_said(stream_backwards(view, MAIN, self._end), "assistant")
        self._earliest = 0 if prompt is None else prompt + 1
        self._latest = max(self._end if reply is None else reply, self._earliest)
        self._times: dict[int, datetime] = {}

    @classmethod
    def of(cls, view: View) -> "_Runs | None":
        view = skimmed(view)
        return cls(view, subagents) if (subagents := _subagents(view)) else None

    def __len__(self) -> int:
        return 2 * len(self._subagents) + 1

    def __getitem__(self, number: int) -> _Run:
        index, is_subagent = divmod(number, 2)
        if is_subagent:
            stream = self._subagents[index][1]
            return _Run(stream, 0, self._view.end(stream))
        stop = self._place(index) if index < len(self._subagents) else self._end
        return _Run(MAIN, self._place(index - 1) if index else 0, stop)

    def holding(self, record: Record) -> int:
        if record.stream == MAIN:
            return 2 * bisect_right(range(len(self._subagents)), record.position, key=self._place)
        return 2 * [stream for _, stream in self._subagents].index(record.stream) + 1

    def _place(self, index: int) -> int:
        """With the same bounds for all, a later subagent never gets an earlier place, even if a clock went back."""
        started = self._subagents[index][0]
        return bisect_right(range(self._end), started, self._earliest, self._latest, key=self._time_at)

    def _time_at(self, position: int) -> datetime:
        if position not in self._times:
            self._times[position] = _time_of(self._view, stream_backwards(self._view, MAIN, position + 1))
        return self._times[position]

    def _first_said(self, records: Iterable[Record], role: str) -> int | None:
        pairs = ((record, clients.read(self._view.head.format, record)) for record in records)
        return next((record.position for record, said in pairs if said and said.is_said and said.role == role), None)


def _moment(view: View) -> tuple[object, ...]:
    return view.head.key, view.head.epoch, view.head.version, view.head.updated_at


@cached(LRUCache(16), key=_moment, lock=forks.new_lock())
def _subagents(view: View) -> list[tuple[datetime, str]]:
    """When each began, and its stream, in that order. Every page of a session needs this, so it is kept."""
    streams = list(filter(clients.of(view.head.format).is_subagent, view.streams()))
    firsts = {record.stream: [record] for record in view.first_entries(streams)} if isinstance(view, Streaming) else {}
    return sorted(
        (_time_of(view, chain(firsts.get(stream, ()), stream_forwards(view, stream))), stream) for stream in streams
    )


def _time_of(view: View, records: Iterable[Record]) -> datetime:
    messages = (clients.read(view.head.format, record) for record in records)
    return next((message.created_at for message in messages if message and message.created_at), _LONG_AGO)
