"""Deleting much, and giving its space back, a little at a time. So writers go on, and little free disk is needed."""

import shutil
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import apsw

from ...errors import DamagedError, UnavailableError
from ...log.limits import MIB
from .database import Database

_STEP_BYTES = MIB
_STEP_ROWS = 1000
_ROW_BYTES = 500
"""What a row counts for in a step, besides its body."""
_STEP_PAGES = 256
_SPARE_PAGES = 16
_INCREMENTAL = 2
_ROOM_TO_SPARE = 16 * MIB

_IS_ABANDONED = """
    SELECT EXISTS (SELECT 1 FROM records WHERE log = ?1) AND NOT EXISTS (SELECT 1 FROM logs WHERE id = ?1)
        AND NOT EXISTS (SELECT 1 FROM records WHERE pieces = ?1)
"""
_PIECES_OF = """
    SELECT pieces FROM records AS own INDEXED BY records_in_pieces WHERE pieces IS NOT NULL AND log = ?
        AND EXISTS (SELECT 1 FROM records WHERE log = own.pieces)
        AND NOT EXISTS (SELECT 1 FROM records WHERE pieces = own.pieces AND id != own.id)
    LIMIT 1
"""
"""Some that only a record of this log has."""


def delete_records(database: Database, logs: Iterable[int]) -> None:
    """Delete the records of those of these logs that are gone, and the pieces that no record has any longer."""
    with database.reading() as connection:
        waiting = deque(log for log in logs if connection.execute(_IS_ABANDONED, (log,)).get)
    while waiting:
        with database.writing() as connection:
            room, large = _STEP_BYTES, None
            while waiting and room > 0:
                # The pieces go first, so that a purge which is cut short can still find them.
                if pieces := connection.execute(_PIECES_OF, (waiting[0],)).get:
                    waiting.appendleft(pieces)
                going, room, large = _next_records(connection, waiting[0], room)
                connection.executemany("DELETE FROM records WHERE id = ?", zip(going))
                if not (going or large):
                    waiting.popleft()
                    room -= _ROW_BYTES
        if large:
            _delete_large(database, *large)
        database.give_way(checkpoint=True)


def shrink(database: Database) -> None:
    """Move pages from the end of the file into those that are free. It is cut short at the next checkpoint."""
    with database.reading() as connection:
        free = connection.pragma("freelist_count") if connection.pragma("auto_vacuum") == _INCREMENTAL else 0
    for _ in range(_SPARE_PAGES, free, _STEP_PAGES):
        with database.writing() as connection:
            connection.execute(f"PRAGMA incremental_vacuum({_STEP_PAGES})").fetchall()
        database.give_way(checkpoint=True)


def make_shrinkable(database: Database) -> None:
    """A file of format 1 must be rewritten, once, before it can shrink. That is put off while the disk lacks room."""
    with database.reading() as connection:
        if connection.pragma("auto_vacuum") == _INCREMENTAL:
            return
        used = (connection.pragma("page_count") - connection.pragma("freelist_count")) * connection.pragma("page_size")
    if shutil.disk_usage(database.path).free > 2 * used + _ROOM_TO_SPARE:
        with suppress(UnavailableError, DamagedError):
            database.vacuum()
            database.empty_wal(wait=0)


def upgrade(database: Database) -> None:
    """Format 1 kept the index in the store's own file, and could not shrink."""
    with database.reading() as connection:
        query = "SELECT name, type, wr FROM pragma_table_list WHERE name GLOB 'index_*'"
        tables: list[Any] = connection.execute(query).fetchall()
    try:
        for name, kind, has_no_rowid in tables:
            if kind != "virtual" and not name.endswith("_config"):
                _empty(database, name, has_no_rowid)
        if tables:
            _disown(database, "name = 'index_postings'")
    except DamagedError:
        _disown(database, "tbl_name GLOB 'index_*'")
        database.vacuum()
    if tables or database.was_migrated:
        make_shrinkable(database)


def _empty(database: Database, table: str, has_no_rowid: bool) -> None:
    deleted = 1
    while deleted:
        with database.writing() as connection:
            if not connection.table_exists("main", table):
                return
            columns = connection.execute("SELECT group_concat(name) FROM pragma_table_info(?) WHERE pk", (table,)).get
            key, enough = columns if has_no_rowid else "rowid", connection.pragma("freelist_count") + 2 * _STEP_PAGES
            while deleted and connection.pragma("freelist_count") < enough:
                connection.execute(f"DELETE FROM {table} WHERE ({key}) IN (SELECT {key} FROM {table} LIMIT 20)")
                deleted = connection.changes()
        database.give_way(checkpoint=True)


def _disown(database: Database, condition: str) -> None:
    """Take these parts of the old index out of the schema without reading them, as DROP would. Then drop the rest."""
    with database.writing() as connection:
        version = connection.pragma("schema_version")
        connection.execute(
            f"PRAGMA writable_schema = ON; DELETE FROM sqlite_schema WHERE {condition};"
            f"PRAGMA schema_version = {version + 1}; PRAGMA writable_schema = RESET"
        )
        query = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name GLOB 'index_*'"
        for (name,) in connection.execute(query).fetchall():
            connection.execute(f"DROP TABLE {name!s}")
        connection.execute("INSERT INTO purges DEFAULT VALUES")


def _next_records(connection: apsw.Connection, log: int, room: int) -> tuple[list[int], int, tuple[int, int] | None]:
    """The records that fit in a step, the room that they leave, and the next one if that is too large for any."""
    going: list[int] = []
    rows = connection.execute(f"SELECT id, length(body) FROM records WHERE log = ? LIMIT {_STEP_ROWS}", (log,))
    try:
        for record, size in rows:
            if size > 2 * _STEP_BYTES:
                return going, 0, (record, size)
            going.append(record)
            if (room := room - size - _ROW_BYTES) <= 0:
                break
    finally:
        rows.close(force=True)
    return going, room, None


def _delete_large(database: Database, record: int, size: int) -> None:
    """Zero its body in steps. Its pages can then be freed without being written again."""
    for start in range(0, size, 2 * _STEP_BYTES):
        with database.writing() as connection:
            if not connection.execute("SELECT 1 FROM records WHERE id = ?", (record,)).get:
                return
            with connection.blob_open("main", "records", "body", record, True) as blob:
                blob.seek(start)
                blob.write(bytes(min(2 * _STEP_BYTES, size - start)))
        database.give_way(checkpoint=True)
    with database.writing() as connection:
        connection.pragma("secure_delete", "fast")
        try:
            connection.execute("UPDATE records SET body = x'' WHERE id = ?", (record,))
        finally:
            connection.pragma("secure_delete", "on")
        connection.execute("DELETE FROM records WHERE id = ?", (record,))
