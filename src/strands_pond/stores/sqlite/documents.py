"""The index's answers to ranking. FTS5 is used for its posting lists only."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import apsw
import msgspec

from ...log.codec import to_bytes, well_formed
from ...search.index import Corpus, Search
from .index_tables import RECORD_MASK, DocRange

_NEAREST = """
    (SELECT json_group_array(record) FROM (
        SELECT record FROM index_messages AS near
        WHERE near.log = turn.log AND near.stream = turn.stream AND near.position {} turn.position AND spoken
        ORDER BY near.position {} LIMIT 2))
"""
_NEIGHBOURS = f"""
    SELECT value, {_NEAREST.format(">", "ASC")}, {_NEAREST.format("<", "DESC")}
    FROM json_each(?) CROSS JOIN index_messages AS turn ON turn.record = value & {RECORD_MASK}
"""


class SqliteDocuments:
    def __init__(self, connection: apsw.Connection, corpus: Corpus, search: Search) -> None:
        self._execute = connection.execute
        self.name = self._range = DocRange.of(connection, corpus, search.project)
        wanted = {
            "log IN (SELECT id FROM logs WHERE name = ?)": search.session_id and to_bytes(search.session_id),
            "source = ?": search.source and well_formed(search.source),
            "role = ?": search.role,
            "at >= ?": search.since,
            "at < ?": search.until,
        }
        self._conditions = [condition for condition, value in wanted.items() if value is not None]
        self._params: list[Any] = [value for value in wanted.values() if value is not None]

    def totals(self) -> tuple[int, int]:
        docs, length = self._execute(
            "SELECT sum(docs), sum(length) FROM index_totals WHERE base BETWEEN ? AND ?", self._range
        ).get
        return docs or 0, length or 0

    def postings(self, term: str) -> list[int]:
        return self._docs(*self._matching([term]))[::-1]

    def latest(self, terms: list[str], limit: int) -> list[int]:
        source, params = self._matching(terms)
        source += f" AND {self._passes('hit.rowid')} ORDER BY hit.rowid DESC LIMIT {limit}"
        return self._docs(source, params + self._params)

    def count(self, term: str, above: int) -> int | None:
        source, params = self._matching([term])
        if self._execute(f"SELECT 1 {source} LIMIT 1 OFFSET ?", (*params, above)).get is None:
            return None
        return int(self._execute(f"SELECT count(*) {source}", params).get)

    def passing(self, docs: Iterable[int]) -> list[int]:
        if not self._conditions:
            return list(docs)
        query = f"SELECT value FROM json_each(?) WHERE {self._passes('value')}"
        return [doc for (doc,) in self._execute(query, (json.dumps(list(docs)), *self._params))]

    def tokens(self, docs: Iterable[int]) -> Iterable[Any]:
        query = "SELECT doc, length, tokens FROM json_each(?) CROSS JOIN index_docs ON doc = value"
        return self._execute(query, (json.dumps(sorted(docs)),))

    def neighbours(self, docs: Iterable[int]) -> Iterator[tuple[int, list[int], list[int]]]:
        for doc, *sides in self._execute(_NEIGHBOURS, (json.dumps(list(docs)),)):
            later, earlier = ([doc & ~RECORD_MASK | record for record in msgspec.json.decode(side)] for side in sides)
            yield doc, later, earlier

    def vectors(self, model: str) -> Iterable[Any]:
        return self._execute(
            "SELECT doc, pieces, vectors FROM index_vectors "
            f"WHERE doc BETWEEN ? AND ? AND model = ? AND {self._passes('doc')}",
            (*self._range, model, *self._params),
        )

    def record_of(self, doc: int) -> int:
        return doc & RECORD_MASK

    def _docs(self, source: str, params: list[Any]) -> list[int]:
        # As one JSON array, which costs a fraction of a row for each.
        array = self._execute(f"SELECT json_group_array(doc) FROM (SELECT hit.rowid AS doc {source})", params).get
        docs: list[int] = msgspec.json.decode(array)
        return docs

    def _matching(self, terms: list[str]) -> tuple[str, list[str | int]]:
        # A few of a phrase's words narrow it down, and the tokens in order then confirm it.
        tokens = list(dict.fromkeys(token for term in terms for token in term.split()))[:32]
        phrases = [term for term in terms if " " in term][:8]
        source = "FROM index_postings AS hit WHERE index_postings MATCH ? AND hit.rowid BETWEEN ? AND ?"
        source += " AND instr((SELECT tokens FROM index_docs WHERE doc = hit.rowid), ?)" * len(phrases)
        return source, [" ".join(f'"{token}"' for token in tokens), *self._range, *phrases]

    def _passes(self, doc_column: str) -> str:
        """The search's filters, as a condition on a document. It takes `_params`."""
        if not self._conditions:
            return "true"
        conditions = " AND ".join(self._conditions)
        return f"EXISTS (SELECT 1 FROM index_messages WHERE record = {doc_column} & {RECORD_MASK} AND {conditions})"
