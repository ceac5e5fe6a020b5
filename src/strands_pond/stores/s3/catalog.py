"""Announcing sessions, so that they can be listed and searched without reading every log.

    projects/<project>/heads/<session>.<commit>.<updated at>.<source>.<tombstones>     the session's info
    projects/<project>.changed                                                     rewritten after any head

A new commit's head is a lease: for `LEASE_SECONDS` its writer may commit again without another.
"""

import logging
import secrets
import threading
from collections.abc import Mapping
from typing import NamedTuple

from cachetools import LRUCache

from ...errors import PondError
from ...log import Head
from ...system.threads import in_parallel
from ..base import Listing
from ..frames import Digests, Frame
from .bucket import Bucket
from .logs import S3Log, project_folder

logger = logging.getLogger(__name__)

LEASE_SECONDS = 2.0

_ERASED = "erased"
_MARKER = ".changed"


class Announcement(NamedTuple):
    """What the name of a head says."""

    name: str
    digests: Digests
    number: int
    updated_at: int
    source: str | None
    """None if the session is erased."""
    has_tombstones: bool
    lease_left: float

    @classmethod
    def parse(cls, name: str, age: float) -> "Announcement":
        _, project, _, rest = name.split("/", 3)
        session, number, updated_at, source, tombstones = rest.split(".")
        lease_left = max(LEASE_SECONDS + 1 - age, 0)
        return cls(
            name,
            (project, session),
            int(number),
            int(updated_at),
            None if source == _ERASED else source,
            tombstones != "0",
            lease_left,
        )


def _in_name(source: str) -> str:
    return source.replace(".", "_")


class Catalog:
    def __init__(self, bucket: Bucket) -> None:
        self._bucket = bucket
        self._frames: LRUCache[str, Frame] = LRUCache(50_000)
        self._lock = threading.Lock()

    def announce(self, log: S3Log, purge: bool = False) -> None:
        """Publish the log's head, and delete its earlier ones. Only a purge fails if they cannot be deleted."""
        head = log.current
        prefix = f"{project_folder(log.digests[0])}heads/{log.digests[1]}."
        source = _in_name(head.info.source) if head else _ERASED
        name = f"{prefix}{log.number:012}.{head.updated_at if head else 0}.{source}.{len(log.tombstones)}"
        frame = Frame(log.number, log.number, head, tombstones=log.tombstones)
        self._bucket.put(name, frame.encode())
        with self._lock:
            self._frames[name] = frame

        def signal() -> None:
            self._bucket.put(f"projects/{log.digests[0]}{_MARKER}", secrets.token_bytes(16))

        def prune() -> None:
            try:
                self.prune(log.digests, name)
            except PondError as error:
                if purge:
                    raise
                logger.warning("The write is stored, but its earlier heads were not deleted: %s", error)

        in_parallel(lambda step: step(), [signal, prune])
        log.announced = name

    def prune(self, digests: Digests, written: str = "") -> None:
        """Delete all of a session's heads but the newest. Even the one just written may be out of date already."""
        versions = self._bucket.versions(f"{project_folder(digests[0])}heads/{digests[1]}.")
        newest = max([written, *(found.name for found in versions)])
        self._bucket.delete([found for found in versions if found.name != newest])

    def page(self, listing: Listing, announced: list[Announcement], newer: Mapping[Digests, Head | None]) -> list[Head]:
        """The names give the order, so only the heads of the page are downloaded. `newer` ones replace theirs."""
        source = listing.source and _in_name(listing.source)
        waiting = [
            found
            for found in announced
            if found.digests not in newer and found.source and source in (None, found.source)
        ]

        def is_passed(found: Announcement) -> bool:
            return listing.before is not None and found.updated_at > listing.before[0]

        # Those that earlier pages have passed can only be on this one if they are silent, and so come last.
        waiting = [found for found in waiting if not is_passed(found) or listing.for_people]
        waiting.sort(key=lambda found: (not is_passed(found), found.updated_at), reverse=True)
        heads = listing.page(filter(None, newer.values()))
        while waiting:
            # Those that are newer than all the rest are sure of their places.
            settled = sum(
                not listing.sinks(head) and (head.updated_at > waiting[0].updated_at or is_passed(waiting[0]))
                for head in heads
            )
            size = len(waiting) if listing.limit is None else listing.limit - settled
            if not size:
                break
            # Ties are broken by key, and a prefix is of the key too, which no name gives.
            size = len(waiting) if listing.id_prefix or listing.before_is_silent else min(size, len(waiting))
            batch = waiting[:size] + [
                found for found in waiting[size:] if found.updated_at == waiting[size - 1].updated_at
            ]
            waiting = waiting[len(batch) :]
            heads = listing.page([*heads, *(frame.head for frame in self.frames(batch).values() if frame.head)])
        return heads

    def markers(self, project_digest: str | None) -> dict[str, str]:
        """For each project, a tag that changes whenever one of its heads does."""
        listed = self._bucket.objects(f"projects/{project_digest}." if project_digest else "projects/", recursive=False)
        return {
            item.name.removeprefix("projects/").removesuffix(_MARKER): item.etag
            for item in listed
            if item.name.endswith(_MARKER)
        }

    def listed(self, project_digest: str, session_digest: str = "") -> list[Announcement]:
        """Each session's newest head."""
        return list({found.digests: found for found in self.all_listed(project_digest, session_digest)}.values())

    def all_listed(self, project_digest: str, session_digest: str = "") -> list[Announcement]:
        items = self._bucket.objects(f"{project_folder(project_digest)}heads/{session_digest}")
        return [Announcement.parse(item.name, item.age) for item in items if item.name.count(".") == 4]

    def frames(self, announcements: list[Announcement]) -> dict[Digests, Frame]:
        with self._lock:
            known = {found.digests: self._frames.get(found.name) for found in announcements}
        missing = [found for found in announcements if known[found.digests] is None]
        known.update(zip((found.digests for found in missing), in_parallel(self._download, missing), strict=True))
        return {digests: frame for digests, frame in known.items() if frame}

    def _download(self, announcement: Announcement) -> Frame | None:
        while (data := self._bucket.get(announcement.name)) is None:
            # A newer head has replaced it since the listing.
            newer = [found for found in self.listed(*announcement.digests) if found.name != announcement.name]
            if not newer:
                return None
            announcement = newer[0]
        frame = Frame.decode(data, f"{self._bucket.url}/{announcement.name}")
        with self._lock:
            self._frames[announcement.name] = frame
        return frame
