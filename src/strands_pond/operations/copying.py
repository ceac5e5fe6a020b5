"""Copying one store into another, whatever their stores."""

from collections import defaultdict
from collections.abc import Set

from ..clients.shared.ledger import Ledger
from ..errors import ConflictError, DamagedError, ErasedError, InvalidInputError, UnsupportedError
from ..log import (
    Change,
    Head,
    Key,
    Kind,
    Tombstone,
    all_records,
    bans,
    rules_out,
)
from ..log.limits import MIB
from ..stores.base import Erasing, Listing
from . import erasing, replicas
from .merging import Arrival
from .recovering import recover
from .redacting.calls import catch_up, replay
from .reports import CopyReport, Progress
from .scope import Scope

_BATCH_BYTES = 16 * MIB
_BATCH_SESSIONS = 1000


def copy(source: Scope, target: Scope, progress: Progress | None) -> CopyReport:
    if source.store.identity == target.store.identity:
        raise InvalidInputError("The source and the destination are the same store.")
    # Narrowing refuses two different projects.
    project = source.project if target.project is None else source.narrowed(target.project).project
    return _Copy(source, target, project).run(progress)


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
        current = self._current(stored, versions)
        self._report.unchanged = sum(bool(key.session_id) for key in current)
        # The destination may have erased a session, and since given its id to another.
        erased = _by_session(self._target.tombstones(self._project))
        refused = {
            key for key, (epoch, _) in versions.items() if key in stored and rules_out(erased[key.digests[1]], epoch)
        } - current
        self._report.refused = sum(bool(key.session_id) for key in refused)
        keys = [key for key in versions if key not in current and key not in refused and key not in self._unpurged]
        batch: list[Arrival] = []
        size = 0
        for done, view in enumerate(self._source.read_many(keys), 1):
            if view:
                batch.append(Arrival(view.head, all_records(view), Ledger.of(view)))
                self._carry_redactions(batch[-1], stored.get(view.head.key), versions.keys())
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
                f"{_names(list(dict.fromkeys(self._unpurged)))}. Copy to a new server, or to another backend."
            )
        if self._diverged:
            raise ConflictError(
                f"The rest was copied, but {_names(self._diverged)} changed in both stores, and stayed as they were."
            )
        return self._report

    def _current(self, stored: dict[Key, Head], versions: dict[Key, tuple[int, int]]) -> set[Key]:
        """The sessions that have not changed since they were copied."""
        current = {
            key
            for key, head in stored.items()
            if (copied := head.info.copied) and (copied.epoch, copied.version) == versions.get(key)
        }
        # Another source, or this one after a restore, may have reached the same version by other writes.
        heads = self._source.heads(Listing(self._project, hidden=True)) if current else []
        return current - {h.key for h in heads if h.key in current and replicas.has_news(h, stored[h.key])}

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

    def _carry_redactions(self, arrival: Arrival, there: Head | None, at_source: Set[Key]) -> None:
        """Where the destination has work or branches of its own, the same edits have to be made in those."""
        if not arrival.head.info.redacted or there is None:
            return
        with self._target.read(there.key) as target:
            if target is None or target.head.format != arrival.head.format or Ledger.of(target).covers(arrival.ledger):
                return
            # The copy itself then makes the edits. Made twice, they would count as work of the destination's own.
            if not _has_ties_of_its_own(target.head, at_source) and arrival.is_ahead_of(target):
                return
            message_ids = [
                record.message_id
                for record in arrival.records
                if isinstance(record.slot, int) and record.is_redaction and target.get(record.stream, record.slot)
            ]
        if not isinstance(self._target, Erasing):
            self._unpurged.append(there.key)
        replay(self._scope, there.key, arrival.ledger, message_ids)

    def _redact_arrivals(self, stored: dict[Key, Head]) -> None:
        """A branch or a conversion may have brought a message that only the destination has redacted."""
        for key, parent in self._parents.items():
            if parent in stored and stored[parent].info.redacted:
                with self._source.read(parent) as view:
                    seen = Ledger.of(view)
                catch_up(self._scope, key, parent, seen)

    def _write(self, batch: list[Arrival]) -> None:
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


def _has_ties_of_its_own(head: Head, at_source: Set[Key]) -> bool:
    """Whether its text may have reached a session that the source knows nothing of."""
    relatives = filter(None, (head.info.parent, *head.info.children))
    return not replicas.is_mirror(head) and (head.info.recalled or any(key not in at_source for key in relatives))


def _by_session(tombstones: list[Tombstone]) -> defaultdict[str, list[Tombstone]]:
    found = defaultdict(list)
    for tombstone in tombstones:
        found[tombstone.session_digest].append(tombstone)
    return found


def _names(keys: list[Key]) -> str:
    shown = ", ".join(repr(key.session_id or f"the values of {key.project}") for key in keys[:5])
    return f"{shown} and {len(keys) - 5} more" if len(keys) > 5 else shown
