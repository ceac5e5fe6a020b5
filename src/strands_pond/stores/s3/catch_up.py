"""Bringing the cache up to date with the bucket, in one request if nothing has changed."""

import time
from collections.abc import Callable

from ...system.threads import PARALLEL_REQUESTS, in_parallel
from ..frames import Digests
from ..sqlite.store import SqliteStore
from .cache import Cache, Copy, Wanted
from .catalog import Catalog

_BATCH = 4 * PARALLEL_REQUESTS


def catch_up(
    cache: Cache,
    catalog: Catalog,
    read: Callable[[Wanted], Copy],
    project_digest: str | None,
    is_urgent: Callable[[Digests, int], bool],
) -> SqliteStore:
    """A session under a lease is read again when that ends, or now if `is_urgent` says so of its cached commit."""
    while True:
        store, evictions, started = cache.store, cache.evictions(project_digest), time.time()
        markers, known = catalog.markers(project_digest), cache.markers(project_digest)
        changed = [project for project in markers | known if markers.get(project, "") != known.get(project, "")]
        now = time.time()
        wanted = {
            session.digests: session
            for session, number in cache.leased(project_digest)
            if session.lease_ends <= now or is_urgent(session.digests, number)
        }
        for project, listed in zip(changed, in_parallel(catalog.listed, changed), strict=True):
            cached = cache.announced(project)
            for head in listed:
                if cached.pop(head.digests, None) != head.name:
                    lease_ends = time.time() + head.lease_left if head.lease_left else 0
                    wanted[head.digests] = Wanted(head.digests, head.name, lease_ends)
            wanted.update((digests, Wanted(digests, "", 0)) for digests in cached)

        # The newest last: by then their leases may have ended, and they need no second reading.
        queue = sorted(wanted.values(), key=lambda session: session.lease_ends)
        for start in range(0, len(queue), _BATCH):
            cache.update(in_parallel(read, queue[start : start + _BATCH]))
        noted = {project: markers.get(project, "") for project in changed}
        if cache.note_markers(noted, store, project_digest, evictions):
            if project_digest:
                cache.note_checked([project_digest], started)
            return store
