"""Finding what there is to import, and telling which program wrote it."""

import os
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from ..backends import Options
from ..errors import ConflictError, InvalidInputError, NotFoundError
from ..formats.claude.layout import projects_folder
from ..formats.codex import home_folder
from ..formats.lines import Line, read_bytes, read_lines, read_whole
from ..reports import ImportReport
from ..scope import Scope
from . import claude, codex, opencode, strands
from .job import Job, file_stamp, stamp_of

_KNOWN = "a Claude Code transcript, a Codex rollout, an opencode export or database, or a folder of Strands sessions"
_OPENING_LINES = 30
_DATABASE_SUFFIXES = (".db", ".sqlite", ".sqlite3")
_EXPORT_OPENING = re.compile(rb'"(?:info|sessionID)".*"ses_', re.DOTALL)


def usual_places() -> list[Path]:
    """Where the clients on this machine keep their sessions."""
    home = home_folder()
    places = [
        projects_folder(),
        home / "sessions",
        home / "archived_sessions",
        *opencode.usual_folder().glob("opencode*.db"),
    ]
    return [place for place in places if place.exists()]


def import_path(
    scope: Scope, path: str | os.PathLike[str], options: Options, progress: Callable[[int, int], None] | None
) -> ImportReport:
    job = Job(scope)
    if isinstance(path, str) and path.startswith("s3://"):
        from .bucket import import_bucket

        import_bucket(job, path, options, progress)
        return job.finish()

    given = Path(os.path.abspath(os.path.expanduser(path)))
    if not path or not given.exists():
        raise NotFoundError(f"There is no file or folder {os.fspath(path)!r}.")
    walk = _Walk(job, given)
    for done, found in enumerate(walk.paths, 1):
        walk.take(found)
        if progress:
            progress(done, len(walk.paths))
    if given.is_file() and not walk.recognised:
        raise InvalidInputError(job.problems[0] if job.problems else f"{given} is not {_KNOWN}.")
    return job.finish()


class _Walk:
    def __init__(self, job: Job, given: Path) -> None:
        self._job = job
        self._given = given
        self._taken: set[Path] = set()
        self.recognised = False
        self.paths = list(self._find(given))
        self._roots = sorted({root for path in self.paths if (root := strands.storage_root(path, given))}, reverse=True)

    def take(self, path: Path) -> None:
        """Import one file or session folder. What is wrong with it is reported, and the rest goes on."""
        if path in self._taken:
            return
        self._taken.add(path)
        try:
            self.recognised |= self._import(path)
        except (InvalidInputError, ConflictError) as error:
            self._job.problems.append(str(error) if str(path) in str(error) else f"{path}: {error}")
        except OSError as error:
            self._job.problems.append(f"{path}: {error.strerror}")

    def _find(self, given: Path) -> Iterator[Path]:
        if not given.is_dir():
            yield given
            # A transcript's subagents are in a folder of the same name.
            if given.suffix != ".jsonl" or not (given := given.with_suffix("") / "subagents").is_dir():
                return
        for folder, folders, names in os.walk(
            given, onerror=lambda e: self._job.problems.append(f"{e.filename}: {e.strerror}")
        ):
            if strands.SESSION_FILE in names and os.path.basename(folder).startswith("session_"):
                folders.clear()
                yield Path(folder)
                continue
            folders.sort()
            # A latest snapshot comes after the immutable ones in the folder beside it.
            if "snapshot_latest.json" in names:
                yield from sorted(Path(folder).glob("immutable_history/*.json"))
            yield from (Path(folder, name) for name in sorted(names) if not name.startswith("._"))

    def _import(self, path: Path) -> bool:
        job, is_named = self._job, path == self._given
        if path.is_dir():
            return self._import_strands_folder(path)
        if not path.is_file():
            return False
        if key := strands.storage_key(path, self._roots):
            strands.import_value(job, path, key)
            return True
        if path.suffix in _DATABASE_SUFFIXES:
            if is_database := is_named or path.name.startswith("opencode"):
                opencode.import_database(job, path)
            return is_database
        if path.name.endswith((".jsonl", ".jsonl.zst")):
            return self._import_lines(path)
        if is_named or path.suffix == ".json":
            return self._import_export(path, is_named) or (is_named and self._import_lines(path))
        return False

    def _import_lines(self, path: Path) -> bool:
        job, stamp = self._job, claude.stamp_with_sidecar(path)
        if job.is_unchanged(stamp):
            return True
        problems: list[str] = []
        lines = read_lines(path, problems)
        opening = list(islice(lines, _OPENING_LINES))
        if codex.is_rollout(path, opening):
            codex.import_rollout(job, path, opening, self._reporting(lines, problems), stamp, self.take)
        elif claude.is_transcript(path, opening):
            claude.import_transcript(job, path, opening, self._reporting(lines, problems), stamp)
        else:
            # Any folder may hold other JSON lines. One that is named like a session's is a session gone bad.
            if not opening and (path == self._given or re.search(r"[0-9a-f]{12}\.jsonl", path.name)):
                job.problems += problems[:1]
                return not problems
            return False
        return True

    def _reporting(self, lines: Iterator[Line], problems: list[str]) -> Iterator[Line]:
        """The lines up to any that ends the reading, so that those before it are imported."""
        try:
            yield from lines
        except InvalidInputError as error:
            problems.append(str(error))
        self._job.problems += problems

    def _import_export(self, path: Path, is_named: bool) -> bool:
        stamp = file_stamp(path)
        if self._job.is_unchanged(stamp):
            return True
        with path.open("rb") as file:
            # Windows PowerShell redirects `opencode export` into UTF-16.
            if not _EXPORT_OPENING.search(file.read(65536 if is_named else 2048).replace(b"\0", b"")):
                return False
        if is_export := opencode.is_export(document := read_whole(path)):
            opencode.import_export(self._job, document, stamp)
        return is_export

    def _import_strands_folder(self, folder: Path) -> bool:
        named = ((path.relative_to(folder).as_posix(), path) for path in folder.rglob("*.json"))
        files = {name: path for name, path in named if strands.is_session_file(name)}
        sizes, times = zip(*(file_stamp(path)[1] for path in files.values()), strict=True)
        stamp = stamp_of(folder, len(files), sum(sizes), max(times))
        strands.import_session(self._job, str(folder), lambda: ((n, read_bytes(p)) for n, p in files.items()), stamp)
        return True
