"""Searching and querying the index. Appends leave it behind, and whatever reads it catches it up first."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import apsw

from ....log import Head, Key
from ....log.codec import to_bytes
from ....search.index import Found, Search
from ....system import forks
from ...base import Params
from ...indexing.docs import read_hits
from ...indexing.shelves import EVERY_PROJECT, Shelf, Stage, project_number, shelves_for
from ...indexing.vectors import VectorCache
from ..database import Database
from ..rows import Sessions, SqliteView
from . import segments, vectors
from .upkeep import Upkeep

if TYPE_CHECKING:
    from ....search.semantic import Meaning

_TRIES = 3


class Index:
    def __init__(self, store: Database) -> None:
        self._store = store
        self.upkeep = Upkeep(store)
        self._vectors = VectorCache()

    def search(self, search: Search) -> list[Found]:
        logs = self._named_logs(search)
        shelves = [shelf for corpus in search.corpora for shelf in shelves_for(corpus, search, logs or [])]
        for shelf in shelves:
            self.upkeep.catch_up(shelf, search.project)
        meaning = None if search.mode == "keyword" else self._embed(search, shelves)
        return self._ranked(search, logs, shelves, meaning)

    def sql(self, query: str, params: Params, project: str | None, timeout: float) -> list[dict[str, Any]]:
        from .. import sql

        self.upkeep.catch_up(Shelf(Stage.ROWS, project_number(project)), project)
        # A fork needs every connection closed. A query only reads, so for a while it stops and starts again.
        patience_ends = time.monotonic() + timeout
        while True:
            gives_way = time.monotonic() < patience_ends
            with suppress(sql.GaveWayError), forks.postponed():
                file = self.upkeep.file()
                with self._store.attached_secretly(file.path) as (connection, names):
                    return sql.run(connection, names, query, params, project, timeout, gives_way)

    def counts(self, project: str | None) -> tuple[int, int, list[str]]:
        """How many records were waiting to be indexed; then how many messages there are, and what is damaged."""
        number = project_number(project)
        lag = self.upkeep.lag(project)
        for stage in (Stage.SPOKEN, Stage.ROWS):
            self.upkeep.catch_up(Shelf(stage, number), project)
        with forks.postponed(), self.upkeep.file().reading() as index:
            messages = index.execute(
                "SELECT count(*) FROM index_messages WHERE log IN "
                f"(SELECT log FROM progress WHERE size > 0 AND {Shelf(Stage.ROWS, number).condition}) AND EXISTS "
                "(SELECT 1 FROM index_parts WHERE record = index_messages.record AND provenance = 'conversational')"
            ).get
            query = f"SELECT DISTINCT problem FROM damage WHERE ? IN (project, {EVERY_PROJECT})"
            return lag, messages, [problem for (problem,) in index.execute(query, (number,))]

    def _named_logs(self, search: Search) -> list[int] | None:
        """The logs that the search's session id names, if it has one."""
        if search.session_id is None:
            return None
        names = (to_bytes(search.session_id), search.project and to_bytes(search.project))
        with self._store.reading() as store:
            rows = store.execute("SELECT id FROM logs WHERE name = ? AND (?2 IS NULL OR project = ?2)", names)
            return [log for (log,) in rows]

    def _embed(self, search: Search, shelves: list[Shelf]) -> "Meaning":
        """Bring the vectors up to date, and return the query's."""
        assert search.embedding is not None
        embedding = search.embedding()
        from ....search.semantic import Meaning

        with forks.postponed(), self._packed(shelves):
            file = self.upkeep.file()
        for shelf in shelves:
            vectors.catch_up(file, self._store, self._vectors, shelf, embedding)
        return Meaning(embedding, search.text)

    def _ranked(
        self, search: Search, logs: list[int] | None, shelves: list[Shelf], meaning: "Meaning | None"
    ) -> list[Found]:
        with forks.postponed():
            # These load numpy, which a program that never searches does without.
            from ....search.ranking import rank
            from .documents import SqliteDocuments

            with self._packed(shelves) as index, self._store.reading() as store:
                sessions = Sessions(store)
                ranked = rank(search, partial(SqliteDocuments, index, sessions, self._vectors, search, logs), meaning)
                found, damaged = read_hits(search, ranked, sessions.indexed, partial(_head_of, store))
        if damaged:
            self.upkeep.note_damaged(damaged)
        return found

    @contextmanager
    def _packed(self, shelves: list[Shelf]) -> Iterator[apsw.Connection]:
        """The index at a moment when these shelves have no loose document."""
        file = self.upkeep.file()
        for _ in range(_TRIES):
            with file.reading() as index:
                if not any(segments.has_loose(index, shelf) for shelf in shelves):
                    yield index
                    return
            for shelf in shelves:
                segments.pack(file, shelf)
        # Erasures or other searches keep coming between, and only the lock keeps them out.
        with file.writing() as index:
            for shelf in shelves:
                segments.pack(file, shelf, is_locked=True)
            yield index


def _head_of(store: apsw.Connection, key: Key) -> Head | None:
    view = SqliteView.find(store, key)
    return view.head if view else None
