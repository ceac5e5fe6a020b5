"""Reading a session, in any store."""

import heapq
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain
from operator import attrgetter
from typing import Any, Protocol

from ..errors import NotFoundError
from . import codec
from .heads import Head
from .keys import Key
from .limits import MAX_POSITION
from .records import Record

OMITTED = b"(omitted)"
"""What a view without files has in place of one's bytes."""

_PAGE = 256
_DECODED_TOGETHER = 48


class View(Protocol):
    """One session at one moment."""

    @property
    def head(self) -> Head: ...

    def streams(self) -> list[str]:
        """The streams that hold a record, in sorted order."""

    def end(self, stream: str) -> int:
        """The position after the stream's last entry."""

    def entries(self, stream: str, start: int = 0, stop: int = MAX_POSITION + 1) -> list[Record]:
        """The entries from `start` up to `stop`, by position."""

    def names(self, stream: str, prefix: str = "") -> list[str]:
        """The names of the stream's values, in sorted order."""

    def get(self, stream: str, slot: int | str) -> Record | None: ...


class Streaming(ABC):
    """A view that knows its entries' sizes, and so can tell better than its reader how many to read at once."""

    @abstractmethod
    def stream(self, stream: str, start: int, stop: int, reverse: bool) -> Iterator[Record]:
        """The entries from `start` up to `stop`. It reads little more than is taken."""

    def first_entries(self, streams: Collection[str]) -> list[Record]:
        """Those of these streams that one round trip brings. The caller reads the others itself."""
        return []


class Indexed(ABC):
    """A view that knows something of its entries without reading them."""

    @abstractmethod
    def entries_with(self, stream: str, ids: Collection[str]) -> list[Record]:
        """The entries whose `Client.entry_id` is one of these, by position."""

    @abstractmethod
    def skimmed(self) -> View: ...

    @abstractmethod
    def without_files(self) -> View: ...

    @abstractmethod
    def hollowed(self, marks: int) -> View: ...


def skimmed(view: View) -> View:
    """The same session, but a large entry may have only its place, role and time, and what was said in it."""
    return view.skimmed() if isinstance(view, Indexed) else view


def without_files(view: View) -> View:
    """The same session, but the bytes of an image or a document may be `OMITTED`."""
    return view.without_files() if isinstance(view, Indexed) else view


def hollowed(view: View, marks: int) -> View:
    """The same session, for a reader that passes over the entries with these marks. Those may have no body."""
    return view.hollowed(marks) if isinstance(view, Indexed) else view


def value_of(view: View, stream: str, name: str, default: Any = None) -> Any:
    record = view.get(stream, name)
    return codec.decode(record.body) if record else default


def decoded(records: Iterable[Record]) -> Iterator[tuple[Record, Any]]:
    """Each record with its value. Pass records that nothing else holds, and each value reuses a body's memory."""

    def batches(waiting: list[Record]) -> Iterator[Iterable[tuple[Record, Any]]]:
        while waiting:
            batch = waiting[: -_DECODED_TOGETHER - 1 : -1]
            del waiting[-_DECODED_TOGETHER:]
            yield zip(batch, codec.decode_all([record.body for record in batch]), strict=True)

    return chain.from_iterable(batches(list(records)[::-1]))


def last_entry(view: View | None, stream: str) -> Record | None:
    return view.get(stream, end - 1) if view and (end := view.end(stream)) else None


def all_entries(view: View) -> list[Record]:
    """Every entry in the session's order: each stream by position, and the streams merged by `seq`."""
    return list(backwards(view))[::-1]


def backwards(view: View, before: Record | None = None) -> Iterator[Record]:
    """The entries that come before this one, or all of them, from the latest back. It reads only what is taken."""

    def read(view: View, stream: str) -> Iterator[Record]:
        return stream_backwards(view, stream, _place_of(view, stream, before) if before else view.end(stream))

    return _merged(view, read, reverse=True)


def forwards(view: View, after: Record | None = None) -> Iterator[Record]:
    """The entries that come after this one, or all of them. It reads only what is taken."""

    def read(view: View, stream: str) -> Iterator[Record]:
        return stream_forwards(view, stream, _place_of(view, stream, after) + (stream == after.stream) if after else 0)

    return _merged(view, read, reverse=False)


def _merged(view: View, read: Callable[[View, str], Iterator[Record]], reverse: bool) -> Iterator[Record]:
    streams = {stream: read(view, stream) for stream in view.streams()}
    if not isinstance(view, Indexed) or sum(bool(view.end(stream)) for stream in streams) < 2:
        return heapq.merge(*streams.values(), key=attrgetter("seq"), reverse=reverse)
    # A merge looks at the next entry of every stream, and that may be large and never be taken.
    order = heapq.merge(*(read(view.skimmed(), stream) for stream in streams), key=attrgetter("seq"), reverse=reverse)
    return filter(None, (next(streams[record.stream], None) for record in order))


def _place_of(view: View, stream: str, record: Record) -> int:
    """The stream's first position whose entry, or the nearest below it, is not earlier than the record."""
    if stream == record.stream:
        return record.position
    return bisect_left(range(view.end(stream)), record.seq, key=lambda position: _seq_up_to(view, stream, position))


def stream_backwards(view: View, stream: str, stop: int) -> Iterator[Record]:
    if isinstance(view, Streaming):
        yield from view.stream(stream, 0, stop, reverse=True)
        return
    span = 1
    while stop > 0:
        page = view.entries(stream, max(stop - span, 0), stop)
        yield from reversed(page)
        # Positions may have gaps of any size, so the span grows for as long as its pages are small.
        stop, span = stop - span, span * 4 if len(page) < _PAGE else span


def stream_forwards(view: View, stream: str, start: int = 0) -> Iterator[Record]:
    span, end = 1, view.end(stream)
    if isinstance(view, Streaming):
        yield from view.stream(stream, start, end, reverse=False)
        return
    while start < end:
        page = view.entries(stream, start, start + span)
        yield from page
        start, span = start + span, span * 4 if len(page) < _PAGE else span


def _seq_up_to(view: View, stream: str, position: int) -> int:
    return next((record.seq for record in stream_backwards(skimmed(view), stream, position + 1)), 0)


def all_records(view: View) -> list[Record]:
    """Every record: the entries in the session's order, then the values."""
    values = (view.get(stream, name) for stream in view.streams() for name in view.names(stream))
    return [*all_entries(view), *filter(None, values)]


def find_message(view: View, message_id: object) -> Record:
    """The entry that a message id names."""
    stream, _, position = str(message_id).rpartition(":")
    is_position = position.isdecimal() and len(position) < 17
    if is_position and (record := view.get(stream, int(position))):
        return record
    raise NotFoundError(f"Session {view.head.key.session_id!r} has no message {message_id!r}.")


def existing(view: View | None, key: Key) -> View:
    if view is None:
        raise NotFoundError.of(key)
    return view
