"""Writing, listing and erasing logs in a SQLite file."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import apsw

from ...errors import DamagedError, ErasedError, PondError
from ...log import Change, Head, Key, Plan, Tombstone, View, codec
from ...log.codec import to_bytes, to_text
from ...search.index import Found, Search
from ..base import Erasing, Listing, Params, Status, Task, is_erasable
from ..columns import AFTER_ANY_TEXT, head_from, listed
from . import changes, holds, pieces, replacing, space, verifying, writing
from .database import Database
from .index.searching import Index
from .purging import Purger
from .rows import (
    HEAD_COLUMNS,
    LockedView,
    LongPlanError,
    SqliteView,
    in_project,
)
from .schema import TICK_BITS

_Result = TypeVar("_Result")

_TRIES_WITHOUT_LOCK = (False, False, True, True, True)
"""Whether each holds its session. Only an erasure, or a write that was already under way, defeats one that does."""
_BODY_BYTES = "length(body) + (SELECT total(length(body)) FROM records AS piece WHERE piece.log = records.pieces)"


class _TooLong(NamedTuple):
    """A write that was not made, since it would have held the lock for too long, or its session is held."""

    planned: tuple[SqliteView | None, Change] | None = None


class SqliteStore(Erasing):
    is_local = True

    def __init__(self, path: Path, *, fsync: bool = True, create: bool = True) -> None:
        self.url = str(path)
        self.database = Database(path, fsync=fsync, create=create)
        space.upgrade(self.database)
        self._index = Index(self.database)
        self._purger = Purger(self.database, self._index.upkeep)
        self._pieces = pieces.Pieces(self.database, self._purger)
        self._planning: int | None = None
        """The thread whose plan holds the lock, and can still be run without it."""

    @contextmanager
    def read(self, key: Key) -> Iterator[View | None]:
        with self.database.reading() as connection:
            yield SqliteView.find(connection, key)

    def write(self, key: Key, plan: Plan) -> Head | None:
        with self.database.writing() as connection:
            outcome = self._write(connection, key, plan)
        if isinstance(outcome, _TooLong):
            outcome = self._write_aside(key, plan, outcome)
        self._purger.try_now()
        return outcome

    def before_working_on(self, size: int) -> None:
        if size > LockedView.most_bytes and self._planning == threading.get_ident():
            raise LongPlanError

    def write_many(self, writes: Sequence[tuple[Key, Plan]]) -> list[Head | ErasedError | None]:
        """Many share a transaction, but not so many that other writers wait long."""
        writes, outcomes = self._planned_ahead(writes), list[Head | ErasedError | None]()
        while len(outcomes) < len(writes):
            with self.database.writing() as connection:
                for key, plan in writes[len(outcomes) :]:
                    outcome = _or_erased(self._write, connection, key, plan)
                    if isinstance(outcome, _TooLong):
                        break
                    outcomes.append(outcome)
                    if self.database.has_written_enough():
                        break
            if isinstance(outcome, _TooLong):
                outcomes.append(_or_erased(self._write_aside, key, plan, outcome))
            if len(outcomes) < len(writes):
                self.database.give_way()
        self.database.keep_wal_short()
        self._purger.try_now()
        return outcomes

    def heads(self, listing: Listing) -> list[Head]:
        return listed(listing, self._newest)

    def _newest(self, listing: Listing, before: tuple[int, Key] | None) -> list[Head]:
        """In order of time, until there are enough that do not sink."""
        # SQLite uses no index for a column written as `+column`, which steers it to the better one.
        conditions, params = ["true" if listing.hidden else "+name > x''"], list[Any]()
        if listing.project is not None:
            conditions.append("+project = ?" if listing.id_prefix else "project = ?")
            params.append(to_bytes(listing.project))
        if listing.source is not None:
            conditions.append("source = ?")
            params.append(codec.well_formed(listing.source))
        if listing.id_prefix:
            conditions[0] = "name >= ? AND name < ?"
            params[:0] = [to_bytes(listing.id_prefix), to_bytes(listing.id_prefix) + AFTER_ANY_TEXT]
        if listing.since is not None:
            conditions.append("tick >= ?")
            params.append(listing.since >> TICK_BITS)
        if before:
            conditions.append("tick <= ? AND (updated_at, project, name) < (?, ?, ?)")
            params += [before[0] >> TICK_BITS, before[0], *map(to_bytes, before[1])]
        found, wanted = list[Head](), -1 if listing.limit is None else listing.limit
        with self.database.reading() as connection:
            rows = connection.execute(
                f"SELECT {HEAD_COLUMNS} FROM logs WHERE {' AND '.join(conditions)} "
                "ORDER BY tick DESC, updated_at DESC, project DESC, name DESC",
                params,
            )
            while wanted and (row := next(rows, None)):
                if listing.admits(head := head_from(*row)):
                    found.append(head)
                    wanted -= not listing.sinks(head)
            rows.close(force=True)
        return found

    def find(self, session_id: str) -> list[Key]:
        with self.database.reading() as connection:
            rows = connection.execute("SELECT project FROM logs WHERE name = ?", (to_bytes(session_id),))
            return [Key(to_text(project), session_id) for (project,) in rows]

    def versions(self, project: str | None) -> dict[Key, tuple[int, int]]:
        scope, params = in_project(project)
        with self.database.reading() as connection:
            rows = connection.execute(f"SELECT project, name, epoch, version FROM logs WHERE {scope}", params)
            return {Key(to_text(owner), to_text(name)): (epoch, version) for owner, name, epoch, version in rows}

    def erase(self, heads: Sequence[Head], final: bool, idle_since: int | None = None) -> list[Head]:
        waiting, erased = deque(heads), []
        with self._purger.claiming():
            while waiting:
                with self.database.writing() as connection:
                    while waiting:
                        head = waiting.popleft()
                        view = SqliteView.find(connection, head.key)
                        if view and is_erasable(view.head, head, idle_since):
                            self._drop(connection, view, claimed=True)
                            self.add_tombstones(head.tombstones(final))
                            erased.append(head)
                        if self.database.has_written_enough():
                            break
                self.database.give_way()
            self.recover(None)
        return erased

    def drop(self, key: Key) -> None:
        """Delete a session without leaving a tombstone. Its bytes are gone after `recover`."""
        with self.database.writing() as connection:
            if view := SqliteView.find(connection, key):
                self._drop(connection, view, claimed=False)

    def tombstones(self, project: str | None) -> list[Tombstone]:
        with self.database.reading() as connection:
            if project is None:
                rows = connection.execute("SELECT * FROM tombstones")
            else:
                rows = connection.execute("SELECT * FROM tombstones WHERE project = ?", (codec.digest(project),))
            return [Tombstone(*row) for row in rows]

    def add_tombstones(self, tombstones: Sequence[Tombstone]) -> None:
        with self.database.writing() as connection:
            connection.executemany("INSERT OR IGNORE INTO tombstones VALUES (?, ?, ?, ?)", tombstones)

    def tasks(self, project: str | None) -> list[Task]:
        with self.database.reading() as connection:
            query = "SELECT * FROM tasks WHERE ?1 IS NULL OR project = ?1 ORDER BY rowid"
            return [Task(*row) for row in connection.execute(query, (project and codec.digest(project),))]

    def add_task(self, task: Task) -> None:
        with self.database.writing() as connection:
            connection.execute("INSERT INTO tasks VALUES (?, ?, ?)", task)

    def remove_task(self, task: Task) -> None:
        with self.database.writing() as connection:
            connection.execute("DELETE FROM tasks WHERE name = ?", (task.name,))
            self._purger.order(connection, None)
        self._purger.try_now()

    def recover(self, project: str | None) -> None:
        self._purger.finish()

    def indexing_meanwhile(self, project: str | None) -> AbstractContextManager[Callable[[int], None]]:
        from .index.workers import indexing_meanwhile

        return indexing_meanwhile(self.database.path, self._index.upkeep, project)

    def purge_superseded(self, project: str | None) -> None:
        scope, params = in_project(project)
        with self.database.reading() as connection:
            logs = [log for (log,) in connection.execute(f"SELECT id FROM logs WHERE {scope}", params)]
        self._index.upkeep.forget(logs)
        with self.database.writing() as connection:
            self._purger.order(connection, None)
        self._purger.finish()

    def search(self, search: Search) -> list[Found]:
        return self._index.upkeep.healing(lambda: self._index.search(search))

    def sql(self, query: str, params: Params, project: str | None, timeout: float) -> list[dict[str, Any]]:
        return self._index.upkeep.healing(lambda: self._index.sql(query, params, project, timeout))

    def status(self, project: str | None, check: bool) -> Status:
        status = Status(self.url, 0, 0, None, 0, 0)
        if check:
            status.problems = verifying.problems_in(self.database, project)
            status.repairs = [] if status.problems else self._index.upkeep.repair(project)
        scope, params = in_project(project)
        index_size = self._index.upkeep.size()
        with self.database.reading() as connection:
            status.sessions = connection.execute(f"SELECT count(*) FROM logs WHERE +name > x'' AND {scope}", params).get
            status.unfinished_erasures = connection.execute("SELECT count(*) FROM purges").get
            status.bytes = self.database.size() + index_size
            if project is not None:
                query = f"SELECT total({_BODY_BYTES}) FROM logs JOIN records ON log = logs.id WHERE {scope}"
                status.bytes = int(connection.execute(query, params).get)
        try:
            status.index_lag, status.messages, damage = self._index.upkeep.healing(lambda: self._index.counts(project))
            status.problems = list(dict.fromkeys(status.problems + damage))
        except DamagedError:
            if not status.problems:
                raise
        return status

    def release(self) -> None:
        try:
            if self._purger.is_due:
                self._purger.finish()
        finally:
            self.disconnect()

    def disconnect(self) -> None:
        self._index.upkeep.release()
        self.database.release()

    def is_stale(self) -> bool:
        return self.database.is_replaced()

    def _planned_ahead(self, writes: Sequence[tuple[Key, Plan]]) -> list[tuple[Key, Plan]]:
        """The plan for a session that does not exist reads nothing, so it need not hold the lock."""
        with self.database.reading() as connection:
            new = {key for key, _ in writes if SqliteView.find(connection, key) is None}
        planned = []
        for key, plan in writes:
            planned.append((key, _with_creation_ready(plan) if key in new else plan))
            new.discard(key)
        return planned

    def _write(self, connection: apsw.Connection, key: Key, plan: Plan) -> Head | _TooLong | None:
        view, self._planning = LockedView.find(connection, key), threading.get_ident()
        try:
            change = plan(view)
        except LongPlanError:
            return _TooLong()
        finally:
            self._planning = None
        if change and view and view.is_held:
            return _TooLong()
        if change and _takes_steps(view, change):
            return _TooLong((view, change))
        return self._apply(connection, key, view, change)

    def _write_aside(self, key: Key, plan: Plan, too_long: _TooLong) -> Head | None:
        """Plan without the lock, and write in steps. A session that keeps changing meanwhile is held still."""
        with self._pieces.for_one_write():
            for is_held in () if self.database.in_write() else _TRIES_WITHOUT_LOCK:
                holds.wait_until_free(self.database, key)
                with holds.holding(self.database, self._purger, key) if is_held else nullcontext():
                    outcome = self._try_aside(key, plan, too_long)
                if not isinstance(outcome, _TooLong):
                    return outcome
                too_long = outcome
            with self.database.writing() as connection:
                return self._apply(connection, key, *_planned(connection, key, plan))

    def _try_aside(self, key: Key, plan: Plan, too_long: _TooLong) -> Head | _TooLong | None:
        with self.database.reading() as connection:
            view, change = too_long.planned or _planned(connection, key, plan)
            if change is None:
                return view.head if view else None
            replaces = replacing.is_needed(view and SqliteView(connection, view.log, view.head), change)
        if not self._pieces.write_ahead(view, change.records):
            return _TooLong()
        if replaces:
            return replacing.write(self.database, self._purger, self._pieces, key, view, change) or _TooLong()
        with self.database.writing() as connection:
            is_current = replacing.is_unchanged(key, view, connection)
            return self._apply(connection, key, view, change) if is_current else _TooLong()

    def _apply(
        self, connection: apsw.Connection, key: Key, view: SqliteView | None, change: Change | None
    ) -> Head | None:
        before = view.head if view else None
        if change is None:
            return before
        head = change.applied_to(key, before)
        log = writing.apply(connection, self._pieces, view, head, change)
        if change.purge:
            self._purger.order(connection, log)
        return head

    def _drop(self, connection: apsw.Connection, view: SqliteView, claimed: bool) -> None:
        """Without its log, no record is in sight. The purge deletes those."""
        changes.before_deleting(connection)
        connection.execute("DELETE FROM logs WHERE id = ?", (view.log,))
        self._purger.order(connection, view.log, claimed)


def _takes_steps(view: SqliteView | None, change: Change) -> bool:
    records = change.records
    if len(records) == 1 and records[0].body and not change.purge and not pieces.is_large(records[0]):
        # The usual append.
        return False
    return any(map(pieces.is_large, records)) or replacing.is_needed(view, change)


def _planned(connection: apsw.Connection, key: Key, plan: Plan) -> tuple[SqliteView | None, Change | None]:
    view = SqliteView.find(connection, key)
    return view, plan(view)


def _with_creation_ready(plan: Plan) -> Plan:
    try:
        creation = plan(None)
    except PondError:
        return plan
    return lambda view: creation if view is None else plan(view)


def _or_erased(write: Callable[..., _Result], *arguments: Any) -> _Result | ErasedError:
    try:
        return write(*arguments)
    except ErasedError as error:
        return error
