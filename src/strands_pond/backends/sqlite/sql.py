"""Users' SQL: three views, and nothing else within reach."""

import secrets
import time
from typing import Any

import apsw

from ... import clock, codec
from ...codec import well_formed
from ...errors import InvalidInputError
from ...limits import MAX_RECORD_BYTES, MIB
from ...log import Reader, Record
from ...model import Message
from ..base import Params
from .rows import head_from

MAX_RESULT_BYTES = 256 * MIB

_VIEWS = ("sessions", "messages", "parts")
_TABLE_FUNCTIONS = ("json_each", "json_tree")
_UNSAFE_FUNCTIONS = ("load_extension", "fts3_tokenizer")
_BAD_VALUES = (TypeError, ValueError, LookupError, OverflowError)

_TIME = "strftime('%Y-%m-%dT%H:%M:%fZ', {} / 1e6, 'unixepoch')"
_FROM_RECORD = "(SELECT {}(m.format, body, marks{}) FROM records WHERE id = m.record)"

# Stored rows come through {logs} and {messages}, which are all that confines a project.
_DEFINITIONS = {
    "sessions": f"""
        SELECT as_text(name) AS session_id, as_text(project) AS project, source AS source_agent,
            session_field(info, 'title') AS title, session_field(info, 'cwd') AS cwd,
            session_field(info, 'parent') AS parent_session_id, session_field(info, 'metadata') AS metadata,
            session_field(info, 'created_at') AS created_at, {_TIME.format("updated_at")} AS updated_at
        FROM {{logs}} WHERE length(name)""",
    "messages": f"""
        SELECT session_id, message_id, project, source AS source_agent, stream, role,
            {_TIME.format("at")} AS timestamp, {_FROM_RECORD.format("message_text", "")} AS search_text,
            model, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens
        FROM {{messages}} AS m WHERE position IS NOT NULL""",
    "parts": f"""
        SELECT session_id, message_id, message_id || ':' || ordinal AS id, project, ordinal, type, provenance,
            iif(type = 'tool_result', (
                SELECT call.tool_name FROM index_parts AS call CROSS JOIN index_messages AS caller USING (record)
                WHERE call.type = 'tool_call' AND call.call_id = p.call_id AND call.record <= m.record
                    AND caller.log = m.log
                ORDER BY call.record DESC LIMIT 1), tool_name) AS tool_name,
            call_id, is_failure, {_FROM_RECORD.format("part_data", ", ordinal")} AS variant_data
        FROM {{messages}} AS m JOIN index_parts AS p USING (record) WHERE position IS NOT NULL""",
}


def run(
    connection: apsw.Connection, reader: Reader, query: str, params: Params, project: str | None, timeout: float
) -> list[dict[str, Any]]:
    """Run one query on a connection that is used for nothing else."""
    _add_functions(connection, reader)
    _lock_down(connection, _create_views(connection, project))
    deadline = time.monotonic() + timeout
    connection.set_progress_handler(lambda: time.monotonic() > deadline, 1000)
    cursor = connection.cursor()
    statements: list[str] = []

    def only_one(_cursor: apsw.Cursor, statement: str, _params: object) -> bool:
        if _cursor.has_vdbe:
            statements.append(statement)
        if len(statements) > 1 or _cursor.is_explain:
            raise InvalidInputError("Give one SELECT statement.")
        return True

    cursor.exec_trace = only_one
    rows: list[dict[str, Any]] = []
    size = 0
    try:
        for row in cursor.execute(query, params or None):
            if not rows:
                names = [name for name, _ in cursor.get_description()]
            rows.append(dict(zip(names, row, strict=True)))
            size += 200 + sum(len(value) if isinstance(value, str | bytes) else 30 for value in row)
            if size > MAX_RESULT_BYTES:
                raise InvalidInputError(f"The result is over {MAX_RESULT_BYTES // MIB} MiB. Add a LIMIT.")
    except apsw.InterruptError:
        raise InvalidInputError(
            f"The query ran for over {timeout:g} seconds. Narrow it, or raise the timeout."
        ) from None
    except apsw.AuthError:
        raise InvalidInputError("SQL is read-only: SELECT from sessions, messages and parts.") from None
    except InvalidInputError:
        raise
    except (apsw.SQLError, apsw.BindingsError, apsw.TooBigError, apsw.MismatchError, *_BAD_VALUES) as error:
        raise InvalidInputError(f"The query failed: {error}. The views are sessions, messages and parts.") from None
    return rows


