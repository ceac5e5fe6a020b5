"""Importing the folder in which Claude keeps a session's large tool output."""

from functools import partial
from pathlib import Path

from ...errors import InvalidInputError
from ...log import MAIN, Change, Record, View, codec
from ...log.limits import MAX_RECORD_BYTES, MIB
from ..importer import Job
from ..shared.answers import document_without_answers
from ..shared.stamps import Stamp, file_stamp, stamped
from ..shared.transcripts import BATCH_BYTES
from . import layout, spills
from .entries import SOURCE

_RECENT_ENTRIES = 200
"""A watcher meets a file as it is written, so the result that names it is among the latest, or still to come."""


def import_spills(job: Job, folder: Path) -> None:
    key = job.key(SOURCE, folder.parent.parent.name, folder.parent.name)
    batch: list[tuple[Record, Stamp]] = []
    add = partial(_add_spills, _RECENT_ENTRIES if job.is_following else None)
    size = 0
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder.parent).as_posix()
        # A link could lead to any file on the machine.
        if path.is_symlink() or not path.is_file() or not layout.is_safe(name):
            continue
        if job.is_unchanged(stamp := file_stamp(path)):
            continue
        try:
            batch.append((_spill(path, name), stamp))
        except (InvalidInputError, OSError) as error:
            job.problems.append(f"{path}: {getattr(error, 'strerror', error)}")
            continue
        if (size := size + len(batch[-1][0].body)) >= BATCH_BYTES:
            job.add(folder, key, SOURCE, partial(add, batch), size)
            batch, size = [], 0
    if batch:
        job.add(folder, key, SOURCE, partial(add, batch), size)


def _spill(path: Path, name: str) -> Record:
    if path.stat().st_size > MAX_RECORD_BYTES:
        raise InvalidInputError(f"the file is over {MAX_RECORD_BYTES // MIB} MiB.")
    return spills.record_of(name, document_without_answers(path.read_bytes()))


def _add_spills(within: int | None, batch: list[tuple[Record, Stamp]], view: View | None) -> Change | None:
    if view is None:
        return None
    info, added = view.head.info, []
    for record, stamp in batch:
        info, stored = stamped(info, stamp), view.get(MAIN, record.slot)
        is_gone = codec.digest(str(record.slot)) in info.deleted or (stored and stored.is_replacement)
        # Claude only ever adds to such a file, so a shorter one is an old copy.
        if not is_gone and (stored is None or len(stored.body) < len(record.body)):
            added.append(record)
    # The results that they complete are written again, and so indexed again.
    return Change([*added, *spills.results_in(view, added, within)], info, view.head.updated_at)
