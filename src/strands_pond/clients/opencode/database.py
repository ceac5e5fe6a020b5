"""Going through opencode's database, without changing it or the files beside it."""

import os
import re
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import apsw

from ...errors import InvalidInputError
from ...log import MAIN
from ...log.limits import MAX_RECORD_BYTES
from ..importer import Job
from ..shared.fields import object_in
from ..shared.stamps import stamp_of
from .activity import Activity
from .entries import SOURCE, deleted_in, id_of, version_of
from .exports import import_ending, import_export
from .rows import SessionReader, columns_of

_CONTENTS = {"session": ("message", "part"), "session_v2": ("session_message", "session_part")}
"""Each table of sessions, with the tables of their messages and parts. An upgraded database has both."""

# The same file holds the user's credentials. These are the only tables that the connection may read.
_TABLES = {*_CONTENTS, *(table for tables in _CONTENTS.values() for table in tables), "blob", "sqlite_master"}
_LATER_TABLE = re.compile(r"(session|message|part|session_message|session_part)_v\d+")
_OPEN_MESSAGES = 12
"""How many of a session's latest messages opencode may still be filling in."""


def import_database(job: Job, path: Path) -> None:
    try:
        with closing(_connect(path.resolve())) as database, database:
            tables = _tables(database)
            if not tables & _CONTENTS.keys():
                raise InvalidInputError(f"{path}: cannot be read as opencode's database: it has no table of sessions.")
            for table, contents in _layout(tables).items():
                _import_sessions(job, path, database, table, contents)
            if not job.is_following:
                job.problems += [f"{path}: {problem}" for problem in _unread(database, tables)]
    except (apsw.Error, UnicodeError) as error:
        job.memory.pop((Activity, path), None)
        raise InvalidInputError(f"{path}: cannot be read as opencode's database: {error}") from error


def message_ids(path: Path, session_id: str, version: int) -> set[str]:
    """Those that this version of opencode has in a session. There are none if its database cannot be read."""
    query = f"SELECT CAST(id AS TEXT) FROM {'message' if version == 1 else 'session_message'} WHERE session_id = ?"
    with suppress(apsw.Error, UnicodeError), closing(_connect(path.resolve())) as database:
        return {str(message_id) for (message_id,) in database.execute(query, (session_id,))}
    return set()


