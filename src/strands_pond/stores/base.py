"""The interface of a store. `tests/stores/test_contract.py` is its definition."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..errors import ErasedError
from ..log import LOOSE, Head, Key, Plan, Tombstone, View, clock
from ..search.index import Found, Search
from . import tokens
from .tokens import TokenCount

Params = Sequence[Any] | Mapping[str, Any]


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
    for_people: bool = False
    """Whether to leave out subagents, and put the sessions in which nothing was said after all the others."""
    before_is_silent: bool = False
    """Whether `before` is one of those."""
    since: int | None = None
    waiting: bool | None = None
    """Whether to list only the sessions that have an open interrupt, or only those that have none."""

    def admits(self, head: Head) -> bool:
        info = head.info
        return (
            (self.hidden or not (head.key.session_id == LOOSE or info.cleared))
            and not (self.for_people and info.subagent and (info.parent or info.silent))
            and self.project in (None, head.key.project)
            and (self.since is None or head.updated_at >= self.since)
            and self.source in (None, info.source)
            and self.waiting in (None, bool(info.interrupts))
            and (not self.id_prefix or head.key.session_id.startswith(self.id_prefix))
            and (self.before is None or self._rank(head) < (not self.before_is_silent, *self.before))
        )

    def sinks(self, head: Head) -> bool:
        return self.for_people and head.info.silent

    def page(self, heads: Iterable[Head]) -> list[Head]:
        return sorted(filter(self.admits, heads), key=self._rank, reverse=True)[: self.limit]

    def _rank(self, head: Head) -> tuple[bool, int, Key]:
        return not self.sinks(head), head.updated_at, head.key


@dataclass
class Status:
    url: str
    sessions: int
    messages: int
    bytes: int | None
    index_lag: int
    """Records that were waiting to be indexed."""
    unfinished_erasures: int
    problems: list[str] = field(default_factory=list)
    repairs: list[str] = field(default_factory=list)


class Task(NamedTuple):
    """Work on several sessions that has to be finished, even if its process is killed. The body is the caller's."""

    project_digest: str
    name: str
    body: bytes


class Store(ABC):
    """Keeps logs, and searches them. Synchronous, and safe across threads and `fork`."""

    url: str
    """Where the store is, without credentials."""

    is_local = False
    """Whether reading it costs next to nothing, so that unfinished work is looked for whenever it is opened."""

    notes_children = True
    """Whether a head names all its session's children. It cannot where another program imports sessions too."""

    @property
    def identity(self) -> str:
        """Equal for two handles on the same store."""
        return self.url

    @abstractmethod
    def read(self, key: Key) -> AbstractContextManager[View | None]:
        """The session with every acknowledged write. A failure raises; None means that there is no session."""

    def read_ahead(self, key: Key, wanted: Callable[[View], object]) -> AbstractContextManager[View | None]:
        """`read`, for a caller that will go on to read what `wanted` does. A store may fetch that meanwhile."""
        return self.read(key)

    def read_again(self, key: Key) -> AbstractContextManager[View | None]:
        """The session as this handle has just read it, or as it is now."""
        return self.read(key)

    def read_many(self, keys: Sequence[Key]) -> Iterator[View | None]:
        """Each session in turn, from the storage and never from memory, in as few round trips as the store can."""
        for key in keys:
            with self.read(key) as view:
                yield view

    def read_with_leftovers(self, keys: Sequence[Key]) -> Iterator[tuple[View | None, Collection[bytes]]]:
        """`read_many`, each with the stored bytes that have what was superseded, until a write orders a purge."""
        return ((view, ()) for view in self.read_many(keys))

    @abstractmethod
    def write(self, key: Key, plan: Plan) -> Head | None:
        """Durably apply what `plan` decides, with no other write between what it saw and its own."""

    def before_working_on(self, size: int) -> None:  # noqa: B027 - most stores hold no lock that others need
        """For a plan that is about to do work like parsing this many bytes. It may be stopped here, and run again."""

    def write_many(self, writes: Sequence[tuple[Key, Plan]]) -> list[Head | ErasedError | None]:
        """`write` for many sessions, in as few round trips as the store can."""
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

    def tombstones(self, project: str | None) -> list[Tombstone]:
        """What erasures have left. Only an `Erasing` store has any."""
        return []

    def tasks(self, project: str | None) -> list[Task]:
        """Those that were added and not removed. Only an `Erasing` store keeps any."""
        return []

    def expire_cache(self, project: str | None) -> None:  # noqa: B027 - most stores keep nothing on this machine
        """Drop local copies that may have been erased meanwhile. Every use calls this, so it must be cheap."""

    def indexing_meanwhile(self, project: str | None) -> AbstractContextManager[Callable[[int], None]]:
        """Surrounds an import, which tells it of the bytes that it is about to write. A store may index them."""
        return nullcontext(lambda size: None)

    def recover(self, project: str | None) -> None:  # noqa: B027 - a store whose every write is one step has none
        """Finish whatever a killed process left half done."""

    def purge_superseded(self, project: str | None) -> None:  # noqa: B027 - a store that cannot erase cannot do this
        """Take what was superseded out of the index, and out of whatever else all sessions share."""

    @abstractmethod
    def search(self, search: Search) -> list[Found]:
        """The best matches, best first."""

    @abstractmethod
    def sql(self, query: str, params: Params, project: str | None, timeout: float) -> list[dict[str, Any]]: ...

    def token_counts(self, project: str | None, since: int | None, until: int | None) -> Iterator[TokenCount]:
        """Every response's tokens, once."""
        bounds = [None if bound is None else clock.iso(clock.to_datetime(bound)) for bound in (since, until)]
        return (TokenCount(*row.values()) for row in self.sql(tokens.QUERY, bounds, project, timeout=math.inf))

    @abstractmethod
    def status(self, project: str | None, check: bool) -> Status: ...

    @abstractmethod
    def release(self) -> None:
        """Finish pending work and drop connections. The store reconnects if it is used again."""

    def is_stale(self) -> bool:
        """Whether opening the same URL now would reach something else."""
        return False


class Erasing(Store):
    """A store that can take bytes back: those of a session, and those that a change with `purge` supersedes."""

    @abstractmethod
    def erase(self, heads: Sequence[Head], final: bool, idle_since: int | None = None) -> list[Head]:
        """Replace these sessions by tombstones, in order, sparing any that was written at or after `idle_since`.

        It returns those that it erased, once none of their bytes are left.
        """

    @abstractmethod
    def tombstones(self, project: str | None) -> list[Tombstone]: ...

    @abstractmethod
    def add_tombstones(self, tombstones: Sequence[Tombstone]) -> None:
        """Take on another store's tombstones, for sessions that this one does not hold."""

    @abstractmethod
    def add_task(self, task: Task) -> None: ...

    @abstractmethod
    def remove_task(self, task: Task) -> None:
        """Its bytes go as a session's do, by the next `recover` at the latest."""


def is_erasable(current: Head, meant: Head, idle_since: int | None) -> bool:
    return current.epoch == meant.epoch and (idle_since is None or current.updated_at < idle_since)
