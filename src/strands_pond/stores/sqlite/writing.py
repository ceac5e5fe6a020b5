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

_NUMBERS = f"""
    SELECT coalesce(?1, {changes.LAST_LOG} + 1),
        iif((SELECT serial FROM logs WHERE id = ?1) = {changes.LAST_SERIAL}, NULL, {changes.LAST_SERIAL} + 1),
        {changes.LAST_RECORD}
    FROM counters
"""
"""For a write to a log, or to a new one: its id, its serial if it needs another, and the last record id in use."""


def apply(connection: apsw.Connection, view: SqliteView | None, head: Head, change: Change) -> int:
    """It returns the log's id."""
    log, serial, last_record = connection.execute(_NUMBERS, (view and view.log,)).get
    if view:
        _update_log(connection, view, head, change, serial)
    else:
        _create_log(connection, head, change, log, serial)
    _put_records(connection, log, view.head.version if view else 0, change.records, last_record)
    return int(log)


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
            _, serial, last_record = connection.execute(_NUMBERS, (log,)).get
            if not waiting:
                _create_log(connection, head := change.applied_to(key, None), change, log, serial)
                connection.execute("DELETE FROM drafts WHERE log = ?", (log,))
                return head
            done, records, size = len(change.records) - len(waiting), list[Record](), 0
            while waiting and size < _DRAFTED_TOGETHER:
                records.append(waiting.popleft())
                size += len(records[-1].body) + _ROW_COST
            _put_records(connection, log, done, records, last_record)
        database.give_way(checkpoint=True)


def _create_log(connection: apsw.Connection, head: Head, change: Change, log: int, serial: int) -> None:
    tombstones = connection.execute("SELECT * FROM tombstones WHERE project = ? AND session = ?", head.key.digests)
    change.check_against(head.key, [Tombstone(*row) for row in tombstones])
    numbers = (head.epoch, head.version, head.updated_at, head.updated_at >> TICK_BITS)
    connection.execute(
        "INSERT INTO logs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0)",
        (log, *map(to_bytes, head.key), head.info.source, *numbers, head.info.encode(), serial),
    )


def _update_log(connection: apsw.Connection, view: SqliteView, head: Head, change: Change, serial: int | None) -> None:
    connection.execute(
        "UPDATE logs SET version = ?, updated_at = ?, info = coalesce(?, info) WHERE id = ?",
        (head.version, head.updated_at, change.info.encode() if change.info else None, view.log),
    )
    if (tick := head.updated_at >> TICK_BITS) != view.head.updated_at >> TICK_BITS:
        connection.execute("UPDATE logs SET tick = ? WHERE id = ?", (tick, view.log))
    if head.info.source != view.head.info.source:
        connection.execute("UPDATE logs SET source = ? WHERE id = ?", (head.info.source, view.log))
    if serial:
        connection.execute("UPDATE logs SET serial = ? WHERE id = ?", (serial, view.log))


def _put_records(
    connection: apsw.Connection, log: int, version: int, records: Sequence[Record], last_record: int
) -> None:
    insert = "INSERT INTO records VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
    for number, record in enumerate(records, 1):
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
