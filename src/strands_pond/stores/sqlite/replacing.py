"""A change of very many records. The session as it will be is written as a draft, which then takes its place."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial

import apsw

from ...log import Change, Head, Key, Record
from ...log.limits import MIB
from . import changes, writing
from .database import Database
from .drafts import Draft, Step
from .pieces import Pieces, is_large
from .purging import Purger
from .rows import ROW_COST, SqliteView

_LARGE_CREATION = 8 * MIB
_LARGE_CHANGE = 16 * MIB
"""It is higher because the draft of a session that exists has to copy the rest of it too."""

_COPY_RECORD = f"""
    INSERT INTO records
    SELECT (SELECT {changes.LAST_RECORD} + 1 FROM counters), ?, stream, slot, seq, marks, checksum, body, pieces
    FROM records WHERE id = ?
"""


def is_needed(view: SqliteView | None, change: Change) -> bool:
    def cost(record: Record) -> int:
        # Removing a record overwrites it with zeros.
        size = len(record.body) or (view.size_of(record) if view else 0)
        return ROW_COST + (0 if is_large(record) else size)

    return len(change.records) > 1 and sum(map(cost, change.records)) > (_LARGE_CHANGE if view else _LARGE_CREATION)


def write(
    database: Database, purger: Purger, pieces: Pieces, key: Key, old: SqliteView | None, change: Change
) -> Head | None:
    """None if the session is no longer as `old` had it, or if the draft was purged meanwhile."""
    is_current = partial(is_unchanged, key, old)
    with closing(Draft(database, purger, old)) as draft:
        if draft.fill(_steps(database, pieces, draft.log, old, change), is_current):
            with database.writing() as connection:
                if is_current(connection) and draft.keep(connection):
                    return _finish(connection, purger, draft.log, key, old, change)
    return None


def is_unchanged(key: Key, old: SqliteView | None, connection: apsw.Connection) -> bool:
    now = SqliteView.find(connection, key)
    return (now and (now.log, now.head.version)) == (old and (old.log, old.head.version))


def _steps(database: Database, pieces: Pieces, log: int, old: SqliteView | None, change: Change) -> Iterator[Step]:
    with database.reading() as connection:
        rows = connection.execute("SELECT id FROM records WHERE log = ? ORDER BY id", (old and old.log,))
        kept = [record_id for (record_id,) in rows]
    for record_id in kept:
        yield partial(_copy, log, record_id)
    for version, record in enumerate(change.records, old.head.version if old else 0):
        yield partial(writing.put_records, pieces=pieces, log=log, version=version, records=[record])


def _copy(log: int, record_id: int, connection: apsw.Connection) -> None:
    connection.execute(_COPY_RECORD, (log, record_id))


def _finish(
    connection: apsw.Connection, purger: Purger, log: int, key: Key, old: SqliteView | None, change: Change
) -> Head:
    head = change.applied_to(key, old.head if old else None)
    if old is None:
        writing.check_creation(connection, key, change)
    else:
        changes.before_deleting(connection)
        connection.execute("DELETE FROM logs WHERE id = ?", (old.log,))
        purger.order(connection, old.log)
    writing.insert_log(connection, head, log)
    return head
