"""The index of a SQLite file. Appends leave it behind, and whatever reads it catches it up first."""

import heapq
import time
from collections.abc import Sequence
from typing import Any

import apsw

from ...errors import DamagedError
from ...log import Reader
from ...text.query import Query, parse
from ..base import Found, Params, Search
from . import index_tables, indexer, neighbours
from .database import Database
from .filters import Filters
from .index_tables import RECORD_MASK, Corpus, Scope
from .keyword import KeywordRanker, Shares
from .rows import Heads

_YIELD_SECONDS = 0.002
"""A pause between batches, in which a waiting writer takes the lock."""


class Index:
    def __init__(self, database: Database, reader: Reader) -> None:
        self._database = database
        self._reader = reader
        self._shares: Shares = {}

    def forget(self, connection: apsw.Connection, record_ids: Sequence[int]) -> None:
        """Call this in the transaction that deletes the records."""
        if index_tables.is_current(connection):
            indexer.remove(connection, record_ids)
        else:
            index_tables.recreate(connection)

    def search(self, search: Search) -> list[Found]:
        self._catch_up()
        corpora = [Corpus.VALUES] if search.values else [Corpus.SPOKEN]
        if search.tools:
            self._catch_up_tools(search.project)
            corpora.append(Corpus.TOOLS)
        meaning = None if search.mode == "keyword" else self._embed(search, corpora)
        query, filters = parse(search.text), Filters(search)

        with self._database.reading() as connection:
            best: dict[int, float] = {}
            for corpus in corpora:
                for doc, score in self._score(connection, search, corpus, query, meaning, filters).items():
                    best[doc & RECORD_MASK] = max(score, best.get(doc & RECORD_MASK, score))
            heads = Heads(connection)
            ranked = heapq.nlargest(search.limit, best, key=lambda record: (best[record], record))
            return [Found(*heads.with_record(record), best[record]) for record in ranked]

    def sql(self, query: str, params: Params, project: str | None, timeout: float) -> list[dict[str, Any]]:
        from . import sql

        self._catch_up()
        with self._database.attached_secretly() as (connection, schema):
            return sql.run(connection, schema, self._reader, query, params, project, timeout)

    def counts(self, project: str | None) -> tuple[int, int]:
        """How many records were waiting to be indexed, and how many messages there are now that they are."""
        with self._database.reading() as connection:
            watermark = _watermark(connection) if index_tables.is_current(connection) else 0
            lag = connection.execute("SELECT count(*) FROM records WHERE id > ?", (watermark,)).get
        self._catch_up()
        with self._database.reading() as connection:
            number = None if project is None else index_tables.project_number(connection, project)
            return lag, connection.execute(
                "SELECT count(*) FROM index_messages WHERE (?1 IS NULL OR project_number = ?1) AND EXISTS "
                "(SELECT 1 FROM index_parts WHERE record = index_messages.record AND provenance = 'conversational')",
                (number,),
            ).get

    def repair(self) -> list[str]:
        """Rebuild the index if it is damaged, and say so."""
        try:
            with self._database.reading() as connection:
                exists = connection.execute("SELECT 1 FROM sqlite_schema WHERE tbl_name GLOB 'index_*' LIMIT 1").get
                damage = index_tables.damage(connection) if exists else None
        except DamagedError as error:
            damage = str(error.__cause__)
        if damage is None:
            return []
        with self._database.writing() as connection:
            index_tables.disown(connection)
        self._database.vacuum()
        return [f"Rebuilt the damaged index ({damage})."]

    def _score(
        self, connection: apsw.Connection, search: Search, corpus: Corpus, query: Query, meaning: Any, filters: Filters
    ) -> dict[int, float]:
        scope = Scope.of(connection, corpus, search.project)
        scores: dict[int, float] = {}
        if search.mode != "semantic":
            ranker = KeywordRanker(connection, scope, filters, self._shares)
            scores = ranker.scores(query, search.limit)
            if not scores and query.otherwise:
                query = query.otherwise
                scores = ranker.scores(query, search.limit)
        if search.embedding and meaning is not None:
            from . import vectors

            similar = vectors.similarities(connection, search.embedding().name, meaning, scope, filters)
            if search.mode == "semantic":
                return similar
            scores = vectors.fuse(scores, similar)
        if corpus is not Corpus.SPOKEN or query.exact or not search.neighbours:
            return scores
        lent = neighbours.lend(connection, scores, search.limit)
        return {doc: lent[doc] for doc in [*scores, *filters.passing(connection, lent.keys() - scores.keys())]}

    def _embed(self, search: Search, corpora: list[Corpus]) -> Any:
        """Bring the vectors up to date, and return the query's."""
        assert search.embedding is not None
        embedding = search.embedding()
        from . import vectors

        for corpus in corpora:
            with self._database.reading() as connection:
                scope = Scope.of(connection, corpus, search.project)
            vectors.catch_up(self._database, self._reader, embedding, scope, corpus is Corpus.TOOLS)
        return vectors.embed(embedding, [search.text])[0]

    def _catch_up(self) -> None:
        """Index every record that exists now. Later ones are not waited for, or busy writers would starve a search."""
        with self._database.reading() as connection:
            target = connection.execute("SELECT coalesce(max(id), 0) FROM records").get
            behind = not index_tables.is_current(connection) or _watermark(connection) < target
        while behind:
            with self._database.writing() as connection:
                if not index_tables.is_current(connection):
                    index_tables.recreate(connection)
                indexer.Indexer(connection, self._reader).add_records()
                latest = connection.execute("SELECT coalesce(max(id), 0) FROM records").get
                behind = _watermark(connection) < min(target, latest)
            if behind:
                time.sleep(_YIELD_SECONDS)

    def _catch_up_tools(self, project: str | None) -> None:
        def waiting(connection: apsw.Connection) -> list[Any]:
            scope = (
                "" if project is None else f"AND project_number = {index_tables.project_number(connection, project)}"
            )
            return connection.execute(
                f"SELECT record, project_number FROM index_messages WHERE tools_waiting {scope} LIMIT 1000"
            ).fetchall()

        while True:
            with self._database.reading() as connection:
                if not waiting(connection):
                    return
            with self._database.writing() as connection:
                indexer.Indexer(connection, self._reader).add_tool_texts(waiting(connection))
            time.sleep(_YIELD_SECONDS)


def _watermark(connection: apsw.Connection) -> int:
    watermark: int = connection.execute("SELECT watermark FROM index_state").get
    return watermark
