"""Listing sessions, reading their history, and searching it."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import islice

from .. import clients
from ..log import Head, Key, Record, View, backwards, clock, existing, find_message
from ..model import Hit, Message, Session
from ..search.index import Found, Search
from ..search.query import Query, parse
from ..search.snippets import snippet
from ..stores.base import Listing
from .scope import Scope


def sessions(
    scope: Scope, source: str | None, limit: int | None, before: Session | str | datetime | None, prefix: str | None
) -> list[Session]:
    cursor = None
    if isinstance(before, Session):
        cursor = (clock.to_micros(before.updated_at), Key(before.project, before.id))
    elif isinstance(before, datetime):
        cursor = (clock.to_micros(before), Key("", ""))
    elif before is not None:
        key = scope.key(before)
        # The listing's own time for it, which on S3 can trail the log's.
        cursor = ((listed_head(scope, key) or head_of(scope, before)).updated_at, key)
    return [head.session() for head in scope.store.heads(Listing(scope.project, source, prefix, cursor, limit))]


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
        records = backwards(view, None if before is None else find_message(view, before))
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
    found = scope.store.search(search) if query.terms and search.limit else []
    return [_hit(match, query, search.tools) for match in found]


def _hit(found: Found, query: Query, tools: bool) -> Hit:
    head, message = found.head, found.message
    text = "\n".join(filter(None, (message.text, message.tool_text))) if tools else message.text
    created_at = message.created_at or clock.to_datetime(head.info.created_at)
    excerpt, highlights = snippet(text, query)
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
