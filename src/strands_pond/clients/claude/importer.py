"""Finding the sessions in Claude Code's projects."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ...errors import InvalidInputError
from ...log import MAIN, Info, Key, codec
from ...log.limits import check_id
from ..importer import Importer, Job
from ..shared.fields import as_object, text
from ..shared.ids import UUID
from ..shared.lines import Line, read_lines, read_whole
from ..shared.projects import is_folder_key, project_key
from ..shared.stamps import Stamp, file_stamp
from ..shared.transcripts import Finish, LineFile, import_lines
from . import erased, forks, kinds, layout, noting, subagents
from .entries import SOURCE, to_message
from .spill_importer import import_spills

_ID = "uuid"
_SIDE_FILES = (layout.SIDECAR, "sessions-index.json", "custom-title.json")


class ClaudeImporter(Importer):
    reads = "a Claude Code transcript"
    is_last_resort = True

    def __init__(self, job: Job, given: Path) -> None:
        super().__init__(job, given)
        self._transcripts: dict[str, Path] = {}
        """Each session's main transcript. A subagent that ran in another folder is filed under that one."""

    @staticmethod
    def usual_places() -> list[Path]:
        return [layout.projects_folder()]

    @staticmethod
    def read_with(path: Path) -> list[Path]:
        name = path.name.removesuffix(layout.SIDECAR)
        return [] if name == path.name else [path.with_name(f"{name}.jsonl")]

    @staticmethod
    def companions(path: Path) -> list[Path]:
        parts = (layout.SUBAGENTS, layout.SPILLS) if path.suffix == ".jsonl" else ()
        return [path.with_suffix("") / part for part in parts]

    def survey(self, folder: Path, subfolders: list[str], files: list[str]) -> list[Path]:
        for name in files:
            if UUID.fullmatch(stem := name.removesuffix(".jsonl")) and stem != name:
                self._transcripts.setdefault(stem, folder / name)
        if folder.name != layout.SPILLS or not UUID.fullmatch(folder.parent.name):
            return []
        subfolders.clear()
        files.clear()
        return [folder]

    def take(self, path: Path) -> bool:
        if path.name == layout.SPILLS and path.is_dir():
            self._take_main(path.parent.name)
            import_spills(self.job, path)
            return True
        if path.name.endswith(layout.SIDE_CALLS) and layout.session_folder(path, layout.SUBAGENTS):
            return self.job.is_unchanged(stamp := file_stamp(path)) or self.take_lines(LineFile(path, stamp))
        # Claimed, so that no other importer opens them.
        return path.name.endswith(_SIDE_FILES) and path != self.given

    def stamp(self, path: Path, stamp: Stamp) -> Stamp:
        sidecar = _sidecar(path)
        return Stamp(stamp.name, stamp.numbers + file_stamp(sidecar).numbers) if sidecar else stamp

    def take_lines(self, file: LineFile) -> bool:
        if not _is_transcript(file):
            return False
        folder, session_id, stream = _place(file)
        if stream != MAIN:
            self._take_main(session_id)
        project = folder.name if _is_project(folder) else project_key(_first(file, "cwd") or str(folder))
        key = self.job.key(SOURCE, project, check_id(session_id, f"session id in {file.path}"))

        info = Info(SOURCE, 0, subagent=stream != MAIN)
        finish: Finish = partial(noting.finished, session_id, folder.name)
        if stream == MAIN:
            if not self._leave_out_erased(file, key):
                opening = [line.entry for line in file.opening]
                finish = partial(noting.finished_in_file, finish, opening, self.job.is_following)
        elif _may_be_a_copy(file, session_id, stream) and self.job.erased_relatives(key, info):
            file.lines = iter(())
        else:
            file.trailer = _metadata(file)
        import_lines(self.job, file, key, stream, info, to_message, finish, _ID)
        return True

    def _take_main(self, session_id: str) -> None:
        """It goes first, since it decides the session's project and age."""
        if main := self._transcripts.get(session_id):
            self.job.take(main)

    def _leave_out_erased(self, file: LineFile, key: Key) -> bool:
        """Whether it may have a copy of an erased session."""
        if self.job.was_erased(key.session_id) or file.skip_imported(self.job, key, MAIN, _ID):
            return False
        entries = file.first_run() if self.job.was_any_erased() else []
        if not (
            relatives := self.job.erased_relatives(key, forks.with_family(Info(SOURCE, 0), key.session_id, entries))
        ):
            return False
        with self.job.read(key) as view:
            stored = erased.stored_uuids(view)
        read = partial(read_lines, file.path, file.problems)
        file.lines = erased.without_copy(read, key.session_id, relatives, stored)
        return True


def _is_project(folder: Path) -> bool:
    return folder.parent.name == "projects" or is_folder_key(folder.name)


def _is_transcript(file: LineFile) -> bool:
    named = UUID.fullmatch(file.path.stem) or layout.session_folder(file.path, layout.SUBAGENTS)
    entries = (line.entry for line in file.opening if "payload" not in line.entry)
    if named and is_folder_key(file.path.parent.name):
        # Only Claude files a session so. If the shape is new, it is kept and reported.
        return any(entries)
    return any("type" in entry and (named or "sessionId" in entry or "parentUuid" in entry) for entry in entries)


def _place(file: LineFile) -> tuple[Path, str, str]:
    """The folder of the file's project, its session and its stream."""
    path = file.path
    if session := layout.session_folder(path, layout.SUBAGENTS):
        name = path.relative_to(session)
        return session.parent, session.name, (name if name.suffix == ".record" else name.with_suffix("")).as_posix()
    if UUID.fullmatch(path.stem):
        return path.parent, path.stem, MAIN
    # A renamed copy, or a subagent of an older client, which kept them beside the main transcripts.
    is_subagent = file.opening[0].entry.get("isSidechain") is True or path.stem.startswith("agent-")
    stream = f"{layout.SUBAGENTS}/{path.stem}" if is_subagent else MAIN
    return path.parent, _first(file, "sessionId") or path.stem, stream


def _may_be_a_copy(subagent: LineFile, session_id: str, stream: str) -> bool:
    return subagents.sees_the_conversation(stream) or _first(subagent, "sessionId") not in ("", session_id)


def _first(file: LineFile, field: str) -> str:
    return next(filter(None, (text(line.entry, field) for line in file.opening)), "")


def _sidecar(path: Path) -> Path | None:
    if not path.name.startswith("agent-"):
        return None
    sidecar = path.with_suffix(layout.SIDECAR)
    return sidecar if sidecar.is_file() else None


def _metadata(file: LineFile) -> Iterator[Line]:
    if sidecar := _sidecar(file.path):
        try:
            entry = {**as_object(read_whole(sidecar)), "type": kinds.METADATA}
        except InvalidInputError as error:
            file.problems.append(str(error))
        else:
            yield Line(entry, codec.encode(entry))
