"""Sessions in a bucket, for any number of hosts."""

import logging
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import platformdirs
from msgspec.structs import replace

from ...errors import DamagedError, ErasedError, PondError
from ...log import Head, Key, Plan, Tombstone, View, codec
from ...search.index import Found, Search
from ...system.threads import in_parallel
from .. import Options
from ..base import Erasing, Listing, Params, Status, Task, is_erasable
from ..frames import Digests, Erasure, Frame
from ..remote import RemoteStore
from ..sqlite.store import SqliteStore
from .bucket import Bucket
from .cache import Cache, Copy, Wanted
from .catalog import LEASE_SECONDS, Announcement, Catalog
from .catch_up import catch_up
from .expiry import Expiry
from .logs import S3Log, project_folder, stored_logs

logger = logging.getLogger(__name__)

_Answer = TypeVar("_Answer")

_last_written: WeakValueDictionary[tuple[Path, Digests], S3Log] = WeakValueDictionary()
"""By cache and session, so that each handle in this process sees the others' writes at once."""


class S3Store(RemoteStore[S3Log], Erasing):
    def __init__(self, url: str, options: Options) -> None:
        self._bucket = Bucket(url, options)
        self.url = self._bucket.url
        folder = Path(options.cache_dir or platformdirs.user_cache_path("strands-pond"))
        self._cache_path = folder.absolute() / f"s3-{codec.digest(self._bucket.endpoint, self.url)}.db"
        self._is_safe = False
        super().__init__()

    @property
    def identity(self) -> str:
        return f"{self._bucket.endpoint} {self.url}"

    def expire_cache(self, project: str | None) -> None:
        self._expiry.run(_digest(project))

    @contextmanager
    def read(self, key: Key) -> Iterator[View | None]:
        self.expire_cache(key.project)
        with super().read(key) as view:
            yield view

    def write(self, key: Key, plan: Plan) -> Head | None:
        self.expire_cache(key.project)
        return super().write(key, plan)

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
        return self._catalog.page(listing, announced, newer)

    def find(self, session_id: str) -> list[Key]:
        listings = in_parallel(
            lambda p: self._catalog.listed(p, codec.digest(p, session_id)), self._catalog.markers(None)
        )
        return [frame.head.key for frame in self._catalog.frames(list(chain(*listings))).values() if frame.head]

    def versions(self, project: str | None) -> dict[Key, tuple[int, int]]:
        versions = self._ask(project, lambda _: self._cache.versions(_digest(project)), exact=True)
        # A search can do without a damaged session. What asks for every session must not miss one in silence.
        if problems := self._cache.damage(_digest(project)):
            raise DamagedError(problems[0])
        return versions

    def erase(self, heads: Sequence[Head], final: bool, idle_since: int | None = None) -> list[Head]:
        erase_one = partial(self._erase, final=final, idle_since=idle_since)
        # A session waits for those that were made from it, so that an interrupted erasure can still find them.
        childless = [head for head in heads if not head.info.children]
        done = dict(zip((head.key for head in childless), in_parallel(erase_one, childless), strict=True))
        return [head for head in heads if (done[head.key] if head.key in done else erase_one(head))]

    def tombstones(self, project: str | None) -> list[Tombstone]:
        erased = [found for found in self._announced(project) if found.has_tombstones]
        frames = self._catalog.frames(erased)
        return [Tombstone(*digests, *tombstone) for digests, frame in frames.items() for tombstone in frame.tombstones]

    def add_tombstones(self, tombstones: Sequence[Tombstone]) -> None:
        by_session = defaultdict(list)
        for project, session, epoch, kind in tombstones:
            by_session[project, session].append(Erasure(epoch, kind))

        def add(digests: Digests) -> None:
            def with_tombstones(log: S3Log) -> Frame | None:
                new = [erasure for erasure in dict.fromkeys(by_session[digests]) if erasure not in log.tombstones]
                return _bare_commit(log, log.current, *new) if new else None

            with self._locked(digests) as log:
                self._advance(log, None, with_tombstones)

        in_parallel(add, by_session)

    def tasks(self, project: str | None) -> list[Task]:
        folders = map(_tasks_folder, [codec.digest(project)] if project else self._catalog.markers(None))
        names = [item.name for item in chain(*in_parallel(self._bucket.objects, folders))]
        bodies = zip(names, self._bucket.get_many(names), strict=True)
        return [Task(name.split("/")[1], name.rpartition("/")[2], body) for name, body in bodies if body]

    def add_task(self, task: Task) -> None:
        self._bucket.put(_tasks_folder(task.project_digest) + task.name, task.body)

    def remove_task(self, task: Task) -> None:
        self._bucket.delete(self._bucket.versions(_tasks_folder(task.project_digest) + task.name))

    def recover(self, project: str | None) -> None:
        folders = [project_folder(codec.digest(project))] if project else self._bucket.folders("projects/")
        in_parallel(self._recover_project, folders)

    def search(self, search: Search) -> list[Found]:
        return self._ask(search.project, lambda cache: cache.search(search))

    def sql(self, query: str, params: Params, project: str | None, timeout: float) -> list[dict[str, Any]]:
        return self._ask(project, lambda cache: cache.sql(query, params, project, timeout))

    def status(self, project: str | None, check: bool) -> Status:
        status = self._ask(project, lambda cache: cache.status(project, check), exact=True)
        found = in_parallel(self._damage, self._announced(project)) if check else self._cache.damage(_digest(project))
        status.problems += filter(None, found)
        objects = self._bucket.objects(f"projects/{_digest(project) or ''}")
        status.url, status.bytes = self.url, sum(item.size for item in objects)
        status.unfinished_erasures = sum("/purges/" in item.name for item in objects)
        return status

    def release(self) -> None:
        for digests in list(self._unannounced):
            self._announce_as_it_is(digests)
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
        def erasure(log: S3Log) -> Frame:
            return replace(
                _bare_commit(log, None, *(Erasure(stone.epoch, stone.kind) for stone in meant.tombstones(final))),
                purged_at=log.number + 1,
            )

        def erasure_if_due(log: S3Log) -> Frame | None:
            return erasure(log) if log.current and is_erasable(log.current, meant, idle_since) else None

        with self._locked(meant.key.digests) as log:
            try:
                return self._advance(log, meant.key, erasure_if_due) is not None
            except DamagedError:
                if idle_since is not None:
                    raise
            # On a log of its own, so that nothing else is ever served from what was salvaged.
            salvaged = self._new_log(log.digests)
            salvaged.salvage()
            return self._advance(salvaged, meant.key, erasure) is not None

    def _announce(self, log: S3Log, purge: bool = False) -> None:
        log.lease_ends = -math.inf
        self._unannounced.add(log.digests)
        self._catalog.announce(log, purge)
        self._unannounced.discard(log.digests)

    def _announce_as_it_is(self, digests: Digests) -> None:
        with self._locked(digests) as log:
            # Another host may have erased the session meanwhile, and its title must not come back.
            log.refresh()
            if log.number:
                self._announce(log)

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
            with self._locked((project, session)) as log:
                log.purge_orders.append(order.name)
                self._advance(log, None, partial(_fence_off, int(number)))
        announced = self._catalog.all_listed(project)
        logs = stored_logs(self._bucket, project)
        # A writer that was killed after a session's first commit has left it with no head.
        for digests in logs.keys() - {found.digests for found in announced}:
            self._announce_as_it_is(digests)
        # A request that timed out can land at any time, even after what it carries was erased or redacted.
        for digests, heads in Counter(found.digests for found in announced).items():
            if heads > 1:
                self._catalog.prune(digests)
        for digests in (digests for digests, has_leftovers in logs.items() if has_leftovers):
            with self._locked(digests) as log:
                log.refresh()
                log.sweep()

    def _require_create_only(self, project_digest: str) -> None:
        if not self._is_safe:
            probe = f"{project_folder(project_digest)}probe"
            if self._bucket.create(probe, b"") and self._bucket.create(probe, b""):
                raise self._bucket.unsafe()
            self._is_safe = True

    def _announced(self, project: str | None) -> list[Announcement]:
        projects = [codec.digest(project)] if project else list(self._catalog.markers(None))
        return list(chain(*in_parallel(self._catalog.listed, projects)))

    def _written_past(self, digests: Digests, number: int) -> S3Log | None:
        """The log through which this process last wrote to a session, if it has got past this commit."""
        log = _last_written.get((self._cache_path, digests))
        return log if log and log.number > number else None

    def _ask(self, project: str | None, question: Callable[[SqliteStore], _Answer], exact: bool = False) -> _Answer:
        """Catch the cache up, and ask it. With `exact`, it also gets what other hosts wrote under their leases."""

        def is_urgent(digests: Digests, number: int) -> bool:
            return exact or self._written_past(digests, number) is not None

        while True:
            evictions = self._cache.evictions(_digest(project))
            answer = question(catch_up(self._cache, self._catalog, self._read_for_cache, _digest(project), is_urgent))
            # Another handle may have evicted some of it meanwhile.
            if self._cache.evictions(_digest(project)) == evictions:
                return answer

    def _read_for_cache(self, wanted: Wanted) -> Copy:
        read_at = time.time()
        with self._locked(wanted.digests) as log:
            # While the newest head is that of the only writer, no one else has been acknowledged.
            if log.announced != wanted.announced or len(log.writers) != 1:
                try:
                    log.refresh()
                except DamagedError as error:
                    return Copy.damaged(error, wanted, read_at)
            return Copy.of(log, wanted, read_at)

    def _damage(self, announcement: Announcement) -> str | None:
        try:
            self._new_log(announcement.digests).refresh()
        except DamagedError as error:
            return str(error)
        return None

    def _reset(self) -> None:
        super()._reset()
        if hasattr(self, "_catalog"):
            self._bucket.drop_connections()
        self._catalog: Catalog = Catalog(self._bucket)
        self._cache = Cache(self._cache_path)
        self._expiry = Expiry(self._cache, self._catalog)
        self._unannounced: set[Digests] = set()


def _digest(project: str | None) -> str | None:
    return None if project is None else codec.digest(project)


def _tasks_folder(project_digest: str) -> str:
    return f"{project_folder(project_digest)}tasks/"


def _bare_commit(log: S3Log, head: Head | None, *tombstones: Erasure) -> Frame:
    return Frame(log.number + 1, log.number + 1, head, tombstones=[*log.tombstones, *tombstones])


def _fence_off(number: int, log: S3Log) -> Frame | None:
    """Take the number of a commit that has yet to arrive, so that it cannot do so after its order is withdrawn."""
    return _bare_commit(log, log.current) if log.number + 1 == number else None
