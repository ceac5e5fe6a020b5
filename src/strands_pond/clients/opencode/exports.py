"""Importing an export of either version. opencode's database and folders are read as the exports they would give."""

import re
from pathlib import Path
from typing import Any

from ...log import MAIN, Change, Head, Info, Record, View, clock, codec
from ...log.limits import check_id
from ..importer import Job
from ..shared.answers import AnswerFilter
from ..shared.fields import Json, as_object, obj, text
from ..shared.lines import Line, read_whole
from ..shared.projects import project_key
from ..shared.stamps import Stamp, file_stamp, micros, stamped
from . import forks
from .entries import INFO, SOURCE, folder_of, read, session_in
from .merging import Merge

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
    """`stamp` is None if some of the session could not be read."""
    session, given = export["info"], export["messages"]
    cwd = folder_of(session) or _first_folder(given)
    key = job.key(SOURCE, project_key(cwd or str(path.parent)), check_id(session.get("id"), "session id"))
    born = micros(obj(session, "time"), "created")
    new = forks.with_family(Info(SOURCE, born or clock.now(), cwd=cwd), session, map(as_object, given))
    if born and (erased := job.erased_relatives(key, new)):
        session, given = forks.without_erased(session, given, new, erased.still_held)
    messages = _encoded(given)

    def plan(view: View | None) -> Change | None:
        info = forks.with_family(view.head.info, session, map(as_object, export["messages"])) if view else new
        return _merged(view, stamped(info, stamp), session, cwd, messages, is_whole=stamp is not None)

    job.add(path, key, SOURCE, plan, sum(len(body) for _, body in messages))


def import_ending(job: Job, path: Path, head: Head, first: int, export: Json) -> None:
    """For an export that has only the messages from that position of a stored session on."""
    session, messages = export["info"], _encoded(export["messages"])

    def plan(view: View | None) -> Change | None:
        if view is None or view.head.epoch != head.epoch:
            return None
        change = _merged(view, view.head.info, session, folder_of(session), messages, is_whole=True, first=first)
        return change if change.records else None

    job.add(path, head.key, SOURCE, plan, sum(len(body) for _, body in messages))


def _encoded(messages: list[Any]) -> list[tuple[Any, bytes]]:
    lines = (Line(message, codec.encode(message, "A message")) for message in messages)
    return [(line.entry, line.body) for line in AnswerFilter(read)(lines)]


def _merged(
    view: View | None,
    info: Info,
    session: Json,
    cwd: str | None,
    messages: list[tuple[Any, bytes]],
    is_whole: bool,
    first: int = 0,
) -> Change:
    old = session_in(view)
    is_current = _age(session) >= _age(old)
    records = Merge(view, is_current, first).records(messages, is_whole)
    if is_current and old != session and (records or not view or _outline(old) != _outline(session)):
        records.append(Record(MAIN, INFO, codec.encode(session)))
        info = _retitled(info, old, session).but(cwd=cwd or info.cwd)
    before = view.head.updated_at if view else info.created_at
    updated = micros(obj(session, "time"), "updated")
    return Change(records, info, max(before, updated) if records else before)


def _is_export(document: Any) -> bool:
    return bool(text(obj(as_object(document), "info"), "id")) and isinstance(document.get("messages"), list)


def _first_folder(messages: list[Any]) -> str | None:
    """The oldest releases name the folder only in each reply."""
    folders = (text(obj(obj(as_object(message), "info"), "path"), "cwd") for message in messages)
    return next(filter(None, folders), None)


def _age(session: Json) -> tuple[int, bool]:
    """An upgrade leaves the time as it is. Until the session goes on, the original is the fuller of the two."""
    return micros(obj(session, "time"), "updated"), bool(session) and "location" not in session


def _outline(session: Json) -> tuple[Any, ...]:
    """What a user can change without adding a message."""
    return session.get("title"), session.get("revert"), folder_of(session)


def _retitled(info: Info, old: Json, session: Json) -> Info:
    title = text(session, "title")
    is_renamed = title != text(old, "title") and not title.startswith(_PLACEHOLDER_TITLES)
    return info.but(title=title or None) if is_renamed else info
