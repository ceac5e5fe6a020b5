"""What a client provides to `resume`."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from ..log import Record, View
from ..model import Message
from .shared.ids import new_uuid


class Target(NamedTuple):
    """The session that a client is to carry on."""

    session_id: str
    project: str
    cwd: str
    title: str | None
    agent_id: str | None


class Resumer(ABC):
    """What a client needs, to carry a session on."""

    name: str
    """What `resume` takes as `to`."""
    file_types: frozenset[str]
    """The media types that it can show its model."""
    max_tokens = 80_000
    """The most history that a conversion gives it. This leaves room to work in a window of 128,000."""
    id_form: re.Pattern[str] | None = None
    """The ids that it resumes by, which are also safe as file names. None if it takes any."""
    is_library = False
    """Whether it runs inside an application. It then has no working folder, and can start from no message."""
    reads_store = False
    """Whether it can resume straight from a pond, so that files are written only on request."""
    follows_folder = True
    """Whether it files a session under the folder that it runs in, rather than the one that it began in."""

    def new_id(self, seed: str) -> str:
        """A session id that the client accepts, the same for the same seed."""
        return new_uuid(seed)

    @abstractmethod
    def write(self, turns: list[Message], target: Target) -> list[Record]:
        """Records for another client's conversation, as `convert` has prepared it."""

    @abstractmethod
    def branch(self, view: View, before: Record | None, target: Target) -> list[Record]:
        """One of the client's own sessions up to that record, as the records of a new one."""

    def files(self, view: View, cwd: str, folder: Path | None) -> dict[Path, bytes]:
        """The files that the client reads the session from, the main one first. `folder` replaces its usual one."""
        return {}

    def markers(self, cwd: str, folder: Path | None) -> dict[Path, bytes]:
        """Files by which the client finds the folder that `files` are in. They hold nothing of the session."""
        return {}

    def omitted(self, view: View) -> Counter[str]:
        """What `files` leaves out of the session, by kind."""
        return Counter()

    def is_complete(self, path: Path, content: bytes) -> bool:
        """Whether the client's own file has all of the conversation that `content` has. It may have more."""
        return self.is_untouched(path, content)

    def is_untouched(self, path: Path, content: bytes) -> bool:
        """Whether a file that `resume` wrote earlier is still what it would write now."""
        return path.read_bytes() == content

    def needs_parent(self, view: View) -> bool:
        """Whether the client reads the start of this session from its parent's files."""
        return False

    def is_blocked(self, view: View, cwd: str, in_place: bool) -> bool:
        """Whether the client has this id somewhere other than in `files`, with another conversation."""
        return False

    def can_load(self, own: dict[Path, bytes], inherited: dict[Path, bytes]) -> bool:
        """Whether the client could carry on in one of its own sessions, given its files and those of its parents."""
        return True

    @abstractmethod
    def next_step(self, target: Target, paths: list[Path], url: str) -> str:
        """What the user runs next. `paths` are the files that were written, and `url` is the pond's."""
