"""opencode's exports."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...log import MAIN, Change, Info, Record, View, clock, codec, value_of
from ...log.limits import check_id
from ..importer import Job
from ..shared.fields import Json, as_object, obj, object_in, objects, text
from ..shared.lines import read_whole
from ..shared.projects import project_key
from ..shared.stamps import Stamp, file_stamp, micros, stamped
from .messages import INFO, SOURCE

_OPENING = re.compile(rb'"(?:id|sessionID)"\s*:\s*"ses_')
_OPENING_BYTES = 64 * 1024
_PLACEHOLDER_TITLES = ("New session - ", "Child session - ")


def import_file(job: Job, path: Path) -> bool:
    """Import a file if it is an export, and say whether it is. Other JSON is told by its opening, and not parsed."""
    if job.is_unchanged(stamp := file_stamp(path)):
        return True
    with path.open("rb") as file:
        # Windows PowerShell redirects `opencode export` into UTF-16.
        if not _OPENING.search(file.read(_OPENING_BYTES).replace(b"\0", b"")):
            return False
    if is_export := _is_export(document := read_whole(path)):
        import_export(job, path, document, stamp)
    return is_export


def import_export(job: Job, path: Path, export: Json, stamp: Stamp | None) -> None:
    session = export["info"]
    cwd = text(session, "directory") or None
    key = job.key(SOURCE, project_key(cwd or str(path.parent)), check_id(session.get("id"), "session id"))
    created = micros(obj(session, "time"), "created") or clock.now()
    updated = micros(obj(session, "time"), "updated")
    origin = text(session, "parentID") or None
    messages = [(message, codec.encode(message, "A message")) for message in objects(export, "messages")]

    def plan(view: View | None) -> Change | None:
        info = view.head.info if view else Info(SOURCE, created, cwd=cwd, origin=origin, subagent=bool(origin))
        old = as_object(value_of(view, MAIN, INFO)) if view else {}
        # An export that is older than what is stored adds what is missing, and changes nothing.
        is_current = view is None or updated >= micros(obj(old, "time"), "updated")
        records = list(_changed(view, messages, is_current))
        title = text(session, "title")
        is_renamed = title != old.get("title")
        if is_current and old != session and (records or is_renamed):
            records.append(Record(MAIN, INFO, codec.encode(session)))
            if is_renamed and not title.startswith(_PLACEHOLDER_TITLES):
                info = info.but(title=title or None)
        before = view.head.updated_at if view else created
        return Change(records, stamped(info, stamp), max(before, updated) if records else before)

    job.add(path, key, SOURCE, plan, sum(len(body) for _, body in messages))


def _is_export(document: Any) -> bool:
    return bool(text(obj(as_object(document), "info"), "id")) and isinstance(document.get("messages"), list)


def _changed(view: View | None, messages: list[tuple[Json, bytes]], may_replace: bool) -> Iterator[Record]:
    """opencode fills a message in as it goes, so one that was imported half done is superseded."""
    known = {}
    for record in view.entries(MAIN) if view else ():
        stored = object_in(record)
        known[_identity(stored)] = (record, stored)
    end = view.end(MAIN) if view else 0
    for message, body in {_identity(message): (message, body) for message, body in messages}.values():
        if _identity(message) not in known:
            yield Record(MAIN, end, body)
            end += 1
            continue
        record, stored = known[_identity(message)]
        is_stale = _is_complete(stored) and not _is_complete(message)
        if may_replace and not is_stale and codec.fingerprint(stored) != codec.fingerprint(message):
            yield Record(MAIN, record.slot, body, record.marks)


def _identity(message: Json) -> str | bytes:
    return text(obj(message, "info"), "id") or codec.fingerprint(message)


def _is_complete(message: Json) -> bool:
    return "completed" in obj(obj(message, "info"), "time")
