"""Searching and querying the index. Appends leave it behind, and whatever reads it catches it up first."""

import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import apsw

from ....errors import DamagedError
from ....log import Head
from ....search.index import Found, Search
from ....search.ranking import rank
from ....system import forks
from ...base import Params
from ..database import Database
from ..rows import Sessions, SqliteView
from . import segments, tables
from .documents import SqliteDocuments, named_logs, shelves_for
from .tables import Shelf, Stage, project_number
from .upkeep import Upkeep
from .vectors import VectorCache

if TYPE_CHECKING:
    from ....search.semantic import Meaning

_TRIES = 3


class Index:
    def __init__(self, store: Database) -> None:
        self._store = store
        self.upkeep = Upkeep(store)
        self._vectors = VectorCache()

    def search(self, search: Search) -> list[Found]:
        logs = []
        if search.session_id is not None:
            with self._store.reading() as store:
                logs = named_logs(store, search)
        shelves = [shelf for corpus in search.corpora for shelf in shelves_for(corpus, search, logs)]
        for shelf in shelves:
            self.upkeep.catch_up(shelf, search.project)
        meaning = None if search.mode == "keyword" else self._embed(search, shelves)
        return self._ranked(search, shelves, meaning)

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
            query = f"SELECT DISTINCT problem FROM damage WHERE ? IN (project, {tables.EVERY_PROJECT})"
            return lag, messages, [problem for (problem,) in index.execute(query, (number,))]

    def _embed(self, search: Search, shelves: list[Shelf]) -> "Meaning":
        """Bring the vectors up to date, and return the query's."""
        assert search.embedding is not None
        embedding = search.embedding()
        from ....search.semantic import Meaning

        with forks.postponed(), self._packed(shelves):
            file = self.upkeep.file()
        for shelf in shelves:
            self._vectors.catch_up(file, self._store, shelf, embedding)
        return Meaning(embedding, search.text)

    def _ranked(self, search: Search, shelves: list[Shelf], meaning: "Meaning | None") -> list[Found]:
        damaged: dict[int, DamagedError] = {}
        with forks.postponed(), self._packed(shelves) as index, self._store.reading() as store:
            sessions = Sessions(store)
            ranked = rank(search, partial(SqliteDocuments, index, sessions, self._vectors, search), meaning)
            found = _read(sessions, ranked, search, damaged)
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


def _read(
    sessions: Sessions, ranked: Iterable[tuple[int, float]], search: Search, damaged: dict[int, DamagedError]
) -> list[Found]:
    """A title and the first message of its session are one hit."""
    found: dict[object, Found] = {}
    for record_id, score in ranked:
        if len(found) == search.limit:
            break
        try:
            hit = sessions.indexed(record_id)
            if hit and not (record_id < 0 and _has_parents_title(sessions, hit[0], search)):
                found.setdefault((hit[0].key, hit[1].stream, hit[1].slot), Found(*hit, score, by_title=record_id < 0))
        except DamagedError as error:
            damaged[record_id] = error
    return list(found.values())


def _has_parents_title(sessions: Sessions, head: Head, search: Search) -> bool:
    """Like a message, a title that was inherited is found in the parent, if the search covers that."""
    parent = head.info.parent
    view = SqliteView.find(sessions.connection, parent) if parent and search.session_id is None else None
    covers = view and search.project in (None, view.head.key.project) and search.source in (None, view.head.info.source)
    # Clients name a fork after its parent, as in "Title (fork #1)".
    as_fork = view and view.head.title and re.escape(view.head.title) + r"( \([^()]*\))*"
    return bool(covers and as_fork and re.fullmatch(as_fork, head.title or ""))
