"""Codex's rollouts, and the forks that continue them."""

import re
from collections.abc import Callable, Iterator
from itertools import chain, takewhile
from pathlib import Path

from .. import clock, codec
from ..errors import InvalidInputError
from ..formats import codex
from ..formats.fields import Json, as_object, count, obj, text
from ..formats.lines import Line
from ..limits import check_id
from ..log import INHERITED, MAIN, Info, Key
from ..projects import project_key
from .job import Job, Stamp
from .transcripts import import_lines

_FILE_NAME = re.compile(r"rollout-[\dT-]{19}-([\w-]+)\.jsonl(\.zst)?")


def is_rollout(path: Path, opening: list[Line]) -> bool:
    return bool(_meta(opening) or (opening and _FILE_NAME.fullmatch(path.name)))


def import_rollout(
    job: Job, path: Path, opening: list[Line], rest: Iterator[Line], stamp: Stamp, import_file: Callable[[Path], object]
) -> None:
    meta, named = _meta(opening), _FILE_NAME.fullmatch(path.name)
    session_id = text(meta, "id") or (named[1] if named else "")
    if not session_id:
        raise InvalidInputError(f"{path}: its session_meta has no id.")
    cwd = text(meta, "cwd") or next(filter(None, (text(obj(line.entry, "payload"), "cwd") for line in opening)), "")
    key = job.key(project_key(cwd or str(path.parent)), check_id(session_id, f"session id in {path}"))
    started = clock.parse(meta.get("timestamp"))
    info = Info(codex.SOURCE, clock.to_micros(started) if started else 0, cwd=cwd or None)

    base = obj(meta, "history_base")
    if (parent_id := text(base, "thread_id")) and parent_id != session_id:
        if file := _parent_file(path, parent_id):
            import_file(file)
        job.flush()
        if parent := _find(job, Key(key.project, parent_id)):
            info = info.but(parent=parent)
            shared = _shared_lines(job, parent, count(base, "end_ordinal_exclusive"))
            import_lines(job, key, codex.BASE, shared, info, None, marks=INHERITED)
            job.link(parent, key)
        elif not any(grave.had_id(parent_id) for grave in job.scope.backend.graves(job.scope.project)):
            job.problems.append(
                f"{path}:1: this is a fork of {parent_id}, which was not found. Import that, then this."
            )
            stamp = (stamp[0], [])
    import_lines(job, key, MAIN, chain(opening, rest), info, stamp)


def _meta(opening: list[Line]) -> Json:
    return next((obj(line.entry, "payload") for line in opening if line.entry.get("type") == "session_meta"), {})


def _parent_file(fork: Path, parent_id: str) -> Path | None:
    beside = (
        path for path in fork.parent.glob("rollout-*") if (m := _FILE_NAME.fullmatch(path.name)) and m[1] == parent_id
    )
    homes = (up.parent for up in fork.parents if up.name in ("sessions", "archived_sessions"))
    return next(chain(beside, filter(None, (codex.find_rollout(home, parent_id) for home in homes))), None)


def _find(job: Job, guess: Key) -> Key | None:
    """The parent is in the fork's project, unless it was forked from another folder."""
    elsewhere = job.scope.backend.find(guess.session_id) if job.scope.project is None else []
    for key in [guess, *elsewhere]:
        with job.scope.backend.read(key) as view:
            if view and view.head.format == codex.SOURCE:
                return key
    return None


def _shared_lines(job: Job, parent: Key, end_ordinal: int) -> list[Line]:
    with job.scope.backend.read(parent) as view:
        records = view.entries(codex.BASE) + view.entries(MAIN) if view else []
    numbered = (
        (index, Line.of(as_object(codec.decode(record.body)), record.body)) for index, record in enumerate(records)
    )
    shared = takewhile(lambda pair: (count(pair[1].entry, "ordinal") or pair[0]) < end_ordinal, numbered)
    return [line for _, line in shared]
