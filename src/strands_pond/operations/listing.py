"""Listing sessions, a page at a time."""

from dataclasses import replace
from datetime import datetime
from typing import NamedTuple, TypeAlias

from cachetools import TTLCache

from ..errors import AmbiguousError, InvalidInputError, NotFoundError
from ..log import Head, Key, clock
from ..model import Session
from ..stores.base import Listing
from ..system import forks
from . import waiting
from .reading import head_of, listed_head
from .scope import Scope

Before: TypeAlias = Session | str | datetime | tuple[datetime, str]


class _Place(NamedTuple):
    """Where a session was in a listing."""

    updated_at: datetime
    key: Key
    silent: bool

    @classmethod
    def of(cls, session: Session) -> "_Place":
        return cls(session.updated_at, Key(session.project, session.id), session.silent)


_page_ends: TTLCache[tuple[str, str | None, str], _Place] = TTLCache(10_000, ttl=15 * 60)
"""Where recent pages ended. An id alone does not say, once its session has had a message and moved to the top."""
_lock = forks.new_lock()


def list_sessions(scope: Scope, listing: Listing, before: Before | None) -> list[Session]:
    if isinstance(before, datetime):
        return [head.session() for head in _older_than(scope, listing, clock.to_micros(before))]
    if before is not None:
        updated_at, key, silent = _place(scope, before)
        cursor = (clock.to_micros(updated_at), key)
        listing = replace(listing, before=cursor, before_is_silent=listing.for_people and silent)
    page = [head.session() for head in waiting.heads(scope, listing)]
    if page and listing.limit:
        with _lock:
            _page_ends[scope.store.url, scope.project, page[-1].id] = _Place.of(page[-1])
    return page


def _older_than(scope: Scope, listing: Listing, time: int) -> list[Head]:
    # As a cursor, a time would let in the silent sessions that are newer.
    listing = replace(listing, before=(time, Key("", "")))
    found = waiting.heads(scope, listing)
    if any(head.updated_at >= time for head in found):
        found = waiting.heads(scope, replace(listing, limit=None))
    return [head for head in found if head.updated_at < time][: listing.limit]


def _place(scope: Scope, before: Session | str | tuple[datetime, str]) -> _Place:
    match before:
        case Session():
            return _Place.of(before)
        case str():
            with _lock:
                remembered = _page_ends.get((scope.writer.store.url, scope.project, before))
            return remembered or _place_now(scope, before)
        case (datetime() as updated_at, str() as session_id):
            try:
                return _place_now(scope, session_id)._replace(updated_at=updated_at)
            except (NotFoundError, AmbiguousError):
                # The rest of its place only breaks ties.
                return _Place(updated_at, Key(scope.project or "", session_id), False)
    raise InvalidInputError(f"before is a session, its id, a datetime, or (updated_at, id); not {before!r}.")


def _place_now(scope: Scope, session_id: str) -> _Place:
    # The listing's own time for it, which on S3 can trail the log's.
    return _Place.of((listed_head(scope, scope.key(session_id)) or head_of(scope, session_id)).session())
