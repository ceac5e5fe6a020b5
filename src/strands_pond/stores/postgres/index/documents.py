"""The index's answers to ranking. Each is one round trip. This loads numpy."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from ....search.dates import DAY
from ....search.index import Corpus, Search, Totals, Turn
from ....search.words import number_of, token_from
from ...indexing.documents import SegmentDocuments
from ...indexing.segments import Segment
from ...indexing.shelves import shelves_for
from ...indexing.vectors import VectorCache
from ..connection import Connection, as_array
from ..derived import storable
from . import segments, vectors
from .sessions import Sessions

if TYPE_CHECKING:
    from ....search.semantic import Vectors

_TURN = "doc, log, length, at, asks"
_LISTS = "FROM pond.postings WHERE segment = ANY($1::bigint[]) AND number"
_NEAREST = """
    ARRAY(SELECT doc FROM pond.docs AS near
        WHERE near.log = turn.log AND near.stream = turn.stream AND near.position {} turn.position AND near.stage <= $2
        ORDER BY near.position {} LIMIT 2)
"""
_NEIGHBOURS = f"""
    SELECT doc, {_NEAREST.format(">", "ASC")}, {_NEAREST.format("<", "DESC")}
    FROM pond.docs AS turn WHERE doc = ANY($1::bigint[])
"""


class PostgresDocuments(SegmentDocuments):
    def __init__(
        self,
        connection: Connection,
        sessions: Sessions,
        cache: VectorCache,
        search: Search,
        logs: list[int],
        corpus: Corpus,
    ) -> None:
        """`logs` are those that the search's session id names."""
        self._connection, self._ask, self._sessions, self._cache = connection, connection.ask, sessions, cache
        self._search, self._corpus = search, corpus
        self._shelves = shelves_for(corpus, search, logs)
        count = f"SELECT count(*) FROM pond.progress WHERE size > 0 AND {self._shelves[0].condition}"
        found, [(self._session_count,)] = connection.script(segments.on_shelves(self._shelves), count)
        super().__init__((Segment(*row) for row in found), None if search.session_id is None else logs)

    def totals(self) -> Totals:
        found = self._segments.values()
        return Totals(sum(each.docs for each in found), sum(each.words for each in found), self._session_count or 1)

    def frequencies(self, tokens: Sequence[str]) -> list[int]:
        numbers = list(map(number_of, tokens))
        query = f"SELECT number, sum(docs) {_LISTS} = ANY($2::bigint[]) GROUP BY number"
        counts: dict[int, int] = dict(self._ask(query, as_array(self._segments), as_array(numbers)) if tokens else ())
        return [counts.get(number, 0) for number in numbers]

    def tokens_among(self, numbers: range) -> list[str]:
        query = f"SELECT DISTINCT number {_LISTS} BETWEEN $2 AND $3"
        return [token_from(number) for (number,) in self._ask(query, as_array(self._segments), numbers[0], numbers[-1])]

    def turns(self, docs: Sequence[int], any_role: bool = False) -> list[Turn]:
        rows = self._filtered("doc = ANY($1::bigint[])", docs, any_role) if len(docs) else []
        found = {row[0]: row for row in rows}
        return [Turn._make(found[doc]) for doc in docs if doc in found]

    def said_on(self, days: Iterable[int], limit: int) -> list[Turn]:
        days, turns = list(days), list[Turn]()
        for shelf in self._shelves:
            condition = f"{shelf.condition} AND at / {DAY} = ANY($1::bigint[]) AND doc > 0"
            # The sum keeps the server from going through every project's documents, from the latest back.
            turns += map(Turn._make, self._filtered(condition, days, False, f"ORDER BY doc + 0 DESC LIMIT {limit:d}"))
        return sorted(turns, reverse=True)[:limit]

    def tokens(self, docs: Iterable[int]) -> list[Any]:
        return segments.tokens_of(self._connection, docs)

    def texts(self, docs: Sequence[int]) -> list[str]:
        return self._sessions.texts(docs, self._corpus)

    def neighbours(self, docs: Iterable[int]) -> list[Any]:
        docs = list(docs)
        found = {row[0]: row for row in self._ask(_NEIGHBOURS, as_array(docs), int(self._shelves[-1].stage))}
        return [found[doc] for doc in docs if doc in found]

    def session_lengths(self, sessions: Iterable[int]) -> list[Any]:
        return self._ask(
            "SELECT log, sum(size)::bigint FROM pond.progress "
            "WHERE log = ANY($1::bigint[]) AND stage = ANY($2::integer[]) GROUP BY log",
            as_array(sessions),
            as_array(int(shelf.stage) for shelf in self._shelves),
        )

    def vectors(self, model: str) -> Iterator["Vectors"]:
        for segment in self._segments.values():
            yield self._cache.of(segment, model, partial(vectors.load, self._connection, segment, model))

    def _lists(self, numbers: Collection[int], segment_ids: Collection[int]) -> list[Any]:
        query = f"SELECT segment, number, places {_LISTS} = ANY($2::bigint[])"
        return self._ask(query, as_array(segment_ids), as_array(numbers))

    def _load_columns(self, segment_ids: list[int]) -> list[Any]:
        return segments.load_columns(self._connection, segment_ids)

    def _filtered(self, condition: str, numbers: Iterable[int], any_role: bool, rest: str = "") -> list[Any]:
        search = self._search
        filters = {
            # The sum keeps the server from going through a whole session for a few of its documents.
            "log + 0 = ANY({}::bigint[])": None if self._logs is None else as_array(self._logs),
            "role = {}": None if any_role else search.role,
            "at >= {}": search.since,
            "at < {}": search.until,
            "(SELECT source FROM pond.logs WHERE id = log) = {}": search.source and storable(search.source),
        }
        wanted = {text: value for text, value in filters.items() if value is not None}
        conditions = [condition, *(text.format(f"${number}") for number, text in enumerate(wanted, 2))]
        query = f"SELECT {_TURN} FROM pond.docs WHERE {' AND '.join(conditions)} {rest}"
        return self._ask(query, as_array(numbers), *wanted.values())
