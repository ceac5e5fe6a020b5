"""A log's records: pages in the bucket, which are downloaded on demand, under the rows of the commits since."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Any, TypeVar

from cachetools import LRUCache

from ...log import Record
from ...log.limits import MAX_POSITION
from .layout import Extent, Page, Place, Row, Section, Slot, decode_page, extents_of
from .ranges import Ranges

_Sized = TypeVar("_Sized")

_DECODED_PAGES = 4

by_slot = attrgetter("slot")


def all_slots(place: Place) -> tuple[Slot, Slot]:
    return (0, MAX_POSITION + 1) if place.is_entries else (b"", b"\xff")


def following(slot: Slot) -> Slot:
    return slot + 1 if isinstance(slot, int) else slot + b"\0"


def pages_between(pages: list[Page], low: Any, high: Any) -> list[Page]:
    start = bisect_left(pages, low, key=attrgetter("last"))
    return pages[start : bisect_left(pages, high, key=attrgetter("first"))] if low < high else []


class Shelf:
    """What one place holds."""

    def __init__(self) -> None:
        self.pages: list[Page] = []
        self.loose: dict[Slot, Row] = {}
        """Each supersedes what a page has in its slot."""
        self.removed_at = 0
        self._slots: list[Any] | None = None

    def add(self, section: Section) -> None:
        self.pages += section.pages
        self.loose.update((row.slot, row) for row in section.rows)
        self.removed_at = max(self.removed_at, section.removed_at, *(r.number for r in section.rows if not r.body))
        self._slots = None

    @property
    def slots(self) -> list[Any]:
        """Those of the loose rows, in order."""
        if self._slots is None:
            self._slots = sorted(self.loose)
        return self._slots

    @property
    def highest(self) -> Any:
        """The last slot that was written, though its record may have been removed since."""
        return max([*self.slots[-1:], *(page.last for page in self.pages[-1:])], default=None)

    def loose_between(self, low: Any, high: Any) -> list[Row]:
        return [self.loose[slot] for slot in self.slots[bisect_left(self.slots, low) : bisect_left(self.slots, high)]]

    def pages_between(self, low: Any, high: Any) -> list[Page]:
        return pages_between(self.pages, low, high)


class Contents:
    def __init__(self, ranges: Ranges) -> None:
        self.ranges = ranges
        self.shelves: defaultdict[Place, Shelf] = defaultdict(Shelf)
        self.loose_bytes = 0
        self._decoded: LRUCache[Extent, list[Row]] = LRUCache(_DECODED_PAGES)

    def add(self, sections: Iterable[Section]) -> None:
        for section in sections:
            self.shelves[section.place].add(section)
            self.loose_bytes += sum(row.size for row in section.rows)

    def shelf(self, place: Place) -> Shelf:
        return self.shelves.get(place) or Shelf()

    def last_slot(self, place: Place) -> Slot | None:
        """That of the place's last record."""
        shelf = self.shelf(place)
        if shelf.highest not in shelf.loose or shelf.loose[shelf.highest].body:
            return shelf.highest  # type: ignore[no-any-return]
        (low, high), rows = all_slots(place), list[Row]()
        while low != high and not rows:
            rows, high = self.batch(place, low, high, reverse=True, budget=0)
        return rows[0].slot if rows else None

    def row(self, place: Place, slot: Slot) -> Row | None:
        return next(iter(self.rows(place, slot, following(slot))), None)

    def rows(self, place: Place, low: Any, high: Any) -> list[Row]:
        """The rows from `low` up to `high`, in order."""
        shelf = self.shelf(place)
        loose = shelf.loose_between(low, high)
        if loose and high == following(low):
            return [row for row in loose if row.body]
        paged = [
            row
            for rows in self.open(shelf.pages_between(low, high))
            for row in rows[bisect_left(rows, low, key=by_slot) : bisect_left(rows, high, key=by_slot)]
        ]
        return overlaid(paged, loose, shelf)

    def batch(self, place: Place, low: Slot, high: Slot, reverse: bool, budget: int) -> tuple[list[Row], Slot]:
        """A range's first rows, or its last, up to about `budget` bytes; and the edge between those and the rest."""
        step, shelf = -1 if reverse else 1, self.shelf(place)
        pages = shelf.pages_between(low, high)[::step]
        if taken := _within(budget, pages, lambda page: page.extent.size):
            edge = pages[0].last if reverse else pages[0].first
            # Loose rows may be enough, with no page.
            if reverse and shelf.loose_between(following(edge), high):
                low = following(edge)
            elif len(taken) < len(pages):
                low, high = (taken[-1].first, high) if reverse else (low, following(taken[-1].last))
        rows = self.rows(place, low, high)[::step]
        chosen = _within(budget, rows, lambda row: row.size + row.body_size)
        if len(chosen) < len(rows):
            return chosen, chosen[-1].slot if reverse else following(chosen[-1].slot)
        return chosen, low if reverse else high

    def rows_tagged(self, place: Place, tags: set[bytes]) -> list[Row]:
        """The rows that have one of these tags, and those whose tags are not worked out yet."""
        shelf = self.shelf(place)
        joined = self.ranges.read(page.tags for page in shelf.pages if page.tags)
        pages = [page for page in shelf.pages if page.tags and any(tag in joined[page.tags] for tag in tags)]
        rows = overlaid((row for rows in self.open(pages) for row in rows), shelf.loose.values(), shelf)
        return [row for row in rows if row.tag in tags or not row.need]

    def open(self, pages: Sequence[Page]) -> list[list[Row]]:
        known = {page.extent: self._decoded.get(page.extent) for page in pages}
        for extent, data in self.ranges.read(extent for extent, rows in known.items() if rows is None).items():
            known[extent] = self._decoded[extent] = decode_page(data)
        return [known[page.extent] or [] for page in pages]

    def records(self, place: Place, rows: Sequence[Row]) -> list[Record]:
        bodies = self.ranges.read(extents_of(rows))
        return [
            row.record(place.stream, bodies[row.body] if isinstance(row.body, Extent) else row.body) for row in rows
        ]

    def download(self) -> None:
        """Have every page and body at hand."""
        pages = [page for shelf in self.shelves.values() for page in shelf.pages]
        self.ranges.read(extent for page in pages for extent in (page.extent, page.tags) if extent)
        self.ranges.read(extents_of(row for place in self.shelves for row in self.rows(place, *all_slots(place))))


def overlaid(paged: Iterable[Row], loose: Iterable[Row], shelf: Shelf) -> list[Row]:
    """The rows that are in force, in order."""
    rows = [row for row in paged if row.slot not in shelf.loose] + [row for row in loose if row.body]
    return sorted(rows, key=by_slot)


def _within(budget: int, items: list[_Sized], size: Callable[[_Sized], int]) -> list[_Sized]:
    """The first item, and as many more as fit."""
    for count, item in enumerate(items):
        budget -= size(item)
        if count and budget < 0:
            return items[:count]
    return items
