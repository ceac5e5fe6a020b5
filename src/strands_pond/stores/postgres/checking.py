"""Counting what a pond holds, verifying it, and mending what is derived from it."""

from collections.abc import Iterator

from ...errors import DamagedError
from ...log import Head, Key, View, all_records, codec
from ...search.words import PACKED_BYTES
from ..base import Status
from ..columns import head_from, record_from
from ..indexing.shelves import Stage, project_number
from . import derived
from .connection import Connection
from .database import Database
from .index import segments, upkeep
from .index.searching import Index
from .index.sessions import ENTRIES, VALUES
from .logs import Logs
from .reading import HEAD_COLUMNS, in_project
from .schema import EVERY_CORPUS
from .writing import Rederiving

_LONG_SECONDS = 3600.0
"""These statements go through all that is in scope."""

_SAID = """(parts IS NULL AND search_text IS NOT NULL OR parts @> '[{"provenance": "conversational"}]')"""
_LAG = f"""
    SELECT count(*) FROM ({{stale}}) AS stale
    LEFT JOIN pond.progress ON progress.log = stale.id AND stage = {Stage.SPOKEN:d}
    JOIN pond.entries ON entries.log = stale.id AND entries.id > coalesce(watermark, 0)
"""
_ALL_BYTES = """
    SELECT sum(pg_total_relation_size(oid))::bigint FROM pg_class
    WHERE relkind = 'r' AND relnamespace = (SELECT relnamespace FROM pg_class WHERE oid = 'pond.logs'::regclass)
"""
_OWN = "log IN (SELECT id FROM pond.logs WHERE {scope})"
_BODY_BYTES = f"""
    SELECT (SELECT coalesce(sum(octet_length(body)), 0) FROM pond.entries WHERE {_OWN})
        + (SELECT coalesce(sum(octet_length(body)), 0) FROM pond.named_values WHERE {_OWN})
"""
_SHELVES = (
    "shelf = ANY(ARRAY(SELECT -id FROM pond.logs WHERE {scope}) || {number}::bigint) AND stage = ANY('{{0,1,2,4,5}}')"
)
_IS_WHOLE = """
    WITH docs AS (
        SELECT count(*) AS docs, coalesce(sum(length), 0) AS words,
            coalesce(sum(length(tokens)), 0) / {token_bytes} AS tokens
        FROM pond.docs WHERE {shelves})
    SELECT (docs, words, words, tokens * 2) = (
        (SELECT coalesce(sum(docs), 0) FROM pond.segments WHERE {shelves}),
        (SELECT coalesce(sum(words), 0) FROM pond.segments WHERE {shelves}),
        (SELECT coalesce(sum(size), 0) FROM pond.progress WHERE {shelves}),
        (SELECT coalesce(sum(octet_length(places)), 0) FROM pond.postings
            WHERE segment IN (SELECT id FROM pond.segments WHERE {shelves})))
    FROM docs
"""


def status(database: Database, logs: Logs, index: Index, project: str | None, check: bool) -> Status:
    status, scope = Status(database.address.url, 0, 0, None, 0, 0), in_project(project)
    if check:
        with database.reading() as connection, connection.waiting(_LONG_SECONDS):
            status.problems, outdated, projects = _verify(connection, scope)
        if not status.problems:
            status.repairs = [*_rederive(logs, outdated), *_rebuild_damaged_indexes(database, projects)]
    with database.reading() as connection, connection.waiting(_LONG_SECONDS):
        counts = connection.script(
            f"SELECT count(*) FROM pond.logs WHERE name <> '' AND {scope}",
            f"SELECT count(*) FROM pond.entries WHERE {_OWN.format(scope=scope)} AND {_SAID}",
            _ALL_BYTES if project is None else _BODY_BYTES.format(scope=scope),
            _LAG.format(stale=upkeep.stale_logs(Stage.SPOKEN, project)),
            f"SELECT count(*) FROM pond.purges WHERE {scope}",
        )
    status.sessions, status.messages, status.bytes, status.index_lag, status.unfinished_erasures = (
        int(count) for [(count,)] in counts
    )
    index.catch_up([Stage.SPOKEN], project)
    if not check:
        with database.reading() as connection, connection.waiting(_LONG_SECONDS):
            status.problems = _verify(connection, f"{scope} AND id = ANY(ARRAY(SELECT log FROM pond.damaged))")[0]
    return status


def _verify(connection: Connection, scope: str) -> tuple[list[str], list[Key], set[str]]:
    """What is damaged; the sessions whose rows in the views are an earlier version's; and all the projects."""
    problems, outdated, heads = list[str](), list[Key](), dict[int, Head]()
    for log, version, *columns in connection.ask(f"SELECT id, derived_by, {HEAD_COLUMNS} FROM pond.logs WHERE {scope}"):
        try:
            heads[log] = head = head_from(*columns)
        except DamagedError as error:
            problems.append(str(error))
        else:
            outdated += [head.key] if version < derived.version_for(head) else []
    for records in (ENTRIES, VALUES):
        for log, _, stream, position, name, *content in connection.stream(
            f"{records} WHERE {_OWN.format(scope=scope)}"
        ):
            try:
                if log in heads:
                    record_from(heads[log], stream, name if position is None else position, *content)
            except DamagedError as error:
                problems.append(str(error))
    return problems, outdated, {head.key.project for head in heads.values()}


def _rederive(logs: Logs, outdated: list[Key]) -> Iterator[str]:
    def plan(view: View | None) -> Rederiving | None:
        return Rederiving(all_records(view), view.head.info) if view else None

    for key in outdated:
        logs.write(key, plan)
    if outdated:
        yield f"The views were brought up to date with what this version reads in {len(outdated):,} sessions."


def _rebuild_damaged_indexes(database: Database, projects: set[str]) -> Iterator[str]:
    for project in sorted(projects):
        scope = in_project(project)
        shelves = _SHELVES.format(scope=scope, number=project_number(project))
        noted = f"FROM pond.damaged WHERE {_OWN.format(scope=scope)}"
        with database.reading() as connection, connection.waiting(_LONG_SECONDS):
            # What a search passed over as damaged has since been put right, and is missing from the index.
            lacks_records = connection.ask(f"SELECT 1 {noted}")
            if not lacks_records and connection.ask(_IS_WHOLE.format(shelves=shelves, token_bytes=PACKED_BYTES)) == [
                (True,)
            ]:
                continue
        with database.connection() as connection, connection.writing(upkeep.lock(connection, codec.digest(project))):
            segments.delete(
                connection, [row[0] for row in connection.ask(f"SELECT id FROM pond.segments WHERE {shelves}")]
            )
            connection.script(
                *(f"DELETE FROM pond.{table} WHERE {shelves}" for table in ("docs", "progress")),
                f"DELETE {noted}",
                f"UPDATE pond.logs SET stale = {EVERY_CORPUS} WHERE {scope} AND stale <> {EVERY_CORPUS}",
            )
        yield f"The index of project {project!r} was damaged, and has been rebuilt."
