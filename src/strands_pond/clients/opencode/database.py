"""Reading opencode's database as the exports that it would give, without changing it or the files beside it."""

import os
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from typing import Any

import apsw

from ...errors import InvalidInputError
from ...log import codec
from ...log.limits import MAX_RECORD_BYTES
from ..importer import Job
from ..shared.fields import Json, as_object
from ..shared.stamps import stamp_of
from .exports import import_export

# The same file holds the user's credentials. These are the only tables that the connection may read.
_TABLES = ("session", "message", "part")

_JSON_COLUMNS = ("model", "permission", "revert", "metadata", "summary_diffs")
_NESTED_COLUMNS = ("time_", "tokens_", "summary_", "share_")
"""In an export, `tokens_cache_read` is `tokens.cache.read`."""

# A session's own time does not move while a reply is streamed into its parts.
_STAMPS = """
    SELECT rowid, CAST(id AS BLOB), CAST(time_updated AS INTEGER),
        (SELECT count(*) + coalesce(sum(time_updated % 4294967296), 0) FROM message WHERE session_id = session.id),
        (SELECT count(*) + coalesce(sum(time_updated % 4294967296), 0) FROM part WHERE session_id = session.id)
    FROM session ORDER BY time_created
"""
_PARTS = """
    SELECT CAST(id AS TEXT), CAST(message_id AS TEXT), CAST(data AS BLOB) FROM part WHERE session_id = ? ORDER BY id
"""
_MESSAGES = "SELECT CAST(id AS TEXT), CAST(data AS BLOB) FROM message WHERE session_id = ? ORDER BY time_created, id"


def import_database(job: Job, path: Path) -> None:
    try:
        with closing(_connect(path.resolve())) as database, database:
            sessions: list[Any] = database.execute(_STAMPS).fetchall()
            for row_id, session_id, *numbers in sessions:
                if job.is_unchanged(stamp := stamp_of((path, session_id), *numbers)):
                    continue
                reader = _SessionReader(database, path)
                try:
                    import_export(job, path, reader.export(row_id), None if reader.problems else stamp)
                except (InvalidInputError, UnicodeError) as error:
                    reader.problems.append(f"{path}: session {row_id}: {error}")
                job.problems += reader.problems
    except (apsw.Error, UnicodeError) as error:
        raise InvalidInputError(f"{path}: cannot be read as opencode's database: {error}") from error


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


class _SessionReader:
    def __init__(self, database: apsw.Connection, path: Path) -> None:
        self._database = database
        self._path = path
        self.problems: list[str] = []

    def export(self, row_id: int) -> Json:
        info = self._info(row_id)
        owner = info.get("id")
        parts = defaultdict(list)
        for part_id, message_id, data in self._database.execute(_PARTS, (owner,)):
            if part := as_object(self._parsed(data, part_id)):
                parts[message_id].append({**part, "id": part_id, "sessionID": owner, "messageID": message_id})
        messages = [
            {"info": {**fields, "id": message_id, "sessionID": owner}, "parts": parts[message_id]}
            for message_id, data in self._database.execute(_MESSAGES, (owner,))
            if (fields := as_object(self._parsed(data, message_id)))
        ]
        return {"info": info, "messages": messages}

    def _info(self, row_id: int) -> Json:
        names = [name for _, name, *_ in self._database.execute("PRAGMA table_info(session)") if name.isidentifier()]
        # Text is read as bytes, because a title that was cut through an emoji is not valid UTF-8.
        columns = ", ".join(f"iif(typeof([{name}]) = 'text', CAST([{name}] AS BLOB), [{name}])" for name in names)
        (row,) = self._database.execute(f"SELECT {columns} FROM session WHERE rowid = ?", (row_id,))
        info: Json = {}
        for name, value in zip(names, row, strict=True):
            if isinstance(value, bytes):
                value = self._parsed(value, f"session {row_id}") if name in _JSON_COLUMNS else codec.to_text(value)
            if value is not None:
                *outer, field = name.split("_") if name.startswith(_NESTED_COLUMNS) else [name.replace("_id", "ID")]
                holder = info
                for step in outer:
                    holder = as_object(holder.setdefault(step, {}))
                holder[field] = value
        return info

    def _parsed(self, data: bytes | None, row: str) -> Any:
        try:
            return codec.parse_input(data or b"")
        except InvalidInputError as error:
            self.problems.append(f"{self._path}:{row}: {error}")
            return None
