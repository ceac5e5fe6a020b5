"""Listing sessions, reading their history, and searching it."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from itertools import islice

from .. import clients
from ..log import Head, Key, Record, View, clock, existing, find_message
from ..model import Hit, Message, Session
from ..search.index import Found, Search
from ..search.query import Query, parse
from ..search.snippets import snippet
from ..stores.base import Listing
from ..system.spans import span
from .scope import Scope
from .timeline import latest_first


def sessions(scope: Scope, listing: Listing, before: Session | str | datetime | None) -> list[Session]:
    if isinstance(before, datetime):
        # As a cursor, a time would let in the silent sessions that are newer.
        cursor = (clock.to_micros(before), Key("", ""))
        found = scope.store.heads(replace(listing, before=cursor))
        if any(head.updated_at >= cursor[0] for head in found):
            found = scope.store.heads(replace(listing, before=cursor, limit=None))
        return [head.session() for head in found if head.updated_at < cursor[0]][: listing.limit]
    if before is not None and not isinstance(before, Session):
        # The listing's own time for it, which on S3 can trail the log's.
        before = (listed_head(scope, scope.key(before)) or head_of(scope, before)).session()
    if before:
        cursor = (clock.to_micros(before.updated_at), Key(before.project, before.id))
        listing = replace(listing, before=cursor, before_is_silent=listing.for_people and before.silent)
    return [head.session() for head in scope.store.heads(listing)]


def listed_head(scope: Scope, key: Key) -> Head | None:
    return next(
        (head for head in scope.store.heads(Listing(key.project, id_prefix=key.session_id)) if head.key == key), None
    )


def head_of(scope: Scope, session_id: str) -> Head:
    key = scope.key(session_id)
    with scope.store.read(key) as view:
        return existing(view, key).head


def history(scope: Scope, session_id: str, limit: int | None, before: str | None, injected: bool) -> list[Message]:
    key = scope.key(session_id)
    with scope.store.read(key) as found:
        view = existing(found, key)
        records = latest_first(view, None if before is None else find_message(view, before))
        return list(islice(messages_of(view, records, injected), limit))[::-1]


def messages_of(view: View, records: Iterable[Record], injected: bool = False) -> Iterator[Message]:
    head, read = view.head, clients.reader(view)
    clients.require(head)
    for record in records:
        message = read(record)
        if message and (bool(message.parts) if injected else message.role != "system" and not message.injected):
            message.created_at = message.created_at or clock.to_datetime(head.info.created_at)
            yield message


def search(scope: Scope, search: Search) -> list[Hit]:
    query = parse(search.text)
    with span("search", search.project, search.session_id):
        found = scope.store.search(search) if search.limit and not query.is_empty else []
        return [_hit(match, query, search.tools) for match in found]


def _hit(found: Found, query: Query, tools: bool) -> Hit:
    head, message = found.head, found.message
    text = "\n".join(filter(None, (message.text, message.tool_text))) if tools else message.text
    created_at = message.created_at or clock.to_datetime(head.info.created_at)
    excerpt, highlights = snippet(head.title or text if found.by_title else text, query)
    return Hit(
        session_id=head.key.session_id,
        project=head.key.project,
        source=head.info.source,
        title=head.title,
        message_id=message.id,
        role=message.role,
        text=text,
        score=found.score,
        created_at=created_at,
        snippet=excerpt,
        highlights=highlights,
    )
