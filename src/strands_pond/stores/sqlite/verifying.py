"""Checking a file's tables, and the checksum of every record."""

from ...errors import DamagedError
from ..columns import record_from
from .database import Database
from .rows import RECORD_COLUMNS, Sessions, in_project


def problems_in(database: Database, project: str | None) -> list[str]:
    problems = []
    try:
        with database.reading() as connection:
            for table in ("logs", "records", "tombstones"):
                rows = connection.execute(f"PRAGMA integrity_check({table})")
                problems += [f"{table}: {finding}" for (finding,) in rows if finding != "ok"]
            sessions = Sessions(connection)
            scope, params = in_project(project)
            for log, *columns in connection.execute(
                f"SELECT log, {RECORD_COLUMNS} FROM logs JOIN records ON log = logs.id WHERE {scope}", params
            ):
                try:
                    record_from(sessions.open(log)[0], *columns)
                except DamagedError as error:
                    problems.append(str(error))
    except DamagedError as error:
        problems.append(f"The file is damaged ({error.__cause__}). Restore it from a copy.")
    return list(dict.fromkeys(problems))
