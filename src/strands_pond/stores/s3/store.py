"""Sessions in a bucket, for any number of hosts."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import platformdirs
from msgspec.structs import replace

from ...errors import DamagedError, ErasedError, PondError
from ...log import Head, Key, Plan, Tombstone, View, codec
from ...log.limits import MIB
from ...search.index import Found, Search
from ...system.threads import in_parallel
from .. import Options
from ..base import Erasing, Listing, Params, Status, Task, is_erasable
from ..frames import Digests, Erasure, Frame
from ..remote import READ_TOGETHER, RemoteStore
from .announcing import Announcer
from .bucket import LATEST_ARRIVAL, Bucket
from .cache import Cache
from .catalog import Catalog
from .catch_up import CatchUp
from .expiry import Expiry
from .heads import LEASE_SECONDS, Announcement, is_in_doubt
from .layout import Need
from .logs import S3Log, StoredLog, stored_logs, stored_projects
from .names import project_folder
from .packing import changes_info
from .ranges import Recent

logger = logging.getLogger(__name__)

_RECENT_BYTES = 128 * MIB
_BYTES_A_SECOND = 8 * MIB
"""A guess at the speed of an upload, to tell whether it will end within its lease."""


class S3Store(RemoteStore[S3Log], Erasing):
    _refusal_refreshes = True

    def __init__(self, url: str, options: Options) -> None:
        self._bucket = Bucket(url, options)
        self._bucket.require_general_purpose()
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

    @contextmanager
    def read_ahead(self, key: Key, wanted: Callable[[View], object]) -> Iterator[View | None]:
        self.expire_cache(key.project)
        with self._locked(key.digests) as log:
            log.refresh_while(wanted)
            yield log.view()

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
            found.digests: latest[1]
            for found in announced
            if (latest := self._catch_up.latest(found.digests))[0] > found.number
        }
        return self._catalog.page(listing, announced, newer)

    def find(self, session_id: str) -> list[Key]:
        frames = self._catalog.frames(self._catalog.listed_everywhere(session_id))
        return [frame.head.key for frame in frames.values() if frame.head]

    def versions(self, project: str | None) -> dict[Key, tuple[int, int]]:
        versions = self._catch_up.ask(
            _digest(project), lambda _: self._cache.versions(_digest(project)), Need.SAID, exact=True
        )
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
        in_parallel(self._recover_project, stored_projects(self._bucket, _digest(project)))

    def read_with_leftovers(self, keys: Sequence[Key]) -> Iterator[tuple[View | None, Collection[bytes]]]:
        for start in range(0, len(keys), READ_TOGETHER):
            logs = [self._new_log(key.digests) for key in keys[start : start + READ_TOGETHER]]
            for log, objects in zip(logs, in_parallel(S3Log.download_objects, logs), strict=True):
                # One commit has superseded nothing.
                yield log.view(), objects if log.number > 1 else ()

    def purge_superseded(self, project: str | None) -> None:
        if cached := [digest for digest in self._cache.checked() if _digest(project) in (None, digest)]:
            for digest in cached:
                self._catch_up.ask(digest, lambda _: None, Need.SAID, exact=True)
            self._cache.store.purge_superseded(project)

    def search(self, search: Search) -> list[Found]:
        needs = Need.SAID | (Need.TOOLS if search.tools else 0) | (Need.VALUES if search.values else 0)
        return self._catch_up.ask(_digest(search.project), lambda cache: cache.search(search), needs)

    def sql(self, query: str, params: Params, project: str | None, timeout: float) -> list[dict[str, Any]]:
        return self._catch_up.ask(
            _digest(project), lambda cache: cache.sql(query, params, project, timeout), Need.SAID | Need.TOOLS
        )

    def status(self, project: str | None, check: bool) -> Status:
        status = self._catch_up.ask(
            _digest(project), lambda cache: cache.status(project, check), Need.SAID | Need.TOOLS, exact=True
        )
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
        return S3Log(digests, self._bucket, self._recent)

    def _refresh(self, log: S3Log, key: Key | None) -> None:
        log.refresh()

    def _refresh_many(self, pairs: Sequence[tuple[Key, S3Log]]) -> None:
        in_parallel(S3Log.download, [log for _, log in pairs])

    def _advance(self, log: S3Log, key: Key | None, next_frame: Callable[[S3Log], Frame | None]) -> Frame | None:
        before = None

        def patient_next_frame(log: S3Log) -> Frame | None:
            nonlocal before
            frame = log.patiently(lambda: next_frame(log))
            before = log.current
            return frame

        frame = super()._advance(log, key, patient_next_frame)
        # This runs for a write that changed nothing too: it may be the retry of one that failed from here on.
        is_leased = time.monotonic() < log.lease_ends
        # Caches stop waiting for a commit in the end, though a slow upload may go on.
        is_noticed = frame and frame.last == log.expected and time.monotonic() < log.lease_ends + LATEST_ARRIVAL / 2
        if log.purge_orders:
            self._purge(log, is_noticed=bool(is_noticed and frame and frame.purged_at))
        elif is_noticed:
            self._confirm(log)
        elif (frame and changes_info(before, frame)) or (log.digests in self._unannounced and not is_leased):
            self._announce(log, renew=frame is not None)
        if frame and log.needs_packing:
            try:
                log.compact(thrifty=True)
            except PondError as error:
                logger.warning("The write is stored, but its log was not compacted: %s", error)
        return frame

    def _commit(self, log: S3Log, frame: Frame) -> bool:
        self._require_create_only(log.digests[0])
        made, announced = log.prepare(frame), log.announced
        # An earlier notice may be of a commit that failed, and had this one's number.
        log.expected = 0
        ends = time.monotonic() + len(made.data) / _BYTES_A_SECOND
        # When a lease ends, caches read the log again. Listings do not, and would keep an old title after a kill.
        is_leased = ends < log.lease_ends and _are_listed_alike(log.current, frame.head)
        if not is_leased and not self._announcer.give_notice(log, frame, made):
            return False
        if frame.purged_at:
            # The order to purge is written first, so that it outlives a process that is killed.
            order = f"{project_folder(log.digests[0])}purges/{log.digests[1]}.{frame.last}"
            self._bucket.put(order, b"")
            log.purge_orders.append(order)
        self._unannounced.add(log.digests)
        self._catch_up.note_writer(log)
        with self._announcer.noticing_delay(log, frame, made) if is_leased else nullcontext():
            if log.commit(made):
                return True
        if frame.purged_at:
            self._purge(log)
        elif log.announced != announced and log.purged_at >= frame.last:
            # The notice may have a title that was erased or redacted just before it.
            self._announce(log)
        return False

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

    def _confirm(self, log: S3Log, purge: bool = False) -> None:
        self._announcer.confirm(log, purge)
        self._unannounced.discard(log.digests)

    def _announce(self, log: S3Log, purge: bool = False, renew: bool = False) -> None:
        self._unannounced.add(log.digests)
        self._announcer.announce(log, purge, renew)
        self._unannounced.discard(log.digests)

    def _announce_as_it_is(self, digests: Digests) -> None:
        with self._locked(digests) as log:
            # Another host may have erased the session meanwhile, and its title must not come back.
            log.refresh()
            if log.number:
                self._announce(log)

    def _purge(self, log: S3Log, is_noticed: bool = False) -> None:
        """Remove superseded bytes from the bucket and this host's cache, then withdraw the orders."""
        if log.number:
            try:
                # Other hosts stop showing the text at once, even if it cannot be deleted yet.
                (self._confirm if is_noticed else self._announce)(log, purge=True)
            finally:
                self._catch_up.after_purge(log)
            log.compact()
        for order in set(log.purge_orders):
            self._bucket.delete([version for version in self._bucket.versions(order) if version.name == order])
        log.purge_orders.clear()

    def _recover_project(self, project: str) -> None:
        for order in self._bucket.objects(f"{project_folder(project)}purges/"):
            session, _, number = order.name.rpartition("/")[2].partition(".")
            with self._locked((project, session)) as log:
                log.purge_orders.append(order.name)
                self._advance(log, None, partial(_fence_off, int(number)))
        announced = self._catalog.by_session(project)
        for digests, stored in stored_logs(self._bucket, project).items():
            heads, pointed_at = announced.get(digests, []), 0
            if _was_cut_short(heads, stored):
                self._announce_as_it_is(digests)
            # A request that timed out can land at any time, even after what it carries was erased or redacted.
            elif len(heads) > 1:
                self._announcer.prune(digests)
            elif heads[0].pointer:
                pointed_at = heads[0].number + 1
            if stored.leftovers - {pointed_at}:
                with self._locked(digests) as log:
                    log.refresh()
                    log.pointed_at = pointed_at
                    log.sweep()

    def _require_create_only(self, project_digest: str) -> None:
        if not self._is_safe:
            probe = f"{project_folder(project_digest)}probe"
            if self._bucket.create(probe, b"") and self._bucket.create(probe, b""):
                raise self._bucket.unsafe()
            self._is_safe = True

    def _announced(self, project: str | None) -> list[Announcement]:
        return self._catalog.listed(codec.digest(project)) if project else self._catalog.listed_everywhere()

    def _damage(self, announcement: Announcement) -> str | None:
        try:
            self._new_log(announcement.digests).download()
        except DamagedError as error:
            return str(error)
        return None

    def _reset(self) -> None:
        super()._reset()
        if hasattr(self, "_catalog"):
            self._bucket.drop_connections()
        self._recent = Recent(_RECENT_BYTES)
        self._catalog: Catalog = Catalog(self._bucket, self._new_log)
        self._announcer = Announcer(self._bucket, self._catalog)
        self._cache = Cache(self._cache_path)
        self._catch_up = CatchUp(self._bucket, self._catalog, self._cache, self._locked)
        self._expiry = Expiry(self._cache, self._catalog, self._new_log)
        self._unannounced: set[Digests] = set()


def _digest(project: str | None) -> str | None:
    return None if project is None else codec.digest(project)


def _tasks_folder(project_digest: str) -> str:
    return f"{project_folder(project_digest)}tasks/"


def _was_cut_short(heads: list[Announcement], log: StoredLog) -> bool:
    """Whether the writer of a log's latest commit owes it a head: that changed the info, or came after the lease."""
    if not heads:
        return True
    newest = heads[-1]
    is_late = log.number > newest.number + newest.is_notice and newest.age - log.age > LEASE_SECONDS + 1
    return is_late or (is_in_doubt(heads) and log.number > newest.number)


def _are_listed_alike(before: Head | None, after: Head | None) -> bool:
    """A client's own summary does not count, since it may change with every message."""
    return before is not None and after is not None and before.info.but(summary=after.info.summary) == after.info


def _bare_commit(log: S3Log, head: Head | None, *tombstones: Erasure) -> Frame:
    return Frame(log.number + 1, log.number + 1, head, tombstones=[*log.tombstones, *tombstones])


def _fence_off(number: int, log: S3Log) -> Frame | None:
    """Take the number of a commit that has yet to arrive, so that it cannot do so after its order is withdrawn."""
    return _bare_commit(log, log.current) if log.number + 1 == number else None
