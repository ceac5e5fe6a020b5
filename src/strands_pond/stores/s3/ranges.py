"""Downloading parts of a log's objects, in few requests, and not twice."""

import threading
from collections.abc import Collection, Iterable

from cachetools import LRUCache
from xxhash import xxh3_64_intdigest

from ...system.threads import in_parallel
from .bucket import Bucket
from .layout import Extent, Holder
from .names import item_of, name_of

_GAP = 4096
"""Two ranges that are no further apart than this are one request."""

digest_of = xxh3_64_intdigest


class MissingError(Exception):
    """An object does not have what was expected. Compaction has moved that since, or else it is damaged."""


class Recent:
    """Pages and bodies by their digests, so that one which is moved is still found. Many logs share it."""

    def __init__(self, size: float) -> None:
        self._data: LRUCache[tuple[str, int], bytes] = LRUCache(size, lambda data: len(data) + 200)
        self._lock = threading.Lock()

    def get(self, folder: str, extent: Extent) -> bytes | None:
        with self._lock:
            return self._data.get((folder, extent.digest))

    def put(self, folder: str, extent: Extent, data: bytes) -> None:
        if len(data) < self._data.maxsize / 4:
            with self._lock:
                self._data[folder, extent.digest] = data


class Ranges:
    def __init__(self, bucket: Bucket, folder: str, recent: Recent) -> None:
        self._bucket = bucket
        self._folder = folder
        self.recent = recent
        self.tails: dict[Holder, tuple[int, bytes]] = {}
        self._whole: dict[str, bytes] = {}

    def download_whole(self, names: list[str]) -> Collection[bytes]:
        """From now on, these objects are read from memory."""
        self._whole = {name: data for name, data in zip(names, self._bucket.get_many(names), strict=True) if data}
        return self._whole.values()

    def get(self, name: str, part: range | None) -> bytes | None:
        if data := self._whole.get(name):
            return data[part.start : part.stop] if part else data
        return self._bucket.get(name, part)

    def at_hand(self, extent: Extent) -> bytes | None:
        if data := self.recent.get(self._folder, extent):
            return data
        offset, tail = self.tails.get(extent.holder, (0, b""))
        if data := _cut(tail, offset, extent):
            self.keep(extent, data)
        return data

    def keep(self, extent: Extent, data: bytes) -> None:
        self.recent.put(self._folder, extent, data)

    def read(self, extents: Iterable[Extent]) -> dict[Extent, bytes]:
        found = {extent: self.at_hand(extent) or b"" for extent in extents}
        runs: list[list[Extent]] = []
        for extent in sorted((extent for extent, data in found.items() if not data), key=_start):
            if runs and runs[-1][-1].holder == extent.holder and extent.offset <= _end(runs[-1][-1]) + _GAP:
                runs[-1].append(extent)
            else:
                runs.append([extent])
        for downloaded in in_parallel(self._download, runs):
            found.update(downloaded)
        return found

    def _download(self, run: list[Extent]) -> dict[Extent, bytes]:
        name, offset = self._folder + name_of(item_of(run[0].holder)), run[0].offset
        data, found = self.get(name, range(offset, _end(run[-1]))) or b"", {}
        for extent in run:
            if not (piece := _cut(data, offset, extent)):
                raise MissingError(f"{self._bucket.url}/{name}")
            self.keep(extent, piece)
            found[extent] = piece
        return found


def _cut(data: bytes, offset: int, extent: Extent) -> bytes | None:
    piece = data[extent.offset - offset : _end(extent) - offset] if extent.offset >= offset else b""
    return piece if piece and digest_of(piece) == extent.digest else None


def _start(extent: Extent) -> tuple[Holder, int]:
    return extent.holder, extent.offset


def _end(extent: Extent) -> int:
    return extent.offset + extent.size
