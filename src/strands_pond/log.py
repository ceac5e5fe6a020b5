"""A session as every backend keeps it: a head, and records in streams.

A record has a slot in its stream. A number makes it an *entry*, which is ordered; a string makes it a *value*, which
is named. Writing to a slot that is taken supersedes what was there, and writing an empty body removes it.
"""

import heapq
import secrets
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from typing import Any, Final, NamedTuple, Protocol

import msgspec
from msgspec import Struct

from . import clock, codec
from .errors import ErasedError, NotFoundError
from .limits import MAX_POSITION
from .model import Message, Session

MAIN: Final = ""
"""The stream of a client's main transcript, and of values that belong to a session as a whole."""
LOOSE: Final = ""
"""The id of each project's hidden session, which holds the `Storage` values that name no session."""
REMOVED: Final = b""
CANONICAL: Final = "canonical"
"""The format whose records are the JSON of a `Message`."""

_PAGE = 256

# Marks are bits.
INHERITED: Final = 1
REPEAT: Final = 2
"""A client wrote this message again, changed. It is kept for a native restore, and not shown twice."""
REDACTED: Final = 4
"""It replaced text that must not come back."""
INJECTED: Final = 8
EDITED: Final = 16
"""With `REDACTED`: the caller replaced the message outright, and did not call that a redaction."""


class Key(NamedTuple):
    project: str
    session_id: str

    @property
    def digests(self) -> tuple[str, str]:
        """The project's and the session's names where ids must not be readable, or would not be safe."""
        project = codec.digest(self.project)
        return project, codec.digest(project, self.session_id)


class Record(Struct, gc=False):
    stream: str
    slot: int | str
    body: bytes
    marks: int = 0
    seq: int = 0
    """Its place in the session, which the backend gives it. An entry keeps that place when it is superseded."""

    @property
    def position(self) -> int:
        assert isinstance(self.slot, int)
        return self.slot

    @property
    def message_id(self) -> str:
        return f"{self.stream}:{self.slot}" if self.stream else str(self.slot)


class Info(Struct, omit_defaults=True):
    """What is known of a session without reading its records."""

    source: str
    created_at: int
    format: str | None = None
    """The format of its records, if that is not the source's own."""
    cwd: str | None = None
    title: str | None = None
    first_prompt: list[str] | None = None
    """The id of the first prompt, and its opening words."""
    metadata: dict[str, Any] = {}
    parent: Sequence[str] | None = None
    children: Sequence[Sequence[str]] = ()
    subagent: bool = False
    """Whether it holds only a subagent's work."""
    cleared: bool = False
    """Whether it was deleted on a backend that cannot erase. It is not listed until it is written again."""
    files: Sequence[str] = ()
    """Files that `resume` wrote."""
    imported: dict[str, list[int]] = {}
    """The size and modification time that each imported file had, by the digest of its path."""
    deleted: Sequence[str] = ()
    """The digests of streams that were deleted, which an import must not bring back."""
    copied: Sequence[int] | None = None
    """After a copy: the source's epoch and version, and this session's version."""
    summary: dict[str, Any] | None = None
    """The Claude SDK's summary, if it is current."""

    def but(self, **changes: Any) -> "Info":
        return msgspec.structs.replace(self, **changes)

    def encode(self) -> bytes:
        return codec.encode(
            {name: value for name, value in msgspec.structs.asdict(self).items() if value or name in _KEPT}
        )

    @classmethod
    def decode(cls, body: bytes) -> "Info":
        try:
            return _decode_plain_info(body)
        except ValueError:
            # It holds what only the exact codec reads, such as bytes among its metadata.
            return cls(**codec.decode(body))


_KEPT = ("source", "created_at")
_decode_plain_info = msgspec.json.Decoder(Info).decode


class Head(Struct, frozen=True):
    key: Key
    epoch: int
    """Tells this session from an erased one that had the same id."""
    version: int
    updated_at: int
    info: Info

    @property
    def format(self) -> str:
        return self.info.format or self.info.source

    @property
    def title(self) -> str | None:
        return self.info.title or (self.info.first_prompt[1] if self.info.first_prompt else None)

    def session(self) -> Session:
        info = self.info
        parent_project, parent = info.parent or (None, None)
        return Session(
            id=self.key.session_id,
            project=self.key.project,
            source=info.source,
            title=self.title,
            metadata=codec.decode(codec.encode(info.metadata)) if info.metadata else {},
            cwd=info.cwd,
            parent=parent,
            parent_project=parent_project,
            created_at=clock.to_datetime(info.created_at),
            updated_at=clock.to_datetime(self.updated_at),
        )


class Grave(NamedTuple):
    """All that an erased session leaves. It holds no readable id."""

    project_digest: str
    session_digest: str
    epoch: int
    final: bool
    """Whether the id may never be used again."""

    def had_id(self, session_id: str) -> bool:
        return self.session_digest == codec.digest(self.project_digest, session_id)


