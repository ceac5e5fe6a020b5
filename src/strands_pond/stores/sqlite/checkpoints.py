"""Moving the write-ahead log into the file in a thread, so that the write which fills the log does not wait for it."""

import threading
import weakref
from collections.abc import Callable
from contextlib import suppress

import apsw

from ...errors import PondError

_PAGES = 3000


def copy_pages(connection: apsw.Connection) -> int:
    """Copy what readers allow of the log, and say how many pages are left. No writer waits for this."""
    try:
        pages, copied = connection.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_PASSIVE)
    except apsw.BusyError:
        # Another connection is at it, and does not say how far it has got.
        return 1
    return pages - copied


class Checkpointer:
    """Takes the place of SQLite's own automatic checkpoints, for one writing connection."""

    def __init__(self, copy_wal: Callable[[], int]) -> None:
        # The connection refers to this, and must still close as soon as its owner is dropped.
        self._copy_wal = weakref.WeakMethod(copy_wal)
        self._thread: threading.Thread | None = None
        self.pages = 0
        """The length of the log after the last commit."""
        self._started_at = 0
        """Its length when the last thread started, unless it has started over since."""
        self._left = 0
        """How many pages readers kept the last checkpoint from copying."""

    def after_commit(self, connection: apsw.Connection, _name: str, pages: int) -> int:
        """The write is done, so this must not fail. A later one tries again."""
        if pages < self.pages:
            self._started_at = 0
        self.pages = pages
        if pages < _PAGES or (self._thread and self._thread.is_alive()):
            return apsw.SQLITE_OK
        if self._started_at and self._left + pages - self._started_at < _PAGES:
            # The log starts over only once all of it is copied, and a steady writer has added to it meanwhile.
            with suppress(apsw.Error):
                self._left = copy_pages(connection)
        elif pages >= self._started_at + _PAGES:
            # It is no daemon, or processes that each write once and end would never finish a checkpoint.
            self._thread = threading.Thread(target=self._run, name="pond-checkpoint", daemon=False)
            self._started_at = pages
            # No thread can start while the interpreter shuts down.
            with suppress(RuntimeError):
                self._thread.start()
        return apsw.SQLITE_OK

    def wait(self) -> None:
        if (thread := self._thread) and thread.is_alive():
            thread.join()

    def _run(self) -> None:
        with suppress(PondError):
            if copy_wal := self._copy_wal():
                self._left = copy_wal()
