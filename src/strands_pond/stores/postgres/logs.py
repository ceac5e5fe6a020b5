"""Reading and writing sessions.

A plan first runs on what this process last knew of its session, and holds no lock. So an append is one round trip, and
no writer waits for another's plan. Only a writer that keeps losing the race locks the session's row.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any

from cachetools import LRUCache

from ...errors import ErasedError, PondError, UnavailableError
from ...log import Head, Key, Plan, View
from ...log.limits import MIB
from ...system import forks
from . import loading, reading, writing
from .connection import READING, WRITING, Connection, RacedError, Row, as_array
from .database import Database
from .reading import Absent, Known, PostgresView
from .writing import STEP_BYTES, Write

_MEMORY_BYTES = 64 * MIB
_MOST_TURNS = 4096
_TRIES_WITHOUT_LOCK = 3
_WRITTEN_TOGETHER = 200

_EVER_USED = """
    SELECT session FROM unnest($1::text[], $2::text[]) AS wanted(project, session)
    WHERE EXISTS (SELECT FROM pond.logs WHERE key = session::uuid OFFSET 0) OR EXISTS (
        SELECT FROM pond.tombstones AS t WHERE (t.project, t.session) = (wanted.project, wanted.session) OFFSET 0)
"""

_State = Known | Absent


class _MovedError(Exception):
    """The session has been written since the plan's view of it was taken."""


