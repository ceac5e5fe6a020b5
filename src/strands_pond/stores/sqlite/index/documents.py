"""The index's answers to ranking."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import apsw
import msgspec

from ....log.codec import well_formed
from ....search.dates import DAY
from ....search.index import Corpus, Search, Totals, Turn
from ....search.words import TOKEN_BITS, number_of, token_from
from ...indexing.documents import SegmentDocuments
from ...indexing.shelves import shelves_for
from ...indexing.vectors import VectorCache
from ..rows import Sessions
from . import segments, vectors
from .tables import AMONG, as_json

if TYPE_CHECKING:
    from ....search.semantic import Vectors

_NEAREST = """
    (SELECT json_group_array(doc) FROM (
        SELECT doc FROM docs AS near
        WHERE near.log = turn.log AND near.stream = turn.stream AND near.position {} turn.position AND +near.stage <= ?2
        ORDER BY near.position {} LIMIT 2))
"""
_NEIGHBOURS = f"""
    SELECT value, {_NEAREST.format(">", "ASC")}, {_NEAREST.format("<", "DESC")}
    FROM json_each(?1) CROSS JOIN docs AS turn ON turn.doc = value
"""
_TURN = "doc, log, length, at, asks"
_LISTS = f"json_each(?2) AS segment CROSS JOIN postings ON postings.key = segment.value << {TOKEN_BITS} | token.value"

_as_turn = partial(tuple.__new__, Turn)
_decode = msgspec.json.Decoder(list[int]).decode


class SqliteDocuments(SegmentDocuments):
    def __init__(
        self,
        index: apsw.Connection,
        sessions: Sessions,
        vectors: VectorCache,
        search: Search,
        logs: list[int] | None,
        corpus: Corpus,
    ) -> None:
        self._index, self._execute, self._sessions, self._vectors = index, index.execute, sessions, vectors
        self._search, self._corpus = search, corpus
        self._shelves = shelves_for(corpus, search, logs or [])
        self._stages = ", ".join({f"{shelf.stage:d}" for shelf in self._shelves})
        super().__init__((segment for shelf in self._shelves for segment in segments.on_shelf(index, shelf)), logs)

    def totals(self) -> Totals:
        sessions = self._execute(f"SELECT count(*) FROM progress WHERE size > 0 AND {self._shelves[0].condition}").get
        found = self._segments.values()
        return Totals(sum(segment.docs for segment in found), sum(segment.words for segment in found), sessions or 1)

    def frequencies(self, tokens: Sequence[str]) -> list[int]:
        query = f"SELECT (SELECT coalesce(sum(docs), 0) FROM {_LISTS}) FROM json_each(?1) AS token"
        return [docs for (docs,) in self._execute(query, (as_json(map(number_of, tokens)), as_json(self._segments)))]

    def tokens_among(self, numbers: range) -> list[str]:
        rows = self._execute(
            f"SELECT DISTINCT postings.key & {(1 << TOKEN_BITS) - 1} FROM json_each(?) AS segment CROSS JOIN postings "
            f"ON postings.key BETWEEN segment.value << {TOKEN_BITS} | ? AND segment.value << {TOKEN_BITS} | ?",
            (as_json(self._segments), numbers[0], numbers[-1]),
        )
        return [token_from(number) for (number,) in rows]

    def turns(self, docs: Sequence[int], any_role: bool = False) -> list[Turn]:
        filters, params = self._filters(any_role)
        query = f"SELECT {_TURN} FROM json_each(?) CROSS JOIN docs ON doc = value{filters}"
        return self._of_the_source(self._execute(query, (as_json(docs), *params)))

    def said_on(self, days: Iterable[int], limit: int) -> list[Turn]:
        shelves = " OR ".join(f"({shelf.condition})" for shelf in self._shelves)
        filters, params = self._filters(any_role=False)
        rows = self._execute(
            f"SELECT {_TURN} FROM docs WHERE log IN (SELECT log FROM progress WHERE size > 0 AND ({shelves})) "
            f"AND +stage IN ({self._stages}) AND at / {DAY} {AMONG}{filters} AND doc > 0",
            (as_json(days), *params),
        )
        return sorted(self._of_the_source(rows), reverse=True)[:limit]

    def tokens(self, docs: Iterable[int]) -> Iterable[Any]:
        query = "SELECT doc, tokens FROM json_each(?) CROSS JOIN tokens ON doc = value"
        return self._execute(query, (as_json(sorted(docs)),))

    def texts(self, docs: Sequence[int]) -> Iterator[str]:
        return (vectors.text_of(self._sessions, doc, self._corpus) for doc in docs)

    def neighbours(self, docs: Iterable[int]) -> Iterator[tuple[int, list[int], list[int]]]:
        for doc, later, earlier in self._execute(_NEIGHBOURS, (as_json(docs), int(self._shelves[-1].stage))):
            yield doc, _decode(later), _decode(earlier)

    def session_lengths(self, sessions: Iterable[int]) -> Iterable[Any]:
        query = f"SELECT log, sum(size) FROM progress WHERE log {AMONG} AND +stage IN ({self._stages}) GROUP BY log"
        return self._execute(query, (as_json(sessions),))

    def vectors(self, model: str) -> Iterator["Vectors"]:
        for segment in self._segments.values():
            yield self._vectors.of(segment, model, partial(vectors.stored, self._index, segment, model))

    def _lists(self, numbers: Collection[int], segment_ids: Collection[int]) -> Iterable[Any]:
        query = f"SELECT segment.value, token.value, places FROM json_each(?1) AS token CROSS JOIN {_LISTS}"
        return self._execute(query, (as_json(numbers), as_json(segment_ids)))

    def _load_columns(self, segment_ids: list[int]) -> Iterable[tuple[int, bytes]]:
        return segments.load_columns(self._index, segment_ids)

    def _filters(self, any_role: bool) -> tuple[str, list[Any]]:
        conditions = {
            f"log {AMONG}": None if self._logs is None else as_json(self._logs),
            "role = ?": None if any_role else self._search.role,
            "at >= ?": self._search.since,
            "at < ?": self._search.until,
        }
        wanted = {condition: value for condition, value in conditions.items() if value is not None}
        return "".join(f" AND +{condition}" for condition in wanted), list(wanted.values())

    def _of_the_source(self, rows: Iterable[Any]) -> list[Turn]:
        turns = list(map(_as_turn, rows))
        if self._search.source is None:
            return turns
        logs = as_json({turn.session for turn in turns})
        query = f"SELECT id FROM logs WHERE id {AMONG} AND source = ?"
        wanted = {log for (log,) in self._sessions.connection.execute(query, (logs, well_formed(self._search.source)))}
        return [turn for turn in turns if turn.session in wanted]
