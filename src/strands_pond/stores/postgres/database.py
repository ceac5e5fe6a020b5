"""The pool of connections, across threads, outages and `fork`."""

import logging
import math
import os
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg_pool import ConnectionPool, PoolClosed, PoolTimeout

from ...errors import UnavailableError
from ...system import forks
from .address import Address
from .connection import READING, Connection, Row, explain

_MOST_THREADS = 16
"""So many use the server at once. One that has a connection may take more, or they could all wait for each other."""
_POOL_NAME = "strands-pond"
_POLL_SECONDS = 0.05

_inherited: list[object] = []
"""A forked child keeps its parent's pools for ever, since dropping one takes locks that may never be released."""


class _Dialler:
    """Makes a pool's connections. The pool does that in a thread, and would keep from its callers why it failed."""

    def __init__(self, address: Address, timeout: float) -> None:
        self._address, self._timeout = address, timeout
        self.made: weakref.WeakSet[Connection] = weakref.WeakSet()
        self.failure: tuple[float, psycopg.Error] | None = None

    def connect(self, *_: Any, **__: Any) -> Connection:
        defaults = {
            "fallback_application_name": _POOL_NAME,
            "connect_timeout": os.environ.get("PGCONNECT_TIMEOUT") or math.ceil(min(self._timeout, 10)),
        }
        settings: dict[str, Any] = {**defaults, **self._address.settings, "client_encoding": "UTF8"}
        try:
            connection = Connection.connect(
                autocommit=True, prepare_threshold=None, cursor_factory=psycopg.RawCursor, **settings
            )
        except psycopg.Error as error:
            self.failure = (time.monotonic(), error)
            raise
        connection.address, connection.patience = self._address, self._timeout
        with forks.barred:
            self.made.add(connection)
        return connection

    def failure_since(self, moment: float) -> psycopg.Error | None:
        """While some connections are open, the server may only be full, and one of those will come back."""
        with forks.barred:
            is_cut_off = all(connection.closed for connection in self.made)
        return self.failure[1] if self.failure and self.failure[0] >= moment and is_cut_off else None


class Database(forks.Watcher):
    _pool: ConnectionPool[Connection] | None

    def __init__(self, address: Address, timeout: float) -> None:
        self.address, self.timeout = address, timeout
        self.has_missed_tables = False
        self._reset()
        forks.watch(self)

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        """Any transaction that is left open is undone."""
        held, room = vars(self._thread).setdefault("held", []), self._room
        is_first = not held
        if is_first and not room.acquire(timeout=min(self.timeout, threading.TIMEOUT_MAX)):
            raise self._busy()
        try:
            pool, connection = self._take()
            held.append(connection)
            try:
                yield connection
            finally:
                held.remove(connection)
                # After a fork inside the block, the connection is the parent's.
                if room is self._room:
                    self.has_missed_tables |= connection.has_missed_tables
                    connection.settle()
                    pool.putconn(connection)
        finally:
            if is_first:
                room.release()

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
        with self._lock:
            pool, self._pool = self._pool, None
        if pool:
            pool.close(timeout=0.1)

    def after_fork_in_child(self) -> None:
        # If the child kept the sockets open, the server would not notice the parent's death, nor free its locks.
        with open(os.devnull) as nothing:
            for connection in self._dialler.made:
                with suppress(psycopg.Error):
                    os.dup2(nothing.fileno(), connection.fileno(), inheritable=False)
        _inherited.append(self._pool)
        self._reset()

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._room = threading.Semaphore(_MOST_THREADS)
        self._thread = threading.local()
        self._dialler = _Dialler(self.address, self.timeout)
        self._pool = None

    def _take(self) -> tuple[ConnectionPool[Connection], Connection]:
        asked_at = time.monotonic()
        while time.monotonic() < asked_at + self.timeout:
            pool = self._pool or self._open()
            try:
                connection = pool.getconn(_POLL_SECONDS)
            except (PoolTimeout, PoolClosed):
                if failure := self._dialler.failure_since(asked_at):
                    raise explain(failure, self.address) from None
                continue
            if connection.is_alive():
                return pool, connection
            pool.putconn(connection)
        raise self._busy()

    def _open(self) -> ConnectionPool[Connection]:
        with self._lock:
            if self._pool is None:
                dialler: Any = self._dialler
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
        return UnavailableError(f"No connection to {self.address.url} could be had in {self.timeout:g} seconds.")


def _is_of_another_pool(record: logging.LogRecord) -> bool:
    """What these pools would warn of is raised to the caller instead."""
    subjects = (record.threadName, *(record.args or ()))
    return not any(isinstance(each, Connection) or str(each).startswith(_POOL_NAME) for each in subjects)


logging.getLogger("psycopg.pool").addFilter(_is_of_another_pool)
