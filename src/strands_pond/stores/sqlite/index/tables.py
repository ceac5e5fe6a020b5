"""The index's file. It is derived, so a change to its tables is a new `VERSION` and a rebuild, not a migration."""

import os
import stat
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import apsw
import msgspec

from ....errors import PondError
from ....search.words import PACKED_BYTES
from ....system import forks
from ...indexing.shelves import Shelf, Stage
from .. import changes
from ..database import Database
from ..failures import is_damage

VERSION = 5

# A session's `size` in `progress` is its number of words, or for `Stage.ROWS` of rows.
_TABLES = """
    CREATE TABLE state (store INTEGER, serial INTEGER, version INTEGER);
    CREATE TABLE positions (stage, project, serial, version, PRIMARY KEY (stage, project)) WITHOUT ROWID;
    CREATE TABLE progress (
        log, stage, shelf, version, rewrites, watermark, size, PRIMARY KEY (log, stage)) WITHOUT ROWID;
    CREATE INDEX sessions_with_words ON progress (stage, shelf) WHERE size > 0;
    CREATE TABLE damage (log, record, project, problem, PRIMARY KEY (log, record)) WITHOUT ROWID;

    CREATE TABLE docs (doc INTEGER PRIMARY KEY, stage, shelf, log, stream, position, role, at, length, asks, segment);
    CREATE INDEX turns ON docs (log, stream, position, stage);
    CREATE INDEX loose_docs ON docs (stage, shelf) WHERE segment IS NULL;
    CREATE TABLE tokens (doc INTEGER PRIMARY KEY, tokens BLOB);
    CREATE TABLE vectors (doc INTEGER, model TEXT, pieces INTEGER, vectors BLOB, UNIQUE (doc, model));
    CREATE TABLE segments (id INTEGER PRIMARY KEY, stage, shelf, stamp, docs, words, columns BLOB);
    CREATE INDEX segments_by_shelf ON segments (stage, shelf, stamp, docs, words);
    CREATE TABLE postings (key INTEGER PRIMARY KEY, docs INTEGER, places BLOB);

    CREATE TABLE index_messages (
        record INTEGER PRIMARY KEY, log INTEGER, stream TEXT, position INTEGER,
        project TEXT, session_id TEXT, message_id TEXT, source TEXT, format TEXT, role TEXT, at INTEGER,
        model TEXT, response TEXT,
        input_tokens INTEGER, output_tokens INTEGER, cache_read_tokens INTEGER, cache_write_tokens INTEGER);
    CREATE INDEX index_ids ON index_messages (session_id, message_id);
    CREATE INDEX index_responses ON index_messages (log, response);
    CREATE TABLE index_parts (
        record INTEGER, ordinal INTEGER, type TEXT, provenance TEXT, tool_name TEXT, call_id TEXT, is_failure INTEGER,
        PRIMARY KEY (record, ordinal)) WITHOUT ROWID;
    CREATE INDEX index_calls ON index_parts (call_id) WHERE type = 'tool_call';
"""

# In `index_messages`, a record's rows after its first have their number in the bits above these.
RECORD_BITS = 44
RECORD_MASK = (1 << RECORD_BITS) - 1
AMONG = "IN (SELECT value FROM json_each(?))"


def as_json(numbers: Iterable[int]) -> str:
    return msgspec.json.encode(list(numbers)).decode()


def path_beside(store: Path) -> Path:
    return Path(f"{os.path.realpath(store)}-index")


def clear_leftovers(store: Database) -> None:
    """If the index was deleted while in use, its write-ahead log stays. That has tokens, and would spoil a new one."""
    path = path_beside(store.path)

    def leftovers() -> list[Path]:
        found = [file for file in (Path(f"{path}-wal"), Path(f"{path}-shm")) if file.exists()]
        return [] if path.exists() else found

    if leftovers():
        # The lock keeps two processes from doing this at once, when the slower would delete the new index's log.
        with store.writing():
            for file in leftovers():
                file.unlink(missing_ok=True)


