"""A remote log: a numbered series of commits, and the session in memory that replaying them gives."""

import zlib
from abc import ABC, abstractmethod
from typing import NamedTuple

import msgspec
from msgspec import Struct, field

from ..errors import DamagedError, UnsupportedError
from ..log import Change, Head, Info, Key, Record, Tombstone, View
from ..log.codec import to_bytes, to_text
from ..log.limits import MAX_POSITION

FORMAT = 1

MAGIC = b"POND"

Digests = tuple[str, str]
_Slot = tuple[str, int | str]


class Erasure(NamedTuple):
    """A tombstone, less the names that its log gives it."""

    epoch: int
    kind: bool | int
    """The first format has only the two kinds that are False and True."""


# Text travels as bytes, since MessagePack has no room for a lone surrogate.
class _WireHead(Struct, array_like=True):
    project: bytes
    session_id: bytes
    epoch: int
    version: int
    updated_at: int
    info: bytes


class _WireRecord(Struct, array_like=True, gc=False):
    stream: bytes
    slot: int | bytes
    body: bytes
    marks: int
    seq: int


class _Wire(Struct, array_like=True):
    first: int
    last: int
    head: _WireHead | None
    records: list[_WireRecord]
    purged_at: int
    tombstones: list[Erasure]
    writers: dict[int, str]


class Frame(Struct):
    """The net effect of commits `first` to `last`. Applying it to a log that has had some of them does no harm."""

    first: int
    last: int
    head: Head | None
    """None once the session is erased."""
    records: list[Record] = field(default_factory=list)
    purged_at: int = 0
    """The latest commit that ordered superseded bytes to be removed."""
    tombstones: list[Erasure] = field(default_factory=list)
    writers: dict[int, str] = field(default_factory=dict)
    """The commits at which another writer took over, and its token."""

    def encode(self) -> bytes:
        """`POND`, the format as a byte, a CRC-32, and MessagePack."""
        head = None
        if self.head:
            key, epoch, version, updated_at, info = msgspec.structs.astuple(self.head)
            head = _WireHead(to_bytes(key.project), to_bytes(key.session_id), epoch, version, updated_at, info.encode())
        wire = _Wire(
            self.first,
            self.last,
            head,
            [
                _WireRecord(
                    to_bytes(r.stream), r.slot if isinstance(r.slot, int) else to_bytes(r.slot), r.body, r.marks, r.seq
                )
                for r in self.records
            ],
            self.purged_at,
            self.tombstones,
            self.writers,
        )
        payload = msgspec.msgpack.encode(wire)
        return b"".join([MAGIC, bytes([FORMAT]), zlib.crc32(payload).to_bytes(4, "big"), payload])

    @classmethod
    def decode(cls, data: bytes, where: str) -> "Frame":
        payload = memoryview(data)[9:]
        if data.startswith(MAGIC) and data[4:5] > bytes([FORMAT]):
            raise UnsupportedError(f"{where} has format {data[4]}, which is too new. Upgrade strands-pond.")
        if not data.startswith(MAGIC) or zlib.crc32(payload).to_bytes(4, "big") != data[5:9]:
            raise DamagedError(f"{where} is damaged. Restore it from a copy.")
        wire = msgspec.msgpack.decode(payload, type=_Wire)
        head = None
        if wire.head:
            project, session_id, epoch, version, updated_at, info = msgspec.structs.astuple(wire.head)
            head = Head(Key(to_text(project), to_text(session_id)), epoch, version, updated_at, Info.decode(info))
        records = [
            Record(to_text(r.stream), r.slot if isinstance(r.slot, int) else to_text(r.slot), r.body, r.marks, r.seq)
            for r in wire.records
        ]
        return cls(wire.first, wire.last, head, records, wire.purged_at, wire.tombstones, wire.writers)


