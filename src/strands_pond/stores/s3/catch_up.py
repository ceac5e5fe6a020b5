"""Bringing the cache up to date with the bucket, in one request if nothing has changed."""

import time
from collections.abc import Callable, Iterable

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
    also: Callable[[], Iterable[Wanted]],
) -> SqliteStore:
    """A session under a lease is read again when that ends, or now if `is_urgent` says so of its cached commit.

    `also` gives those to read though nothing new has been announced of them.
    """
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
        wanted.update((session.digests, session) for session in also())
        for project, listed in zip(changed, in_parallel(catalog.signs, changed), strict=True):
            cached = cache.announced(project)
            for digests, sign in listed.items():
                if cached.pop(digests, None) != sign.tag:
                    lease_ends = time.time() + sign.lease_left if sign.lease_left else 0
                    wanted[digests] = Wanted(digests, sign.tag, lease_ends, sign.expected)
            wanted.update((digests, Wanted(digests, "", 0)) for digests in cached)

        # The newest last: by then their leases may have ended, and they need no second reading.
        queue, awaited = sorted(wanted.values(), key=lambda session: session.lease_ends), set[str]()
        for start in range(0, len(queue), _BATCH):
            copies = in_parallel(read, queue[start : start + _BATCH])
            cache.update(copies)
            awaited.update(copy.digests[0] for copy in copies if copy.is_awaited)
        # A project with a commit on its way is listed again next time, since its writer may never say more.
        noted = {project: markers.get(project, "") for project in changed if project not in awaited}
        if cache.note_markers(noted, store, project_digest, evictions):
            if project_digest:
                cache.note_checked([project_digest], started)
            return store
