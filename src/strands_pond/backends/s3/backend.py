"""Sessions in a bucket, for any number of hosts."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import platformdirs
from msgspec.structs import replace

from ... import codec
from ...errors import DamagedError, ErasedError, PondError
from ...log import Grave, Head, Key, Plan, Reader
from ...reports import Status
from .. import Options
from ..base import Found, Listing, Params, Search, is_erasable
from ..frames import Digests, Frame
from ..remote import RemoteBackend, in_parallel
from ..sqlite.backend import SqliteBackend
from .bucket import Bucket
from .cache import Cache, Copy, Wanted
from .catch_up import catch_up
from .heads import LEASE_SECONDS, Announcement, Heads
from .logs import S3Log, project_folder

logger = logging.getLogger(__name__)

_last_written: WeakValueDictionary[tuple[Path, Digests], S3Log] = WeakValueDictionary()
"""By cache and session, so that each handle in this process sees the others' writes at once."""


class S3Backend(RemoteBackend[S3Log]):
    def __init__(self, url: str, reader: Reader, options: Options) -> None:
        self._bucket = Bucket(url, options)
        self.url = self._bucket.url
        self._reader = reader
        folder = Path(options.cache_dir or platformdirs.user_cache_path("strands-pond"))
        self._cache_path = folder.absolute() / f"s3-{codec.digest(self._bucket.endpoint, self.url)}.db"
        self._is_safe = False
        super().__init__()

    @property
    def identity(self) -> str:
        return f"{self._bucket.endpoint} {self.url}"

    def write_many(self, writes: Sequence[tuple[Key, Plan]]) -> list[Head | ErasedError | None]:
        by_key = defaultdict(list)
        for write in writes:
            by_key[write[0]].append(write)
        outcomes = dict(zip(by_key, in_parallel(super().write_many, by_key.values()), strict=True))
        return [outcomes[key].pop(0) for key, _ in writes]

    def heads(self, listing: Listing) -> list[Head]:
        announced = self._announced(listing.project)
        # This process's own writes are not always announced yet.
        newer = {
            found.digests: log.current
            for found in announced
            if (log := self._written_past(found.digests, found.number))
        }
        return self._heads.page(listing, announced, newer)

    def find(self, session_id: str) -> list[Key]:
        listings = in_parallel(lambda p: self._heads.listed(p, codec.digest(p, session_id)), self._heads.beacons(None))
        return [frame.head.key for frame in self._heads.frames(list(chain(*listings))).values() if frame.head]

    def versions(self, project: str | None) -> dict[Key, tuple[int, int]]:
        self._caught_up(project, settle=True)
        return self._cache.versions(_digest(project))

    def erase(self, heads: Sequence[Head], final: bool, idle_since: int | None = None) -> list[Head]:
        erase_one = partial(self._erase, final=final, idle_since=idle_since)
        # A session waits for those that were made from it, so that an interrupted erasure can still find them.
        childless = [head for head in heads if not head.info.children]
        done = dict(zip((head.key for head in childless), in_parallel(erase_one, childless), strict=True))
        return [head for head in heads if (done[head.key] if head.key in done else erase_one(head))]

    def graves(self, project: str | None) -> list[Grave]:
        buried = [found for found in self._announced(project) if found.has_graves]
        frames = self._heads.frames(buried)
        return [Grave(*digests, *grave) for digests, frame in frames.items() for grave in frame.graves]

    def add_graves(self, graves: Sequence[Grave]) -> None:
        def add(grave: Grave) -> None:
            def with_grave(log: S3Log) -> Frame | None:
                entry = (grave.epoch, bool(grave.final))
                return None if entry in log.graves else _bare_commit(log, log.current, entry)

            with self._held(grave[:2]) as log:
                self._advance(log, None, with_grave)

        in_parallel(add, graves)

    def recover(self, project: str | None) -> None:
        folders = [project_folder(codec.digest(project))] if project else self._bucket.folders("projects/")
        in_parallel(self._recover_project, folders)

    def search(self, search: Search) -> list[Found]:
        return self._caught_up(search.project).search(search)

    def sql(self, query: str, params: Params, project: str | None, timeout: float) -> list[dict[str, Any]]:
        return self._caught_up(project).sql(query, params, project, timeout)

    def status(self, project: str | None, check: bool) -> Status:
        problems = list(filter(None, in_parallel(self._damage, self._announced(project)))) if check else []
        status = (
            Status(self.url, 0, 0, None, 0, 0, problems)
            if problems
            else self._caught_up(project, True).status(project, check)
        )
        objects = self._bucket.objects(f"projects/{_digest(project) or ''}")
        status.url, status.bytes = self.url, sum(item.size for item in objects)
        status.unfinished_erasures = sum("/purges/" in item.name for item in objects)
        return status

    def release(self) -> None:
        for digests in list(self._unannounced):
            with self._held(digests) as log:
                # The session may have been erased since, and its title must not come back.
                log.refresh()
                if log.number:
                    self._announce(log)
        self._cache.release()

    def _new_log(self, digests: Digests) -> S3Log:
        return S3Log(digests, self._bucket)

    def _refresh(self, log: S3Log, key: Key | None) -> None:
        log.refresh()

    def _advance(self, log: S3Log, key: Key | None, next_frame: Callable[[S3Log], Frame | None]) -> Frame | None:
        before = log.current
        frame = super()._advance(log, key, next_frame)
        # This runs for a write that changed nothing too: it may be the retry of one that failed from here on.
        changes_info = frame and not (frame.records and before and frame.head and before.info is frame.head.info)
        if log.purge_orders:
            self._purge(log)
        elif changes_info or (log.digests in self._unannounced and time.monotonic() >= log.lease_ends):
            started = time.monotonic()
            self._announce(log)
            if frame:
                log.lease_ends = started + LEASE_SECONDS
        if frame and log.needs_packing:
            try:
                log.compact(thrifty=True)
            except PondError as error:
                logger.warning("The write is stored, but its log was not compacted: %s", error)
        return frame

    def _commit(self, log: S3Log, frame: Frame) -> bool:
        self._require_create_only(log.digests[0])
        if frame.purged_at:
            # The order to purge is written first, so that it outlives a process that is killed.
            order = f"{project_folder(log.digests[0])}purges/{log.digests[1]}.{frame.last}"
            self._bucket.put(order, b"")
            log.purge_orders.append(order)
        self._unannounced.add(log.digests)
        _last_written[self._cache_path, log.digests] = log
        committed = log.commit(frame)
        if frame.purged_at and not committed:
            self._purge(log)
        return committed

    def _erase(self, meant: Head, final: bool, idle_since: int | None) -> bool:
        def seal(log: S3Log) -> Frame:
            return replace(_bare_commit(log, None, (meant.epoch, final)), purged_at=log.number + 1)

        def seal_if_due(log: S3Log) -> Frame | None:
            return seal(log) if log.current and is_erasable(log.current, meant, idle_since) else None

        with self._held(meant.key.digests) as log:
            try:
                return self._advance(log, meant.key, seal_if_due) is not None
            except DamagedError:
                if idle_since is not None:
                    raise
            # On a log of its own, so that nothing else is ever served from what was salvaged.
            salvaged = self._new_log(log.digests)
            salvaged.salvage()
            return self._advance(salvaged, meant.key, seal) is not None

    def _announce(self, log: S3Log, purge: bool = False) -> None:
        log.lease_ends = -math.inf
        self._unannounced.add(log.digests)
        self._heads.announce(log, purge)
        self._unannounced.discard(log.digests)

    def _purge(self, log: S3Log) -> None:
        """Remove superseded bytes from the bucket and this host's cache, then withdraw the orders."""
        if log.number:
            try:
                # Other hosts stop showing the text at once, even if it cannot be deleted yet.
                self._announce(log, purge=True)
            finally:
                if self._cache.holds(log.digests):
                    # Another writer may hold a lease, so the session is to be read once more.
                    now = time.time()
                    self._cache.update([Copy.of(log, Wanted(log.digests, "", now + LEASE_SECONDS), now)])
            log.compact()
        for order in set(log.purge_orders):
            self._bucket.delete([version for version in self._bucket.versions(order) if version.name == order])
        log.purge_orders.clear()

    def _recover_project(self, folder: str) -> None:
        project = folder.split("/")[1]
        for order in self._bucket.objects(f"{folder}purges/"):
            session, _, number = order.name.rpartition("/")[2].partition(".")
            with self._held((project, session)) as log:
                log.purge_orders.append(order.name)
                self._advance(log, None, partial(_forestall, int(number)))
        # A writer that was killed after a session's first commit has left it with no head.
        logs = {(project, name.split("/")[3]) for name in self._bucket.folders(f"{folder}logs/")}
        for digests in logs - {found.digests for found in self._heads.listed(project)}:
            with self._held(digests) as log:
                log.refresh()
                if log.number:
                    self._announce(log)

    def _require_create_only(self, project_digest: str) -> None:
        if not self._is_safe:
            probe = f"{project_folder(project_digest)}probe"
            if self._bucket.create(probe, b"") and self._bucket.create(probe, b""):
                raise self._bucket.unsafe()
            self._is_safe = True

    def _announced(self, project: str | None) -> list[Announcement]:
        projects = [codec.digest(project)] if project else list(self._heads.beacons(None))
        return list(chain(*in_parallel(self._heads.listed, projects)))

    def _written_past(self, digests: Digests, number: int) -> S3Log | None:
        """The log through which this process last wrote to a session, if it has got past this commit."""
        log = _last_written.get((self._cache_path, digests))
        return log if log and log.number > number else None

    def _caught_up(self, project: str | None, settle: bool = False) -> SqliteBackend:
        """With `settle`, the cache also gets what other hosts have written under their leases."""

        def is_urgent(digests: Digests, number: int) -> bool:
            return settle or self._written_past(digests, number) is not None

        return catch_up(self._cache, self._heads, self._read_for_cache, _digest(project), is_urgent)

    def _read_for_cache(self, wanted: Wanted) -> Copy:
        read_at = time.time()
        with self._held(wanted.digests) as log:
            # While the newest head is that of the only writer, no one else has been acknowledged.
            if log.announced != wanted.announced or len(log.writers) != 1:
                log.refresh()
            return Copy.of(log, wanted, read_at)

    def _damage(self, announcement: Announcement) -> str | None:
        try:
            self._new_log(announcement.digests).refresh()
        except DamagedError as error:
            return str(error)
        return None

    def _start_afresh(self) -> None:
        super()._start_afresh()
        if hasattr(self, "_heads"):
            self._bucket.drop_connections()
        self._heads: Heads = Heads(self._bucket)
        self._cache = Cache(self._cache_path, self._reader)
        self._unannounced: set[Digests] = set()


def _digest(project: str | None) -> str | None:
    return None if project is None else codec.digest(project)


def _bare_commit(log: S3Log, head: Head | None, *graves: tuple[int, bool]) -> Frame:
    return Frame(log.number + 1, log.number + 1, head, graves=[*log.graves, *graves])


def _forestall(number: int, log: S3Log) -> Frame | None:
    """Take the number of a commit that has yet to arrive, so that it cannot do so after its order is withdrawn."""
    return _bare_commit(log, log.current) if log.number + 1 == number else None
