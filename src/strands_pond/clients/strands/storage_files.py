"""The files of Strands' `LocalFileStorage`: snapshots, and the values that go with them."""

from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from ...log import Change, Info, View, codec
from ...model import Message
from ..importer import Job
from ..shared.answers import document_without_answers
from ..shared.fields import Json, as_object, obj, objects
from ..shared.lines import parse_document, read_bytes
from ..shared.projects import DEFAULT_PROJECT
from ..shared.stamps import is_worked_on, last_left_at, left_at, micros
from . import slots, snapshots
from .drafts import Draft, Positions
from .messages import to_message

_SESSIONLESS = ("offloader/", "memory/")
_HALF_WRITTEN = ".__strands_"


class Storages:
    """The storages that some files are in. A storage is known by its snapshots."""

    def __init__(self, job: Job, given: Path) -> None:
        self._job = job
        self._given = given
        self._roots: set[Path] = set()
        # An agent's snapshots come one after another, and need not each read its whole history.
        self._positions = lru_cache(maxsize=1)(lambda _session, _agent_id: Positions())

    def note(self, paths: Iterable[Path]) -> None:
        self._roots.update(root for path in paths if (root := _root(path, self._given)))

    def key_of(self, path: Path) -> str | None:
        if not self._roots or path.name.startswith(_HALF_WRITTEN):
            return None
        keys = (path.relative_to(up).as_posix() for up in path.parents if up in self._roots)
        return next((key for key in keys if snapshots.route(key) or key.startswith(_SESSIONLESS)), None)

    def import_value(self, path: Path, name: str) -> None:
        job, to, data = self._job, snapshots.place(name), read_bytes(path)
        key = job.key(slots.SOURCE, DEFAULT_PROJECT, to.session_id)
        with job.read(key) as view:
            stored = snapshots.read_value(view, name, to) if view else None
            is_erased = view is not None and codec.digest(slots.STORAGE + name) in view.head.info.deleted
        if data == stored or is_erased or (data := document_without_answers(data, _users_side)) == stored:
            return job.count(key, 0)
        is_snapshot = _is_snapshot(path)
        written = (_taken_at(data, path) if is_snapshot else 0) or path.stat().st_mtime_ns // 1000
        if is_snapshot and stored and written < _taken_at(stored, path):
            return job.count(key, 0)
        runs = snapshots.split(data) if to.agent_id else None
        positions = self._positions(key, to.agent_id)

        def plan(view: View | None) -> Change | None:
            worked_on = view.head if view and is_worked_on(view.head) else None
            # Even a snapshot under a new key adds its messages to those that the agent has now.
            if worked_on and (to.agent_id or stored is not None):
                if written > last_left_at(worked_on):
                    job.report_diverged(path, key)
                return None
            draft = Draft(view, name, to)
            draft.put(data if runs is None else draft.snapshot(runs, positions))
            if (change := draft.change()) and not worked_on:
                change.at = max(written, view.head.updated_at) if view else written
                change.info = left_at(view.head.info if view else Info(slots.SOURCE, written), change.at)
            return change

        if runs is not None:
            with job.read(key) as view:
                change = plan(view) if view and view.head.format == slots.SOURCE else None
            if change and any(record.is_redaction for record in change.records):
                job.redact(key, slots.SOURCE, change.records)
        return job.add(path, key, slots.SOURCE, plan, len(data))


def _users_side(snapshot: Json) -> Message:
    """A snapshot as one message, which has what the user said and what the model thought."""
    messages = map(to_message, objects(obj(snapshot, "data"), "messages"))
    parts = [part for said in messages for part in said.parts if said.role == "user" or part.type == "reasoning"]
    return Message("user", parts)


def _is_snapshot(path: Path) -> bool:
    return path.name.startswith("snapshot_") and snapshots.route(path.as_posix()) is not None


def _taken_at(snapshot: bytes, path: Path) -> int:
    return micros(as_object(parse_document(snapshot, path)), "created_at")


def _root(path: Path, given: Path) -> Path | None:
    """The base folder of the storage that a file is a snapshot in."""
    if not _is_snapshot(path):
        return None
    session = next(up.parent for up in path.parents if up.name == "scopes")
    if session.parent.name == "session":
        return session.parent.parent
    # Under a namespace, nothing marks the base, so it is the folder that was named.
    return given if given in session.parents else session.parent.parent
