"""Waiting for files to change. The operating system tells, so waiting costs nothing."""

import logging
import os
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from watchdog import events, version
from watchdog.observers import Observer
from watchdog.observers.api import BaseObserver, ObservedWatch
from watchdog.observers.polling import PollingObserver

logger = logging.getLogger(__name__)

_EVENTS = [
    events.FileCreatedEvent,
    events.FileModifiedEvent,
    events.FileMovedEvent,
    events.DirCreatedEvent,
    events.DirMovedEvent,
    events.DirDeletedEvent,
    # From watchdog 7 on. It names the watched folder, all of which is then looked at.
    getattr(events, "EventsLostEvent", events.DirCreatedEvent),
]
_MISSES_MOVED_FOLDERS = version.VERSION_MAJOR < 7
"""The last release for Python 3.10 does not watch a folder that was moved in, and tells of it as a new one."""


class _Folder(NamedTuple):
    path: Path
    is_recursive: bool
    inode: int
    """Another folder may take its place."""


class _Handler(events.FileSystemEventHandler):
    def __init__(self, path: Path, note: Callable[[Path], None]) -> None:
        self.has_new_folder = False
        # A link is watched where it leads, but its files keep the names that an import knows them by.
        self.real = os.path.realpath(path)
        self._path, self._note = path, note

    def dispatch(self, event: events.FileSystemEvent) -> None:
        self.has_new_folder |= isinstance(event, events.DirCreatedEvent)
        for name in filter(None, (event.src_path, event.dest_path)):
            with suppress(ValueError):
                self._note(self._path / Path(os.fsdecode(name)).relative_to(self.real))


class Changes:
    """The paths that have changed in or beside some places, which need not exist."""

    def __init__(self) -> None:
        self.woken = threading.Event()
        self._lock = threading.Lock()
        self._paths: set[Path] = set()
        self._watches: dict[_Folder, tuple[ObservedWatch, _Handler]] = {}
        self._observer: BaseObserver = Observer()

    def __enter__(self) -> "Changes":
        self._observer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._observer.stop()
        self._observer.join()

    def take(self) -> set[Path]:
        with self._lock:
            self.woken.clear()
            paths, self._paths = self._paths, set()
        return paths

    def cover(self, places: Iterable[Path]) -> None:
        """Watch these places from now on. A folder that was not watched until now counts as changed."""
        places = list(places)
        # The watch on a folder ends when it is deleted, and a new one may well get the same inode.
        ended = {emitter.watch for emitter in self._observer.emitters if not emitter.should_keep_running()}
        for folder, (watch, handler) in list(self._watches.items()):
            if watch in ended or (_MISSES_MOVED_FOLDERS and folder.is_recursive and handler.has_new_folder):
                self._forget(folder)
        # Until nothing moves, since a folder may appear just before its parent is watched.
        while (wanted := {folder for place in places for folder in _folders_for(place)}) != self._watches.keys():
            for folder in self._watches.keys() - wanted:
                self._forget(folder)
            for folder in wanted - self._watches.keys():
                self._watch(folder)

    def _watch(self, folder: _Folder) -> None:
        handler = _Handler(folder.path, self._note)
        try:
            watch = self._observer.schedule(handler, handler.real, recursive=folder.is_recursive, event_filter=_EVENTS)
            self._watches[folder] = watch, handler
        except (FileNotFoundError, NotADirectoryError):
            return
        except OSError as error:
            if isinstance(self._observer, PollingObserver):
                raise
            logger.warning("Cannot be told of changes in %s (%s). Looking every second instead.", folder.path, error)
            self.__exit__()
            self._observer, self._watches = PollingObserver(), {}
            self._observer.start()
        self._note(folder.path)

    def _forget(self, folder: _Folder) -> None:
        watch, _ = self._watches.pop(folder)
        with suppress(KeyError, OSError):
            self._observer.unschedule(watch)

    def _note(self, path: Path) -> None:
        with self._lock:
            self._paths.add(path)
            self.woken.set()


def _folders_for(place: Path) -> list[_Folder]:
    """The place itself, and the nearest folder above it, which tells when it comes or goes."""
    above = next(filter(None, (_folder(up, False) for up in place.parents)), None)
    return list(filter(None, (_folder(place, True), above)))


def _folder(path: Path, is_recursive: bool) -> _Folder | None:
    with suppress(OSError):
        if path.is_dir() and os.access(path, os.R_OK):
            return _Folder(path, is_recursive, path.stat().st_ino)
    return None
