"""Copying one store into another, whatever their backends."""

from collections.abc import Callable, Set
from dataclasses import dataclass

from .. import codec
from ..backends.base import Listing
from ..errors import ConflictError, DamagedError, ErasedError, InvalidInputError, UnsupportedError
from ..limits import MIB
from ..log import EDITED, REDACTED, Change, Grave, Head, Key, Record, View, all_records, differences
from ..reports import CopyReport
from ..scope import Scope
from . import erasing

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
    change: Change | None = None
    diverged: bool = False
    takes_back: bool = False
    """Whether the change redacts or erases something that the destination holds."""

    def __call__(self, view: View | None) -> Change | None:
        self.change, self.diverged, self.takes_back = None, False, False
        if view is None or self._is_ahead_of(view):
            self.change = self._mirror(view)
        elif view.head.format == self.head.format:
            self.change = self._merge(view)
        else:
            self.diverged = True
        return self.change

    def _is_ahead_of(self, view: View) -> bool:
        """Whether the destination holds an earlier state of the source, and nothing of its own."""
        source, held = self.head, view.head
        if _came_from(source, held):
            return True
        epoch, had, left_at = held.info.copied or (0, 0, 0)
        if (epoch, left_at) != (source.epoch, held.version):
            return False
        # A source that was put back to an earlier state must not take its backup with it.
        return had <= source.version or (
            held.updated_at <= source.updated_at
            and not any(
                isinstance(record.slot, int) and view.get(record.stream, record.slot)
                for record in differences(self.records, view)
            )
        )

    def _mirror(self, view: View | None) -> Change:
        """Make the destination the same as the source."""
        source, records = self.head, differences(self.records, view)
        self.takes_back = view is not None and any(self._takes_back(record, view) for record in records)
        purge = self.takes_back or any(not record.body for record in records)
        change = Change(records, source.info, source.updated_at, purge, source.epoch)
        version = change.applied_to(source.key, view.head if view else None).version
        change.info = source.info.but(copied=[source.epoch, source.version, version])
        return change

    def _merge(self, view: View) -> Change | None:
        """The destination has work of its own. It keeps that and its info, and never again counts as a mere copy."""
        source, held = self.head, view.head
        deleted_there = set(held.info.deleted) - set(source.info.deleted)
        added, taken_back, clashes = [], [], False
        for record in differences(self.records, view):
            old = view.get(record.stream, record.slot)
            if old is None:
                added += [] if codec.digest(record.stream) in deleted_there else [record]
            elif self._takes_back(record, view) and (not record.body or self._supersedes(record, old, held)):
                taken_back.append(record)
            elif record.body and not _outranks(old, record):
                clashes = True
        self.takes_back = bool(taken_back)
        info = held.info.but(summary=None, deleted=list(dict.fromkeys([*held.info.deleted, *source.info.deleted])))
        if clashes:
            # Both have changed. What the source took back is carried over even so.
            self.diverged = not _came_from(held, source)
            return Change(taken_back, info, held.updated_at, purge=True) if taken_back else None
        info = info.but(copied=[source.epoch, source.version, 0])
        return Change(taken_back + added, info, max(held.updated_at, source.updated_at), self.takes_back)

    def _takes_back(self, record: Record, view: View) -> bool:
        if record.body:
            return bool(record.marks & REDACTED and view.get(record.stream, record.slot))
        stream = codec.digest(record.stream)
        return stream in self.head.info.deleted and stream not in view.head.info.deleted

    def _supersedes(self, redaction: Record, old: Record, held: Head) -> bool:
        """Whether the destination's record is the one that was redacted, and not its own work in the same slot."""
        if _outranks(old, redaction) or old.marks & redaction.marks & EDITED:
            return False
        # A value's seq does not outlive it, so where there is any doubt the text goes.
        if isinstance(old.slot, str):
            return held.epoch == self.head.epoch or _version_had(held, self.head) > 0
        return redaction.seq <= _version_had(held, self.head) or old.seq <= _version_had(self.head, held)


def _outranks(held: Record, offered: Record) -> bool:
    """A redaction outranks anything else in its slot. An edit outranks only an original."""
    return bool(held.marks & REDACTED and not (held.marks & EDITED and offered.marks & REDACTED))


def _version_had(copy: Head, original: Head) -> int:
    """The version of `original` that was last copied into `copy`, or 0."""
    epoch, version, _ = copy.info.copied or (0, 0, 0)
    return version if epoch == original.epoch else 0


def _came_from(copy: Head, original: Head) -> bool:
    return _version_had(copy, original) == original.version


class _Copy:
    def __init__(self, source: Scope, target: Scope, project: str | None) -> None:
        self._source = source.backend
        self._target = target.backend
        self._scope = target
        self._project = project
        self._report = CopyReport()
        self._diverged: list[Key] = []
        self._unpurged: list[Key] = []

    def run(self, progress: Progress | None) -> CopyReport:
        self._source.recover(self._project)
        versions = self._source.versions(self._project)
        held = self._carry_erasures(versions.keys())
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

    def _carry_erasures(self, at_source: Set[Key]) -> dict[Key, Head]:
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
                # What was made from it goes too, unless the source has it: there, it may have been continued.
                kept = at_source & {Key(*child) for child in head.info.children}
                gone = erasing.erase_head(self._scope, held.pop(key), any(g.final for g in causes), kept=kept)
                self._report.erased += sum(bool(session.id) for session in gone.sessions)
        if self._target.can_purge:
            known = set(self._target.graves(self._project))
            self._target.add_graves([grave for group in graves.values() for grave in group if grave not in known])
        return held

    def _write(self, batch: list[_Session]) -> None:
        outcomes = self._scope.journal.write_many([(session.head.key, session) for session in batch])
        for session, outcome in zip(batch, outcomes, strict=True):
            key = session.head.key
            if isinstance(outcome, ErasedError):
                self._report.refused += 1
                continue
            if session.diverged:
                self._diverged.append(key)
            if session.takes_back and not self._target.can_purge:
                self._unpurged.append(key)
            if session.change:
                self._report.sessions += bool(key.session_id)
                self._report.records += len(session.change.records)
        self._verify([(session, head) for session, head in zip(batch, outcomes, strict=True) if isinstance(head, Head)])

    def _verify(self, written: list[tuple[_Session, Head]]) -> None:
        views = self._target.read_many([head.key for _, head in written])
        for (session, head), view in zip(written, views, strict=True):
            # One that has been written since cannot be compared.
            if session.change is None or (view and view.head.version != head.version):
                continue
            for record in session.change.records:
                stored = view.get(record.stream, record.slot) if view else None
                if (stored.body if stored else b"") != record.body:
                    raise DamagedError(f"The copy of {_names([head.key])} does not match. Check the destination.")


def _names(keys: list[Key]) -> str:
    shown = ", ".join(repr(key.session_id or f"the values of {key.project}") for key in keys[:5])
    return f"{shown} and {len(keys) - 5} more" if len(keys) > 5 else shown
