"""Reading heads and records from their tables."""

import time
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

import apsw

from ... import clients
from ...log import Head, Info, Key, Record
from ...log.codec import to_bytes, to_text
from ...log.limits import MAX_POSITION, MIB
from ...model import Message
from ..columns import AFTER_ANY_TEXT, entries_from, head_from, record_from
from ..indexing import docs

HEAD_COLUMNS = "logs.project, logs.name, logs.epoch, logs.version, logs.updated_at, logs.info"


def whole_body(record: str = "records", schema: str = "main") -> str:
    """SQL for a record's body, which is put together if it is in pieces."""
    pieces = f"SELECT body FROM {schema}.records AS piece WHERE piece.log = {record}.pieces ORDER BY stream, slot"
    joined = f"SELECT CAST(group_concat(body, '') AS BLOB) FROM ({pieces})"
    return f"iif({record}.pieces IS NULL, {record}.body, ({joined}))"


_BODY = whole_body()
RECORD_COLUMNS = f"records.stream, records.slot, {_BODY}, records.marks, records.seq, records.checksum"

# SQLite sorts every integer before every blob, so this tells entries from values.
IS_ENTRY = "slot < x''"
ROW_COST = 1000
"""A row takes about as long to read or write as this many bytes."""
LARGE_BODY = 8 * MIB
"""A larger one is stored in pieces, but earlier formats had it whole."""

_recent_info = lru_cache(64)(Info.decode)


def in_project(project: str | None) -> tuple[str, tuple[bytes, ...]]:
    return ("true", ()) if project is None else ("logs.project = ?", (to_bytes(project),))


def slot_column(slot: int | str) -> int | bytes:
    return slot if isinstance(slot, int) else to_bytes(slot)


class Sessions:
    """Records and their meanings by row id, inside one transaction. Each session's head is read once."""

    def __init__(self, connection: apsw.Connection, earlier: "Sessions | None" = None) -> None:
        """A reader may have gone through much of its session, so those of an `earlier` transaction are used again."""
        self.connection = connection
        self._earlier: dict[int, tuple[SqliteView, clients.Reader]] = earlier._opened if earlier else {}
        self._opened: dict[int, tuple[SqliteView, clients.Reader]] = {}

    def head(self, log: int) -> Head | None:
        row = self.connection.execute(f"SELECT {HEAD_COLUMNS} FROM logs WHERE id = ?", (log,)).get
        return head_from(*row) if row else None

    def open(self, log: int) -> tuple[Head, clients.Reader]:
        if log not in self._opened:
            head = self.head(log)
            assert head is not None
            if (earlier := self._earlier.get(log)) and earlier[0].head.version == head.version:
                earlier[0].connection = self.connection
                self._opened[log] = earlier
            else:
                view = SqliteView(self.connection, log, head)
                self._opened[log] = (view, clients.reader(view))
        view, read = self._opened[log]
        return view.head, read

    def indexed(self, record_id: int) -> tuple[Head, Record, Message] | None:
        """A record that the index has, unless it is gone. The negative of a log stands for its first message."""
        if record_id < 0:
            return self.first_said(-record_id) if self.head(-record_id) else None
        query = f"SELECT log, {RECORD_COLUMNS} FROM records JOIN logs ON logs.id = log WHERE records.id = ?"
        if (row := self.connection.execute(query, (record_id,)).get) is None:
            return None
        head, read = self.open(row[0])
        record = record_from(head, *row[1:])
        return head, record, read(record) or Message("system", [])

    def first_said(self, log: int) -> tuple[Head, Record, Message] | None:
        _, read = self.open(log)
        return docs.first_said(self._opened[log][0], read)