class IndexFile(Database):
    cached_bytes = 32_000_000
    rest_per_second = 0.0

    def __init__(self, store: Database) -> None:
        self.packing = threading.Lock()
        """Held while a segment is made, so that searches which arrive together do not each make it."""
        self.without_strays: set[Shelf] = set()
        """The shelves that have been checked for sessions which the store no longer has."""
        self._store = store
        clear_leftovers(store)
        super().__init__(path_beside(store.path), fsync=False, create=True)

    def reset(self) -> None:
        """Empty it, however damaged it is. Other processes may have it open, so it is never replaced."""
        with forks.postponed(), self._write_lock, self._explained:
            self.release()
            connection = self._open()
            with suppress(apsw.Error):
                connection.execute("SELECT count(*) FROM sqlite_schema").fetchall()
            connection.config(apsw.SQLITE_DBCONFIG_RESET_DATABASE, 1)
            connection.execute("VACUUM")
            connection.close()
            self._start_writing(self._open())
            self._build()
        self.empty_wal(wait=0)

    def damage(self) -> str | None:
        """The first thing that is wrong with it, if anything is."""
        try:
            with self.reading() as connection:
                if (finding := connection.execute("PRAGMA integrity_check").fetchall()[0][0]) != "ok":
                    return str(finding)
                connection.execute("SELECT count(*) FROM index_messages, index_parts, vectors, positions WHERE false")
                return None if connection.execute(_IS_WHOLE).get else "documents are missing from it"
        except PondError as error:
            if not is_damage(error):
                raise
            return str(error.__cause__)

    def _create(self) -> int:
        is_new = not self.path.exists()
        inode = super()._create()
        if is_new:
            # Whoever can use the store must be able to use its index, even if it was root that searched first.
            like = self._store.path.stat()
            with suppress(OSError, AttributeError):
                self.path.chmod(stat.S_IMODE(like.st_mode))
                os.chown(self.path, like.st_uid, like.st_gid)
        return inode

    def _prepare(self) -> None:
        try:
            with self._explained:
                self._start_writing(self._open())
                self._build()
                is_usable = self._is_of_this_store()
        except PondError as error:
            if not is_damage(error):
                raise
            is_usable = False
        if not is_usable:
            self.reset()

    def _build(self) -> None:
        if self._write_connection().pragma("user_version"):
            return
        with self.writing() as connection, self._store.reading() as store:
            if not connection.pragma("user_version"):
                connection.execute(_TABLES)
                connection.execute("INSERT INTO state VALUES (?, -1, 0)", (changes.store_id(store),))
                connection.pragma("user_version", VERSION)

    def _is_of_this_store(self) -> bool:
        """The store may have been replaced, or put back to an earlier state, while the index stayed."""
        connection = self._write_connection()
        if connection.pragma("user_version") != VERSION:
            return False
        store_id, *position = connection.execute("SELECT store, serial, version FROM state").get or (None,)
        with self._store.reading() as store:
            return store_id == changes.store_id(store) and tuple(position) <= changes.position(store, None)


_IS_WHOLE = f"""
    SELECT (SELECT count(*) FROM docs) = (SELECT count(*) FROM docs JOIN tokens USING (doc))
        AND (SELECT total(length) FROM docs) = (SELECT total(size) FROM progress WHERE stage != {Stage.ROWS:d})
        AND (SELECT count(*) FROM index_messages) = (SELECT total(size) FROM progress WHERE stage = {Stage.ROWS:d})
        AND (SELECT count(segment) FROM docs) = (SELECT total(docs) FROM segments)
        AND (SELECT total(length(tokens)) / {PACKED_BYTES}
             FROM docs JOIN tokens USING (doc) WHERE segment IS NOT NULL)
            = (SELECT total(length(places)) / 2 FROM postings)
        AND NOT EXISTS (SELECT 1 FROM segments WHERE length(columns) < 24 * docs)
"""
