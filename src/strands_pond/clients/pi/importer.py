"""Importing pi's session files."""

import os
import re
from functools import partial
from pathlib import Path

from ...log import MAIN, Change, Info, Key, View
from ...log.limits import check_id
from ..importer import Importer, Job
from ..shared.fields import Json, text
from ..shared.forks import erased_relatives
from ..shared.ids import UUID
from ..shared.projects import DEFAULT_PROJECT, project_key
from ..shared.stamps import micros
from ..shared.transcripts import LineFile, import_lines
from . import forks, layout, migration
from .entries import NAMING, SOURCE, header_of, is_header, read, version_of


class PiImporter(Importer):
    reads = "a pi session"

    def __init__(self, job: Job, given: Path) -> None:
        super().__init__(job, given)
        self._queued: set[str] = set()

    @staticmethod
    def usual_places() -> list[Path]:
        # One release left its sessions beside the folder for them.
        agent, chosen = layout.agent_folder(), layout.chosen_folder(os.getcwd())
        return [agent / "sessions", *sorted(agent.glob("*_*.jsonl")), *filter(None, [chosen])]

    def take_lines(self, file: LineFile) -> bool:
        if not (header := _header(file)):
            return False
        named = forks.Named(check_id(header["id"], f"session id in {file.path}"), text(header, "timestamp"))
        session_id, cwd = self._own_id(named), text(header, "cwd")
        key = self.job.key(SOURCE, project_key(cwd) if cwd else DEFAULT_PROJECT, session_id)
        info = Info(
            SOURCE,
            micros(header, "timestamp"),
            cwd=cwd or None,
            origin=self._origin(header),
            roots=forks.roots_in(line.entry for line in file.opening),
        )
        if (origin := forks.origin_file(header)) and (relatives := erased_relatives(self, key, info, origin)):
            file.lines = forks.without_erased(file.lines, header, relatives.still_held)
        if is_header(header):
            self._match_versions(file, key, version_of(header))
        self._queued.add(session_id)
        import_lines(self.job, file, key, MAIN, info, read, _noting_name, "id")
        return True

    def _own_id(self, named: forks.Named) -> str:
        """An id that a user chose, such as `main`, may be used again in another folder. The time is then added."""
        if UUID.fullmatch(named.session_id) or not (started := _digits(named.started)):
            return named.session_id
        taken_at = _digits(text(self._stored_header(named.session_id) or {}, "timestamp"))
        longer = f"{named.session_id}-{started}"
        return longer if taken_at not in ("", started) or self.job.find(SOURCE, longer) else named.session_id

    def _origin(self, header: Json) -> str | None:
        named = forks.named_by(forks.origin_file(header))
        return self._own_id(named) if named else None

    def _stored_header(self, session_id: str, key: Key | None = None) -> Json | None:
        if session_id in self._queued:
            self.job.flush()
        if (found := self.job.find(SOURCE, session_id)) is None:
            return None
        with self.job.read(key or found) as view:
            return header_of(view) if view else None

    def _match_versions(self, file: LineFile, key: Key, version: int) -> None:
        stored = self._stored_header(key.session_id, key)
        if not stored or version_of(stored) == version:
            return
        lines = list(file.lines)
        if version > version_of(stored):
            size = sum(len(line.body) for line in lines)
            self.job.add(file.path, key, SOURCE, partial(migration.rewritten, lines, version), size)
        else:
            with self.job.read(key) as view:
                lines = migration.not_stored(lines, view) if view else lines
        file.lines = iter(lines)


def _header(file: LineFile) -> Json:
    """The file's header, or what its name says if that line went bad. Empty if the file is not pi's."""
    first: Json = file.opening[0].entry if file.opening else {}
    named = forks.named_by(file.path.name)
    if is_header(first) and text(first, "id") and (named or "cwd" in first):
        return first
    if named and any("parentId" in line.entry for line in file.opening):
        return {"id": named.session_id}
    return {}


def _digits(time: str) -> str:
    """The same for a header's time and a file name's."""
    return re.sub(r"[^0-9]", "", time)[:17]


def _noting_name(view: View | None, change: Change, entries: list[Json]) -> Change:
    """An empty name takes the last one away."""
    if names := [text(entry, "name").strip() for entry in entries if entry.get("type") == NAMING]:
        assert change.info is not None
        change.info = change.info.but(title=names[-1] or None)
    return change
