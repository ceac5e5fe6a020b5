"""What is in one object of a log.

A small commit is a `Frame`, which is format 1 and is read whole. A larger one, and every pack, is format 2:

    "POND" 2, bodies..., pages..., the directory, its size, its CRC-32, "POND" 2

The directory has the head and lists pages. A page has a run of rows, in order. A row has a record's body, or says where
that is. So a reader starts at the end of the object, and then asks only for the ranges that it needs. A pack lists
every page of its session, though most of those, and their bodies, stay in the earlier objects that first had them.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import IntFlag
from typing import Final, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh32_digest

from ...errors import DamagedError
from ...log import Record
from ...log.codec import to_bytes, to_text
from ..frames import MAGIC, Frame

SIGNATURE: Final = MAGIC + b"\2"
SMALL_COMMIT: Final = 4096
"""A commit with no more than this in its bodies is a plain frame, so no pack ever refers to it."""

_TRAILER = 8 + len(SIGNATURE)
_ROW_BYTES = 32
_TAG_BYTES = 3

Slot = int | bytes
Holder = int
"""An object of the log: a commit's number, or the negative of a pack's last."""


class Need(IntFlag):
    """What a body is read for, besides being returned."""

    SAID = 1
    TOOLS = 2
    """A search of tool traffic, and SQL."""
    VALUES = 4
    FILES = 8
    """Nothing that is searched."""


class Extent(Struct, array_like=True, frozen=True, gc=False):
    holder: Holder
    offset: int
    size: int
    digest: int


class Row(Struct, array_like=True, omit_defaults=True, gc=False):
    slot: Slot
    body: bytes | Extent
    """Empty if the record is removed. No page has such a row."""
    marks: int
    seq: int
    number: int
    """The commit that wrote it."""
    need: int = 0
    """0 until it is worked out."""
    tag: bytes = b""
    """That of an entry's id."""
    outline: bytes = b""
    """A shorter body, which serves every need but `need`."""
    is_pinned: bool = False
    """Whether its commit holds nothing else that could be purged. Such a body is never moved."""

    @property
    def size(self) -> int:
        """What it takes in a page."""
        name, body = (len(part) if isinstance(part, bytes) else 0 for part in (self.slot, self.body))
        return _ROW_BYTES + name + body + len(self.outline)

    @property
    def body_size(self) -> int:
        return self.body.size if isinstance(self.body, Extent) else len(self.body)

    def record(self, stream: bytes, body: bytes) -> Record:
        slot = self.slot if isinstance(self.slot, int) else to_text(self.slot)
        return Record(to_text(stream), slot, body, self.marks, self.seq)


class Page(Struct, array_like=True, omit_defaults=True, gc=False):
    first: Slot
    last: Slot
    extent: Extent
    number: int
    """No later commit wrote a row from `first` to `last`, or removed one."""
    needs: int
    refers_to: dict[Holder, int] = {}
    """The holders of its bodies, each with how many bytes of those may be moved."""
    tags: Extent | None = None
    """Its rows' tags, joined. They tell which pages may have an id, at a small part of the cost of reading those."""


class Place(NamedTuple):
    """A stream's entries, or its values."""

    stream: bytes
    is_entries: bool


class Section(Struct, array_like=True):
    place: Place
    pages: list[Page]
    """They come after all the slots that the place had."""
    rows: list[Row]
    removed_at: int = 0
    """In a pack, the latest commit that removed a record of the place."""


class _Directory(Struct, array_like=True):
    frame: bytes
    keeps_info: bool
    sections: list[Section]


class Layer(NamedTuple):
    """What one object adds to its log."""

    frame: Frame
    """It has no records."""
    sections: list[Section]
    keeps_info: bool = False
    """Whether the session's info stays as it was. The frame's is then blank."""
    tail: tuple[int, bytes] = (0, b"")
    """The end of the object, which came with the directory, after its offset."""

    @classmethod
    def of(cls, frame: Frame) -> "Layer":
        sections = [Section(place, [], rows) for place, rows in rows_of(frame).items()]
        return cls(replace(frame, records=[]), sections)

    @classmethod
    def decode(cls, offset: int, data: bytes, where: str) -> "Layer":
        """`data` is the object from `offset` on, and is at least as long as `tail_needed` says."""
        if not offset and not data.startswith(SIGNATURE):
            return cls.of(Frame.decode(data, where))
        start = len(data) - (tail_needed(data) or 0)
        payload = data[start:-_TRAILER]
        if not payload or _trailer(payload) != data[-_TRAILER:]:
            raise DamagedError(f"{where} is damaged. Restore it from a copy.")
        directory = msgspec.msgpack.decode(payload, type=_Directory)
        frame = Frame.decode(directory.frame, where)
        return cls(frame, directory.sections, directory.keeps_info, (offset, data[:start]))

    def directory(self) -> bytes:
        """The end of its object."""
        payload = msgspec.msgpack.encode(_Directory(self.frame.encode(), self.keeps_info, self.sections))
        return payload + _trailer(payload)

    def holders(self) -> set[Holder]:
        """The objects that its pages and their bodies are in."""
        return {holder for page in pages_in(self.sections) for holder in (page.extent.holder, *page.refers_to)}


def tail_needed(tail: bytes) -> int | None:
    """How much of an object's end has its directory. None if it has none."""
    return int.from_bytes(tail[-_TRAILER:][:4], "big") + _TRAILER if tail.endswith(SIGNATURE) else None


def tag_of(entry_id: str) -> bytes:
    return xxh32_digest(to_bytes(entry_id))[:_TAG_BYTES] if entry_id else b""


def locate(stream: str, slot: int | str) -> tuple[Place, Slot]:
    return Place(to_bytes(stream), isinstance(slot, int)), slot if isinstance(slot, int) else to_bytes(slot)


def rows_of(frame: Frame) -> dict[Place, list[Row]]:
    rows = defaultdict(list)
    for record in frame.records:
        place, slot = locate(record.stream, record.slot)
        rows[place].append(Row(slot, record.body, record.marks, record.seq, frame.last))
    return rows


def pages_in(sections: Iterable[Section]) -> Iterator[Page]:
    return (page for section in sections for page in section.pages)


def extents_of(rows: Iterable[Row]) -> list[Extent]:
    return [row.body for row in rows if isinstance(row.body, Extent)]


def _trailer(payload: bytes) -> bytes:
    return len(payload).to_bytes(4, "big") + zlib.crc32(payload).to_bytes(4, "big") + SIGNATURE


encode_page = msgspec.msgpack.encode
decode_page = msgspec.msgpack.Decoder(list[Row]).decode
