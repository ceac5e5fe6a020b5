"""The commonest writes as prepared statements, which take the server about half as long as its function `write`.

They are those of an agent's turn: one entry that is added at the end, or a few values.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from psycopg.pq import Format

from .connection import Connection
from .schema import EVERY_CORPUS, REPLACE_VALUE, TICK_BITS

_MOST_VALUES = 3

_LOG = ("id", "old_token", "token", "version", "updated_at", "derived_by")
_ADVANCE = f"""
    UPDATE pond.logs SET
        token = $3, version = $4, updated_at = $5, tick = $5::bigint >> {TICK_BITS}, stale = {EVERY_CORPUS},
        derived_by = least(derived_by, $6)
    WHERE id = $1 AND token = $2 RETURNING id
"""
_RECORD = ("body", "checksum", "seq", "marks", "stream", "whole_stream", "message_id")
_ENTRY = (
    *(*_RECORD, "position", "stream_name", "role", "at", "model", "response", "search_text", "parts", "others"),
    *("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"),
)
_VALUE = (*_RECORD, "name", "whole_name", "annotations")


class Prepared(NamedTuple):
    name: bytes
    text: str
    columns: Sequence[str]
    formats: list[Format]

    def params(self, log: Sequence[int], rows: Sequence[dict[str, Any]]) -> list[bytes | None]:
        """`log` has its id, its old token, and its new token, version, time and `derived_by`."""
        values = [*log, *[row.get(name) for row in rows for name in self.columns]]
        return [value if value is None or type(value) is bytes else str(value).encode() for value in values]


def _statement(table: str, columns: tuple[str, ...], count: int, record_id: str, on_conflict: str = "") -> Prepared:
    """It gives a row if the log still had its token."""
    inserts = []
    for number in range(count):
        first = len(_LOG) + number * len(columns) + 1
        marks = ", ".join(f"${mark}" for mark in range(first, first + len(columns)))
        insert = f"INSERT INTO pond.{table} (log, id, {', '.join(columns)}) SELECT id, {record_id}, {marks} FROM log"
        inserts.append(f"{insert} {on_conflict} RETURNING log")
    earlier = "".join(f", put_{number} AS ({insert})" for number, insert in enumerate(inserts[:-1]))
    formats = [Format.BINARY if name == "body" else Format.TEXT for name in (*_LOG, *columns * count)]
    return Prepared(
        f"pond_{table}_{count}".encode(), f"WITH log AS ({_ADVANCE}){earlier} {inserts[-1]}", columns, formats
    )


ADD_ENTRY = _statement("entries", _ENTRY, 1, "nextval('pond.record_ids')")
PUT_VALUES = {
    count: _statement("named_values", _VALUE, count, "NULL", REPLACE_VALUE) for count in range(1, _MOST_VALUES + 1)
}
"""By their number. They are not for values that can be searched."""
_ALL = [ADD_ENTRY, *PUT_VALUES.values()]


def prepare(connection: Connection) -> None:
    """Not behind a pooler, which gives itself away by making up a process id for its clients."""
    if not connection.has_prepared and connection.ask("SELECT pg_backend_pid()") == [(connection.pgconn.backend_pid,)]:
        connection.script(*(f"PREPARE {each.name.decode()} AS {each.text}" for each in _ALL))
        connection.has_prepared = True
