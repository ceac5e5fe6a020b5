"""What the cache has to download of a log: what has changed since it last read that, and only what a question needs."""

import time
from collections.abc import Callable
from typing import NamedTuple

from ...errors import DamagedError
from ...log import Head, Record
from ..frames import Digests
from .contents import Contents, following, pages_between
from .heads import Sign
from .layout import Extent, Page, Place, Row, Slot, extents_of, locate
from .logs import S3Log
from .packing import PAGE_BYTES

_DAMAGE_RECHECK_SECONDS = 60


class Changes(NamedTuple):
    records: list[Record]
    """In the session's order. Some are outlines."""
    omitted: int
    """The needs that these do not serve."""
    is_unchanged: Callable[[Record], bool]
    """Whether what the cache has in a slot still holds."""


_NOTHING = Changes([], 0, lambda _: False)


class Wanted(NamedTuple):
    """A session to read again."""

    digests: Digests
    announced: str
    lease_ends: float
    expected: int = 0

    @classmethod
    def of(cls, digests: Digests, sign: Sign) -> "Wanted":
        return cls(digests, sign.tag, time.time() + sign.lease_left if sign.lease_left else 0, sign.expected)


class Depth(NamedTuple):
    """How far a session has been read, and how much of it."""

    number: int = 0
    writer: str | None = None
    """Whose that commit is, which tells it from another in a bucket that was put back to an earlier state."""
    needs: int = 0
    omitted: int = 0
    size: int = 0
    """The bytes of all that has been read."""


class Copy(NamedTuple):
    """One session as it was read from the bucket."""

    digests: Digests
    depth: Depth
    head: Head | None
    announced: str
    recheck_at: float | None
    """When its writer's lease ends, after which it must be read once more."""
    read_at: float
    changes: Changes = _NOTHING
    base: Depth = Depth()
    """What the cache must have for the changes to be enough."""
    purged_at: int = 0
    is_awaited: bool = False
    damage: str | None = None

    @classmethod
    def of(cls, log: S3Log, wanted: Wanted, read_at: float, cached: Depth, needs: int) -> "Copy":
        needs |= cached.needs
        is_usable = cached.writer == log.writer_of(cached.number) and not needs & cached.omitted
        base = cached if is_usable and cached.writer else Depth()
        changes = _changes(log.contents, base.number, needs)
        size = base.size + sum(len(record.body) for record in changes.records)
        depth = Depth(log.number, log.writer_of(log.number), needs, (base.omitted | changes.omitted) & ~needs, size)
        recheck_at = wanted.lease_ends if wanted.lease_ends > read_at and log.current else None
        is_awaited = log.number < wanted.expected
        announced = "" if is_awaited else wanted.announced
        return cls(
            log.digests, depth, log.current, announced, recheck_at, read_at, changes, base, log.purged_at, is_awaited
        )

    @classmethod
    def damaged(cls, error: DamagedError, wanted: Wanted, read_at: float) -> "Copy":
        """It is read again from time to time, since a mended object changes nothing that a listing shows."""
        recheck_at = read_at + _DAMAGE_RECHECK_SECONDS
        return cls(wanted.digests, Depth(), None, wanted.announced, recheck_at, read_at, damage=str(error))


def _changes(contents: Contents, since: int, needs: int) -> Changes:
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
