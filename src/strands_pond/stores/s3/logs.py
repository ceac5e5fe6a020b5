"""One session's objects: commits, and the packs that they are compacted into.

    projects/<project>/logs/<session>/commit-<number>
    projects/<project>/logs/<session>/pack-<last>-<first, counted down>

A commit is one create-only write. Once it is packed it is deleted, which frees its number, and a stale writer could
then "create" it and believe itself heard. Two rules prevent that. A writer checks its first commit after anyone
else's by listing the log. And such a handover's commit is blanked, never deleted, so the writer before it, which
does not check, finds its next number taken.
"""

import math
import secrets
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from ...errors import DamagedError, PondError
from ...system.threads import in_parallel
from ..frames import Digests, Frame, MemoryLog
from .bucket import Bucket, Version

COMMITS_PER_PACK = 13
"""A restore reads up to this many commits, and compaction costs two requests, on average, for this many."""
_GROWTH = 4
"""Each pack is at least this many times the size of the next, so that a log has few."""
_LISTING_TRIES = 8
_HIGHEST = 10**12 - 1


class Pack(NamedTuple):
    first: int
    last: int
    size: int

    @property
    def name(self) -> str:
        # A pack sorts after the commits and packs that it replaces, so a paged listing cannot miss both.
        return f"pack-{self.last:012}-{_HIGHEST - self.first:012}"

    def contains(self, other: "Pack") -> bool:
        return self[:2] != other[:2] and self.first <= other.first and other.last <= self.last


def project_folder(project_digest: str) -> str:
    return f"projects/{project_digest}/"


def _commit_name(number: int) -> str:
    return f"commit-{number:012}"


def _parse(name: str, size: int) -> Pack | int | None:
    match name.rpartition("/")[2].split("-"):
        case ["commit", number] if number.isdecimal():
            return int(number)
        case ["pack", last, first] if last.isdecimal() and first.isdecimal():
            return Pack(_HIGHEST - int(first), int(last), size)
    return None


def _cover(packs: Iterable[Pack], after: int) -> list[Pack]:
    """The fewest packs that carry a log on from this commit."""
    candidates, cover = list(packs), []
    while reaching := [pack for pack in candidates if pack.first <= after + 1 <= pack.last]:
        cover.append(max(reaching, key=lambda pack: (pack.last, -pack.first)))
        after = cover[-1].last
    return cover


def stored_logs(bucket: Bucket, project_digest: str) -> dict[Digests, bool]:
    """A project's logs, and whether each has an object that a pack of the whole log replaces."""
    found: defaultdict[Digests, list[tuple[Pack | int | None, int]]] = defaultdict(list)
    for item in bucket.objects(f"{project_folder(project_digest)}logs/"):
        found[project_digest, item.name.split("/")[3]].append((_parse(item.name, item.size), item.size))

    def has_leftovers(items: list[tuple[Pack | int | None, int]]) -> bool:
        whole = next(iter(_cover((item for item, _ in items if isinstance(item, Pack)), 0)), Pack(0, 0, 0))
        return any(
            whole.contains(item) if isinstance(item, Pack) else bool(item and size and item <= whole.last)
            for item, size in items
        )

    return {digests: has_leftovers(items) for digests, items in found.items()}


