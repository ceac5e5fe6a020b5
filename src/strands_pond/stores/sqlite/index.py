"""The index of a SQLite file. Appends leave it behind, and whatever reads it catches it up first."""

import time
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import apsw

from ...errors import DamagedError
from ...search.index import Corpus, Embedding, Found, Search
from ...search.ranking import Ranker
from ...search.rows import text_for
from ..base import Params
from . import index_tables, indexer
from .database import Database
from .documents import SqliteDocuments
from .index_tables import RECORD_MASK, DocRange
from .rows import Sessions

if TYPE_CHECKING:
    from ...search.semantic import Meaning

_EMBED_BATCH = 256
_YIELD_SECONDS = 0.002
"""A pause between batches, in which a waiting writer takes the lock."""


class Index:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._ranker = Ranker()

    def forget(self, connection: apsw.Connection, record_ids: Sequence[int]) -> None:
        """Call this in the transaction that deletes the records."""
        if index_tables.is_current(connection):
            indexer.remove(connection, record_ids)
        else:
            index_tables.recreate(connection)

    def search(self, search: Search) -> list[Found]:
        self._catch_up()
        if search.tools:
            self._catch_up_tools(search.project)
        meaning = None if search.mode == "keyword" else self._embed(search)
        with self._database.reading() as connection:
            ranked = self._ranker.rank(search, partial(SqliteDocuments, connection, search=search), meaning)
            sessions = Sessions(connection)
            return [Found(*sessions.indexed(record), score) for record, score in ranked]

    def sql(self, query: str, params: Params, project: str | None, timeout: float) -> list[dict[str, Any]]:
        from . import sql

        self._catch_up()
        with self._database.attached_secretly() as (connection, schema):
            return sql.run(connection, schema, query, params, project, timeout)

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

    def _embed(self, search: Search) -> "Meaning":
        """Bring the vectors up to date, and return the query's."""
        assert search.embedding is not None
        embedding = search.embedding()
        from ...search.semantic import Meaning

        for corpus in search.corpora:
            self._catch_up_vectors(embedding, corpus, search.project)
        return Meaning(embedding, search.text)

    def _catch_up_vectors(self, embedding: Embedding, corpus: Corpus, project: str | None) -> None:
        """No lock is held while the model runs."""
        from ...search.semantic import embed_documents

        with self._database.reading() as connection:
            low, high = DocRange.of(connection, corpus, project)
        while True:
            with self._database.reading() as connection:
                docs: list[Any] = connection.execute(
                    "SELECT doc, tokens FROM index_docs AS d WHERE doc BETWEEN ? AND ? AND NOT EXISTS "
                    "(SELECT 1 FROM index_vectors WHERE doc = d.doc AND model = ?) ORDER BY doc LIMIT ?",
                    (low, high, embedding.name, _EMBED_BATCH),
                ).fetchall()
                sessions = Sessions(connection)
                texts = [text_for(corpus, sessions.indexed(doc & RECORD_MASK)[2]) for doc, _ in docs]
            if not docs:
                return
            embedded = zip(embed_documents(embedding, texts), docs, strict=True)
            with self._database.writing() as connection:
                # The tokens must be unchanged, or this would store a vector of text that was redacted meanwhile.
                connection.executemany(
                    "INSERT OR IGNORE INTO index_vectors SELECT doc, ?, ?, ? FROM index_docs "
                    "WHERE doc = ? AND tokens = ?",
                    [(embedding.name, *vectors, *doc) for vectors, doc in embedded],
                )
            low = docs[-1][0] + 1

    def _catch_up(self) -> None:
        """Index every record that exists now. Later ones are not waited for, or busy writers would starve a search."""
        with self._database.reading() as connection:
            target = connection.execute("SELECT coalesce(max(id), 0) FROM records").get
            behind = not index_tables.is_current(connection) or _watermark(connection) < target
        batch = None
        while behind:
            with self._database.writing() as connection:
                if not index_tables.is_current(connection):
                    index_tables.recreate(connection)
                batch = indexer.Indexer(connection, batch)
                batch.add_records()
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

        batch = None
        while True:
            with self._database.reading() as connection:
                if not waiting(connection):
                    return
            with self._database.writing() as connection:
                batch = indexer.Indexer(connection, batch)
                batch.add_tool_texts(waiting(connection))
            time.sleep(_YIELD_SECONDS)


def _watermark(connection: apsw.Connection) -> int:
    watermark: int = connection.execute("SELECT watermark FROM index_state").get
    return watermark
