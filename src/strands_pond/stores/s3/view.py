"""Reading a session whose records are still in the bucket."""

from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from msgspec.structs import replace

from ... import clients
from ...errors import NotFoundError
from ...log import Head, Indexed, Record, Streaming
from ...log.codec import to_bytes, to_text
from ...log.limits import MAX_POSITION, MIB
from .contents import Contents, all_slots
from .layout import Extent, Need, Place, Row, Slot, extents_of, locate, tag_of

if TYPE_CHECKING:
    from .logs import S3Log

_Result = TypeVar("_Result")

_FIRST_BATCH = 16 * 1024
_LARGEST_BATCH = 8 * MIB
_SINGLE_GETS = 4
"""A reader that has asked for more bodies than this, one at a time, is likely to want the next ones too."""


class S3View(Indexed, Streaming):
    """If compaction deletes what it has yet to read, it reads on from the newer pack.

    Its head stays, so a writer that was restored through it still finds that it is behind.
    """

    def __init__(self, log: "S3Log", head: Head, spared: int = 0, hollow: int = 0) -> None:
        self.head = head
        self._log = log
        self._spared = spared
        """The needs for which an outline will do."""
        self._hollow = hollow
        self._gets = 0

    def skimmed(self) -> "S3View":
        return S3View(self._log, self.head, Need.TOOLS | Need.FILES)

    def without_files(self) -> "S3View":
        return S3View(self._log, self.head, Need.FILES, self._hollow)

    def hollowed(self, marks: int) -> "S3View":
        return S3View(self._log, self.head, self._spared, marks)

    def streams(self) -> list[str]:
        def read(contents: Contents) -> list[str]:
            places = (place for place in contents.shelves if contents.last_slot(place) is not None)
            return sorted({to_text(place.stream) for place in places})

        return self._read(read)

    def end(self, stream: str) -> int:
        last = self._read(lambda contents: contents.last_slot(_entries_of(stream)))
        return last + 1 if isinstance(last, int) else 0

    def entries(self, stream: str, start: int = 0, stop: int = MAX_POSITION + 1) -> list[Record]:
        place = _entries_of(stream)

        def read(contents: Contents) -> list[Record]:
            return contents.records(place, list(map(self._outlined, contents.rows(place, start, stop))))

        return self._read(read)

    def names(self, stream: str, prefix: str = "") -> list[str]:
        place, low = Place(to_bytes(stream), False), to_bytes(prefix)
        rows = self._read(lambda contents: contents.rows(place, low, low + b"\xff"))
        return [to_text(row.slot) for row in rows if isinstance(row.slot, bytes)]

    def get(self, stream: str, slot: int | str) -> Record | None:
        return self._read(partial(self._get, *locate(stream, slot)))

    def stream(self, stream: str, start: int, stop: int, reverse: bool) -> Iterator[Record]:
        place, budget = _entries_of(stream), _FIRST_BATCH

        def read(contents: Contents) -> tuple[list[Record], Slot]:
            rows, edge = contents.batch(place, start, stop, reverse, budget)
            return contents.records(place, list(map(self._shown, rows))), edge

        while start < stop:
            records, edge = self._read(read)
            yield from records
            assert isinstance(edge, int)
            start, stop = (start, edge) if reverse else (edge, stop)
            budget = min(2 * budget, _LARGEST_BATCH)

    def first_entries(self, streams: Collection[str]) -> list[Record]:
        places = list(map(_entries_of, streams))

        def read(contents: Contents) -> list[Record]:
            contents.ranges.read(page.extent for place in places for page in contents.shelf(place).pages_between(0, 1))
            rows = {place: self._shown(row) for place in places if (row := contents.row(place, 0))}
            contents.ranges.read(extents_of(rows.values()))
            return [contents.records(place, [row])[0] for place, row in rows.items()]

        return self._read(read)

    def entries_with(self, stream: str, ids: Collection[str]) -> list[Record]:
        place, tags = _entries_of(stream), set(map(tag_of, ids))
        found = self._read(lambda contents: contents.records(place, contents.rows_tagged(place, tags))) if ids else []
        return [record for record in found if clients.of(self.head.format).entry_id(record) in ids]

    def _shown(self, row: Row) -> Row:
        return replace(row, body=b"") if row.marks & self._hollow else self._outlined(row)

    def _outlined(self, row: Row) -> Row:
        return replace(row, body=row.outline) if row.outline and row.need & self._spared else row

    def _get(self, place: Place, slot: Slot, contents: Contents) -> Record | None:
        if (row := contents.row(place, slot)) is None:
            return None
        rows = [row := self._outlined(row)]
        if isinstance(row.body, Extent) and not contents.ranges.at_hand(row.body):
            self._gets += 1
            if self._gets > _SINGLE_GETS:
                budget = min(_FIRST_BATCH << (self._gets - _SINGLE_GETS), _LARGEST_BATCH)
                rows, _ = contents.batch(place, slot, all_slots(place)[1], reverse=False, budget=budget)
        return contents.records(place, rows)[0]

    def _read(self, read: Callable[[Contents], _Result]) -> _Result:
        def attempt() -> _Result:
            if self._log.current is None or self._log.current.epoch != self.head.epoch:
                raise NotFoundError.of(self.head.key)
            return read(self._log.contents)

        return self._log.patiently(attempt)


def _entries_of(stream: str) -> Place:
    return Place(to_bytes(stream), True)