def _tables(database: apsw.Connection) -> set[str]:
    return {str(name) for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type IN ('table', 'view')")}


def _layout(tables: set[str]) -> dict[str, list[str]]:
    # Previews of opencode 2 kept their sessions under the old name.
    is_preview = "session_message" in tables and not tables & {"message", "session_v2"}
    layout = {"session": _CONTENTS["session_v2"]} if is_preview else _CONTENTS
    # Only later releases of opencode 2 have `session_part`.
    absent = {"session_part"} - tables
    return {table: [name for name in names if name not in absent] for table, names in layout.items() if table in tables}


def _import_sessions(job: Job, path: Path, database: apsw.Connection, table: str, contents: list[str]) -> None:
    changes = ", ".join(_changes_in(database, name) for name in contents)
    query = f"SELECT rowid, CAST(id AS BLOB), CAST(time_updated AS INTEGER), {changes} FROM {table} AS own"
    reader = SessionReader(database, path, table, contents)
    activities = job.memory.setdefault((Activity, path), {})
    is_known = job.is_following and table in activities
    active = activities.setdefault(table, Activity()).changed(database, table, contents)
    if is_known:
        rows: list[Any] = database.execute(f"SELECT rowid, CAST(id AS BLOB) FROM {table}").fetchall()
        due = [row for row, name in rows if name in active and not _import_ending(job, path, reader, row, name)]
        query += f" WHERE rowid IN ({', '.join(map(str, due))})"
    sessions: list[Any] = database.execute(f"{query} ORDER BY time_created").fetchall()
    for row_id, session_id, *numbers in sessions:
        if job.is_unchanged(stamp := stamp_of((path, table, session_id), *numbers)):
            continue
        reader.problems = []
        try:
            export = reader.export(row_id)
            import_export(job, path, export, None if reader.problems else stamp)
        except (InvalidInputError, UnicodeError) as error:
            reader.problems.append(f"{path}: session {row_id}: {error}")
        job.problems += reader.problems


def _import_ending(job: Job, path: Path, reader: SessionReader, row_id: int, name: bytes | None) -> bool:
    """Import just the latest messages of a long session. False if all have to be read, as after an undo."""
    session_id = (name or b"").decode(errors="replace")
    if (key := job.find(SOURCE, session_id)) is None:
        return job.was_erased(session_id)
    with job.read(key) as view:
        if view is None or (first := view.end(MAIN) - _OPEN_MESSAGES) <= 0:
            return False
        head, deleted = view.head, deleted_in(view)
        standing = [record for record in view.entries(MAIN, first) if record.message_id not in deleted]
    skipped = first - sum(position.isdecimal() and int(position) < first for position in deleted)
    reader.problems = []
    try:
        export = reader.export(row_id, skipped)
        ours, theirs = [object_in(record) for record in standing[:1]], export["messages"][:1]
        names = [(version_of(message), id_of(message)) for message in ours + theirs]
        if is_in_step := len(names) == 2 and names[0] == names[1] and not reader.problems:
            import_ending(job, path, head, first, export)
    except (InvalidInputError, UnicodeError):
        return False
    return is_in_step


def _changes_in(database: apsw.Connection, table: str) -> str:
    """SQL for a number that changes with a session's rows. Its own time does not move while a reply is streamed."""
    time = f"{table}.time_updated % 4294967296" if "time_updated" in columns_of(database, table) else "0"
    each = f"1 + coalesce({time}, 0) + coalesce(octet_length({table}.data), 0)"
    return f"(SELECT coalesce(sum({each}), 0) FROM {table} WHERE {table}.session_id = own.id)"


def _unread(database: apsw.Connection, tables: set[str]) -> list[str]:
    """Conversation that the database holds, and that no session has led to."""
    problems = [
        f"its table {table} is of a later opencode, and was not read. Upgrade strands-pond."
        for table in sorted(tables - _TABLES)
        if _LATER_TABLE.fullmatch(table)
    ]
    sessions = " UNION ".join(f"SELECT id FROM {table} WHERE id NOT NULL" for table in tables & _CONTENTS.keys())
    for table in sorted(tables & {"message", "session_message"}):
        query = f"SELECT count(*) FROM (SELECT DISTINCT session_id FROM {table}) WHERE session_id NOT IN ({sessions})"
        if strays := database.execute(query).get:
            problems.append(f"its table {table} has messages of {strays} sessions that are not there.")
    return problems


def _connect(path: Path) -> apsw.Connection:
    """Even a read-only connection creates or updates the files beside a WAL database, unless it is told not to."""
    has_log, has_index = (Path(f"{path}-{suffix}").exists() for suffix in ("wal", "shm"))
    # A log without its index is in a copy that nobody has open. With no locks, SQLite keeps the index in memory.
    is_copy = has_log and not has_index
    no_locks = "win32-none" if os.name == "nt" else "unix-none"
    options = f"vfs={no_locks}" if is_copy else "readonly_shm=1" if has_log else "immutable=1"
    database = apsw.Connection(f"{path.as_uri()}?{options}", flags=apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI)
    database.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
    database.set_busy_timeout(10_000)
    database.limit(apsw.SQLITE_LIMIT_LENGTH, MAX_RECORD_BYTES)
    database.authorizer = _only_conversations
    if is_copy:
        database.pragma("locking_mode", "exclusive")
    return database


def _only_conversations(action: int, table: str | None, *_: str | None) -> int:
    return apsw.SQLITE_DENY if action == apsw.SQLITE_READ and table not in _TABLES else apsw.SQLITE_OK
