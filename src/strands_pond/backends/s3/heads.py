"""Announcing sessions, so that they can be listed and searched without reading every log.

    projects/<project>/heads/<session>.<commit>.<updated at>.<source>.<graves>     the session's info
    projects/<project>.changed                                                     rewritten after any head

A head is a lease: for `LEASE_SECONDS` its writer may commit again without another.
"""

import secrets
import threading
import time
from typing import NamedTuple

from cachetools import LRUCache

from ..frames import Digests, Frame
from ..remote import in_parallel
from .bucket import Bucket, Version
from .logs import S3Log, project_folder

LEASE_SECONDS = 2.0

_ERASED = "erased"
_BEACON = ".changed"


class Announcement(NamedTuple):
    """What the name of a head says."""

    name: str
    digests: Digests
    number: int
    updated_at: int
    source: str | None
    """None if the session is erased."""
    has_graves: bool
    lease_left: float = 0.0

    @classmethod
    def parse(cls, name: str, age: float = LEASE_SECONDS + 1) -> "Announcement":
        _, project, _, rest = name.split("/", 3)
        session, number, updated_at, source, graves = rest.split(".")
        lease_left = max(LEASE_SECONDS + 1 - age, 0)
        return cls(
            name,
            (project, session),
            int(number),
            int(updated_at),
            None if source == _ERASED else source,
            graves != "0",
            lease_left,
        )


class Heads:
    def __init__(self, bucket: Bucket) -> None:
        self._bucket = bucket
        self._frames: LRUCache[str, Frame] = LRUCache(50_000)
        self._lock = threading.Lock()

    def announce(self, log: S3Log, purge: bool = False) -> None:
        """Publish the log's head, and delete its earlier ones. With `purge`, their old versions too."""
        head, started = log.current, time.monotonic()
        prefix = f"{project_folder(log.digests[0])}heads/{log.digests[1]}."
        source = head.info.source.replace(".", "_") if head else _ERASED
        name = f"{prefix}{log.number:012}.{head.updated_at if head else 0}.{source}.{len(log.graves)}"
        frame = Frame(log.number, log.number, head, graves=log.graves)
        version = Version(name, self._bucket.put(name, frame.encode()), 1, True)
        with self._lock:
            self._frames[name] = frame

        earlier = log.announced
        is_alone = log.number == 1 or (earlier and max(log.writers) <= Announcement.parse(earlier.name).number)
        if is_alone and not purge:
            self._bucket.delete([earlier] if earlier and earlier.name != name else [])
        else:
            # This head too may already be out of date, and even hold a title that was redacted since.
            versions = self._bucket.versions(prefix)
            newest = max(found.name for found in [version, *versions])
            self._bucket.delete([found for found in versions if found.name != newest])
        self._bucket.put(f"projects/{log.digests[0]}{_BEACON}", secrets.token_bytes(16))
        log.announced, log.announced_at = version, started

    def beacons(self, project_digest: str | None) -> dict[str, str]:
        """For each project, a tag that changes whenever one of its heads does."""
        listed = self._bucket.objects(f"projects/{project_digest}." if project_digest else "projects/", recursive=False)
        return {
            item.name.removeprefix("projects/").removesuffix(_BEACON): item.etag
            for item in listed
            if item.name.endswith(_BEACON)
        }

    def listed(self, project_digest: str, session_digest: str = "") -> list[Announcement]:
        """Each session's newest head."""
        items = self._bucket.objects(f"{project_folder(project_digest)}heads/{session_digest}")
        announcements = (Announcement.parse(item.name, item.age) for item in items if item.name.count(".") == 4)
        return list({found.digests: found for found in announcements}.values())

    def frames(self, announcements: list[Announcement]) -> list[Frame]:
        with self._lock:
            known = {found.name: self._frames.get(found.name) for found in announcements}
        missing = [found for found in announcements if known[found.name] is None]
        known.update(zip((found.name for found in missing), in_parallel(self._download, missing), strict=True))
        return [frame for frame in known.values() if frame]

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
