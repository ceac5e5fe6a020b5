"""A change of very many records, or of a large body that is stored whole.

The session as it will be is written as a draft, which then takes its place.
"""

from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import Any

import apsw

from ...log import Change, Head, Key, Record
from ...log.codec import to_text
from ...log.limits import MIB
from . import changes, writing
from .database import Database
from .drafts import Draft, Step
from .pieces import Pieces, is_large
from .purging import Purger
from .rows import LARGE_BODY, ROW_COST, SqliteView

_LARGE_CREATION = 8 * MIB
_LARGE_CHANGE = 16 * MIB
"""It is higher because the draft of a session that exists has to copy the rest of it too."""

_COPY_RECORD = f"""
    INSERT INTO records
    SELECT (SELECT {changes.LAST_RECORD} + 1 FROM counters), ?, stream, slot, seq, marks, checksum, {{}}
    FROM records WHERE id = ?
"""
_COPY_WHOLE, _COPY_WITHOUT_BODY = _COPY_RECORD.format("body, pieces"), _COPY_RECORD.format("x'', ?")


def is_needed(view: SqliteView | None, change: Change) -> bool:
    def cost(record: Record) -> int:
        # Removing a record overwrites it with zeros.
        size = len(record.body) or (view.size_of(record) if view else 0)
        return ROW_COST + (0 if is_large(record) else size)

    if view:
        # An append is spared the look-up.
        suspects = (record for record in change.records if change.purge or not record.body or is_large(record))
        if any(view.size_of(record) > LARGE_BODY for record in suspects):
            return True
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
    yield from _copies(database, pieces, log, old, change) if old else ()
    for version, record in enumerate(change.records, old.head.version if old else 0):
        yield partial(writing.put_records, pieces=pieces, log=log, version=version, records=[record])


def _copies(database: Database, pieces: Pieces, log: int, old: SqliteView, change: Change) -> list[Step]:
    """A step for each of the session's records. Large bodies that it has whole are written ahead, in pieces."""
    superseded = {(record.stream, record.slot) for record in change.records}
    with database.reading() as connection:
        query = "SELECT id, stream, slot, checksum, length(body) FROM records WHERE log = ? ORDER BY id"
        rows: list[Any] = connection.execute(query, (old.log,)).fetchall()
    steps: list[Step] = []
    for record_id, stream, slot, checksum, size in rows:
        place = to_text(stream), slot if isinstance(slot, int) else to_text(slot)
        if place in superseded:
            # What supersedes it takes over only its place in the order.
            steps.append(partial(_copy_without_body, log, record_id, None))
        elif size > LARGE_BODY:
            pieces.write_ahead(old, [Record(*place, _stored_body(database, record_id))])
            steps.append(partial(_copy_in_pieces, log, record_id, pieces, Record(*place, b""), checksum))
        else:
            steps.append(partial(_copy, log, record_id))
    return steps


def _stored_body(database: Database, record_id: int) -> bytes:
    with database.reading() as connection:
        return connection.execute("SELECT body FROM records WHERE id = ?", (record_id,)).get or b""


def _copy(log: int, record_id: int, connection: apsw.Connection) -> None:
    connection.execute(_COPY_WHOLE, (log, record_id))


def _copy_without_body(log: int, record_id: int, in_pieces: int | None, connection: apsw.Connection) -> None:
    connection.execute(_COPY_WITHOUT_BODY, (log, in_pieces, record_id))


def _copy_in_pieces(
    log: int, record_id: int, pieces: Pieces, record: Record, checksum: bytes, connection: apsw.Connection
) -> None:
    if in_pieces := pieces.keep(connection, record, checksum):
        _copy_without_body(log, record_id, in_pieces, connection)
    else:
        _copy(log, record_id, connection)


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
