"""Importing Gemini CLI's session files."""

import os
import re
from functools import cache, partial
from itertools import chain, islice
from pathlib import Path

from ...log import MAIN, REPEAT, Change, Info, Key, View, stream_backwards
from ...log.limits import check_id
from ...model import leaves
from ..importer import Importer, Job, ReadChange
from ..shared.fields import Json, object_in, text
from ..shared.forks import erased_relatives
from ..shared.ids import UUID
from ..shared.lines import read_lines
from ..shared.projects import project_key
from ..shared.stamps import file_stamp, micros
from ..shared.transcripts import BATCH_BYTES, LineFile, import_lines
from . import forks, layout
from .documents import Document
from .lines import SOURCE, id_of, is_header, is_made_up, reshapes_history, settings_in
from .messages import read
from .replay import Replay
from .stored import Growing, Stored

_DOCUMENT_NAME = re.compile(rf"{layout.PREFIX}\d{{4}}-\d\d-\d\dT\d\d-\d\d-[\w-]+\.json", re.IGNORECASE)
_DOCUMENT_OPENING = re.compile(rb'\A\W*"sessionId"\s*:\s*"[^"]*"\s*,\s*"projectHash"')
_PATH = re.compile(r"""(?:/|[A-Za-z]:\\)[^\n"'`]{1,300}""")
_RECENT_LINES = 40
_PREVIEW = "firstUserMessage"


class GeminiImporter(Importer):
    reads = "a Gemini CLI session"

    def __init__(self, job: Job, given: Path) -> None:
        super().__init__(job, given)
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
        # It leaves notices with no header, where it has deleted a file that it is still writing to.
        if is_placed and not header and any(message.is_said for message in map(read, lines) if message):
            file.problems.append(f"{file.path}:1: it has no header, so it is not known which session it is.")
            self.job.problems += file.problems
        elif "projectHash" in header or (header and is_placed):
            self._import(file, header)
        return bool("projectHash" in header or (lines and is_placed))

    def _import(self, file: LineFile, header: Json, document: Document | None = None) -> None:
        session_id, info = _family(file.path, header)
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
        import_lines(self.job, file, key, MAIN, info, read, partial(_finished, info, document))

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


def _finished(found: Info, document: Document | None, view: View | None, change: Change, lines: list[Json]) -> Change:
    """Complete a change that adds these lines. `found` is what the file's place and opening say of the session."""
    assert change.info is not None
    stored, is_whole = _bearing_on(view, lines, must_be_whole=document is not None) if view else (Stored([]), True)
    session = Growing(stored, change.records[0].position)
    is_outdated = document is not None and document.is_outdated(session)
    for record, line in zip(change.records, lines, strict=True):
        if not (is_header(line) and _PREVIEW in line):
            session.add(line, record.body)
        elif not any(is_header(old) and old.get("startTime") == line.get("startTime") for _, old in stored.lines):
            # A fork's header has its origin's first prompt, in a form that no redaction would know again.
            session.add({field: value for field, value in line.items() if field != _PREVIEW})
    if document and (removal := document.removal(session)):
        session.add(removal)

    titles = [title for line in lines if (title := text(settings_in(line), "summary").strip())]
    info = change.info.but(cwd=change.info.cwd or found.cwd, roots=[*change.info.roots, *found.roots])
    info = info.but(generated_title=titles[-1]) if titles and not (is_outdated and info.generated_title) else info
    info = forks.with_roots(info, session.replay if is_whole else Replay())
    records = session.records()
    new = (record for record in records if record.position >= change.records[0].position and not record.marks & REPEAT)
    return ReadChange(records, info, change.at, messages=list(filter(None, map(read, map(object_in, new)))))


def _bearing_on(view: View, lines: list[Json], must_be_whole: bool) -> tuple[Stored, bool]:
    """The stored lines that these may refer to, and whether that is all of them. For an ordinary turn it is a few."""
    recent = Stored(list(islice(stream_backwards(view, MAIN, view.end(MAIN)), _RECENT_LINES))[::-1])
    if len(recent.lines) < _RECENT_LINES:
        return recent, True
    first_lines = (line for record, line in recent.lines if id_of(line) and not record.marks & REPEAT)
    since = min((text(line, "timestamp") for line in first_lines), default=None)
    is_ordinary = since is not None and not any(
        reshapes_history(line) for line in (*(line for _, line in recent.lines), *lines)
    )
    messages = [line for line in lines if id_of(line)]
    # A result that was only with its call gets a message of its own when the session is next loaded.
    is_new = all(text(line, "timestamp") > (since or "") and not line["id"].endswith("_response") for line in messages)
    if is_ordinary and is_new and not must_be_whole and (forks.has_opening(view.head.info) or view.head.info.subagent):
        return recent, False
    return Stored.of(view), True
