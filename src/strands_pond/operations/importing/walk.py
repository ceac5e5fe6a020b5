"""Going through a file, a folder or a bucket, and offering what is there to each client's importer."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, MutableMapping
from pathlib import Path
from typing import Any

from ... import clients
from ...clients.shared import lines
from ...clients.shared.stamps import Stamp, file_stamp
from ...clients.shared.transcripts import LineFile
from ...errors import InvalidInputError, NotFoundError, without_passwords
from ...stores import Options
from ..reports import ImportReport, Progress
from ..scope import Scope
from .job import StoreJob

_APPLE_METADATA = "._"
_SESSION_NAME = re.compile(r"[0-9a-f]{12}\.jsonl")


def import_path(
    scope: Scope, path: str | os.PathLike[str], options: Options, progress: Progress | None
) -> ImportReport:
    walk = Walk(scope, absolute(path))
    if isinstance(path, str) and path.startswith("s3://"):
        steps = walk.through_bucket(path, options)
    elif path and os.path.exists(walk.given):
        steps = walk.through_files()
    else:
        raise NotFoundError(without_passwords(f"There is no file or folder {os.fspath(path)!r}."))
    with scope.store.indexing_meanwhile(scope.project) as walk.expect:
        for done, total in steps:
            if progress:
                progress(done, total)
        return walk.finish()


def absolute(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))


class Walk(StoreJob):
    """A watcher gives its `memory`, and after its first walk the files and folders that have `changed`."""

    def __init__(
        self,
        scope: Scope,
        given: Path,
        memory: MutableMapping[Any, Any] | None = None,
        changed: Collection[Path] | None = None,
        trusts_stamps: bool = True,
    ) -> None:
        is_one_transcript = memory is None and given.name.endswith(lines.SUFFIXES)
        super().__init__(scope, is_one_transcript, memory, changed)
        self.given = given
        self._changed = changed
        self._leading_to_changed: defaultdict[Path, set[str]] = defaultdict(set)
        for step in (up for path in changed or () for up in (path, *path.parents)):
            self._leading_to_changed[step.parent].add(step.name)
        self._trusts_stamps = trusts_stamps
        self._importers = [client.importer()(self, given) for client in clients.CLIENTS]
        self._guessers_last = sorted(self._importers, key=lambda importer: importer.is_last_resort)
        self.taken: set[Path] = set()
        self._recognised = False

    def through_bucket(self, url: str, options: Options) -> Iterator[tuple[int, int]]:
        from ...stores.s3.bucket import Bucket

        bucket = Bucket(url, options)
        for importer in self._importers:
            for step in importer.take_bucket(bucket):
                self._recognised = True
                yield step
        if not self._recognised:
            raise NotFoundError(f"{url} holds no sessions of S3SessionManager. Give the prefix that it was given.")

    def through_files(self) -> Iterator[tuple[int, int]]:
        paths = list(self._paths())
        for done, path in enumerate(paths, 1):
            self._share_reached = done / len(paths)
            self.take(path)
            yield done, len(paths)
        if not self.given.is_dir() and not self._recognised:
            *others, last = (importer.reads for importer in self._importers)
            raise InvalidInputError(next(iter(self.problems), f"{self.given} is not {', '.join(others)}, or {last}."))

    def take(self, path: Path) -> None:
        """What is wrong with one path is reported, and the rest goes on."""
        if path in self.taken:
            return
        self.taken.add(path)
        try:
            self._recognised |= self._offer(path)
        except InvalidInputError as error:
            self.problems.append(str(error) if str(path) in str(error) else f"{path}: {error}")
        except OSError as error:
            self._report(error, path)

    def is_unchanged(self, stamp: Stamp) -> bool:
        return self._trusts_stamps and super().is_unchanged(stamp)

    def _report(self, error: OSError, path: Path | None = None) -> None:
        # A watcher is also told of files that are gone a moment later.
        if not (self.is_following and isinstance(error, FileNotFoundError)):
            self.problems.append(f"{error.filename or path}: {error.strerror}")

    def _paths(self) -> Iterator[Path]:
        tops = [self.given]
        if not self.given.is_dir():
            yield self.given
            tops = [top for importer in self._importers for top in importer.companions(self.given) if top.is_dir()]
        for top in tops:
            for name, folders, files in os.walk(top, onerror=self._report):
                folder = Path(name)
                folders.sort()
                for importer in self._importers:
                    yield from importer.survey(folder, folders, files)
                if self._changed is not None and not any(up in self._changed for up in (folder, *folder.parents)):
                    wanted = self._leading_to_changed[folder]
                    folders[:], files[:] = ([name for name in names if name in wanted] for names in (folders, files))
                yield from (folder / file for file in sorted(files) if not file.startswith(_APPLE_METADATA))

    def _offer(self, path: Path) -> bool:
        """Whether it is some client's."""
        if not path.is_file() and not path.is_dir():
            return False
        if any(importer.take(path) for importer in self._importers):
            return True
        return (path == self.given or path.name.endswith(lines.SUFFIXES)) and self._offer_lines(path)

    def _offer_lines(self, path: Path) -> bool:
        stamp = file_stamp(path)
        for importer in self._importers:
            stamp = importer.stamp(path, stamp)
        if self.is_unchanged(stamp):
            return True
        file = LineFile(path, stamp)
        if any(importer.take_lines(file) for importer in self._guessers_last):
            return True
        # Any folder may hold other JSON lines. A file that is named like a session is one just begun, or gone bad.
        is_session = bool(_SESSION_NAME.search(path.name))
        if not file.opening and (is_session or (path == self.given and ".jsonl" in path.suffixes)):
            self.problems += file.problems[:1]
            return is_session and not file.problems
        return False
