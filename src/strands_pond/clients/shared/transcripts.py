"""Importing a file of JSON lines into a stream, a run of lines at a time."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path

from ...log import REPEAT, Change, Info, Key, View, clock, codec
from ...log.limits import MIB
from ...model import Message
from ..importer import Job, ReadChange
from .fields import Json, text
from .lines import Line, read_lines
from .stamps import Stamp, micros, stamped
from .tally import Tally

BATCH_BYTES = 4 * MIB

_OPENING_LINES = 30
_PARSED_LINE_BYTES = 200
"""What even a short line takes in memory, beyond its text."""

Finish = Callable[[View | None, Change, list[Json]], Change]
"""Completes a change that adds these entries: notes them in its info, and marks its records."""


class LineFile:
    """A file being read. Its opening lines tell which program wrote it."""

    def __init__(self, path: Path, stamp: Stamp) -> None:
        self.path = path
        self.stamp = stamp
        self.problems: list[str] = []
        rest = read_lines(path, self.problems)
        self.opening = list(islice(rest, _OPENING_LINES))
        self.lines: Iterator[Line] = chain(self.opening, rest)

    def first_run(self) -> list[Json]:
        """As many entries as one write takes. They are still to come in `lines`."""
        run, _, _ = next(_runs(self.lines))
        self.lines = chain(run, self.lines)
        return [line.entry for line in run]


def import_lines(
    job: Job,
    file: LineFile,
    key: Key,
    stream: str,
    info: Info,
    read: Callable[[Json], Message | None],
    finish: Finish | None = None,
    id_field: str = "",
    tally: Tally | None = None,
) -> None:
    """Add the lines that the stream lacks. `info` is for a new session, and `read` gives what a line says.

    Files that go into one stream can share a `tally`.
    """
    tally, earlier = Tally(stream, id_field) if tally is None else tally, Counter[bytes]()

    def plan(run: list[Line], stamp: Stamp | None, view: View | None) -> Change | None:
        if view and codec.digest(stream) in view.head.info.deleted:
            return Change(info=stamped(view.head.info, stamp), at=view.head.updated_at) if stamp else None
        missing = tally.missing(view, run, earlier)
        if not missing and (view is None or stamp is None):
            return None
        added = [line.entry for line, _ in missing]
        first, last = _first_time(added), _first_time(reversed(added))
        new_info = view.head.info if view else info.but(created_at=info.created_at or first or clock.now())
        at = max(view.head.updated_at if view else new_info.created_at, last)
        messages = list(filter(None, (read(line.entry) for line, record in missing if not record.marks & REPEAT)))
        change = ReadChange([record for _, record in missing], stamped(new_info, stamp), at, messages=messages)
        return finish(view, change, added) if finish and added else change

    for run, size, is_last in _runs(file.lines):
        # A file with problems is read again next time, so that they are reported again.
        stamp = file.stamp if is_last and not file.problems else None
        job.add(file.path, key, info.source, partial(plan, run, stamp), size)
        if not is_last:
            job.flush()
            earlier.update(line.fingerprint for line in run if not text(line.entry, id_field))
    job.problems += file.problems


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
