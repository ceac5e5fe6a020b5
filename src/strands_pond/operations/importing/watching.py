"""Importing again and again, as files change."""

import os
import threading
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from cachetools import LRUCache

from ... import clients
from ...errors import ConflictError, InvalidInputError, PondError, UnavailableError
from ...log.limits import MIB
from ..reports import ImportReport
from ..scope import Scope
from .changes import Changes
from .walk import Walk, absolute

_GATHERING_SECONDS = 0.05
"""A turn is several writes, and one import takes them together."""
_RESTING_SECONDS = 0.25
"""A reply that is streamed is written all the time."""
_SECOND_LOOK_SECONDS = 0.5
_RETRY_SECONDS = (0.5, 0.5, 1, 1, 1, 2, 2, 2, 2, 2, 5)
_TRIES_FOR_LOST_STORE = 8
"""A file may be moved for a moment. If it stays away, only a new handle can go on."""
_REMEMBERED = 64
_LONG_BYTES = 4 * MIB
_DAY = 86_400


class Watcher:
    """Iterate over it to import. `stop` may be called from any thread."""

    def __init__(self, scope: Scope, paths: Sequence[str | os.PathLike[str]]) -> None:
        for path in paths:
            if not os.fspath(path) or "://" in os.fspath(path):
                raise InvalidInputError(f"Only a file or a folder can be watched, not {os.fspath(path)!r}.")
        self._scope = scope
        self._named = [absolute(path) for path in paths]
        self._changes = Changes()
        self._stopped, self._finishing = threading.Event(), threading.Event()
        self._memory: LRUCache[Any, Any] = LRUCache(_REMEMBERED)
        self._followed: set[Path] = set()
        """The places that have been imported whole."""
        self._reported: LRUCache[str, bool] = LRUCache(10_000)

    def stop(self) -> None:
        """End the iteration, after the write that is under way."""
        self._stopped.set()
        self.finish()

    def finish(self) -> None:
        """End the iteration, once all that has been written by now is imported."""
        self._finishing.set()
        self._changes.woken.set()

    def __iter__(self) -> Iterator[ImportReport]:
        with self._changes:
            is_first, unsettled = True, set[Path]()
            while not self._stopped.is_set():
                is_last, places = self._finishing.is_set(), self._cover()
                noted = self._changes.take()
                related = _read_with(noted)
                report = yield from self._persevere(places, noted | related | unsettled)
                if is_first or report.records or report.problems:
                    yield report
                # A database shows a commit a moment after it has written it, and nothing tells when.
                is_first, unsettled = False, related
                if is_last:
                    break
                if not self._finishing.wait(_RESTING_SECONDS):
                    self._changes.woken.wait(_SECOND_LOOK_SECONDS if unsettled else None)
                self._stopped.wait(_GATHERING_SECONDS)

    def _cover(self) -> dict[Path, list[Path]]:
        """Each place with the folders that go with it, once all are watched."""
        usual = (place for client in clients.CLIENTS for place in client.importer().usual_places())
        places = {place: [place, *_companions(place)] for place in self._named or map(absolute, usual)}
        try:
            self._changes.cover(top for tops in places.values() for top in tops)
        except OSError as error:
            raise UnavailableError(f"Cannot watch {error.filename}: {error.strerror}.") from error
        return places

    def _persevere(
        self, places: dict[Path, list[Path]], changed: set[Path]
    ) -> Generator[ImportReport, None, ImportReport]:
        """Import, and report any outage of the store, until it succeeds."""
        total, waiting, failures = ImportReport(), list(places), 0
        while waiting and not self._stopped.is_set():
            try:
                total += self._import(waiting[0], places[waiting[0]], changed)
            except (UnavailableError, ConflictError) as error:
                self._start_afresh(waiting[0])
                if failures >= _TRIES_FOR_LOST_STORE and self._scope.store.is_stale():
                    raise
                if not failures:
                    yield ImportReport(problems=[f"{error} Trying again."])
                self._stopped.wait(_RETRY_SECONDS[min(failures, len(_RETRY_SECONDS) - 1)])
                failures += 1
                continue
            except PondError as error:
                self._start_afresh(waiting[0])
                total.problems.append(str(error))
            del waiting[0]
        total.problems = [problem for problem in total.problems if problem not in self._reported]
        self._reported.update(dict.fromkeys(total.problems, True))
        return total

    def _start_afresh(self, place: Path) -> None:
        """What is remembered as read may not have been stored."""
        self._memory.clear()
        self._followed.discard(place)

    def _import(self, place: Path, tops: list[Path], changed: set[Path]) -> ImportReport:
        if not os.path.exists(place):
            self._followed.discard(place)
            return ImportReport()
        if place in self._followed:
            # A change to a folder above may have put other files in its place.
            paths = {
                path for path in changed if any(path.is_relative_to(top) or top.is_relative_to(path) for top in tops)
            }
            return self._run(self._walk(place, paths)) if paths else ImportReport()
        report = self._run(walk := self._walk(place))
        self._followed.add(place)
        if busy := set(filter(_is_long_and_recent, walk.taken)):
            # The first turn in one of these would otherwise have to wait while its start is checked.
            again = self._run(self._walk(place, busy, trusts_stamps=False))
            report += ImportReport(records=again.records, problems=again.problems)
        return report

    def _walk(self, place: Path, changed: set[Path] | None = None, trusts_stamps: bool = True) -> Walk:
        # Writing to a file that was deleted would seem to work.
        if self._scope.store.is_stale():
            raise UnavailableError(f"The store at {self._scope.store.url} was deleted, moved or replaced.")
        return Walk(self._scope, place, self._memory, changed, trusts_stamps)

    def _run(self, walk: Walk) -> ImportReport:
        for _ in walk.through_files():
            if self._stopped.is_set():
                break
        return walk.finish()


def _read_with(paths: set[Path]) -> set[Path]:
    importers = [client.importer() for client in clients.CLIENTS]
    return {other for path in paths for importer in importers for other in importer.read_with(path)}


def _companions(place: Path) -> list[Path]:
    return [folder for client in clients.CLIENTS for folder in client.importer().companions(place)]


def _is_long_and_recent(path: Path) -> bool:
    with suppress(OSError):
        status = path.stat()
        return path.suffix == ".jsonl" and status.st_size > _LONG_BYTES and time.time() - status.st_mtime < _DAY
    return False
