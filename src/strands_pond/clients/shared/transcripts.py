"""Importing a file of JSON lines into a stream, a run of lines at a time."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from ...log import REPEAT, Change, Info, Key, Record, View, clock, codec, last_entry
from ...log.limits import MIB
from ...model import Message
from ..importer import Job, ReadChange
from . import bookmarks
from .answers import AnswerFilter, Read
from .bookmarks import Bookmark, Prefix
from .fields import Json, text
from .lines import Cursor, Line, read_lines
from .stamps import Stamp, micros, stamped
from .tally import Tally

BATCH_BYTES = 4 * MIB

_OPENING_LINES = 30
_PARSED_LINE_BYTES = 200
"""What even a short line takes in memory, beyond its text."""

Finish = Callable[[View | None, Change, list[Json]], Change]
"""Completes a change that adds these entries: notes them in its info, and marks its records."""


class _Skipped(NamedTuple):
    """The lines that an earlier import took."""

    epoch: int
    bookmark: Bookmark
    ids: Container[str]


class LineFile:
    """A file being read. Its opening lines tell which program wrote it."""

    trailer: Iterable[Line] = ()
    """Lines from other files, to go after its own. The stamp has to have their numbers."""
    keeps_sizes = False
    """Whether a line that is stored with a placeholder must stay as long, since other files count its bytes."""
    skipped: _Skipped | None = None
    _own_lines: Iterator[Line] | None = None

    def __init__(self, path: Path, stamp: Stamp) -> None:
        self.path = path
        self.stamp = stamp
        self.reopen()

    def reopen(self) -> None:
        self.problems: list[str] = []
        self.skipped, self._cursor = None, Cursor()
        rest = read_lines(self.path, self.problems, self._cursor)
        self.opening = list(islice(rest, _OPENING_LINES))
        self.lines: Iterator[Line] = chain(self.opening, rest)
        self._own_lines = None if self.path.suffix == ".zst" else self.lines

    def first_run(self) -> list[Json]:
        """As many entries as one write takes. They are still to come in `lines`."""
        is_own, (run, _, _) = self.lines is self._own_lines, next(_runs(self.lines))
        self.lines = chain(run, self.lines)
        self._own_lines = self.lines if is_own else None
        return [line.entry for line in run]

    def skip_imported(self, job: Job, key: Key, stream: str, id_field: str = "") -> bool:
        """Leave in `lines` only what was added since the last import, if that is known, and say whether it is.

        `import_lines` does this too. Call it first to save work that only a whole file needs.
        """
        if self.skipped or self.lines is not self._own_lines or self.stamp.numbers[0] < bookmarks.MIN_BYTES:
            return bool(self.skipped)
        with job.read(key) as view:
            bookmark = Bookmark.of(view.head, self.stamp) if view else None
            # A watcher has reported the file's problems. Any other import has to meet them again.
            if not view or not bookmark or (bookmark.problems and not job.is_following):
                return False
            epoch = view.head.epoch
        if (prefix := Prefix.up_to(bookmark, self.path, id_field, job.memory)) is None:
            return False
        self.skipped, self._cursor = _Skipped(epoch, bookmark, prefix), prefix.cursor.copy()
        self.lines = self._own_lines = read_lines(self.path, self.problems, self._cursor)
        self.trailer = ()
        return True

    def bookmark(self) -> Bookmark | None:
        """Once all is read. There is none if `lines` was replaced, since what follows might have to be too."""
        if self.lines is not self._own_lines or self._cursor.offset < bookmarks.MIN_BYTES:
            return None
        return Bookmark(self._cursor.offset, self._cursor.checksum, 0, self.count_problems())

    def count_problems(self) -> int:
        return len(self.problems) + (self.skipped.bookmark.problems if self.skipped else 0)


class _End(NamedTuple):
    """What the write of a file's last run notes."""

    stamp: Stamp | None = None
    bookmark: Bookmark | None = None
    last_line: Line | None = None


def import_lines(
    job: Job,
    file: LineFile,
    key: Key,
    stream: str,
    info: Info,
    read: Read,
    finish: Finish | None = None,
    id_field: str = "",
    tally: Tally | None = None,
) -> None:
    """Add the lines that the stream lacks. `info` is for a new session, and `read` gives what a line says.

    Files that go into one stream can share a `tally`.
    """
    if job.passes_over(info.source, key):
        return
    while True:
        file.skip_imported(job, key, stream, id_field)
        adding = _Adding(file, stream, info, read, finish, id_field, tally)
        adding.queue(job, key)
        if file.skipped:
            job.flush()
        if not adding.was_overtaken:
            break
        file.reopen()
    job.problems += file.problems


