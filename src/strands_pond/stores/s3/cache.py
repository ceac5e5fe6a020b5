"""A local copy of the bucket's sessions, in the embedded store, whose index serves `search` and `sql`."""

import os
import threading
import time
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import apsw

from ...errors import DamagedError, NotFoundError, UnavailableError, worded
from ...log import Change, Key, View, differences
from ...log.codec import to_bytes, to_text
from ..frames import Digests
from ..sqlite.store import SqliteStore
from .mirroring import Copy, Depth, Wanted

_TABLES = """
    CREATE TABLE IF NOT EXISTS cached_projects (project TEXT PRIMARY KEY, beacon TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS cached_sessions (
        project TEXT, session TEXT, number INTEGER NOT NULL, head TEXT NOT NULL, recheck_at REAL, read_at REAL,
        key_project BLOB, key_id BLOB, epoch INTEGER, version INTEGER, PRIMARY KEY (project, session));
    CREATE TABLE IF NOT EXISTS cached_checks (project TEXT PRIMARY KEY, at REAL NOT NULL, evictions INTEGER NOT NULL);
    CREATE TABLE IF NOT EXISTS cached_damage (
        project TEXT, session TEXT, problem TEXT NOT NULL, PRIMARY KEY (project, session));
    CREATE TABLE IF NOT EXISTS cached_depths (
        project TEXT, session TEXT, number INTEGER NOT NULL, writer TEXT, needs INTEGER NOT NULL,
        omitted INTEGER NOT NULL, size INTEGER NOT NULL, PRIMARY KEY (project, session));
    CREATE TABLE IF NOT EXISTS cached_audits (at REAL, project TEXT, PRIMARY KEY (at, project));
    CREATE INDEX IF NOT EXISTS cached_omissions ON cached_depths (project) WHERE omitted;
    CREATE INDEX IF NOT EXISTS cached_rechecks ON cached_sessions (recheck_at) WHERE recheck_at IS NOT NULL;
"""
_DEPTH = """
    SELECT number, writer, needs, omitted, size FROM cached_depths NATURAL JOIN cached_sessions
    WHERE project = ? AND session = ?
"""


