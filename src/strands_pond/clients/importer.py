"""What a client provides to an import, and what it may ask of one."""

from collections.abc import Container, Iterator, MutableMapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from ..log import Change, Info, Key, Plan, Record, View
from ..model import Message
from .shared.stamps import Stamp

if TYPE_CHECKING:
    from .shared.transcripts import LineFile


class ErasedRelatives(NamedTuple):
    """A session's file may hold a copy of an erased one. A copied entry is to be left out, unless it is still held."""

    last_active: int
    """When the latest of them was last written, or 0 if that is not known."""
    still_held: Container[str]
    """The identities of the entries that the session itself, and its other relatives, have in the store."""
    is_origin_alone: bool
    """Whether the session's origin was erased, and no other fork of that."""


class ReadChange(Change):
    """A change that comes with what its new entries say, which saves the import from parsing them again."""

    messages: Sequence[Message] = ()


class Job(Protocol):
    """One import into one store."""

    problems: list[str]
    memory: MutableMapping[Any, Any]
    """What a watcher keeps from one import to the next. Anything in it may be forgotten."""
    is_following: bool
    """Whether a watcher has imported all of this before, so that only what was added since has to be read."""

    def key(self, source: str, usual_project: str, session_id: str) -> Key:
        """Where a session goes: where the store already has it, else in this project."""

    def is_unchanged(self, stamp: Stamp) -> bool:
        """Whether an earlier import has taken the source just as it is now."""

    def add(self, where: object, key: Key, source: str, plan: Plan, size: int) -> None:
        """Queue a write of about `size` bytes. `where` names its origin in any problem."""

    def redact(self, key: Key, source: str, records: Sequence[Record]) -> None:
        """Call this before adding records that redact stored entries, so that they reach every copy."""

    def flush(self) -> None:
        """Make the writes that are queued."""

    def count(self, key: Key, records: int) -> None:
        """Put a session in the report."""

    def report_diverged(self, where: object, key: Key) -> None: ...

    def read(self, key: Key) -> AbstractContextManager[View | None]: ...

    def find(self, source: str, session_id: str) -> Key | None:
        """That client's session with this id, in any project within reach. Call `flush` first for one just queued."""

    def was_erased(self, session_id: str) -> bool: ...

    def was_any_erased(self) -> bool: ...

    def passes_over(self, source: str, key: Key) -> bool:
        """Whether the session was erased, so that its files need not be read. It is then in the report."""

    def erased_relatives(self, key: Key, info: Info) -> ErasedRelatives | None:
        """Ask before adding a session that has an `origin` or `roots`. None if it has no erased relative."""

    def take(self, path: Path) -> None:
        """Import another file now, unless this import already has."""


class Listed(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def etag(self) -> str: ...


class Bucket(Protocol):
    """A prefix in S3 to import from."""

    url: str

    def folders(self, prefix: str) -> list[str]: ...

    def objects(self, prefix: str) -> Sequence[Listed]: ...

    def get_many(self, names: Sequence[str]) -> list[bytes | None]: ...


class Importer:
    """One client's part in one import. Each path is offered to each importer in turn. None changes its source."""

    reads = ""
    """What it takes, for the error that a file is no client's."""
    is_last_resort = False
    """Whether its files have no header, so that it can only guess. It is offered a file of lines after the others."""

    def __init__(self, job: Job, given: Path) -> None:
        self.job = job
        self.given = given
        """The file or folder that the user named."""

    @staticmethod
    def usual_places() -> list[Path]:
        """Where the client may keep its sessions on this machine. They need not exist."""
        return []

    @staticmethod
    def read_with(path: Path) -> list[Path]:
        """The files and folders that a watcher is to import again when this file changes, besides itself."""
        return []

    @staticmethod
    def companions(path: Path) -> list[Path]:
        """The folders that go with a file that the user named."""
        return []

    def survey(self, folder: Path, subfolders: list[str], files: list[str]) -> list[Path]:
        """Look at a folder before anything is imported. Returns the paths to take ahead of its files.

        As with `os.walk`, a name that is removed from either list is passed over.
        """
        return []

    def take(self, path: Path) -> bool:
        """Import a file or a folder if it is this client's, and say whether it is."""
        return False

    def stamp(self, path: Path, stamp: Stamp) -> Stamp:
        """A file of JSON lines has this stamp. Add to it whatever else is imported along with the file."""
        return stamp

    def take_lines(self, file: "LineFile") -> bool:
        """As `take`, for a file of JSON lines that has changed. Its opening has been read."""
        return False

    def take_bucket(self, bucket: Bucket) -> Iterator[tuple[int, int]]:
        """Import this client's sessions from S3, yielding after each how many are done and how many there are."""
        return iter(())
