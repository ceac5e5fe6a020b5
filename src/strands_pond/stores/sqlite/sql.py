"""Users' SQL: three views, and nothing else within reach."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import apsw
import apsw.ext

from ... import clients
from ...errors import DamagedError, InvalidInputError
from ...log import REWOUND, Record, annotations, clock, codec
from ...log.codec import well_formed
from ...log.limits import MAX_RECORD_BYTES
from ...model import Message
from ...system import forks
from .. import results
from ..base import Params
from ..columns import checksum_of, head_from
from .index.tables import RECORD_MASK
from .rows import whole_body

_TABLE_FUNCTIONS = ("json_each", "json_tree")
_UNSAFE_FUNCTIONS = ("load_extension", "fts3_tokenizer")
_BAD_VALUES = (TypeError, ValueError, LookupError, OverflowError)

_TIME = "strftime('%Y-%m-%dT%H:%M:%fZ', {} / 1e6, 'unixepoch')"
_FROM_RECORD = (
    "(SELECT {}(m.format, " + whole_body("own", "{{file}}") + ", checksum, marks{}) "
    "FROM {{file}}.records AS own WHERE id = m.record)"
)

# Stored rows come through {logs} and {messages}, which are all that confines a project.
# The ids in `sessions` are computed. Without its LIMIT and casts SQLite cannot index them, and scans it for each row.
_DEFINITIONS = {
    "sessions": f"""
        SELECT CAST(as_text(name) AS TEXT) AS session_id, CAST(as_text(project) AS TEXT) AS project,
            source AS source_agent,
            session_field(info, 'title') AS title, session_field(info, 'cwd') AS cwd,
            session_field(info, 'parent') AS parent_session_id, session_field(info, 'metadata') AS metadata,
            session_field(info, 'created_at') AS created_at, {_TIME.format("updated_at")} AS updated_at
        FROM {{logs}} WHERE length(name) LIMIT -1 OFFSET 0""",
    "messages": f"""
        SELECT session_id, message_id, project, source AS source_agent, stream, role,
            {_TIME.format("at")} AS timestamp, {_FROM_RECORD.format("message_text", "")} AS search_text,
            model, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens,
            (SELECT marks & {REWOUND} > 0 FROM {{file}}.records WHERE id = m.record & {RECORD_MASK}) AS rewound,
            (SELECT as_json({whole_body("noted", "{file}")}, noted.checksum) FROM {{file}}.records AS entry
                JOIN {{file}}.records AS noted ON noted.log = entry.log AND noted.stream = x''
                    AND noted.slot = annotations_slot(entry.stream, entry.slot)
                WHERE entry.id = m.record) AS annotations
        FROM {{messages}} AS m WHERE position IS NOT NULL""",
    "parts": f"""
        SELECT session_id, message_id, message_id || ':' || ordinal AS id, project, ordinal, type, provenance,
            iif(type = 'tool_result', (
                SELECT call.tool_name FROM {{index}}.index_parts AS call
                CROSS JOIN {{index}}.index_messages AS caller USING (record)
                WHERE call.type = 'tool_call' AND call.call_id = p.call_id AND call.record <= m.record
                    AND caller.log = m.log
                ORDER BY call.record DESC LIMIT 1), tool_name) AS tool_name,
            call_id, is_failure, {_FROM_RECORD.format("part_data", ", ordinal, is_failure")} AS variant_data
        FROM {{messages}} AS m JOIN {{index}}.index_parts AS p USING (record) WHERE position IS NOT NULL""",
}


class GaveWayError(Exception):
    """The query was stopped so that the process could fork. It can be run again."""


def run(
    connection: apsw.Connection,
    names: tuple[str, str],
    query: str,
    params: Params,
    project: str | None,
    timeout: float,
    gives_way: bool,
) -> list[dict[str, Any]]:
    """Run one query, on a connection that has the store and its index attached by these names, and no other use."""
    _add_functions(connection)
    _create_views(connection, *names, project)
    _lock_down(connection)
    deadline = time.monotonic() + timeout
    try:
        with _time_limit(connection, lambda: time.monotonic() > deadline or (gives_way and forks.is_wanted())):
            return _fetch(connection, query, params or None)
    except apsw.InterruptError:
        if time.monotonic() <= deadline:
            raise GaveWayError from None
        raise results.timed_out(timeout) from None
    except apsw.AuthError:
        raise InvalidInputError(results.READ_ONLY) from None
    except InvalidInputError:
        raise
    except (apsw.SQLError, apsw.BindingsError, apsw.TooBigError, apsw.MismatchError, *_BAD_VALUES) as error:
        cause = str(error).replace(names[0], "main").replace(names[1], "main")
        raise results.failed(cause) from None


@contextmanager
def _time_limit(connection: apsw.Connection, is_over: Callable[[], bool]) -> Iterator[None]:
    """A progress handler counts steps, and would let hundreds of slow rows by. An interrupt stops at the next one."""
    done = threading.Event()

    def watch() -> None:
        # Again and again, since an interrupt between two statements is lost.
        while not done.wait(0.01):
            if is_over():
                connection.interrupt()

    watcher = threading.Thread(target=watch, daemon=True)
    # Python runs signal handlers only when it has control, so without this Ctrl-C would wait for the query.
    connection.set_progress_handler(lambda: False, 100_000)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()


def _fetch(connection: apsw.Connection, query: str, params: Any) -> list[dict[str, Any]]:
    details = apsw.ext.query_info(connection, query, params, explain=True)
    rest = details.query_remaining
    # The views' definitions name the file, so the connection's own two schemas must stay unread.
    reads_schema = any(step.opcode == "OpenRead" and step.p3 in (0, 1) for step in details.explain or ())
    if details.is_explain or reads_schema or (rest and apsw.ext.query_info(connection, rest).has_vdbe):
        raise InvalidInputError(results.READ_ONLY)
    return results.collected((name for name, _ in details.description), connection.execute(details.first_query, params))


def _create_views(connection: apsw.Connection, file: str, index: str, project: str | None) -> None:
    """Create the views, and cover each stored table's bare name, so that only the secret name of the file reaches it.

    An authorizer cannot do this: it is not asked about a column in USING, and takes a WITH clause for a view.
    """
    sources = {"file": file, "index": index, "logs": f"{file}.logs", "messages": f"{index}.index_messages"}
    if project is not None:
        # The LIMIT keeps SQLite from trying the user's conditions, whose errors can quote a row, on other projects.
        mine = f"WHERE logs.project = x'{codec.to_bytes(project).hex()}' LIMIT -1 OFFSET 0"
        sources["logs"] = f"(SELECT * FROM {file}.logs {mine})"
        sources["messages"] = (
            f"(SELECT m.* FROM {file}.logs CROSS JOIN {index}.index_messages AS m ON m.log = logs.id {mine})"
        )
    tables = connection.execute("SELECT name FROM pragma_table_list WHERE name NOT GLOB 'sqlite_*'")
    covers = {name: "SELECT * FROM this_is_not_one_of_the_views" for (name,) in tables}
    for name, definition in (covers | _DEFINITIONS).items():
        connection.execute(f'CREATE TEMP VIEW "{name}" AS {definition.format_map(sources)}')


def _lock_down(connection: apsw.Connection) -> None:
    for function in _TABLE_FUNCTIONS:
        # The first use of one declares its table, which the authorizer would take for a write.
        connection.execute(f"SELECT * FROM {function}('[]')").fetchall()
    connection.drop_modules(_TABLE_FUNCTIONS)
    connection.pragma("query_only", True)
    connection.limit(apsw.SQLITE_LIMIT_LENGTH, 2 * MAX_RECORD_BYTES)

    def authorize(action: int, table: str | None, function: str | None, *_: str | None) -> int:
        allowed = {
            apsw.SQLITE_SELECT: True,
            apsw.SQLITE_RECURSIVE: True,
            apsw.SQLITE_READ: not (table or "").lower().startswith(("sqlite_", "pragma_")),
            apsw.SQLITE_FUNCTION: function not in _UNSAFE_FUNCTIONS,
        }
        return apsw.SQLITE_OK if allowed.get(action) else apsw.SQLITE_DENY

    connection.authorizer = authorize


def _add_functions(connection: apsw.Connection) -> None:
    """The index holds no text, so the views read it from the records."""

    def message(format_name: str, body: bytes, checksum: bytes, marks: int) -> Message:
        """A damaged record says nothing here. `status` reports it."""
        is_sound = isinstance(body, bytes) and checksum_of(body) == checksum
        return (clients.read(format_name, Record("", 0, body, marks)) if is_sound else None) or Message("system", [])

    def message_text(*record: Any) -> str | None:
        return well_formed(message(*record).text) or None

    def part_data(*columns: Any) -> str | None:
        *record, ordinal, is_failure = columns
        for part in message(*record).parts[ordinal : ordinal + 1]:
            # It can take other records to tell that a call failed, so that comes from the index.
            part.is_failure = bool(is_failure)
            return codec.to_json(part.variant_data)
        return None

    def session_field(info: bytes, name: str) -> str | None:
        try:
            value = getattr(head_from(b"", b"", 0, 0, 0, info).session(), name)
        except DamagedError:
            return None
        if name == "created_at":
            return clock.iso(value)
        return codec.to_json(value) if name == "metadata" else value and well_formed(value)

    def as_text(data: bytes) -> str:
        return well_formed(codec.to_text(data))

    def annotations_slot(stream: bytes, position: int) -> bytes:
        return codec.to_bytes(annotations.PREFIX + Record(codec.to_text(stream), position, b"").message_id)

    def as_json(body: bytes, checksum: bytes) -> str | None:
        return codec.to_json(codec.decode(body)) if isinstance(body, bytes) and checksum_of(body) == checksum else None

    functions: list[Any] = [annotations_slot, as_json, message_text, part_data, session_field, as_text]
    for function in functions:
        connection.create_scalar_function(function.__name__, function, deterministic=True)
