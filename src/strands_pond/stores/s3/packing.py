"""Making the objects of a log: a commit from a frame, and a pack from all that the log holds."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import groupby
from operator import or_
from typing import Any, NamedTuple

from msgspec.structs import replace

from ...log import LOOSE, Head, Info
from ..frames import Frame
from .contents import Contents, Shelf, by_slot, following, overlaid
from .layout import (
    SIGNATURE,
    SMALL_COMMIT,
    Extent,
    Holder,
    Layer,
    Need,
    Page,
    Place,
    Row,
    Section,
    encode_page,
    extents_of,
    rows_of,
    tail_needed,
)
from .outlines import SHORT, described
from .ranges import digest_of

PAGE_BYTES = 32 * 1024

_LAST_PAGE, _EARLY_PAGE = PAGE_BYTES // 2, PAGE_BYTES * 2
"""A restore reads the last entries, so their pages are small. The others are large, so that a directory lists few."""
_LOOSE_ROW_BYTES = 8 * 1024
"""A commit that adds more rows than this to a place gives them pages, since its directory is always read."""
_TINY_BODY = 128
_FEW_VALUES = 8 * 1024
"""A stream's values are in their page, if they take no more than this together."""
_LARGE_ENTRY = 512 * 1024
_LARGE_VALUE = 64 * 1024
_GROWTH = 4
"""A pack takes over the objects that have less than this many times as much in use, so that a log has few."""
_DOWNLOAD_BYTES, _DOWNLOAD_PER_PAGE = 32 * 1024, 100
"""The most that is downloaded for that. It grows with the directory, which each pack that stays has a copy of."""


class Made(NamedTuple):
    data: bytes
    layer: Layer
    pieces: dict[Extent, bytes]

    @property
    def frame_range(self) -> range:
        """The bytes that decode as its frame."""
        if not self.data.startswith(SIGNATURE):
            return range(len(self.data))
        frame = self.layer.frame.encode()
        # The directory starts with it.
        start = self.data.index(frame, len(self.data) - (tail_needed(self.data) or 0))
        return range(start, start + len(frame))


def changes_info(before: Head | None, frame: Frame) -> bool:
    """Whether listings have to be told of the commit."""
    return bool(frame.purged_at) or not (frame.records and before and frame.head and before.info is frame.head.info)


def make_commit(contents: Contents, before: Head | None, frame: Frame) -> Made:
    head = frame.head
    if head is None or sum(len(record.body) for record in frame.records) <= SMALL_COMMIT:
        return Made(frame.encode(), Layer.of(frame), {})
    keeps_info = not changes_info(before, frame)
    builder, rows = _Builder(frame.last, head.format), rows_of(frame)
    # A project's loose values are read and deleted one by one, and their head has no text.
    is_loose = head.key.session_id == LOOSE
    if len(frame.records) == 1 and (keeps_info or is_loose):
        [(place, [row])] = rows.items()
        row.is_pinned = is_loose or row.body_size >= (_LARGE_ENTRY if place.is_entries else _LARGE_VALUE)
    sections = []
    for place, placed in builder.place(rows).items():
        highest = contents.shelf(place).highest
        new = sorted((row for row in placed if row.body and (highest is None or row.slot > highest)), key=by_slot)
        paged = {row.slot for row in new} if len(placed) > 1 and _size(new) > _LOOSE_ROW_BYTES else set()
        pages = builder.paginate(new) if paged else []
        sections.append(Section(place, pages, [row for row in placed if row.slot not in paged]))
    blanked = replace(head, info=Info("", 0)) if keeps_info else head
    return builder.finish(Layer(replace(frame, head=blanked, records=[]), sections, keeps_info))


