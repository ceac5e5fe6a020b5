"""What names a session, and what is left of one that was erased."""

import secrets
from collections.abc import Sequence
from enum import IntEnum
from typing import Final, NamedTuple

from . import codec

LOOSE: Final = ""
"""The id of each project's hidden session, which holds the `Storage` values that name no session."""


class Key(NamedTuple):
    project: str
    session_id: str

    @property
    def digests(self) -> tuple[str, str]:
        """The project's and the session's names where ids must not be readable, or would not be safe."""
        project = codec.digest(self.project)
        return project, codec.digest(project, self.session_id)


class Kind(IntEnum):
    """What a tombstone says. None is ever changed or removed, so two stores' tombstones can simply be joined."""

    CLEARED = 0
    """The session of this epoch was erased."""
    BANNED = 1
    """The same, and its id may not be used again."""
    LIFTED = 2
    """The ban of this epoch no longer holds."""
    DATED = 3
    """In place of an epoch, when an erased session was last written. An import tells its files by that."""


class Tombstone(NamedTuple):
    """All that an erased session leaves. It holds no readable id."""

    project_digest: str
    session_digest: str
    epoch: int
    kind: int

    def had_id(self, session_id: str) -> bool:
        return self.session_digest == codec.digest(self.project_digest, session_id)


def bans(tombstones: Sequence[Tombstone]) -> list[Tombstone]:
    """Those that still ban their id."""
    lifted = {tombstone._replace(kind=Kind.BANNED) for tombstone in tombstones if tombstone.kind == Kind.LIFTED}
    return [tombstone for tombstone in tombstones if tombstone.kind == Kind.BANNED and tombstone not in lifted]


def rules_out(tombstones: Sequence[Tombstone], epoch: int | None) -> bool:
    """Whether one id's tombstones rule out a session of this epoch."""
    return bool(bans(tombstones)) or any(stone.epoch == epoch and stone.kind != Kind.DATED for stone in tombstones)


def new_epoch() -> int:
    return secrets.randbits(52) + 1
