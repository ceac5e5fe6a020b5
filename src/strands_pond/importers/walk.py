"""Going through what was found, and handing each file to the importer for the program that wrote it."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from ..backends import Options
from ..errors import InvalidInputError, NotFoundError
from ..reports import ImportReport
from ..scope import Scope
from . import claude, codex, opencode, opencode_database, strands
from .finding import find
from .job import Job
from .strands_storage import Storages
from .transcripts import LineFile

_KNOWN = "a Claude Code transcript, a Codex rollout, an opencode export or database, or a folder of Strands sessions"
_DATABASE_SUFFIXES = (".db", ".sqlite", ".sqlite3")
_SESSION_NAME = re.compile(r"[0-9a-f]{12}\.jsonl")


def import_path(
    scope: Scope, path: str | os.PathLike[str], options: Options, progress: Callable[[int, int], None] | None
) -> ImportReport:
    job = Job(scope, is_one_transcript=os.fspath(path).endswith((".jsonl", ".jsonl.zst")))
    if isinstance(path, str) and path.startswith("s3://"):
        from .bucket import import_bucket

        import_bucket(job, path, options, progress)
        return job.finish()

    given = Path(os.path.abspath(os.path.expanduser(path)))
    if not path or not os.path.exists(given):
        raise NotFoundError(f"There is no file or folder {os.fspath(path)!r}.")
    walk = _Walk(job, given)
    for done, found in enumerate(walk.paths, 1):
        walk.take(found)
        if progress:
            progress(done, len(walk.paths))
    if not given.is_dir() and not walk.recognised:
        raise InvalidInputError(job.problems[0] if job.problems else f"{given} is not {_KNOWN}.")
    return job.finish()


class _Walk:
    def __init__(self, job: Job, given: Path) -> None:
        self._job = job
        self._given = given
        self._taken: set[Path] = set()
        self.recognised = False
        self.paths = list(find(given, job.problems))
        self._storages = Storages(job, self.paths, given)

    def take(self, path: Path) -> None:
        """Import one file or session folder. What is wrong with it is reported, and the rest goes on."""
        if path in self._taken:
            return
        self._taken.add(path)
        try:
            self.recognised |= self._import(path)
        except InvalidInputError as error:
            self._job.problems.append(str(error) if str(path) in str(error) else f"{path}: {error}")
        except OSError as error:
            self._job.problems.append(f"{error.filename or path}: {error.strerror}")

    def _import(self, path: Path) -> bool:
        """Whether it is of a known kind."""
        is_named = path == self._given
        if not path.is_file():
            if is_folder := path.is_dir():
                strands.import_folder(self._job, path)
            return is_folder
        if key := self._storages.key_of(path):
            self._storages.import_value(path, key)
            return True
        if path.name.endswith((".jsonl", ".jsonl.zst")):
            return self._import_lines(path)
        if path.suffix in _DATABASE_SUFFIXES and (is_named or path.name.startswith("opencode")):
            opencode_database.import_database(self._job, path)
            return True
        if is_named:
            return opencode.import_file(self._job, path) or self._import_lines(path)
        return path.suffix == ".json" and not claude.is_side_file(path) and opencode.import_file(self._job, path)

    def _import_lines(self, path: Path) -> bool:
        if self._job.is_unchanged(stamp := claude.stamp_with_sidecar(path)):
            return True
        file = LineFile(path, stamp)
        if codex.is_rollout(file):
            codex.import_rollout(self._job, file, self.take)
            return True
        if claude.is_transcript(file):
            claude.import_transcript(self._job, file)
            return True
        # Any folder may hold other JSON lines. A file that is named like a session is one just begun, or gone bad.
        is_session = bool(_SESSION_NAME.search(path.name))
        if not file.opening and (is_session or (path == self._given and ".jsonl" in path.suffixes)):
            self._job.problems += file.problems[:1]
            return is_session and not file.problems
        return False
