"""Applying a change to the tables."""

from collections.abc import Sequence

import apsw

from ...log import Change, Head, Key, Record, Tombstone
from ...log.codec import to_bytes
from ..columns import checksum_of
from . import changes
from .pieces import Pieces
from .rows import LARGE_BODY, SqliteView, slot_column
from .schema import TICK_BITS

# Every append pays for each statement, so the numbers are worked out inside those that it needs anyway.
_LAST_SERIAL = f"(SELECT {changes.LAST_SERIAL} FROM counters)"
_UPDATE_LOG = "UPDATE logs SET version = ?, updated_at = ?, info = coalesce(?, info)"
_UPDATE_LATEST_LOG = f"{_UPDATE_LOG} WHERE id = ? AND serial = {_LAST_SERIAL}"
_UPDATE_OTHER_LOG = f"{_UPDATE_LOG}, serial = {_LAST_SERIAL} + 1 WHERE id = ?"
_INSERT_RECORD = f"""
    INSERT INTO records VALUES ((SELECT max(?, {changes.LAST_RECORD}) + 1 FROM counters), ?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT DO NOTHING
"""
"""Its first parameter is the id of the record that it replaces, if any, which must not be used again."""
_DELETE_RECORD = "DELETE FROM records WHERE log = ? AND stream = ? AND slot = ? RETURNING id, seq, pieces"


def apply(connection: apsw.Connection, pieces: Pieces, view: SqliteView | None, head: Head, change: Change) -> int:
    """It returns the log's id."""
    if view:
        log = view.log
        _update_log(connection, view, head, change)
    else:
        log = int(connection.execute(f"SELECT {changes.LAST_LOG} + 1 FROM counters").get)
        check_creation(connection, head.key, change)
        insert_log(connection, head, log)
        plain = {(record.stream, record.slot) for record in change.records if 0 < len(record.body) <= LARGE_BODY}
        if len(plain) == len(change.records):
            _insert_first_records(connection, log, change.records)
            return log
    put_records(connection, pieces, log, view.head.version if view else 0, change.records)
    return log


def check_creation(connection: apsw.Connection, key: Key, change: Change) -> None:
    tombstones = connection.execute("SELECT * FROM tombstones WHERE project = ? AND session = ?", key.digests)
    change.check_against(key, [Tombstone(*row) for row in tombstones])


def insert_log(connection: apsw.Connection, head: Head, log: int) -> None:
    numbers = (head.epoch, head.version, head.updated_at, head.updated_at >> TICK_BITS)
    connection.execute(
        f"INSERT INTO logs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, {_LAST_SERIAL} + 1, 0, 0)",
        (log, *map(to_bytes, head.key), head.info.source, *numbers, head.info.encode()),
    )


def _update_log(connection: apsw.Connection, view: SqliteView, head: Head, change: Change) -> None:
    values = (head.version, head.updated_at, change.info.encode() if change.info else None, view.log)
    connection.execute(_UPDATE_LATEST_LOG, values)
    if not connection.changes():
        connection.execute(_UPDATE_OTHER_LOG, values)
    if (tick := head.updated_at >> TICK_BITS) != view.head.updated_at >> TICK_BITS:
        connection.execute("UPDATE logs SET tick = ? WHERE id = ?", (tick, view.log))
    if head.info.source != view.head.info.source:
        connection.execute("UPDATE logs SET source = ? WHERE id = ?", (head.info.source, view.log))


def _insert_first_records(connection: apsw.Connection, log: int, records: Sequence[Record]) -> None:
    """None supersedes another, so one statement takes them all. That is most of an import."""
    last = changes.newest_record(connection)
    rows = (
        (
            last + seq,
            log,
            to_bytes(each.stream),
            slot_column(each.slot),
            seq,
            each.marks,
            checksum_of(each.body),
            each.body,
        )
        for seq, each in enumerate(records, 1)
    )
    connection.executemany("INSERT INTO records VALUES (?, ?, ?, ?, ?, ?, ?, ?, NULL)", rows)


def put_records(connection: apsw.Connection, pieces: Pieces, log: int, version: int, records: Sequence[Record]) -> None:
    for seq, record in enumerate(records, version + 1):
        place = (log, to_bytes(record.stream), slot_column(record.slot))
        checksum = checksum_of(record.body)
        in_pieces = pieces.keep(connection, record, checksum) if len(record.body) > LARGE_BODY else None
        content = (record.marks, checksum, b"" if in_pieces else record.body, in_pieces)
        if record.body:
            connection.execute(_INSERT_RECORD, (0, *place, seq, *content))
            if connection.changes():
                continue
        else:
            connection.execute(f"UPDATE counters SET record = {changes.LAST_RECORD}")
        old_id, old_seq, old_pieces = connection.execute(_DELETE_RECORD, place).get or (0, seq, None)
        if old_pieces:
            pieces.release(connection, old_pieces)
        if is_rewrite := old_id and isinstance(record.slot, int):
            connection.execute("UPDATE logs SET rewrites = rewrites + 1 WHERE id = ?", (log,))
        if record.body:
            # A replacement gets a new id too, which is how the index comes to see it.
            connection.execute(_INSERT_RECORD, (old_id, *place, old_seq if is_rewrite else seq, *content))