class SqliteView:
    """A session inside a transaction."""

    _columns = f"slot, {_BODY}, marks, seq, checksum"

    def __init__(self, connection: apsw.Connection, log: int, head: Head, is_held: bool = False) -> None:
        self.connection = connection
        self.log = log
        self.head = head
        self.is_held = is_held

    @classmethod
    def find(cls, connection: apsw.Connection, key: Key) -> "SqliteView | None":
        row = connection.execute(
            "SELECT id, epoch, version, updated_at, info, is_held FROM logs WHERE name = ? AND project = ?",
            (to_bytes(key.session_id), to_bytes(key.project)),
        ).get
        return cls(connection, row[0], Head(key, row[1], row[2], row[3], _recent_info(row[4])), row[5]) if row else None

    def streams(self) -> list[str]:
        # One seek for each stream, where DISTINCT would visit every record.
        streams = []
        stream = self.connection.execute("SELECT min(stream) FROM records WHERE log = ?", (self.log,)).get
        while stream is not None:
            streams.append(to_text(stream))
            stream = self.connection.execute(
                "SELECT min(stream) FROM records WHERE log = ? AND stream > ?", (self.log, stream)
            ).get
        return streams

    def end(self, stream: str) -> int:
        last: int | None = self._select("slot", stream, f"{IS_ENTRY} ORDER BY slot DESC LIMIT 1").get
        return 0 if last is None else last + 1

    def entries(self, stream: str, start: int = 0, stop: int = MAX_POSITION + 1) -> list[Record]:
        return entries_from(self.head, to_bytes(stream), self._entry_rows(stream, start, stop))

    def names(self, stream: str, prefix: str = "") -> list[str]:
        low = to_bytes(prefix)
        rows = self._select("slot", stream, "slot >= ? AND slot < ? ORDER BY slot", low, low + AFTER_ANY_TEXT)
        return [to_text(name) for (name,) in rows]

    def get(self, stream: str, slot: int | str) -> Record | None:
        row = self._row(stream, slot)
        return record_from(self.head, to_bytes(stream), *row) if row else None

    def size_of(self, record: Record) -> int:
        """The size of what is stored in its slot, unless that is in pieces."""
        return self._select("length(body)", record.stream, "slot = ?", slot_column(record.slot)).get or 0

    def _row(self, stream: str, slot: int | str) -> Any:
        return self._select(self._columns, stream, "slot = ?", slot_column(slot)).get

    def _entry_rows(self, stream: str, start: int, stop: int) -> Iterable[Any]:
        rows: Iterable[Any] = self._select(self._columns, stream, "slot >= ? AND slot < ? ORDER BY slot", start, stop)
        return rows

    def _select(self, columns: str, stream: str, condition: str, *params: Any) -> Any:
        return self.connection.execute(
            f"SELECT {columns} FROM records WHERE log = ? AND stream = ? AND {condition}",
            (self.log, to_bytes(stream), *params),
        )


class LongPlanError(Exception):
    pass


class LockedView(SqliteView):
    """What a plan sees while it holds the write lock. It stops one that would keep other writers waiting."""

    _columns = f"slot, iif(pieces OR length(body) > {LARGE_BODY}, 0, body), marks, seq, checksum"
    most_bytes = 4 * MIB
    _seconds = 0.1
    """Some plans work long on the little that they read."""
    _deadline = 0.0
    _spent = 0

    def _row(self, stream: str, slot: int | str) -> Any:
        row = super()._row(stream, slot)
        self._spend(row[1] if row else b"")
        return row

    def _entry_rows(self, stream: str, start: int, stop: int) -> Iterator[Any]:
        rows: Any = super()._entry_rows(stream, start, stop)
        try:
            for row in rows:
                self._spend(row[1])
                yield row
        finally:
            rows.close(force=True)

    def _spend(self, body: object) -> None:
        now = time.monotonic()
        self._deadline = self._deadline or now + self._seconds
        # The first record is allowed unless it is large: reading it twice would spare no one much.
        if self._spent > self.most_bytes or isinstance(body, int) or now > self._deadline:
            raise LongPlanError
        self._spent += ROW_COST + (len(body) if isinstance(body, bytes) else 0)
