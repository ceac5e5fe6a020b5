"""Writing, listing and erasing logs in a SQLite file."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import compress
from pathlib import Path
from typing import Any, TypeVar

import apsw

from ...errors import DamagedError, ErasedError
from ...log import Change, Head, Key, Plan, Tombstone, View, codec
from ...log.codec import to_bytes, to_text
from ...search.index import Found, Search
from ..base import Erasing, Listing, Params, Status, Task, is_erasable
from . import changes, space
from .database import Database
from .index.searching import Index
from .purging import Purger
from .rows import (
    AFTER_ANY_TEXT,
    HEAD_COLUMNS,
    RECORD_COLUMNS,
    Sessions,
    SqliteView,
    checksum_of,
    head_from,
    record_from,
    slot_column,
)
from .schema import TICK_BITS

_NUMBERS = f"""
    SELECT coalesce(?1, {changes.LAST_LOG} + 1),
        iif((SELECT serial FROM logs WHERE id = ?1) = {changes.LAST_SERIAL}, NULL, {changes.LAST_SERIAL} + 1),
        {changes.LAST_RECORD}
    FROM counters
"""
"""For a write to a log, or to a new one: its id, its serial if it needs another, and the last record id in use."""

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class SqliteStore(Erasing):
    is_local = True

    def __init__(self, path: Path, *, fsync: bool = True, create: bool = True) -> None:
        self.url = str(path)
        self.database = Database(path, fsync=fsync, create=create)
        space.drop_inner_index(self.database)
        self._index = Index(self.database)
        self._purger = Purger(self.database, self._index.upkeep)

    @contextmanager
    def read(self, key: Key) -> Iterator[View | None]:
        with self.database.reading() as connection:
            yield SqliteView.find(connection, key)

    def write(self, key: Key, plan: Plan) -> Head | None:
        with self.database.writing() as connection:
            head = self._write(connection, key, plan)
        self._purger.try_now()
        return head

    def write_many(self, writes: Sequence[tuple[Key, Plan]]) -> list[Head | ErasedError | None]:
        write = super().write_many
        outcomes = self.in_turns(writes, lambda one: write([one])[0])
        self._purger.try_now()
        return outcomes

    def in_turns(self, items: Sequence[_Item], work: Callable[[_Item], _Result]) -> list[_Result]:
        """Each item's work is atomic. Many share a transaction, but not so many that other writers wait long."""
        waiting, results = deque(items), []
        while waiting:
            with self.database.writing():
                results.append(work(waiting.popleft()))
                while waiting and not self.database.has_written_enough():
                    results.append(work(waiting.popleft()))
            if waiting:
                self.database.give_way()
        return results

    def heads(self, listing: Listing) -> list[Head]:
        found = self._newest(listing, listing.before)
        # Silent sessions come last whatever their times, so a page that reaches them starts from the newest.
        is_short = listing.limit is None or sum(not listing.sinks(head) for head in found) < listing.limit
        if listing.for_people and listing.before and not listing.before_is_silent and is_short:
            found = self._newest(listing, None)
        return listing.page(found) if listing.for_people else found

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
        scope, params = _scope(project)
        with self.database.reading() as connection:
            rows = connection.execute(f"SELECT project, name, epoch, version FROM logs WHERE {scope}", params)
            return {Key(to_text(owner), to_text(name)): (epoch, version) for owner, name, epoch, version in rows}

    def erase(self, heads: Sequence[Head], final: bool, idle_since: int | None = None) -> list[Head]:
        def hide(head: Head) -> bool:
            with self.database.writing() as connection:
                view = SqliteView.find(connection, head.key)
                if view is None or not is_erasable(view.head, head, idle_since):
                    return False
                self._drop(connection, view, claimed=True)
                self.add_tombstones(head.tombstones(final))
                return True

        with self._purger.claiming():
            erased = list(compress(heads, self.in_turns(heads, hide)))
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

    def search(self, search: Search) -> list[Found]:
        return self._index.search(search)

    def sql(self, query: str, params: Params, project: str | None, timeout: float) -> list[dict[str, Any]]:
        return self._index.sql(query, params, project, timeout)

    def status(self, project: str | None, check: bool) -> Status:
        status = Status(self.url, 0, 0, None, 0, 0)
        if check:
            status.problems = self._verify(project)
            status.repairs = [] if status.problems else self._index.upkeep.repair(project)
        scope, params = _scope(project)
        index_size = self._index.upkeep.size()
        with self.database.reading() as connection:
            status.sessions = connection.execute(f"SELECT count(*) FROM logs WHERE +name > x'' AND {scope}", params).get
            status.unfinished_erasures = connection.execute("SELECT count(*) FROM purges").get
            status.bytes = self.database.size() + index_size
            if project is not None:
                status.bytes = connection.execute(
                    f"SELECT coalesce(sum(length(body)), 0) FROM logs JOIN records ON log = logs.id WHERE {scope}",
                    params,
                ).get
        try:
            status.index_lag, status.messages, damage = self._index.counts(project)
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

    def _write(self, connection: apsw.Connection, key: Key, plan: Plan) -> Head | None:
        view = SqliteView.find(connection, key)
        before = view.head if view else None
        change = plan(view)
        if change is None:
            return before
        head = change.applied_to(key, before)
        log, serial, last_record = connection.execute(_NUMBERS, (view and view.log,)).get
        if view:
            self._update_log(connection, view, head, change, serial)
        else:
            self._create_log(connection, head, change, log, serial)
        self._put_records(connection, log, before.version if before else 0, change, last_record)
        if change.purge:
            self._purger.order(connection, log)
        return head

    def _drop(self, connection: apsw.Connection, view: SqliteView, claimed: bool) -> None:
        """Without its log, no record is in sight. The purge deletes those."""
        changes.before_deleting(connection)
        connection.execute("DELETE FROM logs WHERE id = ?", (view.log,))
        self._purger.order(connection, view.log, claimed)

    @staticmethod
    def _create_log(connection: apsw.Connection, head: Head, change: Change, log: int, serial: int) -> None:
        tombstones = connection.execute("SELECT * FROM tombstones WHERE project = ? AND session = ?", head.key.digests)
        change.check_against(head.key, [Tombstone(*row) for row in tombstones])
        numbers = (head.epoch, head.version, head.updated_at, head.updated_at >> TICK_BITS)
        connection.execute(
            "INSERT INTO logs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0)",
            (log, *map(to_bytes, head.key), head.info.source, *numbers, head.info.encode(), serial),
        )

    @staticmethod
    def _update_log(
        connection: apsw.Connection, view: SqliteView, head: Head, change: Change, serial: int | None
    ) -> None:
        connection.execute(
            "UPDATE logs SET version = ?, updated_at = ?, info = coalesce(?, info) WHERE id = ?",
            (head.version, head.updated_at, change.info.encode() if change.info else None, view.log),
        )
        if (tick := head.updated_at >> TICK_BITS) != view.head.updated_at >> TICK_BITS:
            connection.execute("UPDATE logs SET tick = ? WHERE id = ?", (tick, view.log))
        if serial:
            connection.execute("UPDATE logs SET serial = ? WHERE id = ?", (serial, view.log))

    @staticmethod
    def _put_records(connection: apsw.Connection, log: int, version: int, change: Change, last_record: int) -> None:
        insert = "INSERT INTO records VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
        for number, record in enumerate(change.records, 1):
            # A replacement gets a new id too, which is how the index comes to see it.
            record_id, seq = last_record + number, version + number
            place = (log, to_bytes(record.stream), slot_column(record.slot))
            content = (record.marks, checksum_of(record.body), record.body)
            if record.body:
                connection.execute(insert, (record_id, *place, seq, *content))
                if connection.changes():
                    continue
            else:
                connection.execute(f"UPDATE counters SET record = {changes.LAST_RECORD}")
            query = "DELETE FROM records WHERE log = ? AND stream = ? AND slot = ? RETURNING seq"
            if (old_seq := connection.execute(query, place).get) is not None and isinstance(record.slot, int):
                connection.execute("UPDATE logs SET rewrites = rewrites + 1 WHERE id = ?", (log,))
                seq = old_seq
            if record.body:
                connection.execute(insert, (record_id, *place, seq, *content))

    def _verify(self, project: str | None) -> list[str]:
        problems = []
        try:
            with self.database.reading() as connection:
                for table in ("logs", "records", "tombstones"):
                    rows = connection.execute(f"PRAGMA integrity_check({table})")
                    problems += [f"{table}: {finding}" for (finding,) in rows if finding != "ok"]
                sessions = Sessions(connection)
                scope, params = _scope(project)
                for log, *columns in connection.execute(
                    f"SELECT log, {RECORD_COLUMNS} FROM logs JOIN records ON log = logs.id WHERE {scope}", params
                ):
                    try:
                        record_from(sessions.open(log)[0], *columns)
                    except DamagedError as error:
                        problems.append(str(error))
        except DamagedError as error:
            problems.append(f"The file is damaged ({error.__cause__}). Restore it from a copy.")
        return list(dict.fromkeys(problems))


def _scope(project: str | None) -> tuple[str, tuple[bytes, ...]]:
    return ("true", ()) if project is None else ("logs.project = ?", (to_bytes(project),))
