"""Claude Code's projects: `<project>/<session>.jsonl`, and subagents in `<project>/<session>/subagents/`."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from .. import codec
from ..errors import InvalidInputError
from ..formats import claude
from ..formats.claude.layout import METADATA_TYPE
from ..formats.claude.transcript import noted
from ..formats.fields import as_object, text
from ..formats.lines import Line, read_whole
from ..limits import check_id
from ..log import MAIN, Info
from ..projects import project_key
from .job import Job
from .stamps import Stamp, file_stamp
from .transcripts import LineFile, import_lines

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_SIDECAR = ".meta.json"
_PROJECT_FOLDER = re.compile(r"(-|[A-Za-z]--)[A-Za-z0-9-]*")


def is_transcript(file: LineFile) -> bool:
    named = bool(_UUID.fullmatch(file.path.stem)) or _session_folder(file.path) is not None
    entries = (line.entry for line in file.opening)
    return any("type" in entry and (named or "sessionId" in entry or "parentUuid" in entry) for entry in entries)


def is_side_file(path: Path) -> bool:
    """Whether it is JSON that Claude Code keeps beside its transcripts, which no import need open to see what it is."""
    return path.name.endswith((_SIDECAR, "sessions-index.json")) or path.parent.name == "tool-results"


def stamp_with_sidecar(path: Path) -> Stamp:
    stamp, sidecar = file_stamp(path), _sidecar(path)
    return Stamp(stamp.name, stamp.numbers + file_stamp(sidecar).numbers) if sidecar else stamp


def import_transcript(job: Job, file: LineFile) -> None:
    path, opening = file.path, file.opening

    def first(field: str) -> str:
        return next(filter(None, (text(line.entry, field) for line in opening)), "")

    folder, session_id, stream = path.parent, path.stem, MAIN
    if session_folder := _session_folder(path):
        folder, session_id = session_folder.parent, session_folder.name
        stream = path.relative_to(session_folder).with_suffix("").as_posix()
    elif not _UUID.fullmatch(session_id):
        # A renamed copy, or a subagent of an older client, which kept them beside the main transcripts.
        session_id = first("sessionId") or session_id
        if opening[0].entry.get("isSidechain") is True or path.stem.startswith("agent-"):
            stream = f"subagents/{path.stem}"
    is_in_place = folder.parent.name == "projects" or _PROJECT_FOLDER.fullmatch(folder.name)
    project = folder.name if is_in_place else project_key(first("cwd") or str(folder))

    key = job.key(project, check_id(session_id, f"session id in {path}"))
    info = Info(claude.SOURCE, 0, subagent=stream != MAIN)
    file.lines = chain(file.lines, _metadata(file))
    import_lines(job, file, key, stream, info, noted if stream == MAIN else None)


def _session_folder(path: Path) -> Path | None:
    if "subagents" not in path.parts:
        return None
    return next((up.parent for up in path.parents if up.name == "subagents" and _UUID.fullmatch(up.parent.name)), None)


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
            yield Line.of(entry, codec.encode(entry))
