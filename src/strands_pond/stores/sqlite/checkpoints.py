"""Moving the write-ahead log into the file in a thread, so that the write which fills the log does not wait for it."""

import threading
import weakref
from collections.abc import Callable
from contextlib import suppress

import apsw

from ...errors import PondError

_PAGES = 3000


class Checkpointer:
    """Takes the place of SQLite's own automatic checkpoints, for one writing connection."""

    def __init__(self, copy_wal: Callable[[], object]) -> None:
        # The connection refers to this, and must still close as soon as its owner is dropped.
        self._copy_wal = weakref.WeakMethod(copy_wal)
        self._thread: threading.Thread | None = None

    def after_commit(self, connection: apsw.Connection, _name: str, pages: int) -> int:
        """The write is done, so this must not fail. A later one tries again."""
        if pages < _PAGES:
            if self._thread is not None and not self._thread.is_alive():
                self._thread = None
        elif self._thread is None:
            self._thread = threading.Thread(target=self._run, name="pond-checkpoint", daemon=True)
            # No thread can start while the interpreter shuts down.
            with suppress(RuntimeError):
                self._thread.start()
        elif not self._thread.is_alive():
            # The log starts over only once all of it is copied, and a steady writer has added to it meanwhile.
            with suppress(apsw.Error):
                connection.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_PASSIVE)
        return apsw.SQLITE_OK

    def wait(self) -> None:
        if (thread := self._thread) and thread.is_alive():
            thread.join()

    def _run(self) -> None:
        with suppress(PondError):
            if copy_wal := self._copy_wal():
                copy_wal()
