"""Bringing the cache up to date with the bucket, in one request if nothing has changed."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TypeVar
from weakref import WeakValueDictionary

from ...errors import DamagedError
from ...log import Head
from ...system.threads import PARALLEL_REQUESTS, in_parallel
from ..frames import Digests
from ..sqlite.store import SqliteStore
from .bucket import LATEST_ARRIVAL, Bucket
from .cache import Cache
from .catalog import Catalog
from .heads import LEASE_SECONDS, Marker
from .layout import Need
from .logs import S3Log, stored_logs, stored_projects
from .mirroring import Copy, Wanted

_Answer = TypeVar("_Answer")

_BATCH = 4 * PARALLEL_REQUESTS
_AUDIT_SECONDS = 300
"""The logs of a project that is written all the time are listed no more often than this."""

_last_written: WeakValueDictionary[tuple[Path, Digests], S3Log] = WeakValueDictionary()
"""By cache and session, so that each handle in this process sees the others' writes at once."""


class CatchUp:
    def __init__(
        self, bucket: Bucket, catalog: Catalog, cache: Cache, locked: Callable[[Digests], AbstractContextManager[S3Log]]
    ) -> None:
        self._bucket = bucket
        self._catalog = catalog
        self._cache = cache
        self._locked = locked

    def note_writer(self, log: S3Log) -> None:
        _last_written[self._cache.path, log.digests] = log

    def latest(self, digests: Digests) -> tuple[int, Head | None]:
        """The commit and head of the log through which this process last wrote to a session."""
        log = _last_written.get((self._cache.path, digests))
        return log.latest if log else (0, None)

    def ask(
        self, project_digest: str | None, question: Callable[[SqliteStore], _Answer], needs: Need, exact: bool = False
    ) -> _Answer:
        """Catch the cache up, and ask it. With `exact`, it also gets every commit that has not been announced."""
        while True:
            store, evictions, started = self._cache.store, self._cache.evictions(project_digest), time.time()
            markers = self._update(project_digest, int(needs), exact)
            if self._cache.note_markers(markers, store, project_digest, evictions):
                if project_digest:
                    self._cache.note_checked([project_digest], started)
                answer = question(store)
                # Another handle may have evicted some of it meanwhile.
                if self._cache.evictions(project_digest) == evictions:
                    return answer

    def after_purge(self, log: S3Log) -> None:
        if self._cache.holds(log.digests):
            self._cache.update([self._copy(log, _once_more(log.digests), time.time(), int(Need.SAID))])

    def _update(self, project_digest: str | None, needs: int, exact: bool) -> dict[str, str]:
        """It returns the new markers of the projects that are now up to date."""
        markers, known = self._catalog.markers(project_digest), self._cache.markers(project_digest)
        tags, now = {project: marker.tag for project, marker in markers.items()}, time.time()
        changed = [project for project in tags | known if tags.get(project, "") != known.get(project, "")]
        audits = self._cache.audits_due(project_digest, now)
        stale = chain(
            self._cache.lacking(project_digest, needs),
            self._leased(project_digest),
            *in_parallel(self._behind, stored_projects(self._bucket, project_digest) if exact else audits),
            *in_parallel(self._announced, changed),
        )
        wanted, awaited = {session.digests: session for session in stale}, set[str]()
        # The newest last: by then their leases may have ended, and they need no second reading.
        queue = sorted(wanted.values(), key=lambda session: session.lease_ends)
        for start in range(0, len(queue), _BATCH):
            copies = in_parallel(partial(self._read, needs), queue[start : start + _BATCH])
            self._cache.update(copies)
            awaited.update(copy.digests[0] for copy in copies if copy.is_awaited)
        self._cache.note_audits(audits, now, _audits_after({p: markers[p] for p in changed if p in markers}))
        # A project with a commit on its way is listed again next time, since its writer may never say more.
        return {project: tags.get(project, "") for project in changed if project not in awaited}

    def _leased(self, project_digest: str | None) -> Iterator[Wanted]:
        """A session that was read under a lease is read again when that ends, or when this process writes to it."""
        for session, number in self._cache.leased(project_digest):
            if session.lease_ends <= time.time() or self.latest(session.digests)[0] > number:
                yield session

    def _behind(self, project_digest: str) -> list[Wanted]:
        cached, logs = self._cache.numbers(project_digest), stored_logs(self._bucket, project_digest)
        return [_once_more(digests) for digests, log in logs.items() if log.number != cached.get(digests)]

    def _announced(self, project_digest: str) -> list[Wanted]:
        """The sessions whose heads have changed, or are gone."""
        signs, cached = self._catalog.signs(project_digest), self._cache.announced(project_digest)
        changed = [Wanted.of(digests, sign) for digests, sign in signs.items() if cached.pop(digests, None) != sign.tag]
        return changed + [Wanted(digests, "", 0) for digests in cached]

    def _read(self, needs: int, wanted: Wanted) -> Copy:
        read_at = time.time()
        with self._locked(wanted.digests) as log:
            # While the newest head is that of the only writer, no one else has been acknowledged.
            is_own = log.announced and log.announced == wanted.announced and len(log.writers) == 1
            try:
                if not is_own or log.number < wanted.expected:
                    log.refresh()
                return self._copy(log, wanted, read_at, needs)
            except DamagedError as error:
                return Copy.damaged(error, wanted, read_at)

    def _copy(self, log: S3Log, wanted: Wanted, read_at: float, needs: int) -> Copy:
        cached = self._cache.depth(log.digests)
        return log.patiently(lambda: Copy.of(log, wanted, read_at, cached, needs))


def _audits_after(markers: dict[str, Marker]) -> dict[str, float]:
    """When to list these projects' logs. A writer that is killed during a lease may leave a commit in the network."""
    waits = {project: LEASE_SECONDS + 1 + LATEST_ARRIVAL - marker.age for project, marker in markers.items()}
    return {
        project: math.ceil((time.time() + wait) / _AUDIT_SECONDS) * _AUDIT_SECONDS
        for project, wait in waits.items()
        if wait > 0
    }


def _once_more(digests: Digests) -> Wanted:
    """Its heads have not been looked at, so a writer may hold a lease on it."""
    return Wanted(digests, "", time.time() + LEASE_SECONDS)
