"""Bringing the cache up to date with the bucket, in one request if nothing has changed."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

from ..frames import Digests
from ..remote import PARALLEL_REQUESTS, in_parallel
from .cache import Cache, Copy
from .heads import Heads

_BATCH = 4 * PARALLEL_REQUESTS


class Wanted(NamedTuple):
    """A session to read again."""

    digests: Digests
    announced: str
    lease_ends: float


def catch_up(
    cache: Cache,
    heads: Heads,
    read: Callable[[Wanted], Copy],
    project_digest: str | None,
    written_here: set[Digests],
    settle: bool = False,
) -> None:
    """With `settle`, sessions that are still under a lease are read now too."""
    beacons, known = heads.beacons(project_digest), cache.beacons(project_digest)
    changed = [
        project for project in beacons.keys() | known.keys() if beacons.get(project, "") != known.get(project, "")
    ]
    now = time.time()
    wanted = {digests: Wanted(digests, "", 0) for digests in written_here}
    for digests, (announced, lease_ends) in cache.due(project_digest, math.inf).items():
        if settle or lease_ends <= now or digests in wanted:
            wanted[digests] = Wanted(digests, announced, lease_ends)
    for project, listed in zip(changed, in_parallel(heads.listed, changed), strict=True):
        cached = cache.announced(project)
        for head in listed:
            if cached.pop(head.digests, None) != head.name:
                wanted[head.digests] = Wanted(
                    head.digests, head.name, time.time() + head.lease_left if head.lease_left else 0
                )
        wanted.update((digests, Wanted(digests, "", 0)) for digests in cached)

    # The newest last: by then their leases may have ended, and they need no second reading.
    queue = sorted(wanted.values(), key=lambda session: session.lease_ends)
    for start in range(0, len(queue), _BATCH):
        cache.update(in_parallel(read, queue[start : start + _BATCH]))
    cache.note_beacons({project: beacons.get(project, "") for project in changed})
