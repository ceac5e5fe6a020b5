"""One session's objects: commits, and the packs that they are compacted into.

A commit is one create-only write. Once it is packed it is deleted, which frees its number, and a stale writer could
then "create" it and believe itself heard. Two rules prevent that. A writer checks its first commit after anyone
else's by listing the log. And such a handover's commit is blanked, never deleted, so the writer before it, which
does not check, finds its next number taken.

A pack refers to earlier objects, and another writer may be making one at any time. So an object that the newest pack
does not refer to is deleted in only three cases:

- It is a small commit, or a pack of format 1. Nothing ever refers to those.
- It is older than a purge. A pack that follows a purge refers to nothing before it but pinned bodies, and those leave
  every later pack alike.
- The pack's maker wrote its last commit, and then finds nothing newer. The next commit is then its own or a handover,
  so whoever makes the next pack will have seen this one.

A pack that arrived after a purge would bring the text back, and its writer may have been killed. So whoever packs past
one that is due takes its name with a blank, which stays until no such request can arrive.
"""

import math
import secrets
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from ...errors import DamagedError, PondError
from ...log import Head, View
from ...system.threads import in_parallel, together
from ..frames import Digests, Frame, Log
from .bucket import LATEST_ARRIVAL, Bucket, Stored, Version
from .contents import Contents
from .layout import SMALL_COMMIT, Holder, Layer, locate, pages_in, tail_needed
from .names import Item, Pack, as_holder, cover, last_of, log_folder, name_of, parse, project_folder
from .packing import PAGE_BYTES, Made, make_commit, make_pack
from .ranges import MissingError, Ranges, Recent
from .view import S3View

_Result = TypeVar("_Result")

COMMITS_PER_PACK = 13
"""A restore reads up to this many commits, and compaction costs two requests, on average, for this many."""
_LOOSE_BYTES = 128 * 1024
"""Loose rows are read whenever a log is opened, so more than this are packed at once."""
_WHOLE_BYTES = 48 * 1024
"""Commits are downloaded whole, the smallest first, up to this much. That saves a request for each that is wanted."""
_COMMIT_TAIL = 2048
_PAGE_MEMORY = 400
_LISTING_TRIES = 8
_MANY_OBJECTS = 200


class StoredLog(NamedTuple):
    number: int
    age: float
    """That of its latest commit."""
    leftovers: set[Item]
    """The objects that its pack may have replaced."""


def stored_projects(bucket: Bucket, project_digest: str | None) -> list[str]:
    """This one, or else all that have anything stored, whether or not it was announced."""
    return [project_digest] if project_digest else [name.split("/")[1] for name in bucket.folders("projects/")]


def stored_logs(bucket: Bucket, project_digest: str) -> dict[Digests, StoredLog]:
    found: defaultdict[Digests, dict[Item, Stored]] = defaultdict(dict)
    for stored in bucket.objects(f"{project_folder(project_digest)}logs/"):
        if (item := parse(stored.name)) is not None:
            found[project_digest, stored.name.split("/")[3]][item] = stored

    def summary(items: dict[Item, Stored]) -> StoredLog:
        number, whole = max(map(last_of, items)), next(iter(cover(items)), Pack(0, 0))
        age = max(stored.age for item, stored in items.items() if last_of(item) == number)
        leftovers = {i for i, stored in items.items() if i != whole and stored.size and last_of(i) <= whole.last}
        return StoredLog(number, age, leftovers)

    return {digests: summary(items) for digests, items in found.items()}


