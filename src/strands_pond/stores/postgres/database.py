"""The pool of connections, across threads, outages and `fork`."""

import logging
import math
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any

import psycopg
from psycopg_pool import ConnectionPool, PoolClosed, PoolTimeout

from ...errors import PondError, UnavailableError
from ...system import forks
from .address import Address
from .connection import READING, Connection, Row, explain

_MOST_THREADS = 16
"""So many use the server at once. One that has a connection may take more, or they could all wait for each other."""
_POOL_NAME = "strands-pond"
_POLL_SECONDS = 0.05

_Pooled = tuple[ConnectionPool[Connection], Connection]

_inherited: list[object] = []
"""A forked child keeps its parent's pools for ever, since dropping one takes locks that may never be released."""


class Database(forks.Watcher):
    def __init__(self, address: Address, timeout: float) -> None:
        self.address, self._timeout = address, timeout
        self._set_up: list[Callable[[Connection], None]] = []
        self._start()
        forks.watch(self)

    @property
    def has_missed_tables(self) -> bool:
        return self._lender.dialler.has_missed_tables

    def on_connect(self, set_up: Callable[[Connection], None]) -> None:
        self._set_up.append(set_up)

    def connection(self) -> "_Loan":
        """For a `with` block. Any transaction that it leaves open is undone."""
        return _Loan(self._lender)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """The database at one moment."""
        with self.connection() as connection:
            connection.script(READING)
            yield connection

    def ask(self, statement: str, *params: Any) -> list[Row]:
        with self.connection() as connection:
            return connection.ask(statement, *params)

    def release(self) -> None:
        """A connection that is in use is closed when its work is done."""
        self._lender.release()

    def after_fork_in_child(self) -> None:
        self._lender.disown()
        self._start()

    def _start(self) -> None:
        self._lender = _Lender(_Dialler(self.address, self._timeout, self._set_up))
        # Left to itself, a pool that is dropped may try to wait for its own thread.
        weakref.finalize(self, self._lender.release).atexit = False


class _Loan:
    """A class, since every append pays for it."""

    def __init__(self, lender: "_Lender") -> None:
        self._lender = lender

    def __enter__(self) -> Connection:
        # A generator may end its block in another thread.
        self._loans: list[_Loan] = vars(self._lender.thread).setdefault("loans", [])
        if not self._loans:
            self._lender.wait_for_room()
        self._loans.append(self)
        try:
            self._pooled = self._lender.take()
        except BaseException:
            self._leave()
            raise
        return self._pooled[1]

    def __exit__(self, *_: object) -> None:
        try:
            self._lender.give_back(self._pooled)
        finally:
            self._leave()

    def _leave(self) -> None:
        self._loans.remove(self)
        if not self._loans:
            self._lender.room.put(None)


