"""Telling a watcher which sessions of opencode's database have changed, without going through their messages."""

from collections.abc import Iterable
from typing import Any

import apsw

from .rows import columns_of

_LATEST_ROWS = 500
"""opencode changes a row in place only while its turn lasts, and a turn that goes on also adds rows."""


class Activity:
    """What was last seen of one table of sessions, and of the latest rows of their messages and parts."""

    def __init__(self) -> None:
        self._rows: dict[str, dict[int, tuple[Any, ...]]] = {}

    def changed(self, database: apsw.Connection, table: str, contents: Iterable[str]) -> set[bytes]:
        """The ids of the sessions that differ from the last call."""
        outline = [name for name in ("time_updated", "title", "revert") if name in columns_of(database, table)]
        ids = self._compare(database, table, ["id", *outline], 0)
        for name in contents:
            time = ["time_updated"] if "time_updated" in columns_of(database, name) else []
            last = database.execute(f"SELECT coalesce(max(rowid), 0) FROM {name}").get
            # From the earlier end too, since an undo takes rows away.
            seen = max(self._rows[name], default=0) if name in self._rows else last
            ids |= self._compare(database, name, ["session_id", "octet_length(data)", *time], min(last, seen))
        return ids

    def _compare(self, database: apsw.Connection, table: str, columns: list[str], end: int) -> set[bytes]:
        """Its first column is a session's id."""
        start = end - _LATEST_ROWS
        selected = ", ".join(f"CAST({column} AS BLOB)" for column in columns)
        rows = database.execute(f"SELECT rowid, {selected} FROM {table} WHERE rowid > ?", (start,))
        old: set[tuple[Any, ...]] = {(row, *values) for row, values in self._rows.get(table, {}).items() if row > start}
        new: set[tuple[Any, ...]] = set(rows)
        self._rows[table] = {row[0]: row[1:] for row in new}
        return {row[1] for row in old ^ new}
