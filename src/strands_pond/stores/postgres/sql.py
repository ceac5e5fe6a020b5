"""Users' SQL: three views, and nothing else within reach."""

import math
import re
from collections.abc import Iterator
from datetime import date, datetime, time, timezone
from decimal import Decimal
from itertools import chain
from typing import Any

import psycopg
from psycopg import errors
from psycopg.types.string import StrDumper, TextLoader

from ...errors import InvalidInputError
from ...log import clock, codec
from .. import results, tokens
from ..base import Params
from ..tokens import TokenCount
from . import statements
from .connection import Connection
from .database import Database
from .schema import VIEWS
from .statements import Statement

# A function that depends only on its arguments is allowed. Of the others, only these are: they depend on no more than
# the time, chance, or settings such as the time zone.
_HARMLESS = r"""^(
    jsonb?_(agg|build|object_agg|populate|to_|path_).*|to_jsonb?|(array|row)_to_json|array_to_string|
    concat(_ws)?|format|length|quote_(literal|nullable)|convert(_from|_to)?|regexp_.*|
    to_(char|date|number|timestamp)|date(_part|_trunc|_add|_subtract)?|extract|age|overlaps|timezone|generate_series|
    time(stamp)?(tz)?|make_timestamptz|now|timeofday|(clock|statement|transaction)_timestamp|numeric|text|name|money|
    xml|in_range|random(_normal)?|gen_random_uuid|(jsonb?_)?to_tsvector|(plain|phrase|websearch_)?to_tsquery|ts_headline|
    pg_(size_pretty|column_size|sleep)|version|system|bernoulli
)$"""
_FORBIDDEN = """
    -- A value of one of these types looks up the server's roles, tables or schemas, however it was made.
    WITH lookups AS (
        SELECT oid, typname FROM pg_type
        WHERE typnamespace = 'pg_catalog'::regnamespace AND typname ~ '^_?(reg(?!config)|aclitem)')
    SELECT proname FROM pg_proc WHERE proname = ANY($1::name[]) AND pronamespace = 'pg_catalog'::regnamespace AND (
        provolatile <> 'i' AND proname !~ ('(?x)' || $3)
        OR (proargtypes::oid[] || prorettype) && ARRAY(SELECT oid FROM lookups)
        -- This is marked immutable, but opens any table that it is given the number of.
        OR proname = 'satisfies_hash_partition')
    UNION ALL
    SELECT typname FROM lookups WHERE typname = ANY($1::name[])
    UNION ALL
    SELECT nspname FROM pg_namespace WHERE nspname = ANY($2::name[])
    LIMIT 1
"""
_SETTINGS = """
    BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL search_path = pg_catalog, pg_temp;
    SET LOCAL standard_conforming_strings = on; SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO';
    SET LOCAL jit = off
"""
_LONGEST_MILLISECONDS = 2**31 - 1
_AS_TEXT = ("json", "jsonb", "interval", "uuid", "inet", "cidr")
_SERVERS_OWN_FAULTS = ("08", "40", "53", "57", "58", "XX001", "XX002")

_TOKEN_COUNTS = tokens.query(
    period="""left(to_char(timestamp, 'YYYY-MM-DD"T"HH24:MI'), 15)""",
    within="timestamp >= coalesce(?1::timestamptz, '-infinity') AND timestamp < coalesce(?2::timestamptz, 'infinity')",
)


class _Text(str):
    """It is sent as text. Any other string takes the type that its place in the query calls for."""


class _UntypedError(Exception):
    """A string's place calls for no type, as in `concat(?, title)`. The argument is its index."""


def run(database: Database, query: str, params: Params, project: str | None, timeout: float) -> list[dict[str, Any]]:
    statement = statements.parse(query, params, database.address.schema)
    while True:
        try:
            return _run(database, statement, project, timeout)
        except _UntypedError as error:
            [index] = error.args
            statement.params[index] = _Text(statement.params[index])


