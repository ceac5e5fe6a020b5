"""Keeping the index in step with the logs.

Ids from a sequence commit out of order, so no number says how far the whole store has been indexed. Each write marks
its own log as stale instead. Within one log, whose writers take turns, the ids do rise.

A project's index changes only under its lock, which appends never take. A purge takes it once the logs have lost the
text, so whatever an indexer had read before is taken out again.
"""

from collections import defaultdict
from collections.abc import Iterable
from uuid import UUID

from ...indexing.shelves import Stage
from ..connection import WRITING, Connection, as_array
from ..reading import in_project
from ..schema import EVERY_CORPUS
from . import removal
from .batch import Batch
from .sessions import Sessions

_BATCH_LOGS = 2000
# The index is derived, so its commit need not wait for the disk. A host that freezes while it sends rows is not idle.
_INDEXING = "SET LOCAL synchronous_commit = off; SET LOCAL statement_timeout = '45s'"


def stale_logs(stage: Stage, project: str | None, named: Iterable[int] = ()) -> str:
    """A query for the logs that the stage may lag, each after its project's key. What is inherited is by `named`."""
    if stage.is_inherited:
        done = f"SELECT ROW(version, rewrites) FROM pond.progress WHERE log = logs.id AND stage = {stage:d}"
        condition = f"id = ANY('{as_array(named)}') AND ROW(version, rewrites) IS DISTINCT FROM ({done})"
    else:
        marks = as_array(marks for marks in range(EVERY_CORPUS + 1) if marks >> stage & 1)
        condition = f"stale = ANY('{marks}') AND {in_project(project)}"
    return f"SELECT project_key, id FROM pond.logs WHERE {condition}"


def ordered_purges(project: str | None) -> str:
    return f"SELECT project_key, id FROM pond.purges WHERE {in_project(project)}"


def order_purges_of_superseded(project: str | None) -> str:
    """A value, a title or an entry that was simply overwritten stays in the index until the next search."""
    return f"""
        INSERT INTO pond.purges (project_key, log) SELECT project_key, id FROM pond.logs
        WHERE {in_project(project)} AND EXISTS (
            SELECT FROM pond.progress AS done
            WHERE log = id AND size > 0 AND (done.version, done.rewrites) <> (logs.version, logs.rewrites))
    """


def catch_up(connection: Connection, stage: Stage, stale: Iterable[tuple[UUID, int]]) -> None:
    """Index all that these logs had when this was called."""
    for project_key, logs in _by_project(stale).items():
        while logs:
            connection.script(WRITING, lock(connection, project_key), _INDEXING)
            done = Batch(connection, stage).commit(logs[:_BATCH_LOGS])
            logs = [log for log in logs if log not in done]


def purge(connection: Connection, orders: Iterable[tuple[UUID, int]]) -> None:
    """Take out of the index what the logs of these orders no longer have."""
    for project_key, ids in _by_project(orders).items():
        with connection.writing(lock(connection, project_key)):
            rows = connection.ask("DELETE FROM pond.purges WHERE id = ANY($1::bigint[]) RETURNING log", as_array(ids))
            logs = {log for (log,) in rows}
            removal.remove_stale(connection, Sessions(connection), logs, Stage)
            connection.ask(
                "DELETE FROM pond.progress WHERE log = ANY($1::bigint[]) "
                "AND NOT EXISTS (SELECT FROM pond.logs WHERE id = log OFFSET 0)",
                as_array(logs),
            )


def lock(connection: Connection, project_key: str) -> str:
    return (
        f"SELECT pg_advisory_xact_lock(hashtextextended('strands-pond/{connection.address.schema}/{project_key}', 0))"
    )


def _by_project(rows: Iterable[tuple[UUID, int]]) -> dict[str, list[int]]:
    groups = defaultdict[str, list[int]](list)
    for project_key, number in sorted(rows):
        groups[project_key.hex].append(number)
    return groups
