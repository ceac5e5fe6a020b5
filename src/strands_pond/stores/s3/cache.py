"""A local copy of the bucket's sessions, in the embedded store, whose index serves `search` and `sql`."""

import threading
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import DamagedError
from ...log import Change, Head, Key, Record, View, all_records, differences
from ...log.codec import to_bytes, to_text
from ..frames import Digests, MemoryLog
from ..sqlite.store import SqliteStore

_TABLES = """
    CREATE TABLE IF NOT EXISTS cached_projects (project TEXT PRIMARY KEY, beacon TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS cached_sessions (
        project TEXT, session TEXT, number INTEGER NOT NULL, head TEXT NOT NULL, recheck_at REAL, read_at REAL,
        key_project BLOB, key_id BLOB, epoch INTEGER, version INTEGER, PRIMARY KEY (project, session));
    CREATE TABLE IF NOT EXISTS cached_checks (project TEXT PRIMARY KEY, at REAL NOT NULL, evictions INTEGER NOT NULL);
    CREATE TABLE IF NOT EXISTS cached_damage (
        project TEXT, session TEXT, problem TEXT NOT NULL, PRIMARY KEY (project, session));
    CREATE INDEX IF NOT EXISTS cached_rechecks ON cached_sessions (recheck_at) WHERE recheck_at IS NOT NULL;
"""
_DAMAGE_RECHECK_SECONDS = 60


class Wanted(NamedTuple):
    """A session to read again."""

    digests: Digests
    announced: str
    lease_ends: float


class Copy(NamedTuple):
    """One session as it was read from the bucket."""

    digests: Digests
    number: int
    head: Head | None
    records: list[Record]
    announced: str
    recheck_at: float | None
    """When its writer's lease ends, after which it must be read once more."""
    read_at: float
    damage: str | None = None

    @classmethod
    def of(cls, log: MemoryLog, wanted: Wanted, read_at: float) -> "Copy":
        records = all_records(log) if log.current else []
        recheck_at = wanted.lease_ends if wanted.lease_ends > read_at and log.current else None
        return cls(log.digests, log.number, log.current, records, wanted.announced, recheck_at, read_at)

    @classmethod
    def damaged(cls, error: DamagedError, wanted: Wanted, read_at: float) -> "Copy":
        """It is read again from time to time, since a mended object changes nothing that a listing shows."""
        return cls(
            wanted.digests, 0, None, [], wanted.announced, read_at + _DAMAGE_RECHECK_SECONDS, read_at, str(error)
        )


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
                    store = SqliteStore(self.path, fsync=False)
                except DamagedError:
                    for path in self.path.parent.glob(f"{self.path.name}*"):
                        path.unlink(missing_ok=True)
                    store = SqliteStore(self.path, fsync=False)
                with store.database.writing() as connection:
                    connection.execute(_TABLES)
                self._store = store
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
        return self.path.exists() and bool(
            self._rows("SELECT 1 FROM cached_sessions WHERE project = ? AND session = ?", *digests)
        )

    def update(self, copies: Iterable[Copy]) -> None:
        store = self.store
        with store.database.writing() as connection:
            for copy in copies:
                number, read_at, project, session_id, epoch = connection.execute(
                    "SELECT number, read_at, key_project, key_id, epoch FROM cached_sessions "
                    "WHERE project = ? AND session = ?",
                    copy.digests,
                ).get or (0, 0.0, None, None, None)
                # Another process shares the cache, and may have read a later state meanwhile.
                if number > copy.number and read_at >= copy.read_at:
                    continue
                head = copy.head
                if project is not None and session_id is not None and (head is None or head.epoch != epoch):
                    store.drop(Key(to_text(project), to_text(session_id)))
                if head:
                    store.write(head.key, lambda view: _mirror(copy, view))  # noqa: B023 - called at once
                identity = (*map(to_bytes, head.key), head.epoch, head.version) if head else (None,) * 4
                connection.execute(
                    "INSERT OR REPLACE INTO cached_sessions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                    (*copy.digests, copy.number, copy.announced, copy.recheck_at, time.time(), *identity),
                )
                connection.execute("DELETE FROM cached_damage WHERE project = ? AND session = ?", copy.digests)
                if copy.damage:
                    connection.execute("INSERT INTO cached_damage VALUES (?, ?, ?)", (*copy.digests, copy.damage))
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

    def checked(self) -> dict[str, float]:
        """For each project that has text here, when it was last known to be current."""
        return dict(
            self._rows(
                "SELECT project, max(max(read_at), coalesce(at, 0)) FROM cached_sessions "
                "LEFT JOIN cached_checks USING (project) WHERE key_id IS NOT NULL GROUP BY project"
            )
            if self.path.exists()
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
                query = "DELETE FROM cached_sessions WHERE project = ? AND session = ? RETURNING key_project, key_id"
                for project, session_id in connection.execute(query, digests).fetchall():
                    if isinstance(project, bytes) and isinstance(session_id, bytes):
                        store.drop(Key(to_text(project), to_text(session_id)))
            connection.execute("DELETE FROM cached_projects WHERE project = ?", (project_digest,))
            connection.execute(
                "INSERT INTO cached_checks VALUES (?, 0, 1) ON CONFLICT DO UPDATE SET evictions = evictions + 1",
                (project_digest,),
            )
        store.recover(None)

    def evictions(self, project_digest: str | None) -> int:
        """It changes whenever any process evicts sessions of that project."""
        query = "SELECT total(evictions) FROM cached_checks WHERE ?1 IS NULL OR project = ?1"
        return int(self._rows(query, project_digest)[0][0])

    def release(self) -> None:
        if self._store:
            self._store.release()

    def _rows(self, query: str, *params: str | float | None) -> list[Any]:
        with self.store.database.reading() as connection:
            return connection.execute(query, params).fetchall()


def _mirror(copy: Copy, view: View | None) -> Change:
    assert copy.head is not None
    records = differences(copy.records, view)
    purge = view is not None and any(not record.body or record.is_replacement for record in records)
    return Change(records, copy.head.info, copy.head.updated_at, purge, copy.head.epoch)
