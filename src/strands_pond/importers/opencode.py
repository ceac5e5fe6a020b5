"""opencode's exports, and its database."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import apsw

from .. import clock, codec
from ..errors import InvalidInputError
from ..formats import opencode
from ..formats.fields import Json, as_object, obj, objects, text
from ..limits import MAX_RECORD_BYTES, check_id
from ..log import MAIN, Change, Info, Key, Record, View, value_of
from ..projects import project_key
from .job import Job, Stamp, stamp_of, stamped

# The same file holds the user's credentials. These are the only tables that the connection may read.
_TABLES = ("session", "message", "part")

_TEXT_COLUMNS = {
    "id": "id",
    "slug": "slug",
    "project_id": "projectID",
    "workspace_id": "workspaceID",
    "parent_id": "parentID",
    "directory": "directory",
    "path": "path",
    "title": "title",
    "version": "version",
    "agent": "agent",
    "cost": "cost",
}
_JSON_COLUMNS = ("model", "permission", "revert", "metadata")

_SESSIONS = """
    SELECT *,
        (SELECT count(*) + total(time_updated) FROM message WHERE session_id = session.id) AS message_stamp,
        (SELECT count(*) + total(time_updated) FROM part WHERE session_id = session.id) AS part_stamp
    FROM session ORDER BY time_created
"""


def usual_folder() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share") / "opencode"


def is_export(document: Any) -> bool:
    return bool(text(obj(as_object(document), "info"), "id")) and isinstance(document.get("messages"), list)


def import_export(job: Job, document: Json, stamp: Stamp | None) -> None:
    session = document["info"]
    cwd = text(session, "directory") or None
    key = job.key(project_key(cwd or os.getcwd()), check_id(session["id"], "session id"))
    times = [clock.parse(obj(session, "time").get(name)) for name in ("created", "updated")]
    created, updated = (clock.to_micros(moment) if moment else clock.now() for moment in times)
    parent = Key(key.project, session["parentID"]) if text(session, "parentID") else None
    messages = [(message, codec.encode(message, "A message")) for message in objects(document, "messages")]

    def plan(view: View | None) -> Change | None:
        info = view.head.info if view else Info(opencode.SOURCE, created, cwd=cwd, parent=parent, subagent=bool(parent))
        old = as_object(value_of(view, MAIN, opencode.INFO)) if view else {}
        # An export that is older than what is stored adds what is missing, and changes nothing.
        is_current = view is None or updated >= clock.to_micros(
            clock.parse(obj(old, "time").get("updated")) or clock.to_datetime(0)
        )
        records = list(_changed(view, messages, is_current))
        if is_current and old != session and (records or old.get("title") != session.get("title")):
            records.append(Record(MAIN, opencode.INFO, codec.encode(session)))
            title = text(session, "title")
            if title != old.get("title") and not title.startswith(("New session - ", "Child session - ")):
                info = info.but(title=title or None)
        at = max(updated, view.head.updated_at) if view and records else view.head.updated_at if view else updated
        return Change(records, stamped(info, stamp), at)

    job.add(key, opencode.SOURCE, plan, sum(len(body) for _, body in messages))
    if parent:
        job.link(parent, key)


def import_database(job: Job, path: Path) -> None:
    # Even a read-only connection creates or updates the files beside a WAL database, unless it is told not to.
    in_use = Path(f"{path}-wal").exists()
    options = "immutable=1" if not in_use else "mode=ro&readonly_shm=1" if Path(f"{path}-shm").exists() else "mode=ro"
    flags = apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI
    try:
        with closing(apsw.Connection(f"{path.as_uri()}?{options}", flags=flags)) as database, database:
            database.set_busy_timeout(10_000)
            database.limit(apsw.SQLITE_LIMIT_LENGTH, MAX_RECORD_BYTES)
            database.authorizer = _only_conversations
            cursor = database.execute(_SESSIONS)
            for row in [dict(zip((name for name, _ in cursor.get_description()), row, strict=True)) for row in cursor]:
                _import_session(job, path, database, row)
    except apsw.Error as error:
        raise InvalidInputError(f"{path}: cannot be read as opencode's database: {error}") from error


def _only_conversations(action: int, table: str | None, *_: str | None) -> int:
    return apsw.SQLITE_DENY if action == apsw.SQLITE_READ and table not in _TABLES else apsw.SQLITE_OK


def _import_session(job: Job, path: Path, database: apsw.Connection, row: Json) -> None:
    session_id = row["id"]
    stamp = stamp_of((path, session_id), row["time_updated"], int(row["message_stamp"]), int(row["part_stamp"]))
    if job.is_unchanged(stamp):
        return
    problems = len(job.problems)

    def parsed(data: bytes | str | None, what: str) -> Any:
        try:
            return codec.parse_input(codec.to_bytes(data) if isinstance(data, str) else data or b"")
        except InvalidInputError as error:
            job.problems.append(f"{path}:{what}: {error}")
            return None

    session = {name: row[column] for column, name in _TEXT_COLUMNS.items() if row.get(column) is not None}
    session.update({name: parsed(row[name], session_id) for name in _JSON_COLUMNS if row.get(name)})
    session["time"] = {name.removeprefix("time_"): at for name, at in row.items() if name.startswith("time_") and at}
    parts = defaultdict(list)
    for part_id, message_id, data in database.execute(
        "SELECT id, message_id, CAST(data AS BLOB) FROM part WHERE session_id = ? ORDER BY id", (session_id,)
    ):
        if part := as_object(parsed(data, part_id)):
            parts[message_id].append({**part, "id": part_id, "sessionID": session_id, "messageID": message_id})
    messages = [
        {
            "info": {**as_object(parsed(data, message_id)), "id": message_id, "sessionID": session_id},
            "parts": parts[message_id],
        }
        for message_id, data in database.execute(
            "SELECT id, CAST(data AS BLOB) FROM message WHERE session_id = ? ORDER BY time_created, id", (session_id,)
        )
    ]
    import_export(job, {"info": session, "messages": messages}, stamp if len(job.problems) == problems else None)


def _changed(view: View | None, messages: list[tuple[Json, bytes]], may_replace: bool) -> Iterator[Record]:
    """opencode fills a message in as it goes, so one that was imported half done is superseded."""
    held = {}
    for record in view.entries(MAIN) if view else ():
        stored = as_object(codec.decode(record.body))
        held[text(obj(stored, "info"), "id") or codec.fingerprint(stored)] = (record, codec.fingerprint(stored))
    end = view.end(MAIN) if view else 0
    for message, body in messages:
        fingerprint = codec.fingerprint(message)
        old, old_fingerprint = held.get(text(obj(message, "info"), "id") or fingerprint, (None, None))
        if old is None:
            yield Record(MAIN, end, body)
            end += 1
        elif may_replace and old_fingerprint != fingerprint:
            yield Record(MAIN, old.slot, body, old.marks)