def _create_views(connection: apsw.Connection, project: str | None) -> set[str]:
    """Create the views, each over a hidden one, and return the hidden names.

    The authorizer is told which view a read comes from, but a query could name its own WITH clause after a view. It
    cannot guess these names.
    """
    hidden = {name: f"v{secrets.token_hex(16)}" for name in (*_VIEWS, "logs", "index_messages")}
    sources = {"logs": "logs", "messages": "index_messages"}
    if project is not None:
        # The LIMIT keeps SQLite from trying the user's conditions, whose errors can quote a row, on other projects.
        mine = f"logs.project = x'{codec.to_bytes(project).hex()}'"
        sources = {"logs": hidden["logs"], "messages": hidden["index_messages"]}
        connection.execute(
            f"CREATE TEMP VIEW {sources['logs']} AS SELECT * FROM logs WHERE {mine} LIMIT -1 OFFSET 0;"
            f"CREATE TEMP VIEW {sources['messages']} AS SELECT m.* FROM logs CROSS JOIN index_messages AS m "
            f"ON m.session_id = as_text(logs.name) AND m.log = logs.id WHERE {mine} LIMIT -1 OFFSET 0"
        )
    for name, definition in _DEFINITIONS.items():
        connection.execute(
            f"CREATE TEMP VIEW {hidden[name]} AS {definition.format_map(sources)};"
            f"CREATE TEMP VIEW {name} AS SELECT * FROM {hidden[name]}"
        )
    return set(hidden.values())


def _lock_down(connection: apsw.Connection, hidden: set[str]) -> None:
    stored = {name.lower() for (name,) in connection.execute("SELECT name FROM sqlite_schema")}
    for function in _TABLE_FUNCTIONS:
        # The first use of one declares its table, which the authorizer would take for a write.
        connection.execute(f"SELECT * FROM {function}('[]')").fetchall()
    connection.drop_modules(_TABLE_FUNCTIONS)
    connection.pragma("query_only", True)
    connection.limit(apsw.SQLITE_LIMIT_LENGTH, 2 * MAX_RECORD_BYTES)

    def may_read(table: str, column: str, view: str | None) -> bool:
        if view in hidden or table in hidden or table in _VIEWS or table in _TABLE_FUNCTIONS:
            return True
        # A WITH clause whose columns are not used is reported like a table.
        return not column and table not in stored and not table.startswith(("sqlite_", "pragma_"))

    def authorize(action: int, first: str | None, second: str | None, _database: str | None, view: str | None) -> int:
        if action == apsw.SQLITE_READ:
            allowed = may_read((first or "").lower(), second or "", view)
        elif action == apsw.SQLITE_FUNCTION:
            allowed = second not in _UNSAFE_FUNCTIONS
        else:
            allowed = action in (apsw.SQLITE_SELECT, apsw.SQLITE_RECURSIVE)
        return apsw.SQLITE_OK if allowed else apsw.SQLITE_DENY

    connection.authorizer = authorize


def _add_functions(connection: apsw.Connection, reader: Reader) -> None:
    """The index holds no text, so the views read it from the records."""

    def message(format_name: str, body: bytes, marks: int) -> Message:
        return reader(format_name, Record("", 0, body, marks)) or Message("system", [])

    def message_text(format_name: str, body: bytes, marks: int) -> str | None:
        return well_formed(message(format_name, body, marks).text) or None

    def part_data(format_name: str, body: bytes, marks: int, ordinal: int) -> str:
        return codec.to_json(message(format_name, body, marks).parts[ordinal].variant_data)

    def session_field(info: bytes, name: str) -> str | None:
        value = getattr(head_from(b"", b"", 0, 0, 0, info).session(), name)
        if name == "created_at":
            return clock.iso(value)
        return codec.to_json(value) if name == "metadata" else value and well_formed(value)

    def as_text(data: bytes) -> str:
        return well_formed(codec.to_text(data))

    functions: list[Any] = [message_text, part_data, session_field, as_text]
    for function in functions:
        connection.create_scalar_function(function.__name__, function, deterministic=True)
