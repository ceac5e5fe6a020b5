"""Codex's rollouts, and the forks that continue them."""

import re
from collections.abc import Callable
from itertools import takewhile
from pathlib import Path

from .. import clock, codec
from ..errors import InvalidInputError
from ..formats import codex
from ..formats.fields import Json, as_object, count, obj, text
from ..limits import check_id
from ..log import INHERITED, MAIN, REMOVED, Change, Info, Key, Record, View
from ..projects import project_key
from .job import Job
from .stamps import micros
from .transcripts import LineFile, import_lines

FOLDERS = ("sessions", "archived_sessions")

_FILE_NAME = re.compile(r"rollout-[\dT-]{19}-([\w-]+)\.jsonl(\.zst)?")


def is_rollout(file: LineFile) -> bool:
    return bool(_meta(file) or (file.opening and _id_in_name(file.path)))


def import_rollout(job: Job, file: LineFile, import_file: Callable[[Path], None]) -> None:
    path, meta = file.path, _meta(file)
    if not (session_id := text(meta, "id") or _id_in_name(path)):
        raise InvalidInputError(f"{path}: its session_meta has no id.")
    payloads = [meta, *(obj(line.entry, "payload") for line in file.opening)]
    cwd = next(filter(None, (text(payload, "cwd") for payload in payloads)), None)
    key = job.key(project_key(cwd or str(path.parent)), check_id(session_id, f"session id in {path}"))
    info = Info(codex.SOURCE, micros(meta, "timestamp"), cwd=cwd)

    base = obj(meta, "history_base")
    if (parent_id := text(base, "thread_id")) and parent_id != session_id:
        if parent_file := _parent_file(path, parent_id):
            import_file(parent_file)
        job.flush()
        if parent := _find(job, Key(key.project, parent_id)):
            _inherit(job, path, key, info, parent, count(base, "end_ordinal_exclusive"))
        elif not any(grave.had_id(parent_id) for grave in job.scope.backend.graves(job.scope.project)):
            file.problems.append(
                f"{path}:1: this is a fork of {parent_id}, which was not found. Import that, then this."
            )
    import_lines(job, file, key, MAIN, info)


def _meta(file: LineFile) -> Json:
    return next((obj(line.entry, "payload") for line in file.opening if line.entry.get("type") == "session_meta"), {})


def _id_in_name(path: Path) -> str:
    return match[1] if (match := _FILE_NAME.fullmatch(path.name)) else ""


def _parent_file(fork: Path, parent_id: str) -> Path | None:
    """Beside the fork, or anywhere among the sessions of the same Codex folder."""
    homes = [up.parent for up in fork.parents if up.name in FOLDERS][:1]
    places = [fork.parent.glob("rollout-*"), *((home / name).rglob("rollout-*") for home in homes for name in FOLDERS)]
    return next((path for place in places for path in place if _id_in_name(path) == parent_id), None)


def _find(job: Job, guess: Key) -> Key | None:
    """The parent is in the fork's project, unless it was forked from another folder."""
    elsewhere = job.scope.backend.find(guess.session_id) if job.scope.project is None else []
    for key in [guess, *elsewhere]:
        with job.scope.backend.read(key) as view:
            if view and view.head.format == codex.SOURCE:
                return key
    return None


def _inherit(job: Job, path: Path, key: Key, info: Info, parent: Key, end_ordinal: int) -> None:
    """Give a fork the lines that it shares with its parent, which its own file lacks."""
    with job.scope.backend.read(parent) as view:
        records = view.entries(codex.BASE) + view.entries(MAIN) if view else []
    before_fork = takewhile(lambda pair: (_ordinal(pair[1]) or pair[0]) < end_ordinal, enumerate(records))
    shared = [Record(codex.BASE, position, record.body, INHERITED) for position, record in before_fork]

    displaced: list[Record] = []

    def add_shared(view: View | None) -> Change | None:
        if view is None:
            started = info.created_at or clock.now()
            return Change(shared, info.but(created_at=started, parent=parent), started)
        if not (lacking := shared[view.end(codex.BASE) :]):
            return None
        # The fork came first. Its own lines make way, so that they follow the shared ones in its history.
        displaced[:] = view.entries(MAIN)
        removals = [Record(MAIN, record.slot, REMOVED) for record in displaced]
        return Change(removals + lacking, view.head.info.but(parent=parent, first_prompt=None), view.head.updated_at)

    def put_back(view: View | None) -> Change | None:
        return Change(displaced, at=view.head.updated_at) if view and displaced else None

    # The size is given last, so that one batch takes both.
    job.add(path, key, codex.SOURCE, add_shared, 0)
    job.add(path, key, codex.SOURCE, put_back, sum(len(record.body) for record in shared))


def _ordinal(record: Record) -> int:
    return count(as_object(codec.decode(record.body)), "ordinal")
