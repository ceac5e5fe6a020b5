"""The store that the server answers from. It may not exist yet, or be out of reach for a while."""

import logging
import os
import threading
from collections.abc import Callable

from ..errors import PondError, UnavailableError
from ..pond import Pond

logger = logging.getLogger(__name__)

_SECONDS_FOR_FIRST_IMPORT = 15
"""Clients give up on a call after a minute, or sooner."""
_SECONDS_TO_STOP = 1
_SECONDS_BETWEEN_TRIES = 2


class Archive:
    def __init__(self, url: str | None, confine: Callable[[Pond], Pond], imports: bool) -> None:
        self._url, self._confine, self._imports = url, confine, imports
        self._pond: Pond | None = None
        self._inode: int | None = None
        self._lock = threading.Lock()
        self._imported, self._closed = threading.Event(), threading.Event()
        self._has_waited = False
        self._finish_watching: Callable[[], None] = lambda: None
        self._thread = threading.Thread(target=self._keep_current, name="import", daemon=True)

    def __enter__(self) -> "Archive":
        self._thread.start() if self._imports else self._imported.set()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        # The client has just written its last turn.
        self._finish_watching()
        if self._imports:
            # A write that is cut short is whole or absent, and the next import goes on from there.
            try:
                self._thread.join(_SECONDS_TO_STOP)
            except KeyboardInterrupt:
                # A client may send a signal just after it has closed stdin.
                self._thread.join(_SECONDS_TO_STOP)
        if self._pond and not self._thread.is_alive():
            self._pond.close()

    def is_current(self) -> bool:
        """Whether the first import is done. The first caller waits a while for it."""
        is_done = self._imported.wait(0 if self._has_waited else _SECONDS_FOR_FIRST_IMPORT)
        self._has_waited = True
        return is_done

    def pond(self) -> Pond:
        return self._confine(self._whole())

    def _whole(self) -> Pond:
        with self._lock:
            # A file that was deleted, or put back from a copy, would go on answering as it was.
            if self._pond is None or _inode(self._pond) != self._inode:
                self._pond = Pond(self._url, create=self._imports)
                self._inode = _inode(self._pond)
            return self._pond

    def _keep_current(self) -> None:
        try:
            while not self._closed.is_set():
                try:
                    return self._watch()
                except UnavailableError as error:
                    logger.warning("%s", error)
                    self._imported.set()
                    self._closed.wait(_SECONDS_BETWEEN_TRIES)
        except PondError as error:
            logger.error("Importing has stopped: %s", error)
        finally:
            self._imported.set()

    def _watch(self) -> None:
        # A confined handle would file every folder's sessions in its one project.
        watcher = self._whole().watch()
        self._finish_watching = watcher.finish
        if self._closed.is_set():
            watcher.finish()
        for report in watcher:
            self._imported.set()
            for problem in report.problems:
                logger.warning("%s", problem)


def _inode(pond: Pond) -> int | None:
    return os.stat(pond.url).st_ino if os.path.isfile(pond.url) else None
