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
from ..shared.headers import Headers
from ..shared.projects import DEFAULT_PROJECT, project_key
from ..shared.stamps import micros
from ..shared.transcripts import LineFile, import_lines
from . import forks, layout, migration
from .entries import NAMING, SOURCE, is_header, read, version_of


class PiImporter(Importer):
    reads = "a pi session"

    def __init__(self, job: Job, given: Path) -> None:
        super().__init__(job, given)
        self._headers = Headers(job, SOURCE, _start_in)

    @staticmethod
    def usual_places() -> list[Path]:
        # One release left its sessions beside the folder for them.
        agent, chosen = layout.agent_folder(), layout.chosen_folder(os.getcwd())
        return [agent / "sessions", *sorted(agent.glob("*_*.jsonl")), *filter(None, [chosen])]

    def take_lines(self, file: LineFile) -> bool:
        if not (header := _header(file)):
            return False
        session_id = self._headers.own_id(check_id(header["id"], f"session id in {file.path}"), header)
        cwd = text(header, "cwd")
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
        self._headers.note_queued(key)
        import_lines(self.job, file, key, MAIN, info, read, _noting_name, "id")
        return True

    def _origin(self, header: Json) -> str | None:
        named = forks.named_by(forks.origin_file(header))
        return self._headers.own_id(named.session_id, {"timestamp": named.started}) if named else None

    def _match_versions(self, file: LineFile, key: Key, version: int) -> None:
        stored = self._headers.stored(key.session_id, key)
        if not is_header(stored) or version_of(stored) == version:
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


def _start_in(header: Json) -> str:
    """The same for a header's time and a file name's."""
    return re.sub(r"[^0-9]", "", text(header, "timestamp"))[:17]


def _noting_name(view: View | None, change: Change, entries: list[Json]) -> Change:
    """An empty name takes the last one away."""
    if names := [text(entry, "name").strip() for entry in entries if entry.get("type") == NAMING]:
        assert change.info is not None
        change.info = change.info.but(title=names[-1] or None)
    return change
