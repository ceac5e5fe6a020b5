"""Copying one store into another, whatever their backends."""

from collections.abc import Callable
from dataclasses import dataclass, field

from ..backends.base import Listing
from ..errors import ConflictError, DamagedError, ErasedError, InvalidInputError, UnsupportedError
from ..limits import MIB
from ..log import REDACTED, Change, Grave, Head, Key, Record, View, all_records, differences
from ..reports import CopyReport
from ..scope import Scope

Progress = Callable[[int, int], None]
"""Told how much is done, and how much there is."""

_BATCH_BYTES = 16 * MIB
_BATCH_SESSIONS = 1000


def copy(source: Scope, target: Scope, progress: Progress | None) -> CopyReport:
    if source.backend.identity == target.backend.identity:
        raise InvalidInputError("The source and the destination are the same store.")
    # Narrowing refuses two different projects.
    project = source.project if target.project is None else source.narrowed(target.project).project
    return _Copy(source, target, project).run(progress)


@dataclass
class _Session:
    """One session on its way. As a plan, it decides what the destination needs of it."""

    head: Head
    records: list[Record]
    written: list[Record] = field(default_factory=list)
    changed: bool = False
    diverged: bool = False
    purges: bool = False

    def __call__(self, view: View | None) -> Change | None:
        self.written, self.changed, self.diverged, self.purges = [], False, False, False
        source, held = self.head, view.head if view else None
        wanted = differences(self.records, view)
        if view is None or held is None:
            return self._change(wanted, None)
        if held.format != source.format:
            self.diverged = True
            return None

        old = {id(record): view.get(record.stream, record.slot) for record in wanted}
        # What the destination has redacted stays redacted.
        wanted = [record for record in wanted if not _is_redacted(old[id(record)]) or _is_redacted(record)]
        replacing = [record for record in wanted if old[id(record)]]
        self.purges = any(map(_is_redacted, replacing))
        if _is_behind(held, source) or not any(record.body and not _is_redacted(record) for record in replacing):
            mirrored = _is_behind(held, source)
            return self._change([record for record in wanted if record.body or mirrored], held, mirrored)
        # Both have changed. A redaction is carried over even so.
        self.diverged = not _came_from(held, source)
        redactions = list(filter(_is_redacted, replacing))
        self.changed, self.written = bool(redactions), redactions
        return Change(redactions, at=held.updated_at, purge=True) if redactions else None

    def _change(self, records: list[Record], held: Head | None, mirrored: bool = True) -> Change:
        source = self.head
        removes = any(not record.body for record in records)
        change = Change(records, source.info, source.updated_at, self.purges or removes, source.epoch)
        version = change.applied_to(source.key, held).version
        if held and not mirrored:
            # The destination has work of its own, so it keeps its info, and never counts as a mere copy.
            change.info, change.at, version = held.info.but(summary=None), max(held.updated_at, source.updated_at), 0
        change.info = (change.info or source.info).but(copied=[source.epoch, source.version, version])
        self.written, self.changed = records, True
        return change


def _is_redacted(record: Record | None) -> bool:
    return bool(record and record.marks & REDACTED)


def _came_from(held: Head, source: Head) -> bool:
    """Whether the destination has had this very version of the source."""
    return tuple(held.info.copied or ())[:2] == (source.epoch, source.version)


def _is_behind(held: Head, source: Head) -> bool:
    """Whether the destination holds an earlier state of the source, and nothing of its own."""
    is_untouched_copy = bool(held.info.copied) and tuple(held.info.copied or ())[::2] == (source.epoch, held.version)
    return is_untouched_copy or _came_from(source, held)


class _Copy:
    def __init__(self, source: Scope, target: Scope, project: str | None) -> None:
        self._source = source.backend
        self._target = target.backend
        self._journal = target.journal
        self._project = project
        self._report = CopyReport()
        self._diverged: list[Key] = []
        self._unpurged: list[Key] = []

    def run(self, progress: Progress | None) -> CopyReport:
        self._source.recover(self._project)
        held = self._carry_erasures()
        versions = self._source.versions(self._project)
        current = {key for key, head in held.items() if tuple(head.info.copied or ())[:2] == versions.get(key)}
        self._report.unchanged = sum(bool(key.session_id) for key in current)
        keys = [key for key in versions if key not in current and key not in self._unpurged]
        batch: list[_Session] = []
        size = 0
        for done, view in enumerate(self._source.read_many(keys), 1):
            if view:
                batch.append(_Session(view.head, all_records(view)))
                size += sum(len(record.body) for record in batch[-1].records)
            if size >= _BATCH_BYTES or len(batch) >= _BATCH_SESSIONS:
                self._write(batch)
                batch, size = [], 0
            if progress:
                progress(done, len(keys))
        self._write(batch)
        self._target.recover(self._project)

        if self._unpurged:
            raise UnsupportedError(
                f"The copy is done, but a pond server cannot take back what was erased or redacted in "
                f"{_names(self._unpurged)}. Copy to a new server, or to a file or S3."
            )
        if self._diverged:
            raise ConflictError(
                f"The rest was copied, but {_names(self._diverged)} changed in both stores, and stayed as they were."
            )
        return self._report

    def _carry_erasures(self) -> dict[Key, Head]:
        """Erase at the destination what the source has erased, and return the sessions that remain there."""
        graves: dict[str, list[Grave]] = {}
        for grave in self._source.graves(self._project):
            graves.setdefault(grave.session_digest, []).append(grave)
        held = {head.key: head for head in self._target.heads(Listing(self._project, hidden=True))}
        for key, head in list(held.items()):
            epochs = (head.epoch, *(head.info.copied or ())[:1])
            causes = [grave for grave in graves.get(key.digests[1], ()) if grave.final or grave.epoch in epochs]
            if causes and not self._target.can_purge:
                self._unpurged.append(key)
            elif causes:
                self._target.erase([held.pop(key)], any(grave.final for grave in causes))
                self._report.erased += bool(key.session_id)
        if self._target.can_purge:
            known = set(self._target.graves(self._project))
            self._target.add_graves([grave for group in graves.values() for grave in group if grave not in known])
        return held

    def _write(self, batch: list[_Session]) -> None:
        outcomes = self._journal.write_many([(session.head.key, session) for session in batch])
        for session, outcome in zip(batch, outcomes, strict=True):
            key = session.head.key
            if isinstance(outcome, ErasedError):
                self._report.refused += 1
                continue
            if session.diverged:
                self._diverged.append(key)
            if session.purges and not self._target.can_purge:
                self._unpurged.append(key)
            self._report.sessions += session.changed and bool(key.session_id)
            self._report.records += len(session.written)
        self._verify([(session, head) for session, head in zip(batch, outcomes, strict=True) if isinstance(head, Head)])

    def _verify(self, written: list[tuple[_Session, Head]]) -> None:
        views = self._target.read_many([head.key for _, head in written])
        for (session, head), view in zip(written, views, strict=True):
            # One that has been written since cannot be compared.
            for record in session.written if view is None or view.head.version == head.version else ():
                stored = view.get(record.stream, record.slot) if view else None
                if (stored.body if stored else b"") != record.body:
                    raise DamagedError(f"The copy of {_names([head.key])} does not match. Check the destination.")


def _names(keys: list[Key]) -> str:
    shown = ", ".join(repr(key.session_id or f"the values of {key.project}") for key in keys[:5])
    return f"{shown} and {len(keys) - 5} more" if len(keys) > 5 else shown
