"""What a copy writes into a session that the destination may have already, and may have changed."""

from dataclasses import dataclass
from typing import NamedTuple

from .. import clients
from ..clients.shared.ledger import LEDGER, Ledger
from ..log import MAIN, Change, Head, Record, View, codec, differences
from . import replicas
from .redacting.descriptions import RECALLED
from .replicas import version_had
from .writer import Decision


class Outcome(NamedTuple):
    change: Change | None = None
    diverged: bool = False
    takes_back: bool = False
    """Whether the change redacts or erases something that the destination holds."""


@dataclass(frozen=True)
class Arrival:
    """One session on its way."""

    head: Head
    records: list[Record]
    ledger: Ledger

    def plan(self, view: View | None) -> Decision[Outcome]:
        """What the destination needs of it."""
        if view is None or self.is_ahead_of(view):
            outcome = self._mirror(view)
        else:
            outcome = self._merge(view) if view.head.format == self.head.format else Outcome(diverged=True)
        return Decision(outcome.change, outcome)

    def is_ahead_of(self, view: View) -> bool:
        return replicas.is_ahead(self.head, self.records, self.ledger, view)

    def _mirror(self, view: View | None) -> Outcome:
        """Make the destination the same as the source."""
        source, records = self.head, differences(self.records, view)
        # A redacted value may have been written again since, and then only the ledger tells.
        takes_back = view is not None and any(
            self._takes_back(r, view) or (r.stream, r.slot) == (MAIN, LEDGER) for r in records
        )
        purge = takes_back or any(not record.body for record in records)
        change = Change(records, source.info, source.updated_at, purge, source.epoch)
        stored = view.head if view else None
        change.info = replicas.mirrored(source, stored, change.applied_to(source.key, stored).version)
        return Outcome(change, takes_back=takes_back)

    def _merge(self, view: View) -> Outcome:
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
            is_behind = replicas.has_work_of(stored, source) and source.updated_at <= stored.updated_at
            return Outcome(change, not is_behind, takes_back)
        info = replicas.merged(info, source, stored)
        change = Change(taken_back + added, info, max(stored.updated_at, source.updated_at), takes_back)
        return Outcome(change, takes_back=takes_back)

    def _was_erased_from(self, stored: Head, record: Record) -> bool:
        """Whether it is an offloaded result that the destination once had, and so has erased or redacted."""
        call_of = clients.of(stored.format).offloaded_call
        if not (call_of and isinstance(record.slot, str) and call_of(record.slot)):
            return False
        came_from_there = 0 < version_had(self.head, stored) <= stored.version and self.head.info.copied
        return record.seq <= (came_from_there.own_version if came_from_there else version_had(stored, self.head))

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
            return stored.epoch == self.head.epoch or version_had(stored, self.head) > 0
        return redaction.seq <= version_had(stored, self.head) or old.seq <= version_had(self.head, stored)


def _outranks(stored: Record, offered: Record) -> bool:
    """A redaction outranks anything else in its slot. An edit outranks only an original."""
    return stored.is_redaction or (stored.is_edit and not offered.is_replacement)
