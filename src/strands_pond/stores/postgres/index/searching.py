"""Searching the index. Appends leave it behind, and a search catches it up first."""

import logging
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

from ....search.index import Found, Search
from ...indexing import docs
from ...indexing.shelves import Shelf, Stage, shelves_for
from ...indexing.vectors import VectorCache
from .. import keys
from ..connection import READING, Connection
from ..database import Database
from ..reading import in_project
from . import upkeep, vectors
from .sessions import Sessions

if TYPE_CHECKING:
    from ....search.semantic import Meaning

logger = logging.getLogger(__name__)

_MOST_FETCHED = 1000


class Index:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._vectors = VectorCache()

    def search(self, search: Search) -> list[Found]:
        logs = self._named_logs(search)
        shelves = [shelf for corpus in search.corpora for shelf in shelves_for(corpus, search, logs)]
        stages = {shelf.stage for shelf in shelves}
        meaning = None
        if search.mode != "keyword":
            self.catch_up(stages, search.project, logs)
            meaning = self._embed(search, shelves)
        with self._database.connection() as connection:
            if meaning or _catch_up(connection, stages, search.project, logs):
                connection.script(READING)
            return self._ranked(connection, search, logs, meaning)

    def catch_up(self, stages: Iterable[Stage], project: str | None, logs: Iterable[int] = ()) -> None:
        with self._database.connection() as connection:
            _catch_up(connection, stages, project, logs)

    def purge(self, project: str | None) -> None:
        with self._database.connection() as connection:
            orders: Any = connection.ask(upkeep.ordered_purges(project))
            upkeep.purge(connection, orders)

    def purge_superseded(self, project: str | None) -> None:
        self._database.ask(upkeep.order_purges_of_superseded(project))
        self.purge(project)

    def _named_logs(self, search: Search) -> list[int]:
        if search.session_id is None:
            return []
        query = f"SELECT id FROM pond.logs WHERE name = $1 AND {in_project(search.project)}"
        return [log for (log,) in self._database.ask(query, keys.shortened(search.session_id))]

    def _embed(self, search: Search, shelves: list[Shelf]) -> "Meaning":
        """Bring the vectors up to date, and return the query's."""
        assert search.embedding is not None
        embedding = search.embedding()
        from ....search.semantic import Meaning

        for shelf in shelves:
            vectors.catch_up(self._database, self._vectors, shelf, embedding)
        return Meaning(embedding, search.text)

    def _ranked(
        self, connection: Connection, search: Search, logs: list[int], meaning: "Meaning | None"
    ) -> list[Found]:
        from ....search.ranking import rank
        from .documents import PostgresDocuments

        sessions = Sessions(connection)
        ranked = rank(search, partial(PostgresDocuments, connection, sessions, self._vectors, search, logs), meaning)
        found, damaged = docs.read_hits(
            search, _fetched(sessions, ranked, search.limit), sessions.indexed, sessions.head_of
        )
        for error in damaged.values():
            logger.warning("A record is left out of searches: %s", error)
        if notes := sessions.noting_damage():
            connection.script("COMMIT", *notes)
        return found


def _catch_up(connection: Connection, stages: Iterable[Stage], project: str | None, logs: Iterable[int]) -> bool:
    """Whether there was anything to do. If not, the connection is left reading the moment at which that was so."""
    stages = list(stages)
    queries = [upkeep.stale_logs(stage, project, logs) for stage in stages]
    found: list[Any] = connection.script(READING, upkeep.ordered_purges(project), *queries)
    if not any(found):
        return False
    connection.script("COMMIT")
    upkeep.purge(connection, found[0])
    for stage, stale in zip(stages, found[1:], strict=True):
        upkeep.catch_up(connection, stage, stale)
    return True


def _fetched(sessions: Sessions, ranked: Iterable[tuple[int, float]], limit: int) -> Iterator[tuple[int, float]]:
    """The same, with each record fetched by the time that it is taken."""
    ranked = iter(ranked)
    # The reader takes one more than it needs before it stops.
    while batch := list(islice(ranked, min(limit + 1, _MOST_FETCHED))):
        sessions.fetch_records([record_id for record_id, _ in batch])
        yield from batch
