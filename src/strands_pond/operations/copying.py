"""Copying one store into another, whatever their stores."""

from collections import defaultdict
from collections.abc import Set
from dataclasses import dataclass
from typing import NamedTuple

from .. import clients
from ..clients.shared.ledger import LEDGER, Ledger
from ..errors import ConflictError, DamagedError, ErasedError, InvalidInputError, UnsupportedError
from ..log import (
    MAIN,
    Change,
    Copied,
    Head,
    Key,
    Kind,
    Record,
    Tombstone,
    View,
    all_entries,
    all_records,
    bans,
    codec,
    differences,
    rules_out,
)
from ..log.limits import MIB
from ..stores.base import Erasing, Listing
from . import erasing
from .recovering import recover
from .redacting.calls import catch_up, replay
from .redacting.descriptions import RECALLED
from .reports import CopyReport, Progress
from .scope import Scope
from .writer import Decision

_BATCH_BYTES = 16 * MIB
_BATCH_SESSIONS = 1000


def copy(source: Scope, target: Scope, progress: Progress | None) -> CopyReport:
    if source.store.identity == target.store.identity:
        raise InvalidInputError("The source and the destination are the same store.")
    # Narrowing refuses two different projects.
    project = source.project if target.project is None else source.narrowed(target.project).project
    return _Copy(source, target, project).run(progress)


class _Outcome(NamedTuple):
    change: Change | None = None
    diverged: bool = False
    takes_back: bool = False
    """Whether the change redacts or erases something that the destination holds."""


@dataclass(frozen=True)
class _Session:
    """One session on its way."""

    head: Head
    records: list[Record]
    ledger: Ledger

    def plan(self, view: View | None) -> Decision[_Outcome]:
        """What the destination needs of it."""
        if view is None or self._is_ahead_of(view):
            outcome = self._mirror(view)
        else:
            outcome = self._merge(view) if view.head.format == self.head.format else _Outcome(diverged=True)
        return Decision(outcome.change, outcome)

    def _is_ahead_of(self, view: View) -> bool:
        """Whether the destination holds an earlier state of the source, and nothing of its own."""
        source, stored = self.head, view.head
        if _came_from(source, stored):
            return True
        copied = stored.info.copied or Copied()
        if (copied.epoch, copied.own_version) != (source.epoch, stored.version):
            return False
        # A source that was put back to an earlier state must not take its backup with it.
        return copied.version <= source.version or (
            stored.updated_at <= source.updated_at
            and not any(
                isinstance(record.slot, int) and view.get(record.stream, record.slot)
                for record in differences(self.records, view)
            )
        )

    def _mirror(self, view: View | None) -> _Outcome:
        """Make the destination the same as the source."""
        source, records = self.head, differences(self.records, view)
        # A redacted value may have been written again since, and then only the ledger tells.
        takes_back = view is not None and any(
            self._takes_back(r, view) or (r.stream, r.slot) == (MAIN, LEDGER) for r in records
        )
        purge = takes_back or any(not record.body for record in records)
        change = Change(records, source.info, source.updated_at, purge, source.epoch)
        version = change.applied_to(source.key, view.head if view else None).version
        change.info = source.info.but(copied=Copied(source.epoch, source.version, version))
        return _Outcome(change, takes_back=takes_back)

    def _merge(self, view: View) -> _Outcome:
        """The destination has work of its own. It keeps that and its info, and never again counts as a mere copy."""
        source, stored = self.head, view.head
        deleted_there = set(stored.info.deleted) - set(source.info.deleted)
        added, taken_back, clashes = [], [], False
        # Neither version of a record that each store has scrubbed of another secret may pass for the clean one.
        is_scrubbed_apart = Ledger.of(view).leaves_out(self.ledger)
        for record in differences(self.records, view):
            if (record.stream, record.slot) == (MAIN, LEDGER):
                continue
            old = view.get(record.stream, record.slot)
            if old is None:
                is_gone = codec.digest(record.stream) in deleted_there or self._was_erased_from(stored, record)
                added += [] if is_gone else [record]
            elif record.body == old.body:
                # It has been found to be a copy, or has lost its origin.
                added += [record] if record.marks & ~old.marks else []
            elif self._takes_back(record, view) and (not record.body or self._supersedes(record, old, stored)):
                taken_back.append(record)
            elif record.body and (not _outranks(old, record) or (is_scrubbed_apart and record.is_redaction)):
                clashes = True
        deleted = list(dict.fromkeys([*stored.info.deleted, *source.info.deleted]))
        info = stored.info.but(summary=None, deleted=deleted, unknown=source.info.unknown | stored.info.unknown)
        info = info.but(annotated=info.annotated or source.info.annotated)
        # A redaction or an erasure there has to find the copies that come from here.
        children = list(dict.fromkeys([*stored.info.children, *source.info.children]))
        info = info.but(children=children, recalled=stored.info.recalled or source.info.recalled)
        takes_back = bool(taken_back)
        if clashes:
            # Both have changed. What the source took back is carried over even so, and so are its ties to others.
            ties = [record for record in added if str(record.slot).startswith(RECALLED) and record.stream == MAIN]
            is_needed = takes_back or ties or len(children) > len(stored.info.children)
            change = Change(taken_back + ties, info, stored.updated_at, purge=takes_back) if is_needed else None
            return _Outcome(change, not _came_from(stored, source), takes_back)
        info = info.but(copied=Copied(source.epoch, source.version))
        change = Change(taken_back + added, info, max(stored.updated_at, source.updated_at), takes_back)
        return _Outcome(change, takes_back=takes_back)

    def _was_erased_from(self, stored: Head, record: Record) -> bool:
        """Whether it is an offloaded result that the destination once had, and so has erased or redacted."""
        call_of = clients.of(stored.format).offloaded_call
        if not (call_of and isinstance(record.slot, str) and call_of(record.slot)):
            return False
        came_from_there = 0 < _version_had(self.head, stored) <= stored.version and self.head.info.copied
        return record.seq <= (came_from_there.own_version if came_from_there else _version_had(stored, self.head))

    def _takes_back(self, record: Record, view: View) -> bool:
        if record.body:
            return bool(record.is_replacement and view.get(record.stream, record.slot))
        stream = codec.digest(record.stream)
        return stream in self.head.info.deleted and stream not in view.head.info.deleted

    def _supersedes(self, redaction: Record, old: Record, stored: Head) -> bool:
        """Whether the destination's record is the one that was redacted, and not its own work in the same slot."""
        if _outranks(old, redaction) or (old.is_edit and redaction.is_edit):
            return False
        # A value's seq does not outlive it, so where there is any doubt the text goes.
        if isinstance(old.slot, str):
            return stored.epoch == self.head.epoch or _version_had(stored, self.head) > 0
        return redaction.seq <= _version_had(stored, self.head) or old.seq <= _version_had(self.head, stored)


