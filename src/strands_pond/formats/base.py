"""What a format module provides."""

from pathlib import Path
from typing import NamedTuple, Protocol

from ..log import Record, View
from ..model import Message


class Target(NamedTuple):
    """The session that is being written."""

    session_id: str
    cwd: str
    title: str | None
    agent_id: str


class Format(Protocol):
    @property
    def SOURCE(self) -> str:
        """The client's name, as pond spells it."""

    @property
    def FILE_TYPES(self) -> frozenset[str]:
        """The media types that the client can show its model."""

    def read(self, record: Record) -> Message | None:
        """The record's message. It takes any JSON, since unknown and odd records are kept."""

    def context(self, view: View, stream: str, before: Record | None) -> list[Message]:
        """What the client would send its model now, or just before that record: one branch, after compaction."""

    def new_id(self, seed: str) -> str:
        """A session id that the client accepts, the same for the same seed."""

    def write(self, turns: list[Message], target: Target) -> list[Record]:
        """Records for a conversation that `turns.mend` has prepared."""

    def branch(self, view: View, before: Record | None, target: Target) -> list[Record]:
        """The session's own records up to that one, for another session of the same client."""

    def files(self, view: View, cwd: str, folder: Path | None) -> dict[Path, bytes]:
        """The files that the client reads the session from, the main one first. `folder` replaces its usual one."""
