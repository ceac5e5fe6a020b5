"""The connections that read a file. They are counted while they are out, since a fork has to wait for them."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import apsw

from .failures import explain

_MOST_IDLE = 8


class Readers:
    def __init__(self) -> None:
        self._idle: list[apsw.Connection] = []
        self._out = 0
        self.after_fork_in_child()

    def after_fork_in_child(self) -> None:
        self.lock = threading.RLock()
        self._all_back = threading.Condition(self.lock)

    def take(self) -> apsw.Connection | None:
        """None if the caller has to open one. Either way, it must call `give_back`."""
        with self.lock:
            self._out += 1
            return self._idle.pop() if self._idle else None

    def give_back(self, connection: apsw.Connection | None) -> None:
        with self.lock:
            try:
                # An unfinished statement would hold its snapshot, and with it the write-ahead log.
                if (
                    connection
                    and len(self._idle) < _MOST_IDLE
                    and not (connection.in_transaction or connection.txn_state())
                ):
                    self._idle.append(connection)
                elif connection:
                    connection.close(force=True)
            finally:
                self._out -= 1
                self._all_back.notify_all()

    @contextmanager
    def counted(self) -> Iterator[None]:
        """For a connection that is the caller's own."""
        with self.lock:
            self._out += 1
        try:
            yield
        finally:
            self.give_back(None)

    def wait_until_back(self, seconds: float) -> bool:
        """The caller holds the lock."""
        return self._all_back.wait_for(lambda: not self._out, seconds)

    def close_idle(self) -> None:
        with self.lock:
            while self._idle:
                self._idle.pop().close(force=True)


class Reading:
    """A read transaction. A class rather than a generator, because every read pays for it."""

    __slots__ = ("_connection", "_open", "_path", "_readers")

    def __init__(self, readers: Readers, open_another: Callable[[], apsw.Connection], path: Path) -> None:
        self._readers, self._open, self._path = readers, open_another, path

    def __enter__(self) -> apsw.Connection:
        self._connection = self._readers.take()
        try:
            self._connection = self._connection or self._open()
            self._connection.execute("BEGIN")
        except BaseException as error:
            self.__exit__(None, error, None)
            raise
        return self._connection

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        try:
            if self._connection and self._connection.in_transaction:
                self._connection.execute("ROLLBACK")
        except apsw.Error as failure:
            error = failure
        finally:
            self._readers.give_back(self._connection)
        if isinstance(error, apsw.Error):
            raise explain(error, self._path) from error
