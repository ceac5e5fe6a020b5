"""Importing Gemini CLI's session files."""

import os
import re
from functools import cache, partial
from itertools import chain
from pathlib import Path

from ...log import MAIN, Info, Key
from ...log.limits import check_id
from ...model import leaves
from ..importer import Importer, Job
from ..shared.fields import Json, text
from ..shared.forks import erased_relatives
from ..shared.headers import Headers
from ..shared.ids import UUID
from ..shared.lines import read_lines
from ..shared.projects import project_key
from ..shared.stamps import file_stamp, micros
from ..shared.tally import Tally
from ..shared.transcripts import BATCH_BYTES, LineFile, import_lines
from . import forks, layout, outputs, overtaking
from .documents import Document
from .finishing import Finisher
from .lines import SOURCE, is_header, is_made_up, reshapes_history
from .messages import read
from .replay import Replay

_DOCUMENT_NAME = re.compile(rf"{layout.PREFIX}\d{{4}}-\d\d-\d\dT\d\d-\d\d-[\w-]+\.json", re.IGNORECASE)
_DOCUMENT_OPENING = re.compile(rb'\A\W*"sessionId"\s*:\s*"[^"]*"\s*,\s*"projectHash"')
_PATH = re.compile(r"""(?:/|[A-Za-z]:\\)[^\n"'`]{1,300}""")


