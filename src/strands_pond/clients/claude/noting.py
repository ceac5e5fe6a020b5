"""What is noted as entries are stored: the session's folder, titles and family, and the marks of the entries."""

from itertools import islice

from msgspec.structs import replace

from ...log import MAIN, Change, Info, Record, View, clock, stream_forwards
from ..shared.fields import Json, object_in, text
from ..shared.projects import project_key
from ..shared.transcripts import Finish
from . import forks, subagents

_PAGE = 5000


def finished(session_id: str, folder: str, view: View | None, change: Change, entries: list[Json]) -> Change:
    """Complete a change that adds these entries to one stream. `folder` is the project that Claude filed them under."""
    stream = change.records[0].stream
    for record, marks in zip(change.records, subagents.marks_for(view, stream, entries), strict=True):
        record.marks |= marks
    if stream == MAIN:
        assert change.info is not None
        change.info = _noted(change.info, session_id, folder, view, entries).but(subagent=False, summary=None)
    return change


def finished_in_file(
    finish: Finish, opening: list[Json], is_growing: bool, view: View | None, change: Change, entries: list[Json]
) -> Change:
    """`finish`, for a main transcript. What tells a fork is in its `opening`, which an earlier write may have taken."""
    assert change.info is not None
    info, known = change.info, [*opening, *entries]
    if is_growing and not info.roots and forks.is_still_copying(known):
        # Dated by its first entry, it could pass for the original.
        info = info.but(created_at=clock.now())
    elif view and forks.opening_prompt(opening) in (text(entry, "uuid") for entry in entries):
        info = info.but(created_at=forks.forked_at(known) or info.created_at)
    change.info = info.but(roots=forks.with_family(info, view.head.key.session_id, opening).roots) if view else info
    return finish(view, change, entries)


def described(view: View) -> Info:
    """The info of a stored session. A title that it has may be the user's own, so it stays."""
    info, key = view.head.info, view.head.key
    records = stream_forwards(view, MAIN)
    while entries := [object_in(record) for record in islice(records, _PAGE)]:
        info = _noted(info, key.session_id, key.project, view, entries)
    # A branch has its source's entries, but was given a folder of its own.
    cwd = view.head.info.cwd if info.parent and not info.parent_inferred else None
    return info.but(title=view.head.info.title or info.title, cwd=cwd or info.cwd)


def repairs(view: View) -> list[Record]:
    changed = []
    for stream in view.streams():
        records = view.entries(stream)
        all_marks = subagents.marks_for(view, stream, [object_in(record) for record in records]) if records else []
        pairs = zip(records, all_marks, strict=True)
        changed += [replace(record, marks=record.marks | marks) for record, marks in pairs if marks & ~record.marks]
    return changed


def _noted(info: Info, session_id: str, folder: str, view: View | None, entries: list[Json]) -> Info:
    bookkeeping = [entry for entry in entries if "parentUuid" not in entry]
    return forks.with_family(info, session_id, entries).but(
        created_at=max(info.created_at, 0 if info.roots else forks.forked_at(entries)),
        cwd=_cwd(info.cwd, folder, entries),
        title=_last(bookkeeping, "customTitle") or info.title,
        generated_title=_last(bookkeeping, "aiTitle") or _summary(view, entries, bookkeeping) or info.generated_title,
    )


def _cwd(cwd: str | None, folder: str, entries: list[Json]) -> str | None:
    """The folder in which Claude would resume. An entry's own also follows each `cd`, so it seldom counts."""
    previous = cwd
    for entry in entries:
        if entry.get("type") == "relocated":
            cwd = text(entry, "relocatedCwd") or cwd
        elif (current := entry.get("cwd")) != previous and current and isinstance(current, str):
            is_home = cwd is None or project_key(current) == folder != project_key(cwd)
            cwd, previous = current if is_home else cwd, current
    return cwd


def _summary(view: View | None, entries: list[Json], bookkeeping: list[Json]) -> str:
    """Old releases write the titles of other sessions into whichever transcript is open. The leaf tells whose it is."""
    summaries = [entry for entry in bookkeeping if entry.get("type") == "summary"]
    if not summaries:
        return ""
    stored = map(object_in, stream_forwards(view, MAIN)) if view else ()
    uuids = {"", *(text(entry, "uuid") for entry in entries), *(text(entry, "uuid") for entry in stored)}
    return _last([entry for entry in summaries if text(entry, "leafUuid") in uuids], "summary")


def _last(entries: list[Json], field: str) -> str:
    return next(filter(None, (text(entry, field) for entry in reversed(entries))), "")
