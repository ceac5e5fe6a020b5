"""Getting what was erased out of this host's cache, even if no one here ever searches that project again."""

import logging
import math
import threading
import time
from contextlib import suppress

from ...errors import PondError
from .cache import Cache
from .catalog import Catalog

logger = logging.getLogger(__name__)

TRUSTED_SECONDS = 60.0


class Expiry:
    def __init__(self, cache: Cache, catalog: Catalog) -> None:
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
        current = {}
        if can_ask:
            with suppress(PondError):
                current = {digests: sign.tag for digests, sign in self._catalog.signs(project).items()}
        cached = self._cache.announced(project)
        if changed := [digests for digests, name in cached.items() if current.get(digests) != name]:
            self._cache.evict(project, changed)
