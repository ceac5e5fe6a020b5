"""The interface of a backend. `tests/backends/test_contract.py` is its definition."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

from ..errors import ErasedError
from ..log import LOOSE, Grave, Head, Key, Plan, Record, View
from ..reports import Status

Params = Sequence[Any] | Mapping[str, Any]
Mode = Literal["keyword", "semantic", "hybrid"]


def is_erasable(current: Head, meant: Head, idle_since: int | None) -> bool:
    return current.epoch == meant.epoch and (idle_since is None or current.updated_at < idle_since)


class Embedding(Protocol):
    @property
    def name(self) -> str:
        """Vectors are only ever compared with others of the same name."""

    def embed(self, texts: Sequence[str]) -> Sequence[Sequence[float]]: ...


@dataclass(frozen=True)
class Listing:
    """Which sessions to list. They come newest first, ties broken by key."""

    project: str | None = None
    source: str | None = None
    id_prefix: str | None = None
    before: tuple[int, Key] | None = None
    limit: int | None = None
    hidden: bool = False
    """Whether to include each project's session of loose values, and cleared sessions."""

    def admits(self, head: Head) -> bool:
        return (
            (self.hidden or not (head.key.session_id == LOOSE or head.info.cleared))
            and self.project in (None, head.key.project)
            and self.source in (None, head.info.source)
            and head.key.session_id.startswith(self.id_prefix or "")
            and (self.before is None or (head.updated_at, head.key) < self.before)
        )

    def page(self, heads: Iterable[Head]) -> list[Head]:
        return sorted(filter(self.admits, heads), key=lambda h: (h.updated_at, h.key), reverse=True)[: self.limit]


@dataclass(frozen=True)
class Search:
    text: str
    limit: int
    mode: Mode = "keyword"
    project: str | None = None
    session_id: str | None = None
    source: str | None = None
    role: str | None = None
    since: int | None = None
    until: int | None = None
    tools: bool = False
    neighbours: bool = True
    values: bool = False
    """Look in `Storage` values instead of messages."""
    embedding: Callable[[], Embedding] | None = None
    """Loads the model. Only a backend that embeds for itself calls it, and never for a keyword search."""


class Found(NamedTuple):
    head: Head
    record: Record
    score: float


class Backend(ABC):
    """Keeps logs, and an index of them. Synchronous, and safe across threads and `fork`."""

    url: str
    """Where the store is, without credentials."""

    can_purge = True

    @property
    def identity(self) -> str:
        """Equal for two handles on the same store."""
        return self.url

    @abstractmethod
    def read(self, key: Key) -> AbstractContextManager[View | None]:
        """The session with every acknowledged write. A failure raises; None means that there is no session."""

    def read_many(self, keys: Sequence[Key]) -> Iterator[View | None]:
        """Each session in turn, from the storage and never from memory, in as few round trips as the backend can."""
        for key in keys:
            with self.read(key) as view:
                yield view

    @abstractmethod
    def write(self, key: Key, plan: Plan) -> Head | None:
        """Durably apply what `plan` decides, with no other write between what it saw and its own."""

    def write_many(self, writes: Sequence[tuple[Key, Plan]]) -> list[Head | ErasedError | None]:
        """`write` for many sessions, in as few round trips as the backend can."""
        outcomes: list[Head | ErasedError | None] = []
        for key, plan in writes:
            try:
                outcomes.append(self.write(key, plan))
            except ErasedError as error:
                outcomes.append(error)
        return outcomes

    @abstractmethod
    def heads(self, listing: Listing) -> list[Head]: ...

    def find(self, session_id: str) -> list[Key]:
        """The sessions with this id, in every project."""
        return [head.key for head in self.heads(Listing(id_prefix=session_id)) if head.key.session_id == session_id]

    @abstractmethod
    def versions(self, project: str | None) -> dict[Key, tuple[int, int]]:
        """The epoch and version of every log, hidden ones too. Unlike a listing, this never lags."""

    @abstractmethod
    def erase(self, heads: Sequence[Head], final: bool, idle_since: int | None = None) -> list[Head]:
        """Replace these sessions by graves, in order, sparing any that was written at or after `idle_since`.

        It returns those that it erased, once none of their bytes are left.
        """

    @abstractmethod
    def graves(self, project: str | None) -> list[Grave]: ...

    @abstractmethod
    def add_graves(self, graves: Sequence[Grave]) -> None:
        """Take on another store's graves, for sessions that this one does not hold."""

    @abstractmethod
    def recover(self, project: str | None) -> None:
        """Finish whatever a killed process left half done."""

    @abstractmethod
    def search(self, search: Search) -> list[Found]:
        """The best matches, best first."""

    @abstractmethod
    def sql(self, query: str, params: Params, project: str | None, timeout: float) -> list[dict[str, Any]]: ...

    @abstractmethod
    def status(self, project: str | None, check: bool) -> Status: ...

    @abstractmethod
    def release(self) -> None:
        """Finish pending work and drop connections. The backend reconnects if it is used again."""

    def is_stale(self) -> bool:
        """Whether opening the same URL now would reach something else."""
        return False
