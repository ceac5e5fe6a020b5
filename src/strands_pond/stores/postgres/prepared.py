"""The commonest writes as prepared statements, which take the server about half as long as its function `write`.

They are those of an agent's turn: one entry that is added at the end, a few values, or both.
"""

from collections.abc import Sequence
from itertools import chain, count, product
from typing import Any

from psycopg.pq import Format

from .connection import Connection
from .derived import Columns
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
_INSERT = "INSERT INTO pond.{table} (log, id, {columns}) SELECT id, {id}, {{marks}} FROM log {rest} RETURNING log"
_INSERTS: dict[tuple[str, ...], str] = {
    _ENTRY: _INSERT.format(table="entries", columns=", ".join(_ENTRY), id="nextval('pond.record_ids')", rest=""),
    _VALUE: _INSERT.format(table="named_values", columns=", ".join(_VALUE), id="NULL", rest=REPLACE_VALUE),
}


class Prepared:
    """It gives a row if the log still had its token."""

    def __init__(self, entries: int, values: int) -> None:
        self.name = f"pond_write_{entries}_{values}".encode()
        self._rows: list[tuple[str, ...]] = [*[_ENTRY] * entries, *[_VALUE] * values]
        self.formats = [Format.BINARY if name == "body" else Format.TEXT for name in chain(_LOG, *self._rows)]
        numbers = count(len(_LOG) + 1)
        *earlier, last = (_INSERTS[row].format(marks=", ".join(f"${next(numbers)}" for _ in row)) for row in self._rows)
        parts = [f"log AS ({_ADVANCE})", *(f"put_{number} AS ({insert})" for number, insert in enumerate(earlier))]
        self.text = f"WITH {', '.join(parts)} {last}"

    def params(self, log: Sequence[int], rows: Sequence[Columns]) -> list[bytes | None]:
        """`log` has the numbers of `_LOG`. An entry's row comes first."""
        values: list[Any] = [*log]
        for row, columns in zip(rows, self._rows, strict=True):
            values += map(row.get, columns)
        return [value if value is None or type(value) is bytes else str(value).encode() for value in values]


BY_SHAPE = {shape: Prepared(*shape) for shape in product(range(2), range(_MOST_VALUES + 1)) if any(shape)}
"""By the numbers of entries and of values. They are not for values that can be searched."""


def prepare(connection: Connection) -> None:
    """Not behind a pooler, which gives itself away by making up a process id for its clients."""
    if not connection.has_prepared and connection.ask("SELECT pg_backend_pid()") == [(connection.pgconn.backend_pid,)]:
        connection.script(*(f"PREPARE {each.name.decode()} AS {each.text}" for each in BY_SHAPE.values()))
        connection.has_prepared = True
