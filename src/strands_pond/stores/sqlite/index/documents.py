"""The index's answers to ranking."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from typing import TYPE_CHECKING, Any

import apsw
import msgspec

from ....log.codec import to_bytes, well_formed
from ....search.dates import DAY
from ....search.index import Corpus, Postings, Search, Totals, Turn
from ....search.words import TOKEN_BITS, number_of, token_from
from ..rows import Sessions
from . import segments, tables
from .segments import Segment
from .tables import AMONG, Shelf, Stage, as_json
from .vectors import VectorCache, text_of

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
_LISTS = f"FROM json_each(?) AS segment CROSS JOIN postings ON postings.key = segment.value << {TOKEN_BITS} | ?"
_MOST_TOKENS = 32
"""So many of a phrase's tokens narrow it down, and the documents' tokens in order then confirm it."""

_decode = msgspec.json.Decoder(list[int]).decode


def named_logs(store: apsw.Connection, search: Search) -> list[int]:
    """The logs that the search's session id names, if it has one."""
    if search.session_id is None:
        return []
    names = (to_bytes(search.session_id), search.project and to_bytes(search.project))
    return [
        log for (log,) in store.execute("SELECT id FROM logs WHERE name = ? AND (?2 IS NULL OR project = ?2)", names)
    ]


def shelves_for(corpus: Corpus, search: Search, logs: Iterable[int]) -> list[Shelf]:
    """A search within a session also covers what that inherited."""
    stage = Stage(corpus)
    inherited = [] if corpus is Corpus.VALUES else [Shelf(stage.inherited, -log) for log in logs]
    return [Shelf(stage, tables.project_number(search.project)), *inherited]


class SqliteDocuments:
    def __init__(
        self, index: apsw.Connection, sessions: Sessions, vectors: VectorCache, search: Search, corpus: Corpus
    ) -> None:
        self._index, self._execute, self._sessions, self._vectors = index, index.execute, sessions, vectors
        self._search, self._corpus = search, corpus
        self._logs = named_logs(sessions.connection, search)
        self._shelves = shelves_for(corpus, search, self._logs)
        self._stages = ", ".join({f"{shelf.stage:d}" for shelf in self._shelves})
        self._segments = {segment.id: segment for shelf in self._shelves for segment in segments.on_shelf(index, shelf)}
        self._segment_ids = as_json(self._segments)

    def totals(self) -> Totals:
        sessions = self._execute(f"SELECT count(*) FROM progress WHERE size > 0 AND {self._shelves[0].condition}").get
        found = self._segments.values()
        return Totals(sum(segment.docs for segment in found), sum(segment.words for segment in found), sessions or 1)

    def frequency(self, token: str) -> int:
        return self._execute(f"SELECT sum(docs) {_LISTS}", (self._segment_ids, number_of(token))).get or 0

    def postings(self, term: str) -> Postings:
        tokens, postings = term.split(), Postings([], [], [], [])
        for segment, places in self._places(tokens):
            columns, counts = segments.columns_of(self._index, segment), Counter(places)
            postings.docs.extend(map(columns.docs.__getitem__, counts))
            postings.counts.extend(counts.values())
            postings.lengths.extend(map(columns.lengths.__getitem__, counts))
            postings.sessions.extend(map(columns.logs.__getitem__, counts))
        if len(tokens) == 1:
            return postings
        found = {doc: in_order.count(term) for doc, in_order in self.tokens(postings.docs)}
        postings.counts[:] = [found.get(doc, 0) for doc in postings.docs]
        return Postings(*(list(compress(column, postings.counts)) for column in postings))

    def holding(self, tokens: Sequence[str]) -> Iterator[int]:
        columns = {segment: segments.columns_of(self._index, segment) for segment in self._segments.values()}
        for segment in sorted(columns, key=lambda segment: columns[segment].docs[-1], reverse=True):
            docs, _, logs = columns[segment]
            if self._search.session_id is None or any(log in logs for log in self._logs):
                for _, places in self._places(tokens, as_json([segment.id])):
                    yield from map(docs.__getitem__, sorted(set(places), reverse=True))

    def tokens_among(self, numbers: range) -> list[str]:
        rows = self._execute(
            f"SELECT DISTINCT postings.key & {(1 << TOKEN_BITS) - 1} FROM json_each(?) AS segment CROSS JOIN postings "
            f"ON postings.key BETWEEN segment.value << {TOKEN_BITS} | ? AND segment.value << {TOKEN_BITS} | ?",
            (self._segment_ids, numbers[0], numbers[-1]),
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

    def text(self, doc: int) -> str:
        return text_of(self._sessions, doc, self._corpus)

    def neighbours(self, docs: Iterable[int]) -> Iterator[tuple[int, list[int], list[int]]]:
        for doc, later, earlier in self._execute(_NEIGHBOURS, (as_json(docs), int(self._shelves[-1].stage))):
            yield doc, _decode(later), _decode(earlier)

    def session_lengths(self, sessions: Iterable[int]) -> Iterable[Any]:
        query = f"SELECT log, sum(size) FROM progress WHERE log {AMONG} AND +stage IN ({self._stages}) GROUP BY log"
        return self._execute(query, (as_json(sessions),))

    def vectors(self, model: str) -> Iterator["Vectors"]:
        return (self._vectors.of(self._index, segment, model) for segment in self._segments.values())

    def record_of(self, doc: int) -> int:
        return tables.record_of(doc)

    def _places(self, tokens: Sequence[str], segment_ids: str = "") -> list[tuple[Segment, Iterable[int]]]:
        """Where the documents with all the tokens are in each segment. For one token, as often as they have it."""
        found: dict[int, Iterable[int]] = {}
        for token in list(dict.fromkeys(tokens))[:_MOST_TOKENS]:
            ids = as_json(found) if found else segment_ids or self._segment_ids
            lists = self._execute(f"SELECT segment.value, places {_LISTS}", (ids, number_of(token)))
            places = {segment: segments.places_in(blob) for segment, blob in lists}
            found = {key: set(found[key]).intersection(places[key]) for key in places} if found else {**places}
            if not found:
                break
        return [(self._segments[segment], places) for segment, places in found.items()]

    def _filters(self, any_role: bool) -> tuple[str, list[Any]]:
        conditions = {
            f"log {AMONG}": self._search.session_id and as_json(self._logs),
            "role = ?": None if any_role else self._search.role,
            "at >= ?": self._search.since,
            "at < ?": self._search.until,
        }
        wanted = {condition: value for condition, value in conditions.items() if value is not None}
        return "".join(f" AND +{condition}" for condition in wanted), list(wanted.values())

    def _of_the_source(self, rows: Iterable[Any]) -> list[Turn]:
        turns = list(map(Turn._make, rows))
        if self._search.source is None:
            return turns
        logs = as_json({turn.session for turn in turns})
        query = f"SELECT id FROM logs WHERE id {AMONG} AND source = ?"
        wanted = {log for (log,) in self._sessions.connection.execute(query, (logs, well_formed(self._search.source)))}
        return [turn for turn in turns if turn.session in wanted]
