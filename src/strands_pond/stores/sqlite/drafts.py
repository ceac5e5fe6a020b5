"""A change so large that one transaction would hold other writers up.

The session as it will be is first written as a *draft*: records, a few at a time, that no log refers to yet. One last
transaction points the log at them, so the change is still atomic. The records that it had before are then purged.
"""

import os
import time
from collections.abc import Callable, Iterator
from functools import partial

import apsw

from ...log import Change, Head, Key
from ...log.limits import MIB
from . import changes, writing
from .database import Database
from .purging import Purger
from .rows import ROW_COST, SqliteView

_LARGE_CREATION = 8 * MIB
_LARGE_CHANGE = 24 * MIB
"""It is higher because the draft of a session that exists has to copy the rest of it too."""

_COPY_RECORD = f"""
    INSERT INTO records
    SELECT (SELECT {changes.LAST_RECORD} + 1 FROM counters), ?, stream, slot, seq, marks, checksum, body
    FROM records WHERE id = ?
"""

_Step = Callable[[apsw.Connection], object]


def is_large(view: SqliteView | None, change: Change) -> bool:
    """One record takes as long in a draft as anywhere."""
    if view is None:
        return sum(len(record.body) + ROW_COST for record in change.records) > _LARGE_CREATION
    if len(change.records) < 2:
        return False
    # Removing a record overwrites it with zeros.
    return sum((len(record.body) or view.size_of(record)) + ROW_COST for record in change.records) > _LARGE_CHANGE


def write(database: Database, purger: Purger, key: Key, old: SqliteView | None, change: Change) -> Head | None:
    """None if the session is no longer as `old` had it, or if the draft was purged meanwhile."""
    with database.writing() as connection:
        log: int = connection.execute(f"UPDATE counters SET log = {changes.LAST_LOG} + 1 RETURNING log").get
        connection.execute("INSERT INTO drafts VALUES (?, ?, ?, ?)", (log, os.getpid(), time.time(), old and old.log))
    head, steps = None, _steps(database, log, old, change)
    try:
        step = next(steps, None)
        while True:
            with database.writing() as connection:
                connection.execute("UPDATE drafts SET claimed_at = ? WHERE log = ?", (time.time(), log))
                if not connection.changes() or not is_unchanged(SqliteView.find(connection, key), old):
                    return None
                if step is None:
                    finished = _finish(connection, purger, log, key, old, change)
                    break
                while step is not None:
                    step(connection)
                    step = next(steps, None)
                    if database.has_written_enough():
                        break
            database.give_way(checkpoint=True)
        head = finished
    finally:
        if head is None:
            purger.give_up(log)
    return head


def is_unchanged(now: SqliteView | None, old: SqliteView | None) -> bool:
    return (now and (now.log, now.head.version)) == (old and (old.log, old.head.version))


def _steps(database: Database, log: int, old: SqliteView | None, change: Change) -> Iterator[_Step]:
    with database.reading() as connection:
        rows = connection.execute("SELECT id FROM records WHERE log = ? ORDER BY id", (old and old.log,))
        kept = [record_id for (record_id,) in rows]
    for record_id in kept:
        yield partial(_copy, log, record_id)
    for version, record in enumerate(change.records, old.head.version if old else 0):
        yield partial(writing.put_records, log=log, version=version, records=[record])


def _copy(log: int, record_id: int, connection: apsw.Connection) -> None:
    connection.execute(_COPY_RECORD, (log, record_id))


def _finish(
    connection: apsw.Connection, purger: Purger, log: int, key: Key, old: SqliteView | None, change: Change
) -> Head:
    head = change.applied_to(key, old.head if old else None)
    connection.execute("DELETE FROM drafts WHERE log = ?", (log,))
    if old is None:
        writing.check_creation(connection, key, change)
    else:
        changes.before_deleting(connection)
        connection.execute("DELETE FROM logs WHERE id = ?", (old.log,))
        purger.order(connection, old.log)
    writing.insert_log(connection, head, log)
    return head
