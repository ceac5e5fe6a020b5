"""Getting what was erased out of this host's cache, even if no one here ever searches that project again."""

import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from ...errors import PondError
from ...system.threads import in_parallel
from ..frames import Digests
from .cache import Cache
from .catalog import Catalog
from .logs import S3Log
from .mirroring import Copy, Wanted

logger = logging.getLogger(__name__)

TRUSTED_SECONDS = 60.0

_WORTH_KEEPING = 256 * 1024
"""A session with more than this in the cache is brought up to date, or the next search would download it all again."""


class Expiry:
    def __init__(self, cache: Cache, catalog: Catalog, new_log: Callable[[Digests], S3Log]) -> None:
        self._new_log = new_log
        self._cache = cache
        self._catalog = catalog
        self._due = -math.inf
        self._lock = threading.Lock()

    def run(self, project_digest: str | None) -> None:
        """Evict what cannot be confirmed as current. A confined handle asks the bucket only about its project."""
        if time.time() < self._due:
            return
        with self._lock:
            if (now := time.time()) < self._due:
                return
            self._due = now + TRUSTED_SECONDS
            try:
                self._check(project_digest, now)
            except PondError as error:
                logger.warning("The cache in %s may hold erased text: %s", self._cache.path, error)

    def _check(self, project_digest: str | None, now: float) -> None:
        if not (checked := self._cache.checked()):
            return
        markers = None
        if project_digest is None or project_digest in checked:
            with suppress(PondError):
                markers = self._catalog.markers(project_digest)
        known = self._cache.markers(None)
        confirmed = []
        for project, at in checked.items():
            if project_digest not in (None, project) and at + TRUSTED_SECONDS > now:
                self._due = min(self._due, at + TRUSTED_SECONDS)
                continue
            can_ask = markers is not None and project_digest in (None, project)
            if not (markers and project in markers and markers[project].tag == known.get(project)):
                self._evict_changed(project, can_ask)
            confirmed.append(project)
        self._cache.note_checked(confirmed, now)

    def _evict_changed(self, project: str, can_ask: bool) -> None:
        signs = {}
        if can_ask:
            with suppress(PondError):
                signs = self._catalog.signs(project)
        cached = self._cache.announced(project)
        changed = {digests for digests, tag in cached.items() if digests not in signs or signs[digests].tag != tag}
        large = {digests for digests in changed & signs.keys() if self._cache.depth(digests).size > _WORTH_KEEPING}
        if large:
            with suppress(PondError):
                self._cache.update(in_parallel(self._read, [Wanted.of(digests, signs[digests]) for digests in large]))
                changed -= large
        if changed:
            self._cache.evict(project, changed)

    def _read(self, wanted: Wanted) -> Copy:
        # On a log of its own, since the caller may hold the lock of the store's.
        log, read_at, cached = self._new_log(wanted.digests), time.time(), self._cache.depth(wanted.digests)
        log.refresh()
        return log.patiently(lambda: Copy.of(log, wanted, read_at, cached, needs=0))