def _outranks(stored: Record, offered: Record) -> bool:
    """A redaction outranks anything else in its slot. An edit outranks only an original."""
    return stored.is_redaction or (stored.is_edit and not offered.is_replacement)


def _version_had(copy: Head, original: Head) -> int:
    """The version of `original` that was last copied into `copy`, or 0."""
    copied = copy.info.copied or Copied()
    return copied.version if copied.epoch == original.epoch else 0


def _came_from(copy: Head, original: Head) -> bool:
    return _version_had(copy, original) == original.version


class _Copy:
    def __init__(self, source: Scope, target: Scope, project: str | None) -> None:
        self._source = source.store
        self._source_scope = Scope(source.writer, project)
        self._target = target.store
        self._scope = target
        self._project = project
        self._report = CopyReport()
        self._diverged: list[Key] = []
        self._unpurged: list[Key] = []
        self._parents: dict[Key, Key] = {}
        """Those of the sessions that were written."""

    def run(self, progress: Progress | None) -> CopyReport:
        recover(self._source_scope)
        versions = self._source.versions(self._project)
        stored = self._carry_erasures(versions.keys())
        current = {
            key
            for key, head in stored.items()
            if (copied := head.info.copied) and (copied.epoch, copied.version) == versions.get(key)
        }
        self._report.unchanged = sum(bool(key.session_id) for key in current)
        # The destination may have erased a session, and since given its id to another.
        erased = _by_session(self._target.tombstones(self._project))
        refused = {
            key for key, (epoch, _) in versions.items() if key in stored and rules_out(erased[key.digests[1]], epoch)
        } - current
        self._report.refused = sum(bool(key.session_id) for key in refused)
        keys = [key for key in versions if key not in current and key not in refused and key not in self._unpurged]
        batch: list[_Session] = []
        size = 0
        for done, view in enumerate(self._source.read_many(keys), 1):
            if view:
                self._carry_redactions(view, stored.get(view.head.key))
                batch.append(_Session(view.head, all_records(view), Ledger.of(view)))
                size += sum(len(record.body) for record in batch[-1].records)
            if size >= _BATCH_BYTES or len(batch) >= _BATCH_SESSIONS:
                self._write(batch)
                batch, size = [], 0
            if progress:
                progress(done, len(keys))
        self._write(batch)
        self._redact_arrivals(stored)
        recover(Scope(self._scope.writer, self._project))

        if self._unpurged:
            raise UnsupportedError(
                f"The copy is done, but a pond server cannot take back what was erased or redacted in "
                f"{_names(list(dict.fromkeys(self._unpurged)))}. Copy to a new server, or to a file or S3."
            )
        if self._diverged:
            raise ConflictError(
                f"The rest was copied, but {_names(self._diverged)} changed in both stores, and stayed as they were."
            )
        return self._report

    def _carry_erasures(self, at_source: Set[Key]) -> dict[Key, Head]:
        """Erase at the destination what the source has erased, and return the sessions that remain there."""
        theirs, known = self._source.tombstones(self._project), set(self._target.tombstones(self._project))
        # A ban that the destination has lifted stays lifted.
        tombstones = _by_session([*theirs, *(stone for stone in known if stone.kind == Kind.LIFTED)])
        stored = {head.key: head for head in self._target.heads(Listing(self._project, hidden=True))}
        for key, head in list(stored.items()):
            stones = tombstones.get(key.digests[1], [])
            is_erased = rules_out(stones, head.epoch) or rules_out(stones, (head.info.copied or head).epoch)
            if is_erased and not isinstance(self._target, Erasing):
                self._unpurged.append(key)
            elif is_erased:
                # What was made from it goes too, unless the source has it: there, it may have been continued.
                gone = erasing.erase_head(self._scope, stored.pop(key), bool(bans(stones)), kept=at_source)
                self._report.erased += sum(bool(session.id) for session in gone.sessions)
        if isinstance(self._target, Erasing):
            self._target.add_tombstones([stone for stone in theirs if stone not in known])
        return stored

    def _carry_redactions(self, view: View, there: Head | None) -> None:
        """Where the destination has work or branches of its own, the same edits have to be made in those."""
        if not view.head.info.redacted or there is None or (there.info.copied or Copied()).own_version == there.version:
            return
        with self._target.read(there.key) as target:
            ledger = Ledger.of(view)
            if target is None or target.head.format != view.head.format or Ledger.of(target).covers(ledger):
                return
            message_ids = [
                entry.message_id
                for entry in all_entries(view)
                if entry.is_redaction and target.get(entry.stream, entry.slot)
            ]
        if not isinstance(self._target, Erasing):
            self._unpurged.append(there.key)
        replay(self._scope, there.key, ledger, message_ids)

    def _redact_arrivals(self, stored: dict[Key, Head]) -> None:
        """A branch or a conversion may have brought a message that only the destination has redacted."""
        for key, parent in self._parents.items():
            if parent in stored and stored[parent].info.redacted:
                with self._source.read(parent) as view:
                    seen = Ledger.of(view)
                catch_up(self._scope, key, parent, seen)

    def _write(self, batch: list[_Session]) -> None:
        outcomes = self._scope.writer.decide_many([(session.head.key, session.plan) for session in batch])
        written = []
        for session, (head, outcome) in zip(batch, outcomes, strict=True):
            key = session.head.key
            if isinstance(head, ErasedError):
                self._report.refused += 1
                continue
            if outcome.diverged:
                self._diverged.append(key)
            if outcome.takes_back and not isinstance(self._target, Erasing):
                self._unpurged.append(key)
            if head and outcome.change:
                self._report.sessions += bool(key.session_id)
                self._report.records += len(outcome.change.records)
                written.append((head, outcome.change))
                if head.info.parent:
                    self._parents[key] = head.info.parent
        self._verify(written)

    def _verify(self, written: list[tuple[Head, Change]]) -> None:
        views = self._target.read_many([head.key for head, _ in written])
        for (head, change), view in zip(written, views, strict=True):
            # One that has been written since cannot be compared.
            if view and view.head.version != head.version:
                continue
            for record in change.records:
                stored = view.get(record.stream, record.slot) if view else None
                if (stored.body if stored else b"") != record.body:
                    raise DamagedError(f"The copy of {_names([head.key])} does not match. Check the destination.")


def _by_session(tombstones: list[Tombstone]) -> defaultdict[str, list[Tombstone]]:
    found = defaultdict(list)
    for tombstone in tombstones:
        found[tombstone.session_digest].append(tombstone)
    return found


def _names(keys: list[Key]) -> str:
    shown = ", ".join(repr(key.session_id or f"the values of {key.project}") for key in keys[:5])
    return f"{shown} and {len(keys) - 5} more" if len(keys) > 5 else shown
