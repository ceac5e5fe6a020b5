"""What the cache has to download of a log: what has changed since it last read that, and only what a question needs."""

from collections.abc import Callable
from typing import NamedTuple

from ...log import Record
from .contents import Contents, following, pages_between
from .layout import Extent, Page, Place, Row, Slot, extents_of, locate
from .packing import PAGE_BYTES


class Changes(NamedTuple):
    records: list[Record]
    """In the session's order. Some are outlines."""
    omitted: int
    """The needs that these do not serve."""
    is_unchanged: Callable[[Record], bool]
    """Whether what the cache has in a slot still holds."""


NOTHING = Changes([], 0, lambda _: False)


def changes(contents: Contents, since: int, needs: int) -> Changes:
    def is_free(extent: Extent) -> bool:
        return extent.size <= PAGE_BYTES and bool(contents.ranges.at_hand(extent))

    omitted, wanted = 0, list[tuple[Place, Page]]()
    for place, shelf in contents.shelves.items():
        for page in (page for page in shelf.pages if page.number > since):
            if page.needs & needs or is_free(page.extent):
                wanted.append((place, page))
            else:
                omitted |= page.needs
    rows: dict[tuple[Place, Slot], Row] = {}
    for (place, _), opened in zip(wanted, contents.open([page for _, page in wanted]), strict=True):
        rows.update(((place, row.slot), row) for row in opened)
    rows.update(((place, row.slot), row) for place, shelf in contents.shelves.items() for row in shelf.loose.values())

    changed = [(place, row) for (place, _), row in rows.items() if row.body and row.number > since]
    changed.sort(key=lambda pair: pair[1].seq)
    bodies = contents.ranges.read(
        extents_of(
            row for _, row in changed if isinstance(row.body, Extent) and (row.need & needs or is_free(row.body))
        )
    )
    records = []
    for place, row in changed:
        body = bodies.get(row.body) if isinstance(row.body, Extent) else row.body
        omitted |= 0 if body else row.need
        if body := body or row.outline:
            records.append(row.record(place.stream, body))

    old_pages = {
        place: [page for page in shelf.pages if page.number <= since] for place, shelf in contents.shelves.items()
    }

    def is_unchanged(record: Record) -> bool:
        place, slot = locate(record.stream, record.slot)
        if row := rows.get((place, slot)):
            return bool(row.body) and row.number <= since
        return bool(pages_between(old_pages.get(place, []), slot, following(slot)))

    return Changes(records, omitted, is_unchanged)
