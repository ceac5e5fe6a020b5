"""The names of the objects that let sessions be listed and searched without reading every log.

    projects/<project>/heads/<session>.<commit>.<updated at>.<source>.<tombstones>     the session's info
    projects/<project>.changed                                                     rewritten after any head

A writer may be killed just after a commit, so it gives *notice* first: a head whose name ends in `-next-<nonce>`, which
tells caches to await the commit after its own. The notice then stays as that commit's head. There are three kinds:

- If the commit leaves the info as it is, the notice has the info.
- If it changes the info, the notice is a *pointer*, `-next-at-<start>-<stop>-<nonce>`, to those bytes of the commit. So
  a commit that never comes is never listed. Listings go to the log for as long as there is another head, and the
  writer deletes those once it has committed.
- Where neither will do, it is *blank*. Listings go to the log, and a head follows the commit.

Each is a lease: for `LEASE_SECONDS` its writer may commit again without another, if it is then listed as before.
"""

import secrets
from collections.abc import Iterable
from typing import NamedTuple

from ..frames import Digests, Frame
from .bucket import LATEST_ARRIVAL, Stored, Version
from .names import project_folder

LEASE_SECONDS = 2.0
MARKER = ".changed"

_NOTICE = "-next-"
_POINTER = "at"
_ERASED = "erased"


class Announcement(NamedTuple):
    """What the name of a head says."""

    name: str
    digests: Digests
    number: int
    updated_at: int
    source: str | None
    """None if the session is erased."""
    has_tombstones: bool
    is_notice: bool
    pointer: range | None
    age: float

    @classmethod
    def parse(cls, name: str, age: float = 0) -> "Announcement":
        _, project, _, rest = name.split("/", 3)
        session, number, updated_at, source, ending = rest.split(".")
        tombstones, notice, details = ending.partition(_NOTICE)
        kind, *bounds = details.split("-")
        pointer = range(int(bounds[0]), int(bounds[1])) if kind == _POINTER else None
        said = None if source == _ERASED else source, tombstones != "0", bool(notice), pointer
        return cls(name, (project, session), int(number), int(updated_at), *said, age)

    @property
    def rank(self) -> tuple[int, bool, bool, bool, str]:
        """Any of the notices of one commit may be the one that comes true, so the least certain is last."""
        return self.number, self.is_notice, self.is_blank, bool(self.pointer), self.name

    @property
    def is_blank(self) -> bool:
        return self.is_notice and self.source is None and not self.pointer

    @property
    def is_certain(self) -> bool:
        """Whether its info holds even if no commit follows it."""
        return not (self.is_blank or self.pointer)


class Marker(NamedTuple):
    tag: str
    """It changes with any of the project's heads, but for those that are written during a lease."""
    age: float


class Sign(NamedTuple):
    """What a session's heads tell a cache."""

    tag: str
    """It changes when they do."""
    lease_left: float
    expected: int
    """The commit that is on its way, if it has not landed."""

    @classmethod
    def of(cls, heads: list[Announcement]) -> "Sign":
        awaited = (head.number + 1 for head in heads if head.is_notice and head.age < LATEST_ARRIVAL)
        youngest = min(head.age for head in heads)
        return cls(" ".join(head.name for head in heads), lease_left(youngest), max(awaited, default=0))


def lease_left(age: float) -> float:
    """That of a lease which began this long ago, by a clock that counts whole seconds."""
    return max(LEASE_SECONDS + 1 - age, 0)


def is_in_doubt(heads: list[Announcement]) -> bool:
    """Whether only the log can say what a session's info is."""
    return heads[-1].is_blank or (not heads[-1].is_certain and len(heads) > 1)


def ranked(listed: Iterable[Stored | Version]) -> list[Announcement]:
    """The heads among these objects, the newest last."""
    heads = (Announcement.parse(item.name, item.age) for item in listed if item.name.count(".") == 4)
    return sorted(heads, key=lambda head: head.rank)


def by_session(listed: Iterable[Stored]) -> dict[Digests, list[Announcement]]:
    """Each session's heads, the newest last. There is one, unless a write is under way or was cut short."""
    found: dict[Digests, list[Announcement]] = {}
    for head in ranked(listed):
        found.setdefault(head.digests, []).append(head)
    return found


def heads_of(project_digest: str, session_digest: str = "") -> str:
    return f"{project_folder(project_digest)}heads/{session_digest}"


def head_name(digests: Digests, frame: Frame) -> str:
    head = frame.head
    updated_at, source = (head.updated_at, in_name(head.info.source)) if head else (0, _ERASED)
    return f"{heads_of(*digests)}.{frame.last:012}.{updated_at}.{source}.{len(frame.tombstones)}"


def notice_ending(pointer: range | None = None) -> str:
    return _NOTICE + (f"{_POINTER}-{pointer.start}-{pointer.stop}-" if pointer else "") + secrets.token_hex(4)


def in_name(source: str) -> str:
    return source.replace(".", "_")