def make_pack(contents: Contents, frame: Frame, purge: bool) -> Made:
    """Write the loose rows into pages. With `purge`, refer to no earlier object that has anything else in it."""
    touched = {page.extent for shelf in contents.shelves.values() for page in _touched(shelf)}
    touched.update(_small_values(contents))
    pages = [page for shelf in contents.shelves.values() for page in shelf.pages]
    uses = _Uses(contents, pages)
    moving = set(uses.movable) if purge else uses.worth_moving(contents.loose_bytes + sum(e.size for e in touched))
    rewritten = [page for page in pages if page.extent in touched or not moving.isdisjoint(_holders(page))]
    opened = dict(zip((page.extent for page in rewritten), contents.open(rewritten), strict=True))
    rows = {
        place: overlaid(
            (row for page in shelf.pages for row in opened.get(page.extent, ())), shelf.loose.values(), shelf
        )
        for place, shelf in contents.shelves.items()
    }
    bodies = contents.ranges.read(
        extent for group in rows.values() for extent in extents_of(group) if extent.holder in moving
    )
    rows = {
        place: [replace(row, body=bodies[row.body]) if _is_in(row, moving) else row for row in group]  # type: ignore[index]
        for place, group in rows.items()
    }

    builder, sections = _Builder(-frame.last, frame.head.format if frame.head else ""), []
    # Values go last, so that they come with the directory.
    for place, placed in sorted(builder.place(rows, few_values=_FEW_VALUES).items(), key=lambda p: not p[0].is_entries):
        shelf = contents.shelves[place]
        kept = [page for page in shelf.pages if page.extent not in opened]
        new = [page for run in _runs_between(kept, placed) for page in builder.paginate(run)]
        for page in new:
            # Its rows do not show what was removed from among them, and a cache has to notice that too.
            page.number = max(page.number, shelf.removed_at)
        if kept or new:
            sections.append(Section(place, sorted(kept + new, key=lambda page: page.first), [], shelf.removed_at))
    return builder.finish(Layer(frame, sections))


class _Uses:
    """What a log still has in each of its objects."""

    def __init__(self, contents: Contents, pages: list[Page]) -> None:
        self._contents, self._page_count = contents, len(pages)
        self._pages: defaultdict[Holder, list[Page]] = defaultdict(list)
        self._loose = [row for shelf in contents.shelves.values() for row in shelf.loose.values()]
        self.movable = +Counter(_movable(self._loose))
        for page in pages:
            self.movable[page.extent.holder] += page.extent.size
            self.movable.update({holder: size for holder, size in page.refers_to.items() if size})
            for holder in _holders(page):
                self._pages[holder].append(page)

    def worth_moving(self, size: int) -> set[Holder]:
        """Those that a pack of this size takes over. An append must not download old messages, so few that it lacks."""
        moving, budget = set(), max(_DOWNLOAD_BYTES, _DOWNLOAD_PER_PAGE * self._page_count)
        for holder, used in sorted(self.movable.items(), key=lambda item: item[1]):
            is_small = used < max(_GROWTH * size, _LARGE_ENTRY if holder > 0 else 0)
            if is_small and (cost := self._lacking(holder)) <= budget:
                moving.add(holder)
                size, budget = size + used, budget - cost
        return moving

    def _lacking(self, holder: Holder) -> int:
        at_hand = self._contents.ranges.at_hand
        lacking, rows = 0, list(self._loose)
        for page in self._pages[holder]:
            if not at_hand(page.extent):
                lacking += page.extent.size + page.refers_to.get(holder, 0)
            elif holder in page.refers_to:
                rows += self._contents.open([page])[0]
        return lacking + sum(e.size for e in extents_of(rows) if e.holder == holder and not at_hand(e))