class S3Log(Log):
    def __init__(self, digests: Digests, bucket: Bucket, recent: Recent) -> None:
        self._bucket = bucket
        self._folder = log_folder(digests)
        self._ranges = Ranges(bucket, self._folder, recent)
        self._token = secrets.token_hex(8)
        self._skipped = 0
        """The commits that `salvage` passed over."""
        self._is_patient = False
        self.latest: tuple[int, Head | None] = (0, None)
        """Its number and head, for those who look without its lock."""
        self.announced = ""
        """The name of the head that this process last wrote."""
        self.pointed_at = 0
        """If that is a pointer, its commit, which listings read."""
        self.expected = 0
        """The commit that this process last gave notice of."""
        self.outdated: list[Version] = []
        """If that notice is a pointer, the heads that it replaces."""
        self.lease_ends = -math.inf
        self.purge_orders: list[str] = []
        """Those that this process has to carry out."""
        super().__init__(digests)

    @property
    def needs_packing(self) -> bool:
        return self.number - self._packed >= COMMITS_PER_PACK or self._is_heavy

    def view(self) -> S3View | None:
        return S3View(self, self.current) if self.current else None

    def as_head(self) -> Frame:
        return Frame(self.number, self.number, self.current, tombstones=self.tombstones)

    def reset(self) -> None:
        super().reset()
        self._layers: dict[Item, Layer] = {}
        """Those that it is made of, in order: packs, and then commits."""
        self._packs_due: list[Pack] = []
        """Those that the writers of its commits may be making."""
        self._ranges.tails.clear()

    def clear(self) -> None:
        self.contents, self.size = Contents(self._ranges), 0

    def refresh(self, own: Layer | None = None, listed: dict[Item, int] | None = None) -> None:
        """Catch up with the bucket. `own` is a commit that need not be downloaded, and `listed` a new listing."""
        for _ in range(_LISTING_TRIES):
            # Compaction may delete what was listed before it is read, and the next listing then has its pack.
            if self._try_refresh(own, self._listed(self.number) if listed is None else listed):
                self.is_loaded = True
                return
            listed = None
        raise DamagedError(
            f"{self._bucket.url}/{self._folder} has lost a commit after {self.number}. Restore it from a copy."
        )

    def refresh_while(self, wanted: Callable[[View], object]) -> None:
        """Catch up. Most likely nothing is new, so what `wanted` reads is downloaded while the bucket is asked."""
        view, number, listed = self.view(), self.number, dict[Item, int]()
        if view is None:
            return self.refresh()

        def download() -> None:
            # Whoever reads it in earnest is told what is wrong.
            with suppress(PondError):
                wanted(view)

        together(lambda: listed.update(self._listed(number)), download)
        return self.refresh(listed=listed if self.number == number else None)

    def download_objects(self) -> Collection[bytes]:
        """Catch up by downloading every object whole, with whatever has been superseded in it."""
        listed = _sizes(self._bucket.objects(self._folder))
        names = [self._folder + name_of(item) for item, size in listed.items() if size]
        whole = self._ranges.download_whole(names)
        self.refresh(listed=listed)
        return whole

    def download(self) -> None:
        """Catch up, and read every record from the bucket into a memory of its own."""
        self._ranges.recent = Recent(math.inf)
        self.refresh()
        self.patiently(lambda: self.contents.download())

    def patiently(self, read: Callable[[], _Result]) -> _Result:
        """Run something that reads records. If compaction has moved them, catch up and run all of it again."""
        if self._is_patient:
            return read()
        while True:
            self._is_patient, packs = True, self._packs
            try:
                return read()
            except MissingError as error:
                self.refresh()
                if self._packs == packs:
                    raise DamagedError(f"{error} is damaged or missing. Restore it from a copy.") from None
            finally:
                self._is_patient = False

    def salvage(self) -> None:
        """Catch up past commits that are damaged or lost. The log is then fit only to be erased."""
        items = _sizes(self._bucket.objects(self._folder))
        self.number = self._skipped = max(map(last_of, items), default=0)
        # Any of them may have been a handover.
        self.writers = dict.fromkeys([1, *(item for item in items if isinstance(item, int))], "")
        self.is_loaded = True

    def prepare(self, frame: Frame) -> Made:
        frame.writers = {} if self.writer_of(self.number) == self._token else {frame.last: self._token}
        return make_commit(self.contents, self.current, frame)

    def commit(self, made: Made) -> bool:
        number, is_handover = made.layer.frame.last, bool(made.layer.frame.writers)
        self._keep(made)
        try:
            created = self._bucket.create(self._folder + name_of(number), made.data)
            if created and (number == 1 or not is_handover):
                self._apply(number, made.layer)
                return True
            self.refresh(made.layer if created else None)
        except BaseException as error:
            if isinstance(error, PondError) and self._has_landed(number):
                return True
            # It may land yet. Under a new token it cannot be mistaken for a later commit.
            self._token = secrets.token_hex(8)
            raise
        is_mine = self.writer_of(number) == self._token
        if created and not is_mine:
            self.sweep(unheard=number)
        return is_mine

    def compact(self, thrifty: bool = False) -> None:
        """Pack the latest commits, and leave out what a purge has to remove. Then delete what the pack replaces."""
        # Sweeping takes two requests, so routine compaction leaves it to every other pack.
        is_sweep_due = self._is_heavy or self.number // COMMITS_PER_PACK % 2
        self.patiently(self._pack)
        if not thrifty:
            self.sweep()
        elif is_sweep_due:
            self._bucket.tidy(lambda: self.sweep(after=self.number - _MANY_OBJECTS if self._is_crowded else 0))

    def sweep(self, unheard: int = 0, after: int = 0) -> None:
        """Remove every version of every object that is of no more use, such as this writer's `unheard` commit."""
        found = self._versions(after)
        if any(isinstance(item, Pack) and item.last > self._packed for _, item in found):
            # That may follow a purge, whose sweep came too early for this writer's own pack.
            self.refresh()
            found = self._versions(after)
        packs, packed, in_use = self._packs, self._packed, self._holders
        is_settled = self.writer_of(packed) == self._token and all(last_of(item) <= packed for _, item in found)
        safe_up_to = packed if is_settled else self.purged_at if self._is_purged else 0

        def is_useless(item: Item, size: int) -> bool:
            if isinstance(item, Pack) and not item.is_indexed:
                return any(pack.contains(item) for pack in packs)
            if item in packs or last_of(item) > packed or as_holder(item) in in_use:
                return False
            if isinstance(item, Pack):
                # The pack at a purge is the first that is clean, so another writer may be building on it.
                return item.last < safe_up_to
            if item == self.pointed_at >= self.purged_at and item != unheard:
                return False
            return item <= safe_up_to or item == unheard or size <= SMALL_COMMIT

        doomed: list[Version] = []
        fences: list[Version] = []
        for version, item in found:
            is_blank = version.is_current and not version.size
            if is_blank:
                if isinstance(item, Pack) and item.last < packed and version.age > LATEST_ARRIVAL:
                    doomed.append(version)
            elif is_useless(item, version.size):
                if item not in self.writers:
                    doomed.append(version)
                elif version.size:
                    fences.append(version)
        to_blank = [fence.name for fence in fences if fence.is_current]
        blanks = dict(zip(to_blank, in_parallel(lambda name: self._bucket.put(name, b""), to_blank), strict=True))
        self._bucket.delete(doomed + [fence for fence in fences if fence.id and fence.id != blanks.get(fence.name)])

    def writer_of(self, number: int) -> str | None:
        if not 0 < number <= self.number:
            return None
        handovers = sorted(self.writers)
        return self.writers[handovers[bisect_right(handovers, number) - 1]]

    @property
    def _packs(self) -> list[Pack]:
        return [item for item in self._layers if isinstance(item, Pack)]

    @property
    def _packed(self) -> int:
        return max((pack.last for pack in self._packs), default=0)

    @property
    def _holders(self) -> set[Holder]:
        return {holder for pack in self._packs for holder in self._layers[pack].holders()}

    @property
    def _is_purged(self) -> bool:
        return any(pack.last >= self.purged_at for pack in self._packs[:1])

    @property
    def _needs_purging(self) -> bool:
        return bool(self.purged_at) and not self._is_purged

    @property
    def _is_crowded(self) -> bool:
        """Whether there is so much to list that a sweep looks no further back than it is likely to find anything."""
        # An old body can fall out of use at any time, so it still looks at them all now and then.
        interval = 1 + len(self._holders) // _MANY_OBJECTS
        return len(self.writers) > _MANY_OBJECTS or bool(self.number // (2 * COMMITS_PER_PACK) % interval)

    @property
    def _is_heavy(self) -> bool:
        return self.contents.loose_bytes > _LOOSE_BYTES

    def _seq_of(self, stream: str, position: int) -> int | None:
        row = self.contents.row(*locate(stream, position))
        return row.seq if row else None

    def _pack(self) -> None:
        purge = self._needs_purging
        if self._packed == self.number and not purge:
            return
        unwanted = [self._folder + pack.name for pack in self._packs_due if pack.last < self.number]
        frame = Frame(1, self.number, self.current, [], self.purged_at, self.tombstones, dict(self.writers))
        pack, made = Pack.up_to(self.number), make_pack(self.contents, frame, purge)
        self._keep(made)
        if self._bucket.create(self._folder + pack.name, made.data):
            self.reset()
            self._apply(pack, made.layer)
        else:
            # Another process has packed the same commits, and may have laid them out differently.
            self.refresh()
        in_parallel(lambda name: self._bucket.create(name, b""), unwanted)

    def _keep(self, made: Made) -> None:
        for extent, data in made.pieces.items():
            self._ranges.keep(extent, data)

    def _apply(self, item: Item, layer: Layer) -> None:
        frame = layer.frame
        if layer.keeps_info and frame.head and self.current:
            frame = replace(frame, head=replace(frame.head, info=self.current.info))
        self._move_to(frame)
        self.latest = max(self.latest, (frame.last, frame.head), key=lambda latest: latest[0])
        loose_before = self.contents.loose_bytes
        self.contents.add(layer.sections)
        self._layers[item], self._ranges.tails[as_holder(item)] = layer, layer.tail
        pages = sum(1 for _ in pages_in(layer.sections))
        self.size += self.contents.loose_bytes - loose_before + len(layer.tail[1]) + pages * _PAGE_MEMORY
        if isinstance(item, int) and (self.needs_packing or self._needs_purging):
            self._packs_due.append(Pack.up_to(item))

    def _versions(self, after: int) -> list[tuple[Version, Item]]:
        versions = self._bucket.versions(self._folder, self._folder + name_of(after) if after > 0 else "")
        return [(version, item) for version in versions if (item := parse(version.name)) is not None]

    def _listed(self, number: int) -> dict[Item, int]:
        """The packs, and at least the commits from this one on."""
        if not number:
            listed, is_all = self._bucket.first_objects(self._folder)
            if is_all:
                return _sizes(listed)
            # Every handover leaves an object, so a log that many processes wrote has many to pass over.
            number = max(map(last_of, cover(_sizes(self._bucket.objects(f"{self._folder}pack-")))), default=1)
        return _sizes(self._bucket.objects(self._folder, self._folder + name_of(number - 1)))

    def _try_refresh(self, own: Layer | None, sizes: dict[Item, int]) -> bool:
        latest = max(map(last_of, sizes), default=0)
        if latest < self.number:
            # The bucket was emptied, or put back to an earlier state.
            self.reset()
            self.latest = (0, None)
            return False
        packs = [pack for pack in cover(sizes) if pack.last > self._skipped]
        items: list[Item] = [*packs, *range((packs[-1].last if packs else self._skipped) + 1, latest + 1)]
        known = self._layers | ({own.frame.last: own} if own else {})
        missing = [item for item in items if item not in known]
        if not all(sizes.get(item) for item in missing):
            # A pack that this log is made of may have been deleted by hand, so the next try starts afresh.
            if self._packed > (packs[-1].last if packs else 0):
                self.reset()
            return False

        whole = _read_whole({item: sizes[item] for item in missing})
        for item, layer in zip(
            missing, in_parallel(lambda i: self._load(i, sizes[i], i in whole), missing), strict=True
        ):
            if layer is None:
                return False
            known[item] = layer
        if items[: len(self._layers)] != list(self._layers):
            self.reset()
        for item in items[len(self._layers) :]:
            self._apply(item, known[item])
        return True

    def _load(self, item: Item, size: int, is_whole: bool) -> Layer | None:
        name = self._folder + name_of(item)
        offset = 0 if is_whole else max(size - (PAGE_BYTES if isinstance(item, Pack) else _COMMIT_TAIL), 0)
        data = self._ranges.get(name, range(offset, size) if offset else None)
        if data and (start := max(size - (tail_needed(data) or size), 0)) < offset:
            rest = self._ranges.get(name, range(start, offset))
            offset, data = start, rest and rest + data
        return Layer.decode(offset, data, f"{self._bucket.url}/{name}") if data else None

    def _has_landed(self, number: int) -> bool:
        try:
            self.refresh()
        except PondError:
            return False
        return self.writer_of(number) == self._token


def _sizes(listed: list[Stored]) -> dict[Item, int]:
    return {item: stored.size for stored in listed if (item := parse(stored.name)) is not None}


def _read_whole(sizes: dict[Item, int]) -> set[Item]:
    whole, total = set(), 0
    for item, size in sorted(sizes.items(), key=lambda pair: pair[1]):
        if isinstance(item, int):
            total += size
        if (not item.is_indexed) if isinstance(item, Pack) else size <= 2 * SMALL_COMMIT or total <= _WHOLE_BYTES:
            whole.add(item)
    return whole