class Log(ABC):
    """A session as of commit `number`."""

    size = 0
    """About how many bytes of memory it takes."""

    def __init__(self, digests: Digests) -> None:
        self.digests = digests
        self.is_loaded = False
        self.reset()

    @abstractmethod
    def view(self) -> View | None: ...

    @abstractmethod
    def clear(self) -> None:
        """Forget the records."""

    @abstractmethod
    def _seq_of(self, stream: str, position: int) -> int | None: ...

    def reset(self) -> None:
        self.number = 0
        self.current: Head | None = None
        self.purged_at = 0
        self.tombstones: list[Erasure] = []
        self.writers: dict[int, str] = {}
        self.clear()

    def next_frame(self, key: Key, change: Change) -> Frame:
        """The commit that makes this change."""
        if self.current is None:
            change.check_against(key, [Tombstone(*self.digests, *tombstone) for tombstone in self.tombstones])
        records: dict[_Slot, Record] = {}
        for seq, record in enumerate(change.records, (self.current.version if self.current else 0) + 1):
            place = (record.stream, record.slot)
            kept = None
            if isinstance(record.slot, int):
                old = records.get(place)
                kept = (old.body and old.seq) if old else self._seq_of(record.stream, record.slot)
            records[place] = Record(*place, record.body, record.marks, kept or seq)
        number = self.number + 1
        head = change.applied_to(key, self.current)
        return Frame(number, number, head, list(records.values()), number if change.purge else 0, self.tombstones)

    def _move_to(self, frame: Frame) -> None:
        """Take on all of the frame but its records."""
        if frame.first == 1 or frame.head is None or (self.current and self.current.epoch != frame.head.epoch):
            self.clear()
        self.number, self.current, self.tombstones = frame.last, frame.head, frame.tombstones
        self.purged_at = max(self.purged_at, frame.purged_at)
        self.writers.update(frame.writers)


class MemoryLog(Log):
    """A log that has all its records in memory. While it has a head, it is a `View`."""

    def view(self) -> View | None:
        return self if self.current else None

    def clear(self) -> None:
        self.size = 0
        self._streams: dict[str, dict[int | str, Record]] = {}
        self._ends: dict[str, int] = {}

    def apply(self, frame: Frame) -> None:
        self._move_to(frame)
        for record in frame.records:
            self.put(record)

    def put(self, record: Record) -> None:
        slots = self._streams.setdefault(record.stream, {})
        old = slots.pop(record.slot, None)
        self.size += len(record.body) - (len(old.body) if old else 0)
        if record.body:
            slots[record.slot] = record
        if isinstance(record.slot, int) and record.stream in self._ends:
            if record.body:
                self._ends[record.stream] = max(self._ends[record.stream], record.slot + 1)
            else:
                del self._ends[record.stream]

    @property
    def head(self) -> Head:
        assert self.current is not None
        return self.current

    def streams(self) -> list[str]:
        return sorted(stream for stream, slots in self._streams.items() if slots)

    def end(self, stream: str) -> int:
        if stream not in self._ends:
            positions = (slot for slot in self._streams.get(stream, ()) if isinstance(slot, int))
            self._ends[stream] = max(positions, default=-1) + 1
        return self._ends[stream]

    def entries(self, stream: str, start: int = 0, stop: int = MAX_POSITION + 1) -> list[Record]:
        slots = self._streams.get(stream, {})
        span = range(start, min(stop, self.end(stream)))
        if len(span) <= len(slots):
            return [slots[position] for position in span if position in slots]
        return [slots[position] for position in sorted(s for s in slots if isinstance(s, int) and s in span)]

    def names(self, stream: str, prefix: str = "") -> list[str]:
        return sorted(
            name for name in self._streams.get(stream, ()) if isinstance(name, str) and name.startswith(prefix)
        )

    def get(self, stream: str, slot: int | str) -> Record | None:
        return self._streams.get(stream, {}).get(slot)

    def _seq_of(self, stream: str, position: int) -> int | None:
        record = self.get(stream, position)
        return record.seq if record else None