def _run(database: Database, statement: Statement, project: str | None, timeout: float) -> list[dict[str, Any]]:
    with database.connection() as connection:
        milliseconds = math.ceil(min(timeout * 1000, _LONGEST_MILLISECONDS))
        connection.script(_SETTINGS)
        names = (list(statement.names), list(statement.qualifiers))
        if forbidden := connection.ask(_FORBIDDEN, *names, _HARMLESS):
            raise statements.refused(forbidden[0][0])
        connection.script(f"SET LOCAL statement_timeout = {milliseconds}")
        text = connection.placed(_views(project)) + f" SELECT * FROM ({statement.text}) AS query".encode()
        try:
            with connection.waiting(timeout):
                return _fetch(connection, text, statement.params)
        except psycopg.Error as error:
            _check_typed(error, statement.params)
            raise _explain(connection, error, timeout) from None
        except (TypeError, ValueError, OverflowError) as error:
            raise error if isinstance(error, InvalidInputError) else results.failed(error) from None


def token_counts(database: Database, project: str | None, since: int | None, until: int | None) -> Iterator[TokenCount]:
    bounds = [None if bound is None else clock.to_datetime(bound) for bound in (since, until)]
    rows = run(database, _TOKEN_COUNTS, bounds, project, math.inf)
    return (TokenCount(*row.values()) for row in rows)


def _views(project: str | None) -> str:
    """A query can name no schema, so these are all the tables that it has."""
    scope = "true" if project is None else f"l.project_key = '{codec.digest(project)}'"
    # The OFFSET keeps the server from trying the user's conditions, whose errors can quote a row, on other projects.
    fence = "" if project is None else " OFFSET 0"
    views = (f"{name} AS NOT MATERIALIZED ({query.format(scope=scope)}{fence})" for name, query in VIEWS.items())
    return f"WITH {', '.join(views)}"


def _fetch(connection: Connection, text: bytes, params: list[Any]) -> list[dict[str, Any]]:
    cursor = connection.cursor()
    cursor.adapters.register_dumper(_Text, StrDumper)
    for name in _AS_TEXT:
        cursor.adapters.register_loader(name, TextLoader)
    rows = cursor.stream(text, params)
    try:
        if (first := next(rows, None)) is None:
            return []
        names = [column.name for column in cursor.description or ()]
        return results.collected(names, ([_plain(value) for value in row] for row in chain([first], rows)))
    finally:
        rows.close()  # type: ignore[attr-defined]


def _plain(value: Any) -> Any:
    """The value as a file's SQL would give it."""
    match value:
        case None | str() | int() | float() | bytes():
            return value
        case Decimal():
            return int(value) if value.is_finite() and value == value.to_integral_value() else float(value)
        case datetime():
            return clock.iso(value if value.tzinfo else value.replace(tzinfo=timezone.utc))
        case date() | time():
            return value.isoformat()
        case list() | tuple():
            return [_plain(item) for item in value]
    return str(value)


def _check_typed(error: psycopg.Error, params: list[Any]) -> None:
    if isinstance(error, errors.IndeterminateDatatype):
        for number in re.findall(r"\$(\d+)", error.diag.message_primary or ""):
            if 0 < int(number) <= len(params) and type(params[int(number) - 1]) is str:
                raise _UntypedError(int(number) - 1)


def _explain(connection: Connection, error: psycopg.Error, timeout: float) -> Exception:
    cause = error.diag.message_primary or str(error)
    if isinstance(error, errors.QueryCanceled):
        return results.timed_out(timeout)
    if isinstance(error, errors.ReadOnlySqlTransaction):
        return InvalidInputError(results.READ_ONLY)
    is_missing = isinstance(error, errors.UndefinedTable) and f"{connection.address.schema}." in cause
    is_cut_off = error.sqlstate is None and isinstance(error, psycopg.OperationalError)
    if is_missing or is_cut_off or (error.sqlstate or "").startswith(_SERVERS_OWN_FAULTS):
        return connection.explain(error)
    return results.failed(cause.rstrip("."))
