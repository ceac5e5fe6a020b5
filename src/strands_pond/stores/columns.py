"""Heads and records from the columns of a database's tables."""

from collections.abc import Callable, Iterable

from xxhash import xxh3_64_digest

from ..errors import DamagedError
from ..log import Head, Info, Key, Record
from ..log.codec import to_text
from .base import Listing

AFTER_ANY_TEXT = b"\xff"

checksum_of = xxh3_64_digest


def head_from(project: bytes, name: bytes, epoch: int, version: int, updated_at: int, info: bytes) -> Head:
    key = Key(to_text(project), to_text(name))
    try:
        return Head(key, epoch, version, updated_at, Info.decode(info))
    except (ValueError, TypeError, AttributeError, DamagedError) as error:
        raise DamagedError(
            f"The head of session {key.session_id!r} in project {key.project!r} is damaged. "
            "Restore the store from a copy."
        ) from error


def record_from(
    head: Head, stream: bytes, slot: int | bytes, body: bytes, marks: int, seq: int, checksum: bytes
) -> Record:
    record = Record(to_text(stream), slot if isinstance(slot, int) else to_text(slot), body, marks, seq)
    if not isinstance(body, bytes) or checksum_of(body) != checksum:
        raise DamagedError(
            f"Record {record.message_id!r} of session {head.key.session_id!r} in project {head.key.project!r} is "
            "damaged. Restore the store from a copy, or erase the session."
        )
    return record


def entries_from(head: Head, stream: bytes, rows: Iterable[tuple[int, bytes, int, int, bytes]]) -> list[Record]:
    name = to_text(stream)
    # A restore is mostly this loop, so a sound record is made here, and `record_from` only reports damage.
    return [
        Record(name, slot, body, marks, seq)
        if type(body) is bytes and checksum_of(body) == checksum
        else record_from(head, stream, slot, body, marks, seq, checksum)
        for slot, body, marks, seq, checksum in rows
    ]


def listed(listing: Listing, newest: Callable[[Listing, tuple[int, Key] | None], list[Head]]) -> list[Head]:
    """A listing's page. `newest` gives the heads before a place in order of time, until enough do not sink."""
    found = newest(listing, listing.before)
    # Silent sessions come last whatever their times, so a page that reaches them starts from the newest.
    is_short = listing.limit is None or sum(not listing.sinks(head) for head in found) < listing.limit
    if listing.for_people and listing.before and not listing.before_is_silent and is_short:
        found = newest(listing, None)
    return listing.page(found) if listing.for_people else found