class Change(Struct):
    """One atomic write to one session."""

    records: Sequence[Record] = ()
    info: Info | None = None
    """Replaces the session's; a new session needs one."""
    at: int | None = None
    """The session's new `updated_at`, if that is not now."""
    purge: bool = False
    """Whether the superseded bytes must leave the storage at once."""
    epoch: int | None = None
    """For a new session that is a copy: the original's epoch."""

    def applied_to(self, key: Key, head: Head | None) -> Head:
        """The head that results. The records take the sequence numbers that follow `head.version`."""
        at = clock.now() if self.at is None else self.at
        steps = len(self.records) + 1
        if head:
            return Head(key, head.epoch, head.version + steps, at, self.info or head.info)
        assert self.info is not None
        return Head(key, self.epoch or secrets.randbits(52) + 1, steps, at, self.info)

    def check_against(self, key: Key, graves: Sequence[Grave]) -> None:
        """Refuse to create a session that would bring back an erased one."""
        if any(grave.final or grave.epoch == self.epoch for grave in graves):
            raise ErasedError.of(key.session_id)


class View(Protocol):
    """One session at one moment."""

    @property
    def head(self) -> Head: ...

    def streams(self) -> list[str]:
        """The streams that hold a record, in sorted order."""

    def end(self, stream: str) -> int:
        """The position after the stream's last entry."""

    def entries(self, stream: str, start: int = 0, stop: int = MAX_POSITION + 1) -> list[Record]:
        """The entries from `start` up to `stop`, by position."""

    def names(self, stream: str, prefix: str = "") -> list[str]:
        """The names of the stream's values, in sorted order."""

    def get(self, stream: str, slot: int | str) -> Record | None: ...


Plan = Callable[[View | None], Change | None]
"""Decides on a write, given the session as it is (None if there is none). It may be called more than once."""

Reader = Callable[[str, Record], Message | None]
"""Gives the meaning of a record in a named format. Backends are handed one, and so need know no format."""


def value_of(view: View, stream: str, name: str, default: Any = None) -> Any:
    record = view.get(stream, name)
    return codec.decode(record.body) if record else default


def all_entries(view: View) -> list[Record]:
    """Every entry in the session's order: each stream by position, and the streams merged by `seq`."""
    return list(backwards(view))[::-1]


def backwards(view: View, before: Record | None = None) -> Iterator[Record]:
    """The entries that come before this one, or all of them, from the latest back. It reads only what is taken."""

    def stop(stream: str) -> int:
        if before is None:
            return view.end(stream)
        if stream == before.stream:
            return before.position
        # The first position whose entry, or the nearest below it, is not earlier.
        return bisect_left(range(view.end(stream)), before.seq, key=lambda position: _seq_up_to(view, stream, position))

    streams = [stream_backwards(view, stream, stop(stream)) for stream in view.streams()]
    return heapq.merge(*streams, key=attrgetter("seq"), reverse=True)


def stream_backwards(view: View, stream: str, stop: int) -> Iterator[Record]:
    span = 1
    while stop > 0:
        page = view.entries(stream, max(stop - span, 0), stop)
        yield from reversed(page)
        # Positions may have gaps of any size, so the span grows for as long as its pages are small.
        stop, span = stop - span, span * 4 if len(page) < _PAGE else span


def _seq_up_to(view: View, stream: str, position: int) -> int:
    return next((record.seq for record in stream_backwards(view, stream, position + 1)), 0)


def all_records(view: View) -> list[Record]:
    """Every record: the entries in the session's order, then the values."""
    values = (view.get(stream, name) for stream in view.streams() for name in view.names(stream))
    return [*all_entries(view), *filter(None, values)]


def find_message(view: View, message_id: object) -> Record:
    """The entry that a message id names."""
    stream, _, position = str(message_id).rpartition(":")
    is_position = position.isdecimal() and len(position) < 17
    if is_position and (record := view.get(stream, int(position))):
        return record
    raise NotFoundError(f"Session {view.head.key.session_id!r} has no message {message_id!r}.")


def existing(view: View | None, key: Key) -> View:
    if view is None:
        raise NotFoundError(f"There is no session {key.session_id!r} in project {key.project!r}.")
    return view


def differences(source: Sequence[Record], target: View | None) -> list[Record]:
    """The records that make `target` hold just what is in `source`."""
    held = {(record.stream, record.slot): record for record in all_records(target)} if target else {}
    changed = []
    for record in source:
        old = held.pop((record.stream, record.slot), None)
        if old is None or (old.body, old.marks) != (record.body, record.marks):
            changed.append(record)
    return changed + [Record(stream, slot, REMOVED) for stream, slot in held]
