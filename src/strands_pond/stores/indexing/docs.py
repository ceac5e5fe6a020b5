"""What an index keeps of a text, and how a document leads back to its record."""

import heapq
import re
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import NamedTuple

from xxhash import xxh32_intdigest

from ... import clients
from ...errors import DamagedError
from ...log import Head, Key, Record, View, stream_forwards
from ...log.codec import to_bytes
from ...model import Message
from ...search import rows
from ...search.index import Corpus, Found, Search
from ...search.words import tokenize
from .shelves import doc_of

_BULK_CHARACTERS = 50_000

Said = tuple[Head, Record, Message]


class Doc(NamedTuple):
    doc: int
    stream: int | None
    """A hash of its name."""
    position: int | None
    """Only what was said has one, and so has neighbours."""
    role: str
    at: int
    length: int
    asks: int
    tokens: bytes


class Draft(NamedTuple):
    """A document that still has its text. Many are tokenized together, which is several times faster."""

    doc: int
    stream: int | None
    position: int | None
    role: str
    at: int
    text: str


def draft_of_message(record_id: int, corpus: Corpus, head: Head, record: Record, message: Message) -> Draft:
    stream, position = xxh32_intdigest(to_bytes(record.stream)), record.position if corpus is Corpus.SPOKEN else None
    at, text = rows.time_of(head, message), rows.text_for(corpus, message)
    return Draft(doc_of(record_id, corpus), stream, position, message.role, at, text)


def draft_of_title(log: int, head: Head, first: Message) -> Draft:
    """A title has the role and the time of its session's first message."""
    return Draft(doc_of(-log, Corpus.SPOKEN), None, None, first.role, rows.time_of(head, first), rows.given_title(head))


def finished(drafts: Sequence[Draft]) -> list[Doc | None]:
    """None for each that has no words."""
    texts = [draft.text for draft in drafts]
    if sum(map(len, texts)) < _BULK_CHARACTERS:
        tokenized = list(map(tokenize, texts))
    else:
        from ...search.bulk import tokenize_all

        tokenized = tokenize_all(texts)
    return [
        Doc(doc, stream, position, role, at, length, int(rows.asks(text)), tokens) if length else None
        for (doc, stream, position, role, at, text), (tokens, length) in zip(drafts, tokenized, strict=True)
    ]


def first_said(view: View, read: clients.Reader) -> Said | None:
    streams = view.streams()
    own = [stream for stream in streams if not clients.of(view.head.format).is_subagent(stream)] or streams
    for record in heapq.merge(*(stream_forwards(view, stream) for stream in own), key=attrgetter("seq")):
        if (message := read(record)) and message.is_said and not message.rewound:
            return view.head, record, message
    return None


def text_of(doc: int, corpus: Corpus, said: Said | None) -> str:
    """A document's text, given its record. It is empty if that is gone."""
    if said is None:
        return ""
    return rows.given_title(said[0]) if doc < 0 else rows.text_for(corpus, said[2])


def read_hits(
    search: Search,
    ranked: Iterable[tuple[int, float]],
    indexed: Callable[[int], Said | None],
    head_of: Callable[[Key], Head | None],
) -> tuple[list[Found], dict[int, DamagedError]]:
    """The hits, and the damaged records that were passed over. A title and its session's first message are one hit.

    `indexed` reads a record by its id, or a session's first message by the negative of its log.
    """
    found: dict[object, Found] = {}
    damaged: dict[int, DamagedError] = {}
    for record_id, score in ranked:
        if len(found) == search.limit:
            break
        try:
            hit = indexed(record_id)
            if hit and not (record_id < 0 and _has_parents_title(hit[0], search, head_of)):
                found.setdefault((hit[0].key, hit[1].stream, hit[1].slot), Found(*hit, score, by_title=record_id < 0))
        except DamagedError as error:
            damaged[record_id] = error
    return list(found.values()), damaged


def _has_parents_title(head: Head, search: Search, head_of: Callable[[Key], Head | None]) -> bool:
    """Like a message, a title that was inherited is found in the parent, if the search covers that."""
    parent = head_of(head.info.parent) if head.info.parent and search.session_id is None else None
    covers = parent and search.project in (None, parent.key.project) and search.source in (None, parent.info.source)
    # Clients name a fork after its parent, as in "Title (fork #1)".
    as_fork = parent and parent.title and re.escape(parent.title) + r"( \([^()]*\))*"
    return bool(covers and as_fork and re.fullmatch(as_fork, head.title or ""))
