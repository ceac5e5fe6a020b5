"""Sessions in a bucket, for any number of hosts."""

import logging
import secrets
import time
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import platformdirs

from ... import codec
from ...errors import DamagedError, ErasedError, PondError
from ...log import Grave, Head, Key, Plan, Reader, all_records
from ...reports import Status
from .. import Options
from ..base import Found, Listing, Params, Search, is_erasable
from ..frames import Digests, Frame
from ..remote import RemoteBackend, in_parallel
from ..sqlite.backend import SqliteBackend
from .bucket import Bucket
from .cache import Cache, Copy
from .catch_up import Wanted, catch_up
from .heads import LEASE_SECONDS, Announcement, Heads
from .logs import S3Log, project_folder

logger = logging.getLogger(__name__)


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
        announced = [found for found in self._announced(listing.project) if found.source]
        with self._lock:
            # This process's own writes are not always announced yet.
            latest = {
                f.digests: log.current
                for f in announced
                if (log := self._logs.get(f.digests)) and log.number > f.number
            }

        def time_of(found: Announcement) -> int:
            head = latest.get(found.digests)
            return head.updated_at if head else found.updated_at

        # The names give the order, so only the heads of the page are downloaded.
        announced = [
            f
            for f in announced
            if listing.source in (None, f.source) and (not listing.before or time_of(f) <= listing.before[0])
        ]
        announced.sort(key=time_of, reverse=True)
        heads: list[Head] = []
        while announced and (
            not heads or len(heads) < (listing.limit or 0) or time_of(announced[0]) >= heads[-1].updated_at
        ):
            size = len(announced) if listing.limit is None or listing.id_prefix else max(listing.limit - len(heads), 1)
            batch, announced = announced[:size], announced[size:]
            frames = self._heads.frames([found for found in batch if found.digests not in latest])
            heads = listing.page(
                filter(None, [*heads, *(f.head for f in frames), *(latest.get(f.digests) for f in batch)])
            )
            if listing.limit == 0:
                break
        return heads

    def find(self, session_id: str) -> list[Key]:
        listings = in_parallel(lambda p: self._heads.listed(p, codec.digest(p, session_id)), self._heads.beacons(None))
        return [frame.head.key for frame in self._heads.frames(list(chain(*listings))) if frame.head]

    def versions(self, project: str | None) -> dict[Key, tuple[int, int]]:
        self._caught_up(project, settle=True)
        return self._cache.versions(_digest(project))

    def erase(self, heads: Sequence[Head], final: bool, idle_since: int | None = None) -> list[Head]:
        def erase_one(meant: Head) -> bool:
            def seal(log: S3Log) -> Frame:
                number = log.number + 1
                return Frame(number, number, None, purged_at=number, graves=[*log.graves, (meant.epoch, final)])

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

        # A session waits for those that were made from it, so that an interrupted erasure can still find them.
        childless = [head for head in heads if not head.info.children]
        done = dict(zip((head.key for head in childless), in_parallel(erase_one, childless), strict=True))
        return [head for head in heads if (done[head.key] if head.key in done else erase_one(head))]

    def graves(self, project: str | None) -> list[Grave]:
        buried = [found for found in self._announced(project) if found.has_graves]
        frames = in_parallel(lambda found: self._heads.frames([found]), buried)
        return [
            Grave(*f.digests, *grave)
            for f, group in zip(buried, frames, strict=True)
            for frame in group
            for grave in frame.graves
        ]

    def add_graves(self, graves: Sequence[Grave]) -> None:
        def add(grave: Grave) -> None:
            def with_grave(log: S3Log) -> Frame | None:
                number, entry = log.number + 1, (grave.epoch, bool(grave.final))
                return None if entry in log.graves else Frame(number, number, log.current, graves=[*log.graves, entry])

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
                if log.is_loaded:
                    self._announce(log)
        self._cache.release()

    def _new_log(self, digests: Digests) -> S3Log:
        return S3Log(digests, self._bucket)

    def _refresh(self, log: S3Log, key: Key | None) -> None:
        log.refresh()

    def _commit(self, log: S3Log, frame: Frame) -> bool:
        self._require_create_only(log.digests[0])
        before = log.current
        # The order to purge is written first, so that it outlives a process that is killed.
        order = (
            f"{project_folder(log.digests[0])}purges/{log.digests[1]}.{secrets.token_hex(4)}"
            if frame.purged_at
            else None
        )
        if order:
            self._bucket.put(order, b"")
        if committed := log.commit(frame):
            self._written.add(log.digests)
        if order:
            self._purge(log, order)
        elif committed:
            is_leased = time.monotonic() - log.announced_at < LEASE_SECONDS
            if is_leased and before and frame.head and before.info is frame.head.info and frame.records:
                self._unannounced.add(log.digests)
            else:
                self._announce(log)
            if log.needs_packing:
                self._compact_if_possible(log)
        return committed

    def _announce(self, log: S3Log, purge: bool = False) -> None:
        self._unannounced.add(log.digests)
        self._heads.announce(log, purge)
        self._unannounced.discard(log.digests)

    def _purge(self, log: S3Log, order: str) -> None:
        """Remove superseded bytes from the bucket and this host's cache, then withdraw the order."""
        if log.number:
            try:
                # Other hosts stop showing the text at once, even if it cannot be deleted yet.
                self._announce(log, purge=True)
            finally:
                if self._cache.holds(log.digests):
                    self._cache.update([_copy_of(log, Wanted(log.digests, "", 0), time.time())])
            log.compact()
        self._bucket.delete(self._bucket.versions(order))

    @staticmethod
    def _compact_if_possible(log: S3Log) -> None:
        try:
            log.compact()
        except PondError as error:
            logger.warning("The write is stored, but its log was not compacted: %s", error)

    def _recover_project(self, folder: str) -> None:
        project = folder.split("/")[1]
        for order in self._bucket.objects(f"{folder}purges/"):
            with self._held((project, order.name.rpartition("/")[2].partition(".")[0])) as log:
                log.refresh()
                self._purge(log, order.name)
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

    def _caught_up(self, project: str | None, settle: bool = False) -> SqliteBackend:
        digest = _digest(project)
        written = {digests for digests in list(self._written) if digest in (None, digests[0])}
        self._written -= written
        try:
            catch_up(self._cache, self._heads, self._read_for_cache, digest, written, settle)
        except BaseException:
            self._written |= written
            raise
        return self._cache.store

    def _read_for_cache(self, wanted: Wanted) -> Copy:
        read_at = time.time()
        with self._held(wanted.digests) as log:
            # Under this process's own lease, no one else commits unannounced unless they hold one too.
            is_own = log.announced is not None and log.announced.name == wanted.announced and len(log.writers) == 1
            if not is_own:
                log.refresh()
            return _copy_of(log, wanted, read_at)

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
        self._written: set[Digests] = set()
        """Sessions that this process has written since the cache last caught up."""
        self._unannounced: set[Digests] = set()


def _digest(project: str | None) -> str | None:
    return None if project is None else codec.digest(project)


def _copy_of(log: S3Log, wanted: Wanted, read_at: float) -> Copy:
    recheck_at = wanted.lease_ends if wanted.lease_ends > read_at and log.current else None
    announced = wanted.announced or (log.announced.name if log.announced else "")
    return Copy(
        log.digests, log.number, log.current, all_records(log) if log.current else [], announced, recheck_at, read_at
    )
