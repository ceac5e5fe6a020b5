"""Connections to one SQLite file, shared by threads and safe across `fork`."""

import random
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from types import TracebackType

import apsw

from ...errors import InvalidInputError, NotFoundError, PondError, UnavailableError
from ...system import forks
from ...system.files import make_private_folder
from . import schema
from .checkpoints import Checkpointer, copy_pages
from .failures import LOCK_WAIT_SECONDS, Explained, explain
from .readers import Readers, Reading

_TURN_SECONDS = 0.02
"""How long work that can be split goes on before it lets others write."""
_PAUSE_SECONDS = 0.003
"""Longer than a waiting writer sleeps."""
_COMPANY_SECONDS = 1.0
_LONG_WAL_PAGES = 25_000
_LONG_WAL_SECONDS = 1.0


class _BusyHandler:
    """Short random waits give every writer a turn, which SQLite's own back-off does not."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._deadline = 0.0

    def __call__(self, tries: int) -> bool:
        if tries == 0:
            self._deadline = time.monotonic() + self._seconds
        time.sleep(random.uniform(0.0002, 0.002))
        return time.monotonic() < self._deadline


class Database(forks.Watcher):
    cached_bytes = 4_000_000
    """For each reader. The writer's appends are faster in a cache that is small enough to be reused."""
    rest_per_second = 3.0
    """While others are writing, how long a long job pauses for each second that it has held the lock."""

    def __init__(self, path: Path, *, fsync: bool, create: bool) -> None:
        self.path = path
        self._explained = Explained(path)
        self._fsync = fsync
        self.was_migrated = False
        self._write_lock = threading.RLock()
        self._writer: apsw.Connection | None = None
        self._readers = Readers()
        self._checkpointer = Checkpointer(self._copy_wal)
        self._began = self._others_wrote_at = 0.0
        self._last_seen: tuple[int, int] | None = None
        self._thread = self._changes_of_thread = 0
        try:
            self._inode = self._create() if create else path.stat().st_ino
        except FileNotFoundError:
            raise NotFoundError(f"There is no pond at {path}. Check the path, or run `strands-pond import`.") from None
        except OSError as error:
            raise UnavailableError(f"Cannot create {path}: {error.strerror}. Use a folder you can write to.") from error
        forks.watch(self)
        with self._write_lock, self._explained:
            self._prepare()

    def writing(self) -> "_Transaction":
        """A write transaction. One inside another joins it."""
        return _Transaction(self)

    def has_written_enough(self) -> bool:
        """Whether the present transaction should end, if its work can go on in another."""
        return time.monotonic() - self._began > _TURN_SECONDS

    def give_way(self, checkpoint: bool = False) -> None:
        """Call this between the transactions of long work. While others are writing, it leaves them most of the time.

        With `checkpoint`, the write-ahead log is kept short, unless a reader prevents that.
        """
        held = time.monotonic() - self._began
        with self._write_lock, self._explained:
            connection = self._write_connection()
            if connection.in_transaction:
                return
            seen = (connection.pragma("data_version"), self._changes_of_thread)
            if seen != (self._last_seen or seen):
                self._others_wrote_at = time.monotonic()
            self._last_seen = seen
        started = time.monotonic()
        if checkpoint:
            self._copy_wal()
        has_company = started - self._others_wrote_at < _COMPANY_SECONDS
        pause = max(_PAUSE_SECONDS, self.rest_per_second * held * has_company)
        time.sleep(max(started + pause - time.monotonic(), 0))

    def keep_wal_short(self) -> None:
        """Call this after each batch of a long series. While some read is always open, only a pause ends the log."""
        with self._write_lock:
            connection, is_long = self._write_connection(), self._checkpointer.pages >= _LONG_WAL_PAGES
            # Only the writer that made it long waits. If a read outlasts that, it next waits after as much again.
            own_pages, _ = connection.status(apsw.SQLITE_DBSTATUS_CACHE_WRITE, reset=not is_long)
            if not is_long or own_pages < _LONG_WAL_PAGES // 2 or connection.in_transaction:
                return
            connection.status(apsw.SQLITE_DBSTATUS_CACHE_WRITE, reset=True)
        with suppress(PondError):
            self.empty_wal(_LONG_WAL_SECONDS)

    def in_write(self) -> bool:
        """Whether this thread is inside `writing`."""
        with self._write_lock:
            return self._writer is not None and self._writer.in_transaction

    def reading(self) -> Reading:
        """A read transaction: one consistent moment, which no writer waits for."""
        return Reading(self._readers, self._new_reader, self.path)

    @contextmanager
    def attached_secretly(self, beside: Path) -> Iterator[tuple[apsw.Connection, tuple[str, str]]]:
        """An empty connection of the caller's own, with this file and another under names that no one can guess."""
        names = f"s{secrets.token_hex(16)}", f"s{secrets.token_hex(16)}"
        with (
            self._readers.counted(),
            self._explained,
            closing(apsw.Connection(":memory:", flags=apsw.SQLITE_OPEN_READWRITE)) as connection,
        ):
            connection.set_busy_handler(_BusyHandler(LOCK_WAIT_SECONDS))
            for path, name in zip((self.path, beside), names, strict=True):
                with forks.barred:
                    connection.execute(f"ATTACH ? AS {name}", (str(path),))
            yield connection, names

    def vacuum(self) -> None:
        with self._write_lock, self._explained:
            self._write_connection().execute(
                "PRAGMA auto_vacuum = incremental; PRAGMA temp_store = file; VACUUM; PRAGMA temp_store = memory"
            )

    def empty_wal(self, wait: float) -> bool:
        """Move every page from the write-ahead log into the file, and cut the log to nothing, if readers allow."""
        self._checkpointer.wait()
        deadline, tries = time.monotonic() + wait, 0
        # Cutting it holds writers up, so that is tried once all is copied, and otherwise only now and then.
        while not ((self._copy_wal() == 0 or tries % 20 == 0) and self._try_cutting_wal()):
            if time.monotonic() > deadline:
                return False
            tries += 1
            time.sleep(random.uniform(0.005, 0.02))
        return True

    def size(self) -> int:
        return sum(path.stat().st_size for path in (self.path, self._wal) if path.exists())

    def is_replaced(self) -> bool:
        return not self.path.exists() or self.path.stat().st_ino != self._inode

    def release(self) -> None:
        with self._write_lock:
            self._checkpointer.wait()
            self._close_connections()

    def _close_connections(self) -> None:
        self._readers.close_idle()
        if self._writer:
            self._writer.close(force=True)
        self._writer = None

    @property
    def _wal(self) -> Path:
        return self.path.with_name(self.path.name + "-wal")

    def _create(self) -> int:
        if self.path.is_dir():
            raise InvalidInputError(f"{self.path} is a folder. Name a file, such as {self.path / 'pond.db'}.")
        # Closing any descriptor of a file drops the process's locks on it, so this must not overlap with an opening.
        with forks.barred:
            if not self.path.exists():
                make_private_folder(self.path.parent)
                self.path.touch(mode=0o600)
        return self.path.stat().st_ino

    def _prepare(self) -> None:
        connection = self._open()
        try:
            pending = schema.pending_migrations(connection, self.path)
        except PondError:
            # Closing would fold another program's write-ahead log into its file.
            if self._wal.exists() and self._wal.stat().st_size:
                connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
            connection.close()
            raise
        self._start_writing(connection)
        self.was_migrated = bool(pending)
        while pending:
            with self.writing():
                # Another process may have got there while this one waited for the lock.
                if pending := schema.pending_migrations(connection, self.path):
                    schema.migrate(connection, pending.pop(0))

    def _start_writing(self, connection: apsw.Connection) -> None:
        self._writer = self._configured(connection)
        keep_waiting = _BusyHandler(LOCK_WAIT_SECONDS)
        tries = 0
        while not self._try_wal_mode(connection):
            if not keep_waiting(tries):
                raise apsw.BusyError
            tries += 1

    @staticmethod
    def _try_wal_mode(connection: apsw.Connection) -> bool:
        # This can be busy without asking the busy handler, when processes open a new file together.
        with suppress(apsw.BusyError):
            if not connection.pragma("page_count"):
                connection.pragma("auto_vacuum", "incremental")
            return bool(connection.pragma("journal_mode", "wal") == "wal")
        return False

    def _open(self) -> apsw.Connection:
        with forks.barred:
            connection = apsw.Connection(str(self.path), flags=apsw.SQLITE_OPEN_READWRITE, statementcachesize=200)
        connection.set_busy_handler(_BusyHandler(LOCK_WAIT_SECONDS))
        return connection

    def _configured(self, connection: apsw.Connection) -> apsw.Connection:
        connection.pragma("synchronous", "full" if self._fsync else "normal")
        connection.pragma("fullfsync", self._fsync)
        # On for every write: a page that was split or freed earlier would otherwise keep its copy of the text.
        connection.pragma("secure_delete", "on")
        connection.pragma("temp_store", "memory")
        connection.set_wal_hook(self._checkpointer.after_commit)
        connection.pragma("journal_size_limit", 20_000_000)
        return connection

    def _new_reader(self) -> apsw.Connection:
        connection = self._configured(self._open())
        connection.pragma("cache_size", -self.cached_bytes // 1024)
        return connection

    def _write_connection(self) -> apsw.Connection:
        if self._writer is None:
            self._writer = self._configured(self._open())
        return self._writer

    def _copy_wal(self) -> int:
        with self.reading() as connection:
            connection.execute("ROLLBACK")
            return copy_pages(connection)

    def _try_cutting_wal(self) -> bool:
        with self._write_lock, self._explained:
            connection = self._write_connection()
            # A checkpoint holds writers up while it waits for readers, so it waits only briefly.
            connection.set_busy_handler(_BusyHandler(_TURN_SECONDS))
            try:
                connection.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)
            except apsw.BusyError:
                return False
            finally:
                connection.set_busy_handler(_BusyHandler(LOCK_WAIT_SECONDS))
            return True

    def before_fork(self) -> None:
        """Close every connection; both sides reconnect.

        SQLite remembers a process's file locks, and a child inherits the memory without the locks. Its writes could
        then be lost, even through new connections.
        """
        deadline = time.monotonic() + LOCK_WAIT_SECONDS
        while True:
            # Writers go on while a long read is waited for.
            with self._readers.lock:
                self._readers.wait_until_back(10 * _TURN_SECONDS)
            self._write_lock.acquire()
            self._readers.lock.acquire()
            if self._readers.wait_until_back(_TURN_SECONDS) or time.monotonic() > deadline:
                break
            self.after_fork_in_parent()
        self._close_connections()

    def after_fork_in_parent(self) -> None:
        self._readers.lock.release()
        self._write_lock.release()

    def after_fork_in_child(self) -> None:
        self._write_lock = threading.RLock()
        self._readers.after_fork_in_child()


class _Transaction:
    """A class rather than a generator, because every append pays for it."""

    __slots__ = ("_connection", "_database", "_outermost")

    def __init__(self, database: Database) -> None:
        self._database = database

    def __enter__(self) -> apsw.Connection:
        database = self._database
        database._write_lock.acquire()
        try:
            self._connection = connection = database._write_connection()
            self._outermost = not connection.in_transaction
            if self._outermost:
                connection.execute("BEGIN IMMEDIATE")
                database._began = time.monotonic()
                if database._thread != (thread := threading.get_ident()):
                    database._thread = thread
                    database._changes_of_thread += 1
        except BaseException as error:
            database._write_lock.release()
            if isinstance(error, apsw.Error):
                raise explain(error, database.path) from error
            raise
        return connection

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            if self._outermost:
                try:
                    if error is None:
                        self._connection.execute("COMMIT")
                finally:
                    if self._connection.in_transaction:
                        self._connection.execute("ROLLBACK")
        except apsw.Error as failure:
            error = failure
        finally:
            self._database._write_lock.release()
        if isinstance(error, apsw.Error):
            raise explain(error, self._database.path) from error