class Cache:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._store: SqliteStore | None = None
        self._lock = threading.Lock()

    @property
    def store(self) -> SqliteStore:
        """The cache may be deleted at any time, and is then made again."""
        with self._lock:
            if self._store and self._store.is_stale():
                self._store.disconnect()
                self._store = None
            if self._store is None:
                try:
                    self._store = self._open()
                except (OSError, NotFoundError, UnavailableError) as error:
                    if (
                        isinstance(error, UnavailableError)
                        and os.access(self.path, os.W_OK)
                        and os.access(self.path.parent, os.W_OK)
                    ):
                        raise
                    remedy = worded("Pass another as `cache_dir`", "Name another in XDG_CACHE_HOME")
                    raise UnavailableError(
                        f"The cache folder {self.path.parent} is not writable. Search, SQL, status and copies need "
                        f"one. {remedy}."
                    ) from error
            return self._store

    def markers(self, project_digest: str | None) -> dict[str, str]:
        return dict(self._rows("SELECT * FROM cached_projects WHERE ?1 IS NULL OR project = ?1", project_digest))

    def announced(self, project_digest: str) -> dict[Digests, str]:
        rows = self._rows("SELECT project, session, head FROM cached_sessions WHERE project = ?", project_digest)
        return {(project, session): head for project, session, head in rows}

    def leased(self, project_digest: str | None) -> list[tuple[Wanted, int]]:
        """The sessions that were read under a writer's lease, each with the commit that it had then."""
        rows = self._rows(
            "SELECT project, session, head, recheck_at, number FROM cached_sessions "
            "WHERE recheck_at IS NOT NULL AND (?1 IS NULL OR project = ?1)",
            project_digest,
        )
        return [(Wanted((project, session), head, at), number) for project, session, head, at, number in rows]

    def depth(self, digests: Digests) -> Depth:
        rows = self._rows(_DEPTH, *digests)
        return Depth(*rows[0]) if rows else Depth()

    def lacking(self, project_digest: str | None, needs: int) -> list[Wanted]:
        """The sessions of which something was left out that is needed now."""
        rows = self._rows(
            "SELECT project, session, head, coalesce(recheck_at, 0) FROM cached_depths NATURAL JOIN cached_sessions "
            "WHERE omitted AND omitted & ?2 AND (?1 IS NULL OR project = ?1)",
            project_digest,
            needs,
        )
        return [Wanted((project, session), head, at) for project, session, head, at in rows]

    def numbers(self, project_digest: str) -> dict[Digests, int]:
        rows = self._rows("SELECT project, session, number FROM cached_sessions WHERE project = ?", project_digest)
        return {(project, session): number for project, session, number in rows}

    def versions(self, project_digest: str | None) -> dict[Key, tuple[int, int]]:
        rows = self._rows(
            "SELECT key_project, key_id, epoch, version FROM cached_sessions "
            "WHERE key_id IS NOT NULL AND (?1 IS NULL OR project = ?1)",
            project_digest,
        )
        return {Key(to_text(project), to_text(name)): (epoch, version) for project, name, epoch, version in rows}

    def damage(self, project_digest: str | None) -> list[str]:
        query = "SELECT problem FROM cached_damage NATURAL JOIN cached_sessions WHERE ?1 IS NULL OR project = ?1"
        return [problem for (problem,) in self._rows(query, project_digest)]

    def holds(self, digests: Digests) -> bool:
        return os.path.exists(self.path) and bool(
            self._rows("SELECT 1 FROM cached_sessions WHERE project = ? AND session = ?", *digests)
        )

    def update(self, copies: Iterable[Copy]) -> None:
        store = self.store
        with store.database.writing() as connection:
            for copy in copies:
                self._update(store, connection, copy)
        store.recover(None)

    def note_markers(
        self, markers: dict[str, str], store: SqliteStore, project_digest: str | None, evictions: int
    ) -> bool:
        """Mark projects as up to date, unless the store that caught up with them has lost anything since."""
        if store is not self.store:
            return False
        if markers:
            with store.database.writing() as connection:
                if self.evictions(project_digest) != evictions:
                    return False
                connection.executemany("INSERT OR REPLACE INTO cached_projects VALUES (?, ?)", markers.items())
        return True

    def audits_due(self, project_digest: str | None, now: float) -> list[str]:
        """The projects whose logs are to be listed, for any commit that no head told of."""
        query = "SELECT DISTINCT project FROM cached_audits WHERE at <= ?2 AND (?1 IS NULL OR project = ?1)"
        return [project for (project,) in self._rows(query, project_digest, now)]

    def note_audits(self, done: list[str], now: float, planned: dict[str, float]) -> None:
        if done or planned:
            with self.store.database.writing() as connection:
                connection.executemany(
                    "DELETE FROM cached_audits WHERE at <= ? AND project = ?", [(now, p) for p in done]
                )
                connection.executemany("INSERT OR IGNORE INTO cached_audits VALUES (?2, ?1)", planned.items())

    def checked(self) -> dict[str, float]:
        """For each project that has text here, when it was last known to be current."""
        return dict(
            self._rows(
                "SELECT project, max(max(read_at), coalesce(at, 0)) FROM cached_sessions "
                "LEFT JOIN cached_checks USING (project) WHERE key_id IS NOT NULL GROUP BY project"
            )
            if os.path.exists(self.path)
            else ()
        )

    def note_checked(self, project_digests: Iterable[str], at: float) -> None:
        with self.store.database.writing() as connection:
            connection.executemany(
                "INSERT INTO cached_checks VALUES (?1, ?2, 0) ON CONFLICT DO UPDATE SET at = ?2",
                [(project, at) for project in project_digests],
            )

    def evict(self, project_digest: str, sessions: Iterable[Digests]) -> None:
        store = self.store
        with store.database.writing() as connection:
            for digests in sessions:
                self._forget(store, connection, digests)
            self._start_over(connection, project_digest)
        store.recover(None)

    def evictions(self, project_digest: str | None) -> int:
        """It changes whenever any process evicts sessions of that project."""
        query = "SELECT total(evictions) FROM cached_checks WHERE ?1 IS NULL OR project = ?1"
        return int(self._rows(query, project_digest)[0][0])

    def release(self) -> None:
        if self._store:
            self._store.release()

    def _update(self, store: SqliteStore, connection: apsw.Connection, copy: Copy) -> None:
        number, read_at, epoch = connection.execute(
            "SELECT number, read_at, epoch FROM cached_sessions WHERE project = ? AND session = ?",
            copy.digests,
        ).get or (0, 0.0, None)
        had, head = Depth(*connection.execute(_DEPTH, copy.digests).get or ()), copy.head
        # Another process shares the cache, and may have read a later state meanwhile, or another part of this one.
        is_deeper = had.omitted & copy.depth.needs
        if number > copy.depth.number and read_at >= copy.read_at:
            return self._start_over(connection, copy.digests[0]) if is_deeper else None
        if copy.base.number and (is_deeper or not copy.base.number <= had.number <= copy.depth.number):
            self._forget(store, connection, copy.digests)
            return self._start_over(connection, copy.digests[0])
        # What was left out would go in last, and the index takes the order of writing for the session's.
        if head is None or head.epoch != epoch or is_deeper:
            self._forget(store, connection, copy.digests)
        depth = copy.depth._replace(omitted=copy.depth.omitted | (had.omitted if copy.base.number else 0))
        if head:
            store.write(head.key, partial(_mirror, copy, copy.purged_at > number))
        identity = (*map(to_bytes, head.key), head.epoch, head.version) if head else (None,) * 4
        connection.execute(
            "INSERT OR REPLACE INTO cached_sessions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (*copy.digests, copy.depth.number, copy.announced, copy.recheck_at, time.time(), *identity),
        )
        connection.execute("INSERT OR REPLACE INTO cached_depths VALUES (?, ?, ?, ?, ?, ?, ?)", (*copy.digests, *depth))
        connection.execute("DELETE FROM cached_damage WHERE project = ? AND session = ?", copy.digests)
        if copy.damage:
            connection.execute("INSERT INTO cached_damage VALUES (?, ?, ?)", (*copy.digests, copy.damage))
        # Whoever asked for more than this has may be about to search it.
        return self._start_over(connection, copy.digests[0]) if had.needs & depth.omitted else None

    def _forget(self, store: SqliteStore, connection: apsw.Connection, digests: Digests) -> None:
        query = "DELETE FROM cached_sessions WHERE project = ? AND session = ? RETURNING key_project, key_id"
        for project, session_id in connection.execute(query, digests).fetchall():
            if isinstance(project, bytes) and isinstance(session_id, bytes):
                store.drop(Key(to_text(project), to_text(session_id)))

    def _start_over(self, connection: apsw.Connection, project_digest: str) -> None:
        """Make whoever is catching this project up, or asking about it, do so again."""
        connection.execute("DELETE FROM cached_projects WHERE project = ?", (project_digest,))
        connection.execute(
            "INSERT INTO cached_checks VALUES (?, 0, 1) ON CONFLICT DO UPDATE SET evictions = evictions + 1",
            (project_digest,),
        )

    def _open(self) -> SqliteStore:
        try:
            store = SqliteStore(self.path, fsync=False)
        except DamagedError:
            for path in self.path.parent.glob(f"{self.path.name}*"):
                path.unlink(missing_ok=True)
            store = SqliteStore(self.path, fsync=False)
        with store.database.writing() as connection:
            connection.execute(_TABLES)
        return store

    def _rows(self, query: str, *params: str | float | None) -> list[Any]:
        with self.store.database.reading() as connection:
            return connection.execute(query, params).fetchall()


def _mirror(copy: Copy, is_purged: bool, view: View | None) -> Change:
    assert copy.head is not None
    changed = differences(copy.changes.records, view)
    records = [record for record in changed if record.body or not copy.changes.is_unchanged(record)]
    purge = view is not None and (is_purged or any(record.is_replacement for record in records))
    return Change(records, copy.head.info, copy.head.updated_at, purge, copy.head.epoch)