class S3Log(MemoryLog):
    def __init__(self, digests: Digests, bucket: Bucket) -> None:
        super().__init__(digests)
        self._bucket = bucket
        self._folder = f"{project_folder(digests[0])}logs/{digests[1]}/"
        self._token = secrets.token_hex(8)
        self._packs: list[Pack] = []
        self.announced = ""
        """The name of the head that this process last wrote."""
        self.lease_ends = -math.inf
        self.purge_orders: list[str] = []
        """Those that this process has to carry out."""

    @property
    def needs_packing(self) -> bool:
        return self.number - (self._packs[-1].last if self._packs else 0) >= COMMITS_PER_PACK

    def refresh(self, own: Frame | None = None) -> None:
        """Catch up with the bucket. `own` is a commit that need not be downloaded."""
        for _ in range(_LISTING_TRIES):
            # Compaction may delete what was listed before it is read, and the next listing then has its pack.
            if self._try_refresh(own):
                self.is_loaded = True
                return
        raise DamagedError(
            f"{self._bucket.url}/{self._folder} has lost a commit after {self.number}. Restore it from a copy."
        )

    def salvage(self) -> None:
        """Catch up past commits that are damaged or lost. The log is then fit only to be erased."""
        for item in self._bucket.objects(self._folder):
            if isinstance(found := _parse(item.name, item.size), Pack):
                self.number = max(self.number, found.last)
            elif found is not None:
                self.number = max(self.number, found)
                # Any of them may have been a handover.
                self.writers[found] = ""
        self.writers.setdefault(1, "")
        self._packs, self.is_loaded = [], True

    def commit(self, frame: Frame) -> bool:
        number = frame.last
        is_handover = self._writer_of(self.number) != self._token
        frame.writers = {number: self._token} if is_handover else {}
        try:
            created = self._bucket.create(self._folder + _commit_name(number), frame.encode())
            if created and (number == 1 or not is_handover):
                self.apply(frame)
                return True
            self.refresh(frame if created else None)
        except BaseException as error:
            if isinstance(error, PondError) and self._has_landed(number):
                return True
            # It may land yet. Under a new token it cannot be mistaken for a later commit.
            self._token = secrets.token_hex(8)
            raise
        is_mine = self._writer_of(number) == self._token
        if created and not is_mine:
            self.sweep()
        return is_mine

    def compact(self, thrifty: bool = False) -> None:
        """Pack the latest commits, or all of them if a purge is due. Then delete what the pack replaces."""
        packs = self._packs if self._packs and self._packs[0].last >= self.purged_at else []
        if not packs or packs[-1].last < self.number:
            body = self.since(packs[-1].last + 1 if packs else 1).encode()
            kept, size = len(packs), len(body)
            while kept and packs[kept - 1].size < _GROWTH * size:
                kept -= 1
                size += packs[kept].size
            first = packs[kept - 1].last + 1 if kept else 1
            body = body if kept == len(packs) else self.since(first).encode()
            pack = Pack(first, self.number, len(body))
            self._bucket.create(self._folder + pack.name, body)
            self._packs = [*packs[:kept], pack]
        # Sweeping takes two requests, so routine compaction leaves it to every other pack.
        if not thrifty or self.number // COMMITS_PER_PACK % 2:
            self.sweep()

    def sweep(self) -> None:
        """Remove every version of every object that a pack replaces."""
        found = [(version, _parse(version.name, version.size)) for version in self._bucket.versions(self._folder)]
        packs = [item for version, item in found if isinstance(item, Pack) and version.is_current]
        cover = _cover(packs, 0)
        # Beyond its own number, this log does not know which commits are handovers.
        packed = min(cover[-1].last if cover else 0, self.number)
        doomed: list[Version] = []
        fences: list[Version] = []
        for version, item in found:
            if isinstance(item, Pack):
                doomed += [version] if any(pack.contains(item) for pack in packs) else []
            elif item is not None and item <= packed:
                if item not in self.writers:
                    doomed.append(version)
                elif version.size:
                    fences.append(version)
        to_blank = [fence.name for fence in fences if fence.is_current]
        blanks = dict(zip(to_blank, in_parallel(lambda name: self._bucket.put(name, b""), to_blank), strict=True))
        self._bucket.delete(doomed + [fence for fence in fences if fence.id and fence.id != blanks.get(fence.name)])

    def _try_refresh(self, own: Frame | None) -> bool:
        after = self._folder + _commit_name(self.number - 1) if self.number else ""
        items = [_parse(item.name, item.size) for item in self._bucket.objects(self._folder, after)]
        commits = {item for item in items if isinstance(item, int)}
        packs = [item for item in items if isinstance(item, Pack)]
        latest = max([0, *commits, *(pack.last for pack in packs)])
        if latest < self.number:
            # The bucket was emptied, or put back to an earlier state.
            self.reset()
            return False
        cover = _cover(packs, self.number)
        loose = range((cover[-1].last if cover else self.number) + 1, latest + 1)
        if not all(number in commits for number in loose):
            return False

        def load(name: str) -> Frame | None:
            if own and name == _commit_name(own.last):
                return own
            data = self._bucket.get(self._folder + name)
            return Frame.decode(data, f"{self._bucket.url}/{self._folder}{name}") if data else None

        for frame in in_parallel(load, [*(pack.name for pack in cover), *map(_commit_name, loose)]):
            if frame is None:
                return False
            self.apply(frame)
        self._packs = _cover(packs, 0)
        return True

    def _has_landed(self, number: int) -> bool:
        try:
            self.refresh()
        except PondError:
            return False
        return self._writer_of(number) == self._token

    def _writer_of(self, number: int) -> str | None:
        if not 0 < number <= self.number:
            return None
        handovers = sorted(self.writers)
        return self.writers[handovers[bisect_right(handovers, number) - 1]]