class _Lender:
    """One process's connections."""

    def __init__(self, dialler: "_Dialler") -> None:
        self.dialler, self._address, self._timeout = dialler, dialler.address, dialler.timeout
        self._is_disowned = False
        self.thread = threading.local()
        self.room: SimpleQueue[None] = SimpleQueue()
        for _ in range(_MOST_THREADS):
            self.room.put(None)
        self._lock = threading.Lock()
        self._pool: ConnectionPool[Connection] | None = None
        self._latest: _Pooled | None = None
        """It is kept out of the pool, which would hand out the one that has been idle for longest."""

    def wait_for_room(self) -> None:
        try:
            self.room.get(timeout=min(self._timeout, threading.TIMEOUT_MAX))
        except Empty:
            raise self._busy() from None

    def take(self) -> _Pooled:
        asked_at = time.monotonic()
        while time.monotonic() < asked_at + self._timeout:
            with self._lock:
                pooled, self._latest = self._latest, None
            if pooled := pooled or self._from_pool(asked_at):
                if pooled[1].is_alive():
                    return pooled
                pooled[0].putconn(pooled[1])
        raise self._busy()

    def give_back(self, pooled: _Pooled) -> None:
        if self._is_disowned:
            return
        pool, connection = pooled
        self.dialler.has_missed_tables |= connection.has_missed_tables
        is_usable = connection.settle()
        with self._lock:
            if is_usable and pool is self._pool and self._latest is None:
                self._latest = pooled
                return
        pool.putconn(connection)

    def release(self) -> None:
        if self._is_disowned:
            return
        with self._lock:
            pool, latest, self._pool, self._latest = self._pool, self._latest, None, None
        if latest:
            latest[1].close()
        if pool:
            pool.close(timeout=0.1)

    def disown(self) -> None:
        """If a child kept the sockets open, the server would not notice its parent's death, nor free its locks."""
        self._is_disowned = True
        _inherited.append(self)
        with open(os.devnull) as nothing:
            for connection in self.dialler.made:
                with suppress(psycopg.Error):
                    os.dup2(nothing.fileno(), connection.fileno(), inheritable=False)

    def _from_pool(self, asked_at: float) -> _Pooled | None:
        pool = self._opened()
        with suppress(PoolTimeout, PoolClosed):
            return pool, pool.getconn(_POLL_SECONDS)
        if failure := self.dialler.failure_since(asked_at):
            raise type(failure)(*failure.args)
        return None

    def _opened(self) -> ConnectionPool[Connection]:
        with self._lock:
            if self._pool is None:
                dialler: Any = self.dialler
                self._pool = ConnectionPool(
                    connection_class=dialler,
                    name=_POOL_NAME,
                    min_size=1,
                    max_size=4 * _MOST_THREADS,
                    max_idle=60,
                    # Each call that needs a connection asks again, so work goes on as soon as the server is back.
                    reconnect_timeout=0,
                    num_workers=1,
                    open=True,
                )
            return self._pool

    def _busy(self) -> UnavailableError:
        return UnavailableError(f"No connection to {self._address.url} could be had in {self._timeout:g} seconds.")


class _Dialler:
    """Makes a pool's connections. The pool does that in a thread, and would keep from its callers why it failed."""

    def __init__(self, address: Address, timeout: float, set_up: list[Callable[[Connection], None]]) -> None:
        self.address, self.timeout, self._set_up = address, timeout, set_up
        self.made: weakref.WeakSet[Connection] = weakref.WeakSet()
        self.has_missed_tables = False
        self._failure: tuple[float, PondError] | None = None
        """With when its attempt began. One from before a call says nothing of the server since."""

    def connect(self, *_: Any, **__: Any) -> Connection:
        defaults = {
            "fallback_application_name": _POOL_NAME,
            # A firewall may drop an idle connection without a word.
            "keepalives_idle": 60,
            "connect_timeout": os.environ.get("PGCONNECT_TIMEOUT") or math.ceil(min(self.timeout, 10)),
        }
        settings: dict[str, Any] = {**defaults, **self.address.settings, "client_encoding": "UTF8"}
        began_at = time.monotonic()
        try:
            connection = Connection.connect(
                autocommit=True, prepare_threshold=None, cursor_factory=psycopg.RawCursor, **settings
            )
        except (psycopg.Error, UnicodeError) as error:
            cause = error if isinstance(error, psycopg.Error) else psycopg.OperationalError("the host is no valid name")
            self._failure = (began_at, explain(cause, self.address))
            raise
        connection.address, connection.patience = self.address, self.timeout
        with forks.barred:
            self.made.add(connection)
        try:
            for set_up in self._set_up:
                set_up(connection)
        except PondError as error:
            self.has_missed_tables |= connection.has_missed_tables
            connection.close()
            self._failure = (began_at, error)
            raise
        return connection

    def failure_since(self, moment: float) -> PondError | None:
        """While some connections are open, the server may only be full, and one of those will come back."""
        with forks.barred:
            is_cut_off = all(connection.closed for connection in self.made)
        return self._failure[1] if self._failure and self._failure[0] >= moment and is_cut_off else None


def _is_of_another_pool(record: logging.LogRecord) -> bool:
    """What these pools would warn of is raised to the caller instead."""
    subjects = (record.threadName, *(record.args or ()))
    return not any(isinstance(each, Connection) or str(each).startswith(_POOL_NAME) for each in subjects)


logging.getLogger("psycopg.pool").addFilter(_is_of_another_pool)