class _Adding:
    """One reading of a file, and the writes that come of it."""

    def __init__(
        self,
        file: LineFile,
        stream: str,
        info: Info,
        read: Read,
        finish: Finish | None,
        id_field: str,
        tally: Tally | None,
    ) -> None:
        self.was_overtaken = False
        """Whether another import has moved the bookmark from which this one read."""
        self._file, self._stream, self._info = file, stream, info
        self._read, self._finish, self._id_field = read, finish, id_field
        if file.skipped:
            tally = Tally(stream, id_field, file.skipped.bookmark.position, file.skipped.ids)
        self._tally = Tally(stream, id_field) if tally is None else tally
        self._earlier = Counter[bytes]()

    def queue(self, job: Job, key: Key) -> None:
        file, end = self._file, _End()
        without_answers = AnswerFilter(self._read, file.keeps_sizes)
        for run, size, is_last in _runs(without_answers(file.lines)):
            end = _End(last_line=run[-1] if run else end.last_line)
            if is_last:
                run += file.trailer
                bookmark = None if without_answers.awaits_result else file.bookmark()
                # A file with problems is read again next time, so that they are reported again.
                end = _End(None if file.count_problems() else file.stamp, bookmark, end.last_line)
            job.add(file.path, key, self._info.source, partial(self._plan, run, end), size)
            if not is_last:
                job.flush()
                self._earlier.update(line.fingerprint for line in run if not text(line.entry, self._id_field))

    def _plan(self, run: list[Line], end: _End, view: View | None) -> Change | None:
        stream, stamp = self._stream, self._file.stamp
        if skipped := self._file.skipped:
            if view is None or view.head.epoch != skipped.epoch:
                return None
            if Bookmark.of(view.head, stamp) != skipped.bookmark:
                self.was_overtaken = True
                return None
        if view and codec.digest(stream) in view.head.info.deleted:
            return Change(info=stamped(view.head.info, end.stamp), at=view.head.updated_at) if end.stamp else None
        missing = self._tally.missing(view, run, self._earlier)
        if not missing and view is None:
            return None
        added = [line.entry for line, _ in missing]
        first, last = _first_time(added), _first_time(reversed(added))
        info = view.head.info if view else self._info.but(created_at=self._info.created_at or first or clock.now())
        at = max(view.head.updated_at if view else info.created_at, last)
        shown = (self._read(line.entry) for line, record in missing if not record.marks & REPEAT)
        records, messages = [record for _, record in missing], list(filter(None, shown))
        change: Change = ReadChange(records, stamped(info, end.stamp), at, messages=messages)
        change = self._finish(view, change, added) if self._finish and added else change
        if end.bookmark and end.last_line and _is_level(view, stream, end.last_line, missing, messages):
            bookmark = end.bookmark._replace(position=_end_after(view, stream, change))
            change.info = stamped(change.info or info, bookmark.stamp(stamp))
        return change if view is None or missing or change.info != view.head.info else None


def _end_after(view: View | None, stream: str, change: Change) -> int:
    written = (r.slot + 1 for r in change.records if r.stream == stream and isinstance(r.slot, int))
    return max([view.end(stream) if view else 0, *written])


def _is_level(
    view: View | None, stream: str, last: Line, missing: list[tuple[Line, Record]], messages: list[Message]
) -> bool:
    """Whether the store has none of the file's later lines. It may, from an SDK or from a newer copy of the file."""
    stored = last_entry(view, stream)
    if any(line is last for line, _ in missing):
        return stored is None or bool(messages)
    return stored is not None and codec.fingerprint(codec.decode(stored.body)) in (last.fingerprint, last.original)


def _runs(lines: Iterable[Line]) -> Iterator[tuple[list[Line], int, bool]]:
    run: list[Line] = []
    size = 0
    for line in lines:
        run.append(line)
        size += len(line.body) + _PARSED_LINE_BYTES
        if size >= BATCH_BYTES:
            yield run, size, False
            run, size = [], 0
    yield run, size, True


def _first_time(entries: Iterable[Json]) -> int:
    return next(filter(None, (micros(entry, "timestamp") for entry in entries)), 0)