class GeminiImporter(Importer):
    reads = "a Gemini CLI session"

    def __init__(self, job: Job, given: Path) -> None:
        super().__init__(job, given)
        self._headers = Headers(job, SOURCE, lambda header: text(header, "projectHash")[:8])
        self._working_folders = cache(layout.working_folders)

    @staticmethod
    def usual_places() -> list[Path]:
        home = layout.home_folder()
        # The second is where it writes from inside the sandbox of macOS.
        return [home / layout.PROJECTS, home.parent / ".cache" / layout.HOME / layout.PROJECTS]

    def survey(self, folder: Path, subfolders: list[str], files: list[str]) -> list[Path]:
        if folder.parent.name == layout.PROJECTS and folder.parent.parent.name == layout.HOME:
            # The rest is whatever its tools have written.
            subfolders[:] = [name for name in subfolders if name == layout.CHATS]
            files.clear()
        return []

    def take(self, path: Path) -> bool:
        if path.suffix.lower() != ".json" or not path.is_file():
            return False
        if self.job.is_unchanged(stamp := file_stamp(path)):
            return True
        if not (_DOCUMENT_NAME.fullmatch(path.name) or _opens_as_document(path)):
            return False
        document = Document(path, stamp)
        self._import(document, document.header, document)
        return True

    def take_lines(self, file: LineFile) -> bool:
        lines = [line.entry for line in file.opening]
        is_placed = file.path.name.startswith(layout.PREFIX) and layout.project_of(file.path) is not None
        header: Json = next(filter(is_header, lines if is_placed else lines[:1]), {})
        if "projectHash" in header or (header and is_placed):
            self._import(file, header)
        elif is_placed and any(message.is_said for message in map(read, lines) if message):
            self._take_headless(file)
        return bool("projectHash" in header or (lines and is_placed))

    def _take_headless(self, file: LineFile) -> None:
        """As it starts to resume a session, it may delete a second file of that one, and then write to it again."""
        openings = (
            (path, next(read_lines(path, []), None)) for path in layout.namesakes(file.path.parent, file.path.stem[-8:])
        )
        headers = {
            line.entry["sessionId"]: (path, line.entry) for path, line in openings if line and is_header(line.entry)
        }
        if len(headers) != 1:
            self.job.problems += [*file.problems, f"{file.path}:1: it has no header to say which session it is."]
            return
        ((main, header),) = headers.values()
        self.job.take(main)
        self._import(file, header)

    def _import(self, file: LineFile, header: Json, document: Document | None = None) -> None:
        session_id, info = _family(file.path, header)
        if info.origin:
            info = info.but(origin=self._headers.own_id(info.origin, header))
        else:
            session_id = self._headers.own_id(session_id, header)
        info = info.but(cwd=self._working_folder(file, header))
        opening = [line.entry for line in file.opening]
        origin = forks.origin_file(opening)
        info = forks.with_roots(info, Replay(opening), origin)
        # With no folder, it still has a project that a later import of the same session finds.
        project = project_key(info.cwd or f"/gemini/{text(header, 'projectHash')[:12]}")
        key = self.job.key(SOURCE, project, check_id(session_id, f"session id in {file.path}"))
        has_copy = any(0 < micros(line, "timestamp") < info.created_at for line in opening)
        if self._may_have_checkpoint(file, key):
            has_copy, info = True, forks.with_roots(info, Replay(line.entry for line in read_lines(file.path, [])))
        if has_copy and not info.subagent and (relatives := erased_relatives(self, key, info, origin)):
            if file.skipped:
                file.reopen()
            file.lines = iter(forks.without_erased(list(file.lines), info.created_at, relatives.still_held))
        tally = None if document else self._start_over(file, key, header)
        self._headers.note_queued(key)
        saved_for = partial(outputs.saved_for, layout.project_of(file.path) or file.path.parent, self.job.problems)
        import_lines(self.job, file, key, MAIN, info, read, Finisher(info, document, saved_for), tally=tally)

    def _start_over(self, file: LineFile, key: Key, header: Json) -> Tally | None:
        """If an export came first, all of the file is added after it. The tally then counts none of it as stored."""
        if file.skipped or not self._headers.stored(key.session_id, key):
            return None
        with self.job.read(key) as view:
            if not (view and overtaking.is_overtaken(view, header)):
                return None
            entries = (line.entry for line in read_lines(file.path, []))
            if not any(reshapes_history(entry) for entry in entries if not is_header(entry)):
                return None
            file.lines = iter(overtaking.starting_over(view, list(file.lines)))
            return Tally(MAIN, start=view.end(MAIN))

    def _may_have_checkpoint(self, file: LineFile, key: Key) -> bool:
        """Whether the lines that are to be imported may have come from one. A document has none."""
        if isinstance(file, Document):
            return False
        is_short = file.skip_imported(self.job, key, MAIN) or file.stamp.numbers[0] < BATCH_BYTES // 2
        return any(
            map(is_made_up, file.first_run() if is_short else (line.entry for line in read_lines(file.path, [])))
        )

    def _working_folder(self, file: LineFile, header: Json) -> str | None:
        """The header has only its hash. With no note of it, it may be this one, or in a path that the session names."""
        wanted = text(header, "projectHash")
        if project := layout.project_of(file.path):
            known = self._working_folders(project.parent)
            if cwd := known.get(project.name) or known.get(wanted):
                return cwd
        texts = (leaf[:10_000] for line in file.opening[:30] for leaf in leaves(line.entry))
        paths = chain([os.getcwd()], (path for leaf in texts for path in _PATH.findall(leaf)))
        folders = (path[: end.start()] for path in paths for end in re.finditer(r"[/\\\s]|\Z", path))
        return next((folder for folder in folders if layout.hash_of(folder) == wanted), None)


def _opens_as_document(path: Path) -> bool:
    """An export has any name. Other JSON is not parsed."""
    with path.open("rb") as file:
        return bool(_DOCUMENT_OPENING.match(file.read(1000)))


def _family(path: Path, header: Json) -> tuple[str, Info]:
    """The session's id, and whether it is another's subagent."""
    session_id, info = header["sessionId"], Info(SOURCE, micros(header, "startTime"))
    if header.get("kind") != "subagent":
        return session_id, info
    if path.name.startswith(layout.PREFIX):
        # Older releases give a subagent its parent's id.
        return f"{session_id}-{info.created_at // 1000}", info.but(subagent=True, origin=session_id)
    is_filed = path.parent.parent.name == layout.CHATS or UUID.fullmatch(path.parent.name)
    return session_id, info.but(subagent=True, origin=path.parent.name if is_filed else None)
