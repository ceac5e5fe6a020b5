"""Reading sessions and their history, and searching it."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice, takewhile
from typing import NamedTuple

from .. import clients
from ..errors import InvalidInputError
from ..log import (
    OMITTED,
    REWOUND,
    Head,
    Key,
    Record,
    View,
    annotations,
    clock,
    existing,
    find_message,
    hollowed,
    skimmed,
    without_files,
)
from ..model import Hit, Message
from ..search.index import Found, Search
from ..search.query import Query, parse
from ..search.snippets import snippet
from ..stores.base import Listing
from ..system.spans import span
from .scope import Scope
from .timeline import earliest_first, latest_first


def listed_head(scope: Scope, key: Key) -> Head | None:
    return next(
        (head for head in scope.store.heads(Listing(key.project, id_prefix=key.session_id)) if head.key == key), None
    )


def head_of(scope: Scope, session_id: str) -> Head:
    key = scope.key(session_id)
    with scope.store.read(key) as view:
        return existing(view, key).head


class Page(NamedTuple):
    """Which part of a history to read. The ids are those of messages."""

    limit: int | None
    before: str | None
    after: str | None
    around: str | None
    from_start: bool = False


def history(scope: Scope, session_id: str, page: Page, injected: bool, rewound: bool, files: bool) -> list[Message]:
    if page.around is not None and (page.before, page.after) != (None, None):
        raise InvalidInputError("Give around by itself, with neither before nor after.")
    if page.from_start and page[1:4] != (None, None, None):
        raise InvalidInputError("Give from_start by itself, without before, after or around.")
    key = scope.key(session_id)
    with scope.store.read(key) as found:
        view = existing(found, key) if files else without_files(existing(found, key))
        lean, outline = view if rewound else hollowed(view, REWOUND), skimmed(view)
        before, after = (None if name is None else find_message(outline, name) for name in (page.before, page.after))

        def messages(records: Iterable[Record]) -> Iterator[Message]:
            found = messages_of(view, records, injected, rewound)
            return found if files else map(_with_omissions_empty, found)

        def first(records: Iterable[Record]) -> list[Message]:
            return list(islice(messages(records), page.limit))

        if page.around is not None:
            around = find_message(view, page.around)
            later = chain([around], earliest_first(lean, around))
            return _centred(messages(latest_first(lean, around)), messages(later), page.limit)
        if after and before:
            # The outlines say where to stop, so that `before` itself is not downloaded.
            outlines = takewhile(lambda record: record != before, earliest_first(outline, after))
            between = (record for _, record in zip(outlines, earliest_first(lean, after), strict=False))
            return first(between) if after in latest_first(outline, before) else []
        if after or page.from_start:
            return first(earliest_first(lean, after))
        return first(latest_first(lean, before))[::-1]


def _centred(earlier: Iterator[Message], later: Iterator[Message], limit: int | None) -> list[Message]:
    """Both start at the centre. Where one is short, the other makes up the number."""
    if limit is None:
        return [*reversed(list(earlier)), *later]
    half = list(islice(later, limit - limit // 2))
    taken = [*reversed(list(islice(earlier, limit - len(half)))), *half]
    return [*taken, *islice(later, limit - len(taken))]


def _with_omissions_empty(message: Message) -> Message:
    for file in (file for part in message.parts for file in (part, *part.files)):
        if file.data == OMITTED:
            file.data = b""
    return message


def messages_of(
    view: View, records: Iterable[Record], injected: bool = False, rewound: bool = False
) -> Iterator[Message]:
    head, read = view.head, clients.reader(view)
    client = clients.require(head)
    for record in records:
        message = None if record.marks & REWOUND and not rewound else read(record)
        if message and (bool(message.parts) if injected else message.role != "system" and not message.injected):
            message.created_at = message.created_at or clock.to_datetime(head.info.created_at)
            message.subagent = client.is_subagent(record.stream)
            if head.info.annotated:
                message.annotations = annotations.of(view, record)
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
        by_title=found.by_title,
    )
