"""Importing a file of JSON lines into a stream, a run of lines at a time."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from .. import clock, codec
from ..formats.claude.transcript import Tally
from ..formats.lines import Line
from ..log import Change, Info, Key, View
from .job import BATCH_BYTES, Job, Stamp, stamped


def import_lines(
    job: Job,
    key: Key,
    stream: str,
    lines: Iterable[Line],
    info: Info,
    stamp: Stamp | None,
    noted: Callable[[Info, list[Line]], Info] | None = None,
    marks: int = 0,
) -> None:
    """Add the lines that the stream lacks. `info` is for a new session, and `noted` updates it from the new lines."""
    tally, earlier = Tally(stream), Counter[bytes]()

    def plan(run: list[Line], stamp: Stamp | None, view: View | None) -> Change | None:
        if view and codec.digest(stream) in view.head.info.deleted:
            return None
        missing = tally.missing(view, run, earlier)
        if not missing and (view is None or stamp is None):
            return None
        added = [line for line, _ in missing]
        first, last = _first_time(added), _first_time(reversed(added))
        new_info = view.head.info if view else info.but(created_at=info.created_at or first or clock.now())
        at = max(view.head.updated_at if view else new_info.created_at, last or 0)
        for _, record in missing:
            record.marks |= marks
        new_info = noted(new_info, added) if noted and added else new_info
        return Change([record for _, record in missing], stamped(new_info, stamp), at)

    problems = len(job.problems)
    for run, size, is_last in _runs(lines):
        # A file with bad lines is read again next time, so that they are reported again.
        is_whole = is_last and len(job.problems) == problems
        job.add(key, info.source, partial(plan, run, stamp if is_whole else None), size)
        if not is_last:
            job.flush()
            earlier.update(line.fingerprint for line in run)


def _runs(lines: Iterable[Line]) -> Iterator[tuple[list[Line], int, bool]]:
    run: list[Line] = []
    size = 0
    for line in lines:
        run.append(line)
        # Parsed, even a short line takes some hundreds of bytes.
        size += len(line.body) + 200
        if size >= BATCH_BYTES:
            yield run, size, False
            run, size = [], 0
    yield run, size, True


def _first_time(lines: Iterable[Line]) -> int | None:
    times = (clock.parse(line.entry.get("timestamp")) for line in lines)
    return next((clock.to_micros(moment) for moment in times if moment), None)
