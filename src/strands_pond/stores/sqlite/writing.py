"""Applying a change to the tables.

A large new session would hold other writers up, so it is first written as a *draft*: records, a few at a time, that no
log refers to yet. Adding the log's row then makes it appear whole.
"""

import os
import time
from collections import deque
from collections.abc import Sequence

import apsw

from ...log import Change, Head, Key, Record, Tombstone
from ...log.codec import to_bytes
from ...log.limits import MIB
from . import changes
from .database import Database
from .rows import SqliteView, checksum_of, slot_column
from .schema import TICK_BITS

_LARGE = 8 * MIB
_DRAFTED_TOGETHER = 2 * MIB
_ROW_COST = 1000
"""A row takes about as long to write as this many bytes."""

# Every append pays for each statement, so the numbers are worked out inside those that it needs anyway.
_LAST_SERIAL = f"(SELECT {changes.LAST_SERIAL} FROM counters)"
_UPDATE_LOG = "UPDATE logs SET version = ?, updated_at = ?, info = coalesce(?, info)"
_UPDATE_LATEST_LOG = f"{_UPDATE_LOG} WHERE id = ? AND serial = {_LAST_SERIAL}"
_UPDATE_OTHER_LOG = f"{_UPDATE_LOG}, serial = {_LAST_SERIAL} + 1 WHERE id = ?"
_INSERT_RECORD = f"""
    INSERT INTO records VALUES ((SELECT max(?, {changes.LAST_RECORD}) + 1 FROM counters), ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT DO NOTHING
"""
"""Its first parameter is the id of the record that it replaces, if any, which must not be used again."""


def apply(connection: apsw.Connection, view: SqliteView | None, head: Head, change: Change) -> int:
    """It returns the log's id."""
    if view:
        log = view.log
        _update_log(connection, view, head, change)
    else:
        log = connection.execute(f"SELECT {changes.LAST_LOG} + 1 FROM counters").get
        _create_log(connection, head, change, log)
    _put_records(connection, log, view.head.version if view else 0, change.records)
    return log


def is_large(change: Change) -> bool:
    return sum(len(record.body) + _ROW_COST for record in change.records) > _LARGE


def start_draft(connection: apsw.Connection) -> int:
    log: int = connection.execute(f"UPDATE counters SET log = {changes.LAST_LOG} + 1 RETURNING log").get
    connection.execute("INSERT INTO drafts VALUES (?, ?, ?)", (log, os.getpid(), time.time()))
    return log


def create_from_draft(database: Database, log: int, key: Key, change: Change) -> Head | None:
    """None if another writer created the session first, or took this one for dead and purged its draft."""
    waiting = deque(change.records)
    while True:
        with database.writing() as connection:
            connection.execute("UPDATE drafts SET claimed_at = ? WHERE log = ?", (time.time(), log))
            if not connection.changes() or SqliteView.find(connection, key):
                return None
            if not waiting:
                _create_log(connection, head := change.applied_to(key, None), change, log)
                connection.execute("DELETE FROM drafts WHERE log = ?", (log,))
                return head
            done, records, size = len(change.records) - len(waiting), list[Record](), 0
            while waiting and size < _DRAFTED_TOGETHER:
                records.append(waiting.popleft())
                size += len(records[-1].body) + _ROW_COST
            _put_records(connection, log, done, records)
        database.give_way(checkpoint=True)


def _create_log(connection: apsw.Connection, head: Head, change: Change, log: int) -> None:
    tombstones = connection.execute("SELECT * FROM tombstones WHERE project = ? AND session = ?", head.key.digests)
    change.check_against(head.key, [Tombstone(*row) for row in tombstones])
    numbers = (head.epoch, head.version, head.updated_at, head.updated_at >> TICK_BITS)
    connection.execute(
        f"INSERT INTO logs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, {_LAST_SERIAL} + 1, 0)",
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


def _put_records(connection: apsw.Connection, log: int, version: int, records: Sequence[Record]) -> None:
    for seq, record in enumerate(records, version + 1):
        place = (log, to_bytes(record.stream), slot_column(record.slot))
        content = (record.marks, checksum_of(record.body), record.body)
        if record.body:
            connection.execute(_INSERT_RECORD, (0, *place, seq, *content))
            if connection.changes():
                continue
        else:
            connection.execute(f"UPDATE counters SET record = {changes.LAST_RECORD}")
        query = "DELETE FROM records WHERE log = ? AND stream = ? AND slot = ? RETURNING id, seq"
        old_id, old_seq = connection.execute(query, place).get or (0, seq)
        if is_rewrite := old_id and isinstance(record.slot, int):
            connection.execute("UPDATE logs SET rewrites = rewrites + 1 WHERE id = ?", (log,))
        if record.body:
            # A replacement gets a new id too, which is how the index comes to see it.
            connection.execute(_INSERT_RECORD, (old_id, *place, old_seq if is_rewrite else seq, *content))
