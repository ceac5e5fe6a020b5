"""Claude Code's projects: `<project>/<session>.jsonl`, and subagents in `<project>/<session>/subagents/`."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from ...errors import InvalidInputError
from ...log import MAIN, Info, codec
from ...log.limits import check_id
from ..importer import Importer
from ..shared.fields import as_object, text
from ..shared.ids import UUID
from ..shared.lines import Line, read_whole
from ..shared.projects import is_folder_key, project_key
from ..shared.stamps import Stamp, file_stamp
from ..shared.transcripts import LineFile, import_lines
from .entries import METADATA_TYPE, SOURCE, noted
from .resumer import projects_folder

_SIDECAR = ".meta.json"


class ClaudeImporter(Importer):
    reads = "a Claude Code transcript"

    @staticmethod
    def usual_places() -> list[Path]:
        return [projects_folder()]

    def companions(self, path: Path) -> list[Path]:
        return [path.with_suffix("") / "subagents"] if path.suffix == ".jsonl" else []

    def take(self, path: Path) -> bool:
        """Claim the JSON that Claude Code keeps beside its transcripts, so that no other importer opens it."""
        is_side_file = path.name.endswith((_SIDECAR, "sessions-index.json")) or path.parent.name == "tool-results"
        return is_side_file and path.suffix == ".json" and path != self.given

    def stamp(self, path: Path, stamp: Stamp) -> Stamp:
        sidecar = _sidecar(path)
        return Stamp(stamp.name, stamp.numbers + file_stamp(sidecar).numbers) if sidecar else stamp

    def take_lines(self, file: LineFile) -> bool:
        if not _is_transcript(file):
            return False
        path, opening = file.path, file.opening

        def first(field: str) -> str:
            return next(filter(None, (text(line.entry, field) for line in opening)), "")

        folder, session_id, stream = path.parent, path.stem, MAIN
        if session_folder := _session_folder(path):
            folder, session_id = session_folder.parent, session_folder.name
            stream = path.relative_to(session_folder).with_suffix("").as_posix()
        elif not UUID.fullmatch(session_id):
            # A renamed copy, or a subagent of an older client, which kept them beside the main transcripts.
            session_id = first("sessionId") or session_id
            if opening[0].entry.get("isSidechain") is True or path.stem.startswith("agent-"):
                stream = f"subagents/{path.stem}"
        is_in_place = folder.parent.name == "projects" or is_folder_key(folder.name)
        project = folder.name if is_in_place else project_key(first("cwd") or str(folder))

        key = self.job.key(SOURCE, project, check_id(session_id, f"session id in {path}"))
        info = Info(SOURCE, 0, subagent=stream != MAIN)
        file.lines = chain(file.lines, _metadata(file))
        import_lines(self.job, file, key, stream, info, noted if stream == MAIN else None, "uuid")
        return True


def _is_transcript(file: LineFile) -> bool:
    named = bool(UUID.fullmatch(file.path.stem)) or _session_folder(file.path) is not None
    entries = (line.entry for line in file.opening if "payload" not in line.entry)
    return any("type" in entry and (named or "sessionId" in entry or "parentUuid" in entry) for entry in entries)


def _session_folder(path: Path) -> Path | None:
    if "subagents" not in path.parts:
        return None
    return next((up.parent for up in path.parents if up.name == "subagents" and UUID.fullmatch(up.parent.name)), None)


def _sidecar(path: Path) -> Path | None:
    if not path.name.startswith("agent-"):
        return None
    sidecar = path.with_suffix(_SIDECAR)
    return sidecar if sidecar.is_file() else None


def _metadata(file: LineFile) -> Iterator[Line]:
    if sidecar := _sidecar(file.path):
        try:
            entry = {**as_object(read_whole(sidecar)), "type": METADATA_TYPE}
        except InvalidInputError as error:
            file.problems.append(str(error))
        else:
            yield Line(entry, codec.encode(entry))
