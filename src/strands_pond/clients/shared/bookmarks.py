"""Reading on from where the last import of a long file stopped.

A bookmark is kept in the session's head, and holds a checksum of the file up to there. So a file that was rewritten is
read whole again. Checking that is far quicker than parsing, and a watcher does it once for each file.
"""

import os
import re
from collections.abc import Container, MutableMapping
from io import BufferedReader
from pathlib import Path
from typing import Any, NamedTuple

from xxhash import xxh3_64_intdigest

from ...log import Head, codec
from ...log.limits import MIB
from .lines import Cursor
from .stamps import Stamp, stamp_of

MIN_BYTES = 128 * 1024
"""A shorter file is as quickly read whole."""

_EDGE_BYTES = 4096
_PLAIN_ID = re.compile(r"[\w:.-]*", re.ASCII)


class Bookmark(NamedTuple):
    offset: int
    checksum: int
    position: int
    """The end of the stream at that time. No later line of the file is stored before it."""
    problems: int
    """How many the file had up to there."""

    @classmethod
    def of(cls, head: Head, file: Stamp) -> "Bookmark | None":
        numbers = head.info.imported.get(_name(file), [])
        return cls(*numbers[:4]) if numbers and numbers[4:] == _others(file) else None

    def stamp(self, file: Stamp) -> Stamp:
        return Stamp(_name(file), [*self, *_others(file)])


def _name(file: Stamp) -> str:
    return stamp_of(("bookmark", file.name)).name


def _others(file: Stamp) -> list[int]:
    """The numbers of what is imported along with the file. If that has changed, all is read again."""
    return file.numbers[2:]


class Prefix(Container[str]):
    """The start of a file, scanned and not parsed. It contains every id that those lines may have."""

    def __init__(self, id_field: str) -> None:
        self.cursor = Cursor()
        self._pattern = re.compile(rb'"%s"\s*:\s*"([^"]*)"' % re.escape(id_field.encode())) if id_field else None
        self._ids: set[bytes] = set()
        self._edges = self._size = self._time = 0

    def __contains__(self, entry_id: object) -> bool:
        # Any other id may have been written with escapes.
        return not _PLAIN_ID.fullmatch(str(entry_id)) or codec.to_bytes(str(entry_id)) in self._ids

    @classmethod
    def up_to(cls, bookmark: Bookmark, path: Path, id_field: str, memory: MutableMapping[Any, Any]) -> "Prefix | None":
        """None if the file no longer starts as it did."""
        prefix: Prefix | None = memory.pop((cls, path), None)
        with path.open("rb") as file:
            if prefix is None or prefix.cursor.offset > bookmark.offset or not prefix._seems_intact(file):
                prefix = cls(id_field)
            prefix._scan(file, bookmark.offset)
        if (prefix.cursor.offset, prefix.cursor.checksum) != (bookmark.offset, bookmark.checksum):
            return None
        memory[cls, path] = prefix
        return prefix

    def _scan(self, file: BufferedReader, stop: int) -> None:
        file.seek(self.cursor.offset)
        while lines := file.read(min(MIB, stop - self.cursor.offset)):
            lines += file.readline(stop - file.tell())
            self.cursor.advance(lines, lines.count(b"\n"))
            self._ids.update(self._pattern.findall(lines) if self._pattern else ())
        status = os.fstat(file.fileno())
        self._edges, self._size, self._time = self._read_edges(file), status.st_size, status.st_mtime_ns

    def _seems_intact(self, file: BufferedReader) -> bool:
        """Whether it has only been added to. An edit moves its last bytes, or changes its time and not its size."""
        status = os.fstat(file.fileno())
        may_be_added_to = status.st_size > self._size or status.st_mtime_ns == self._time
        return may_be_added_to and self._read_edges(file) == self._edges

    def _read_edges(self, file: BufferedReader) -> int:
        edges = b"%d" % os.fstat(file.fileno()).st_ino
        for start in (0, self.cursor.offset - _EDGE_BYTES):
            file.seek(max(start, 0))
            edges += file.read(min(_EDGE_BYTES, self.cursor.offset))
        return xxh3_64_intdigest(edges)
