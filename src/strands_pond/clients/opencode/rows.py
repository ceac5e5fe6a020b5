"""The rows of one session in opencode's database, as the export that opencode would give."""

import base64
from collections import defaultdict
from pathlib import Path
from typing import Any

import apsw

from ...errors import InvalidInputError
from ...log import codec
from ..shared.fields import Json, as_object, obj, objects, text

_JSON_COLUMNS = ("model", "permission", "revert", "metadata", "summary_diffs", "fork_boundary")
_NESTED_COLUMNS = ("time_", "tokens_", "summary_", "share_")
"""In an export, `tokens_cache_read` is `tokens.cache.read`."""

_FIELDS_2 = {
    "directory": ["location", "directory"],
    "workspace_id": ["location", "workspaceID"],
    "path": ["subpath"],
    "fork_session_id": ["fork", "sessionID"],
    "fork_boundary": ["fork", "boundary"],
    "permission": ["permissions"],
    "idle_outcome": ["outcome"],
}
"""Where the export of opencode 2 has the columns that it does not name as opencode 1 does."""

_FROM_MESSAGES_1 = "FROM message WHERE session_id = ?1 ORDER BY time_created, id LIMIT -1 OFFSET ?2"
_FROM_MESSAGES_2 = "FROM session_message WHERE session_id = ?1 ORDER BY seq LIMIT -1 OFFSET ?2"
_MESSAGES_1 = f"SELECT CAST(id AS TEXT), CAST(data AS BLOB) {_FROM_MESSAGES_1}"
_MESSAGES_2 = f"SELECT CAST(id AS TEXT), CAST(type AS TEXT), CAST(data AS BLOB) {_FROM_MESSAGES_2}"
_PARTS_1 = "SELECT CAST(id AS TEXT), CAST(message_id AS TEXT), CAST(data AS BLOB) FROM part WHERE {} ORDER BY id"
_PARTS_2 = "SELECT CAST(message_id AS TEXT), CAST(data AS BLOB) FROM session_part WHERE {} ORDER BY message_id, ordinal"
_BLOB = "media:"


def columns_of(database: apsw.Connection, table: str) -> list[str]:
    return [name for _, name, *_ in database.execute(f"PRAGMA table_info({table})") if name.isidentifier()]


class SessionReader:
    """For the sessions in `table`, whose messages and parts are in the tables `contents`."""

    def __init__(self, database: apsw.Connection, path: Path, table: str, contents: list[str]) -> None:
        self.problems: list[str] = []
        self._database = database
        self._path = path
        self._table = table
        self._contents = contents
        self._is_version_2 = "session_message" in contents
        self._columns = columns_of(database, table)

    def export(self, row_id: int, skipped: int = 0) -> Json:
        """With `skipped`, less its first so many messages."""
        info = self._info(row_id)
        read_messages = self._messages_2 if self._is_version_2 else self._messages_1
        return {"info": info, "messages": read_messages(text(info, "id"), skipped)}

    def _parts(self, query: str, from_messages: str, owner: str, skipped: int) -> apsw.Cursor:
        if skipped:
            return self._database.execute(query.format(f"message_id IN (SELECT id {from_messages})"), (owner, skipped))
        return self._database.execute(query.format("session_id = ?"), (owner,))

    def _messages_1(self, owner: str, skipped: int) -> list[Json]:
        parts = defaultdict(list)
        for part_id, message_id, data in self._parts(_PARTS_1, _FROM_MESSAGES_1, owner, skipped):
            if part := self._object(data, part_id):
                parts[message_id].append({**part, "id": part_id, "sessionID": owner, "messageID": message_id})
        return [
            {"info": {**fields, "id": message_id, "sessionID": owner}, "parts": parts[message_id]}
            for message_id, data in self._database.execute(_MESSAGES_1, (owner, skipped))
            if (fields := self._object(data, message_id))
        ]

    def _messages_2(self, owner: str, skipped: int) -> list[Json]:
        parts = defaultdict(list)
        has_parts = "session_part" in self._contents
        for message_id, data in self._parts(_PARTS_2, _FROM_MESSAGES_2, owner, skipped) if has_parts else ():
            if part := self._object(data, message_id):
                parts[message_id].append(part)
        messages = [
            {**fields, "id": message_id, "type": kind} | ({"content": parts[message_id]} if message_id in parts else {})
            for message_id, kind, data in self._database.execute(_MESSAGES_2, (owner, skipped))
            if (fields := self._object(data, message_id))
        ]
        for message in messages:
            self._put_blobs_in(message)
        return messages

    def _put_blobs_in(self, message: Json) -> None:
        """With one setting, opencode 2 keeps the bytes of files in a table of their own."""
        for file in objects(message, "files"):
            if (data := self._blob(file)) is not None:
                file["data"] = data
                del file["uri"]
        for item in objects(message, "content"):
            for file in objects(obj(item, "state"), "content"):
                if (data := self._blob(file)) is not None:
                    file["uri"] = f"data:{text(file, 'mime')};base64,{data}"

    def _blob(self, file: Json) -> str | None:
        if not (uri := text(file, "uri")).startswith(_BLOB):
            return None
        data = self._database.execute("SELECT CAST(data AS BLOB) FROM blob WHERE hash = ?", (uri[len(_BLOB) :],)).get
        return base64.b64encode(data).decode() if isinstance(data, bytes) else None

    def _info(self, row_id: int) -> Json:
        # Text is read as bytes, because a title that was cut through an emoji is not valid UTF-8.
        columns = (f"iif(typeof([{name}]) = 'text', CAST([{name}] AS BLOB), [{name}])" for name in self._columns)
        (row,) = self._database.execute(f"SELECT {', '.join(columns)} FROM {self._table} WHERE rowid = ?", (row_id,))
        info: Json = {}
        for name, value in zip(self._columns, row, strict=True):
            if isinstance(value, bytes):
                value = self._parsed(value, f"session {row_id}") if name in _JSON_COLUMNS else codec.to_text(value)
            if value is not None:
                *outer, field = self._place_of(name)
                holder = info
                for step in outer:
                    holder = as_object(holder.setdefault(step, {}))
                holder[field] = value
        return info

    def _place_of(self, column: str) -> list[str]:
        if self._is_version_2 and column in _FIELDS_2:
            return _FIELDS_2[column]
        return column.split("_") if column.startswith(_NESTED_COLUMNS) else [column.replace("_id", "ID")]

    def _object(self, data: bytes | None, row: str) -> Json:
        known = len(self.problems)
        if not isinstance(value := self._parsed(data, row), dict) and len(self.problems) == known:
            self.problems.append(f"{self._path}:{row}: it is not a JSON object.")
        return as_object(value)

    def _parsed(self, data: bytes | None, row: str) -> Any:
        try:
            return codec.parse_input(data or b"")
        except InvalidInputError as error:
            self.problems.append(f"{self._path}:{row}: {error}")
            return None
