"""Codex's rollouts, and the forks that continue them."""

import re
from pathlib import Path

from ...errors import InvalidInputError
from ...log import MAIN, REMOVED, Change, Info, Key, Record, View, clock
from ...log.limits import check_id
from ..importer import Importer
from ..shared.fields import Json, obj, text
from ..shared.projects import project_key
from ..shared.stamps import micros
from ..shared.transcripts import LineFile, import_lines
from .resumer import home_folder
from .rollouts import BASE, SOURCE, lines_of, shared_lines

_FOLDERS = ("sessions", "archived_sessions")
_FILE_NAME = re.compile(r"rollout-[\dT-]{19}-([\w-]+)\.jsonl(\.zst)?")


class CodexImporter(Importer):
    reads = "a Codex rollout"

    @staticmethod
    def usual_places() -> list[Path]:
        return [home_folder() / name for name in _FOLDERS]

    def take_lines(self, file: LineFile) -> bool:
        job, path, meta = self.job, file.path, _meta(file)
        if not meta and not (file.opening and _id_in_name(path)):
            return False
        if not (session_id := text(meta, "id") or _id_in_name(path)):
            raise InvalidInputError(f"{path}: its session_meta has no id.")
        payloads = [meta, *(obj(line.entry, "payload") for line in file.opening)]
        cwd = next(filter(None, (text(payload, "cwd") for payload in payloads)), None)
        key = job.key(SOURCE, project_key(cwd or str(path.parent)), check_id(session_id, f"session id in {path}"))
        info = Info(
            SOURCE, micros(meta, "timestamp"), cwd=cwd, origin=text(obj(meta, "history_base"), "thread_id") or None
        )

        base = obj(meta, "history_base")
        if (parent_id := text(base, "thread_id")) and parent_id != session_id:
            if parent_file := _parent_file(path, parent_id):
                job.take(parent_file)
            job.flush()
            if parent := job.find(SOURCE, parent_id):
                self._inherit(path, key, info, parent, base)
            elif not job.was_erased(parent_id):
                file.problems.append(
                    f"{path}:1: this is a fork of {parent_id}, which was not found. Import that, then this."
                )
        import_lines(job, file, key, MAIN, info)
        return True

    def _inherit(self, path: Path, key: Key, info: Info, parent: Key, history_base: Json) -> None:
        with self.job.read(parent) as view:
            shared = shared_lines(lines_of(view, None) if view else [], history_base)

        def plan(view: View | None) -> Change | None:
            if view is None:
                started = info.created_at or clock.now()
                return Change(shared, info.but(created_at=started, parent=parent), started)
            if not (lacking := shared[view.end(BASE) :]):
                return None
            # The fork was imported first. Its own lines are written again, so that they follow the shared ones.
            own = view.entries(MAIN)
            removals = [Record(MAIN, record.slot, REMOVED) for record in own]
            adopted = view.head.info.but(parent=parent, first_prompt=None)
            return Change(removals + lacking + own, adopted, view.head.updated_at)

        self.job.add(path, key, SOURCE, plan, sum(len(record.body) for record in shared))


def _meta(file: LineFile) -> Json:
    return next((obj(line.entry, "payload") for line in file.opening if line.entry.get("type") == "session_meta"), {})


def _id_in_name(path: Path) -> str:
    return match[1] if (match := _FILE_NAME.fullmatch(path.name)) else ""


def _parent_file(fork: Path, parent_id: str) -> Path | None:
    """Beside the fork, or anywhere among the sessions of the same Codex folder."""
    homes = [up.parent for up in fork.parents if up.name in _FOLDERS][:1]
    places = [fork.parent.glob("rollout-*"), *((home / name).rglob("rollout-*") for home in homes for name in _FOLDERS)]
    return next((path for place in places for path in place if _id_in_name(path) == parent_id), None)
