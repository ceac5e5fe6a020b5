"""Listing sessions by their heads. `heads.py` says what those mean."""

import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain

from cachetools import LRUCache
from msgspec.structs import replace

from ...errors import DamagedError, UnsupportedError
from ...log import Head
from ...system.threads import in_parallel
from ..base import Listing
from ..frames import Digests, Frame
from .bucket import Bucket
from .heads import MARKER, Announcement, Marker, Sign, by_session, head_name, heads_of, in_name, is_in_doubt
from .logs import S3Log
from .names import log_folder, name_of
from .roster import Roster


class Catalog:
    def __init__(self, bucket: Bucket, new_log: Callable[[Digests], S3Log]) -> None:
        self._bucket = bucket
        self._new_log = new_log
        self._roster = Roster(bucket)
        self._frames: LRUCache[str, Frame] = LRUCache(50_000)
        self._lock = threading.Lock()

    def page(self, listing: Listing, announced: list[Announcement], newer: Mapping[Digests, Head | None]) -> list[Head]:
        """The names give the order, so only the heads of the page are downloaded. `newer` ones replace theirs."""
        source = listing.source and in_name(listing.source)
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

    def markers(self, project_digest: str | None) -> dict[str, Marker]:
        listed = self._bucket.objects(f"projects/{project_digest}." if project_digest else "projects/", recursive=False)
        return {
            item.name.removeprefix("projects/").removesuffix(MARKER): Marker(item.etag, item.age)
            for item in listed
            if item.name.endswith(MARKER)
        }

    def listed(self, project_digest: str, session_digest: str = "") -> list[Announcement]:
        """Each session's newest head."""
        return self._newest(self.by_session(project_digest, session_digest).values())

    def listed_everywhere(self, session_id: str | None = None) -> list[Announcement]:
        """The same in every project, for all sessions or those with this id."""
        return self._newest(chain(*in_parallel(partial(self._roster.heads, session_id), self.markers(None).items())))

    def signs(self, project_digest: str) -> dict[Digests, Sign]:
        return {digests: Sign.of(heads) for digests, heads in self.by_session(project_digest).items()}

    def by_session(self, project_digest: str, session_digest: str = "") -> dict[Digests, list[Announcement]]:
        return by_session(self._bucket.objects(heads_of(project_digest, session_digest)))

    def frames(self, announcements: list[Announcement]) -> dict[Digests, Frame]:
        with self._lock:
            known = {found.digests: self._frames.get(found.name) for found in announcements}
        missing = [found for found in announcements if known[found.digests] is None]
        known.update(zip((found.digests for found in missing), in_parallel(self._download, missing), strict=True))
        return {digests: frame for digests, frame in known.items() if frame}

    def remember(self, name: str, frame: Frame) -> None:
        with self._lock:
            self._frames[name] = frame

    def _newest(self, sessions: Iterable[list[Announcement]]) -> list[Announcement]:
        sessions = list(sessions)
        from_logs = in_parallel(self._from_log, filter(is_in_doubt, sessions))
        return [heads[-1] for heads in sessions if not is_in_doubt(heads)] + from_logs

    def _from_log(self, heads: list[Announcement]) -> Announcement:
        """The head that the log itself has."""
        digests = heads[-1].digests
        if (frame := self._in_log(digests)) is None:
            return max(heads, key=lambda head: (head.is_certain, not head.is_blank, head.rank))
        self.remember(name := head_name(digests, frame), frame)
        return Announcement.parse(name)

    def _in_log(self, digests: Digests) -> Frame | None:
        """None if the log is damaged."""
        log = self._new_log(digests)
        with suppress(DamagedError):
            log.refresh()
            return log.as_head()
        return None

    def _download(self, head: Announcement) -> Frame | None:
        if head.pointer and (frame := self._pointed_at(head) or self._in_log(head.digests)):
            if frame.last > head.number:
                self.remember(head.name, frame)
            return frame
        if (data := self._bucket.get(head.name)) is None:
            # A newer head has replaced it since the listing.
            newer = [found for found in self.listed(*head.digests) if found.name != head.name]
            return self.frames(newer).get(head.digests)
        frame = Frame.decode(data, f"{self._bucket.url}/{head.name}")
        if not head.pointer:
            self.remember(head.name, frame)
        return frame

    def _pointed_at(self, head: Announcement) -> Frame | None:
        """None if the commit has not come, is another writer's, or has been compacted away."""
        name = log_folder(head.digests) + name_of(head.number + 1)
        data = self._bucket.get(name, head.pointer) or b""
        with suppress(DamagedError, UnsupportedError):
            return replace(Frame.decode(data, name), records=[])
        return None