class _Builder:
    def __init__(self, holder: Holder, format_name: str) -> None:
        self._holder = holder
        self._format = format_name
        self._pieces: dict[Extent, bytes] = {}
        self._size = len(SIGNATURE)

    def place(self, rows: dict[Place, list[Row]], few_values: int = 0) -> dict[Place, list[Row]]:
        """The same rows, with the bodies that do not belong in a page put in this object."""
        placed = {place: [self._classified(place, row) for row in group] for place, group in rows.items()}
        apart = [
            row
            for place, group in placed.items()
            if place.is_entries or _size(group) > few_values
            for row in group
            if isinstance(row.body, bytes) and len(row.body) > (SHORT if row.need == Need.SAID else _TINY_BODY)
        ]
        # Those that are read together are side by side, and values are nearest to the directory.
        for row in sorted(apart, key=lambda row: (isinstance(row.slot, bytes), row.need == Need.SAID)):
            assert isinstance(row.body, bytes)
            row.body = self._add(row.body)
        return placed

    def paginate(self, rows: list[Row]) -> list[Page]:
        runs = list(_cut_from_the_end(rows))[::-1]
        if runs[0][0].slot == 0 and len(runs[0]) > 1 and _size(runs[0]) > _LOOSE_ROW_BYTES:
            # A history reads the first entry of every subagent, to put them in order.
            runs[:1] = [runs[0][:1], runs[0][1:]]
        tags = [self._add(joined) if (joined := b"".join(row.tag for row in run)) else None for run in runs]
        return list(map(self._page, runs, tags))

    def finish(self, layer: Layer) -> Made:
        return Made(b"".join([SIGNATURE, *self._pieces.values(), layer.directory()]), layer, self._pieces)

    def _classified(self, place: Place, row: Row) -> Row:
        """A copy, since the log keeps its own rows if this object is never stored."""
        if row.need or not row.body or isinstance(row.body, Extent):
            return replace(row)
        need, outline, tag = described(self._format, row.record(place.stream, row.body))
        return replace(row, need=int(need), tag=tag, outline=outline)

    def _page(self, rows: list[Row], tags: Extent | None) -> Page:
        needs = reduce(or_, (row.need | (int(Need.SAID) if row.outline else 0) for row in rows))
        extent = self._add(encode_page(rows))
        return Page(rows[0].slot, rows[-1].slot, extent, max(row.number for row in rows), needs, _movable(rows), tags)

    def _add(self, data: bytes) -> Extent:
        extent = Extent(self._holder, self._size, len(data), digest_of(data))
        self._pieces[extent] = data
        self._size += len(data)
        return extent


def _size(rows: Iterable[Row]) -> int:
    return sum(row.size for row in rows)


def _movable(rows: Iterable[Row]) -> dict[Holder, int]:
    sizes = Counter[Holder]()
    for row in rows:
        if isinstance(row.body, Extent):
            sizes[row.body.holder] += 0 if row.is_pinned else row.body.size
    return dict(sizes)


def _is_in(row: Row, holders: set[Holder]) -> bool:
    return isinstance(row.body, Extent) and row.body.holder in holders


def _holders(page: Page) -> set[Holder]:
    return {page.extent.holder, *page.refers_to}


def _touched(shelf: Shelf) -> Iterator[Page]:
    return (page for slot in shelf.loose for page in shelf.pages_between(slot, following(slot)))


def _small_values(contents: Contents) -> Iterator[Extent]:
    """Pages such as an agent's state. A restore reads them first, so each pack has them again beside its directory."""
    pages = (shelf.pages for place, shelf in contents.shelves.items() if not place.is_entries)
    room = _FEW_VALUES
    for extent in sorted((only[0].extent for only in pages if len(only) == 1), key=lambda extent: extent.size):
        if (room := room - extent.size) >= 0 and contents.ranges.at_hand(extent):
            yield extent


def _runs_between(pages: list[Page], rows: list[Row]) -> Iterator[list[Row]]:
    firsts: list[Any] = [page.first for page in pages]
    return (list(run) for _, run in groupby(rows, lambda row: bisect_right(firsts, row.slot)))


def _cut_from_the_end(rows: list[Row]) -> Iterator[list[Row]]:
    run, size, total = list[Row](), 0, 0
    for row in reversed(rows):
        most = min(max(total - size, _LAST_PAGE), _EARLY_PAGE) if isinstance(row.slot, int) else PAGE_BYTES
        if run and size + row.size > most:
            yield run[::-1]
            run, size = [], 0
        run.append(row)
        size, total = size + row.size, total + row.size
    if run:
        yield run[::-1]