class Logs(forks.Watcher):
    def __init__(self, database: Database, fsync: bool, purge: Callable[[str], None]) -> None:
        """`purge` carries out a project's orders to purge."""
        self._database, self._fsync, self._purge = database, fsync, purge
        self.after_fork_in_child()
        forks.watch(self)

    def after_fork_in_child(self) -> None:
        self._lock = threading.Lock()
        self._turn_at = lru_cache(_MOST_TURNS)(lambda key: threading.RLock())
        """A session's threads take turns only to spare the server a race, so a lock may be forgotten at any time."""
        self._memory: LRUCache[Key, _State] = LRUCache(_MEMORY_BYTES, _size_of)

    @contextmanager
    def read(self, key: Key) -> Iterator[View | None]:
        with self._database.connection() as connection:
            state = reading.opened(connection.script(READING, *reading.opening(key)))
            with self._lock:
                if not _is_later(self._memory.get(key), state):
                    self._memory[key] = state
            yield PostgresView(state, connection.ask) if isinstance(state, Known) else None

    def read_many(self, keys: Sequence[Key]) -> Iterator[View | None]:
        for key, whole in loading.small_sessions(self._database, keys):
            if whole:
                yield PostgresView(whole, self._asking_as_of(whole)) if isinstance(whole, Known) else None
            else:
                with self.read(key) as view:
                    yield view

    def write(self, key: Key, plan: Plan) -> Head | None:
        with self._turn_at(key):
            made = self._write_until_first(key, plan)
        if not isinstance(made, Write):
            return made.head if isinstance(made, Known) else None
        if made.purges:
            self._purge(key.project)
        return made.head

    def write_many(self, writes: Sequence[tuple[Key, Plan]]) -> list[Head | ErasedError | None]:
        """New sessions, which most of an import's or a copy's are, share round trips and commits."""
        outcomes: list[Head | ErasedError | None] = []
        for start in range(0, len(writes), _WRITTEN_TOGETHER):
            group = writes[start : start + _WRITTEN_TOGETHER]
            created = self._create(group) if len(group) > 1 else {}
            for key, plan in group:
                try:
                    outcomes.append(created.pop(key) if key in created else self.write(key, plan))
                except ErasedError as error:
                    outcomes.append(error)
        return outcomes

    def forget(self, key: Key) -> None:
        self._remember(key, None)

    def _write_until_first(self, key: Key, plan: Plan) -> Write | _State:
        """The write that was made; or if the plan wanted none, what it saw."""
        with self._lock:
            remembered = self._memory.get(key)
        for _ in range(_TRIES_WITHOUT_LOCK):
            with suppress(_MovedError, RacedError):
                return self._write_unlocked(key, plan, remembered)
            remembered = None
        while True:
            # There is no row to lock while the session does not exist.
            with suppress(_MovedError, RacedError):
                return self._write_locked(key, plan)

    def _write_unlocked(self, key: Key, plan: Plan, remembered: _State | None) -> Write | _State:
        """Only a write checks what was remembered. So a plan that raises, or changes nothing, is run again."""
        state = remembered or self._look_up(key)
        try:
            write = self._planned(key, plan, state, None)
        except Exception as error:
            if remembered and not isinstance(error, UnavailableError):
                raise _MovedError from None
            raise
        if write is None:
            if remembered:
                raise _MovedError
            return state
        with self._database.connection() as connection:
            if is_large := write.size > STEP_BYTES:
                connection.script(WRITING)
            self._commit(connection, write, is_in_transaction=is_large)
        return write

    def _write_locked(self, key: Key, plan: Plan) -> Write | _State:
        with self._database.connection() as connection:
            state = reading.opened(connection.script(WRITING, *reading.opening(key, lock="FOR UPDATE")))
            if write := self._planned(key, plan, state, connection.ask):
                self._commit(connection, write, is_in_transaction=True)
        return write or state

    def _planned(self, key: Key, plan: Plan, state: _State, ask: reading.Ask | None) -> Write | None:
        before = PostgresView(state, ask or self._asking_as_of(state)) if isinstance(state, Known) else state
        change = plan(None if isinstance(before, Absent) else before)
        return Write(key, before, change, self._fsync) if change else None

    def _commit(self, connection: Connection, write: Write, is_in_transaction: bool) -> None:
        key = write.head.key
        try:
            if (log := writing.send(connection, write)) is None:
                raise _MovedError
            if is_in_transaction:
                connection.script("COMMIT")
        except UnavailableError:
            if not (connection.broken and self._was_made(write)):
                raise
            self.forget(key)
        else:
            self._remember(key, write.known_after(log))

    def _was_made(self, write: Write) -> bool:
        """After a lost answer, the log's token tells. The lock waits for a commit that is still under way."""
        with suppress(PondError):
            rows = self._database.ask("SELECT token FROM pond.logs WHERE key = $1 FOR SHARE", write.head.key.digests[1])
            return rows == [(write.token,)]
        return False

    def _create(self, writes: Sequence[tuple[Key, Plan]]) -> dict[Key, Head | None]:
        """Make the first write of each session whose id is new. Whatever is left out is still to be done."""
        first: dict[str, tuple[Key, Plan]] = {}
        for key, plan in writes:
            first.setdefault(key.digests[1], (key, plan))
        projects = [key.digests[0] for key, _ in first.values()]
        for (digest,) in self._database.ask(_EVER_USED, as_array(projects), as_array(first)):
            del first[digest]
        created, batch = dict[Key, Head | None](), list[Write]()
        for key, plan in first.values():
            with suppress(PondError):
                if (write := self._planned(key, plan, Absent(()), None)) is None:
                    created[key] = None
                elif write.size <= STEP_BYTES:
                    batch.append(write)
            if sum(write.size for write in batch) > STEP_BYTES:
                created |= self._send_many(batch)
                batch = []
        return created | self._send_many(batch)

    def _send_many(self, writes: list[Write]) -> dict[Key, Head | None]:
        with suppress(RacedError), self._database.connection() as connection:
            logs = writing.send_many(connection, writes) if writes else []
            return {write.head.key: write.head for write, log in zip(writes, logs, strict=True) if log}
        return {}

    def _look_up(self, key: Key) -> _State:
        with self._database.connection() as connection:
            state = reading.opened(connection.script(READING, *reading.opening(key), "COMMIT"))
        self._remember(key, state)
        return state

    def _asking_as_of(self, known: Known) -> reading.Ask:
        def ask(statement: str, *params: Any) -> list[Row]:
            rows = self._database.ask(
                f"SELECT asked.* FROM pond.logs LEFT JOIN ({statement}) AS asked ON true "
                f"WHERE logs.id = $1 AND logs.token = {known.token}",
                *params,
            )
            if not rows:
                raise _MovedError
            return [] if rows[0][0] is None else rows

        return ask

    def _remember(self, key: Key, state: _State | None) -> None:
        with self._lock:
            if state is None:
                self._memory.pop(key, None)
            else:
                self._memory[key] = state


def _is_later(one: _State | None, other: _State) -> bool:
    if isinstance(one, Known) and isinstance(other, Known):
        return one.log == other.log and one.head.version > other.head.version
    return False


def _size_of(state: _State) -> int:
    return min(4096 + (state.size if isinstance(state, Known) else 0), _MEMORY_BYTES)
