"""A write: a plan looks at a session, and decides on one atomic change to it."""

from collections.abc import Callable, Sequence

from msgspec import Struct

from ..errors import ErasedError
from . import clock
from .heads import Head, Info
from .keys import Key, Tombstone, new_epoch, rules_out
from .records import REMOVED, Record
from .views import View, all_records


class Change(Struct):
    """One atomic write to one session."""

    records: Sequence[Record] = ()
    info: Info | None = None
    """Replaces the session's; a new session needs one."""
    at: int | None = None
    """The session's new `updated_at`, if that is not now."""
    purge: bool = False
    """Whether the superseded bytes must leave the storage at once."""
    epoch: int | None = None
    """For a new session that is a copy: the original's epoch."""

    def applied_to(self, key: Key, head: Head | None) -> Head:
        """The head that results. The records take the sequence numbers that follow `head.version`."""
        at = clock.now() if self.at is None else self.at
        steps = len(self.records) + 1
        if head:
            return Head(key, head.epoch, head.version + steps, at, self.info or head.info)
        assert self.info is not None
        return Head(key, self.epoch or new_epoch(), steps, at, self.info)

    def check_against(self, key: Key, tombstones: Sequence[Tombstone]) -> None:
        """Refuse to create a session that would bring back an erased one."""
        if rules_out(tombstones, self.epoch):
            raise ErasedError.of(key.session_id)


Plan = Callable[[View | None], Change | None]
"""Decides on a write, given the session as it is (None if there is none). It may be called more than once."""


def amend(**changes: object) -> Plan:
    """A plan that sets these fields of a session's info. That does not count as activity, so its time stays."""

    def plan(view: View | None) -> Change | None:
        if view is None or (info := view.head.info.but(**changes)).encode() == view.head.info.encode():
            return None
        return Change(info=info, at=view.head.updated_at)

    return plan


def differences(source: Sequence[Record], target: View | None) -> list[Record]:
    """The records that make `target` hold just what is in `source`."""
    stored = {(record.stream, record.slot): record for record in all_records(target)} if target else {}
    changed = []
    for record in source:
        old = stored.pop((record.stream, record.slot), None)
        if old is None or (old.body, old.marks) != (record.body, record.marks):
            changed.append(record)
    return changed + [Record(stream, slot, REMOVED) for stream, slot in stored]
