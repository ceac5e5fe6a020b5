"""How the index tells what has changed in the store, at little cost to a write.

A write gives its log the next *serial*, unless that log has the latest already. No id of a log or a record is ever
used twice, which SQLite would do with the highest once its row is gone. `counters` has the highest that are gone.
"""

import apsw

from ...log.codec import to_bytes

Position = tuple[int, int]
"""The latest serial, and the version of the log that has it. It only ever grows."""

NOWHERE: Position = (-1, 0)

LAST_RECORD = "max(counters.record, (SELECT coalesce(max(id), 0) FROM records))"
LAST_LOG = "max(counters.log, (SELECT coalesce(max(id), 0) FROM logs))"
LAST_SERIAL = "max(counters.serial, (SELECT coalesce(max(serial), 0) FROM logs))"


def before_deleting(connection: apsw.Connection) -> None:
    connection.execute(f"UPDATE counters SET record = {LAST_RECORD}, log = {LAST_LOG}, serial = {LAST_SERIAL} + 1")


def store_id(connection: apsw.Connection) -> int:
    return int(connection.execute("SELECT store FROM counters").get)


def newest_record(connection: apsw.Connection) -> int:
    return int(connection.execute(f"SELECT {LAST_RECORD} FROM counters").get)


def position(connection: apsw.Connection, project: str | None) -> Position:
    latest = "SELECT serial, version FROM logs {} ORDER BY serial DESC LIMIT 1"
    if project is not None:
        return connection.execute(latest.format("WHERE project = ?"), (to_bytes(project),)).get or NOWHERE
    found: Position = max(connection.execute(f"SELECT serial, 0 FROM counters; {latest.format('')}"))
    return found


def logs_since(connection: apsw.Connection, project: str | None, since: Position) -> list[int]:
    scope, params = ("", ()) if project is None else ("project = ? AND", (to_bytes(project),))
    rows = connection.execute(f"SELECT id FROM logs WHERE {scope} serial >= ?", (*params, since[0]))
    return sorted(log for (log,) in rows)


def erased_logs(connection: apsw.Connection) -> list[int]:
    """Those that are out of sight, but whose bytes may not all be gone."""
    rows = connection.execute("SELECT log FROM purges WHERE log NOT IN (SELECT id FROM logs)")
    return [log for (log,) in rows]
