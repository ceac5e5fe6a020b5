"""A thread's files, and which of their lines are its history now.

A thread begins as one rollout. Editing a prompt starts another, whose `history_base` says how much of an earlier one
it goes on from. Migrating rewrites a rollout with numbered lines. The store keeps the lines of all of them in one
stream, in the order in which they were imported, so this sorts them out again.
"""

from bisect import insort
from dataclasses import dataclass, field
from functools import cached_property

from ...log import INHERITED, MAIN, Record, View, codec
from ..shared.fields import object_in, text
from .lines import Line, line_in

BASE = "history-base"
"""The stream in which a fork keeps the lines that it shares with its parent."""

NAMES = "rollouts"
"""The stream of values that keep the ids of a thread's later rollouts, which only their files' names have."""


@dataclass(eq=False)
class Rollout:
    header: Line
    next_ordinal: int = 0
    records: list[tuple[int, Record]] = field(default_factory=list)
    """Each with its ordinal."""

    @property
    def started(self) -> tuple[str, str]:
        return text(self.header.payload, "timestamp"), self.header.timestamp

    @property
    def is_paginated(self) -> bool:
        return self.header.ordinal is not None

    @property
    def start(self) -> int:
        return self.header.start

    @cached_property
    def key(self) -> str:
        """What tells it from the thread's other rollouts. A migrated one has the same as before."""
        return codec.digest(self.started[0], self.header.base_id, str(self.start))


class _Sorter:
    """Tells which rollout each line of a stream is from, given the lines in order."""

    def __init__(self, thread_id: str) -> None:
        self.rollouts: list[Rollout] = []
        """The oldest first."""
        self._thread_id = thread_id
        self._versions: dict[tuple[str, bool], Rollout] = {}

    def place(self, line: Line) -> Rollout:
        rollout = (
            self._opened_by(line) if line.opens(self._thread_id) or not self.rollouts else self._continued_by(line)
        )
        rollout.next_ordinal = (rollout.next_ordinal if line.ordinal is None else line.ordinal) + 1
        return rollout

    def _opened_by(self, header: Line) -> Rollout:
        new = Rollout(header)
        # Codex appends the header again when it changes a detail in it.
        if (rollout := self._versions.setdefault((new.key, new.is_paginated), new)) is new:
            new.next_ordinal = new.start
            insort(self.rollouts, new, key=lambda rollout: (rollout.started, rollout.is_paginated))
        return rollout

    def _continued_by(self, line: Line) -> Rollout:
        for rollout in reversed(self.rollouts):
            if line.ordinal is None:
                if not rollout.is_paginated:
                    return rollout
            elif rollout.next_ordinal == line.ordinal and rollout.header.timestamp <= line.timestamp:
                return rollout
        return self.rollouts[-1]


class Thread:
    def __init__(self, thread_id: str, records: list[Record]) -> None:
        self.id = thread_id
        self._shared = [record for record in records if record.stream == BASE]
        self._names = {record.slot: text(object_in(record), "id") for record in records if record.stream == NAMES}
        sorter = _Sorter(thread_id)
        for record in records:
            if record.stream == MAIN and isinstance(record.slot, int):
                rollout = sorter.place(line_in(record))
                rollout.records.append((rollout.next_ordinal - 1, record))
        self._versions = sorter.rollouts
        self.rollouts = list({rollout.key: rollout for rollout in sorter.rollouts}.values())
        """Its files as they are now, the oldest first."""

    @classmethod
    def of(cls, view: View) -> "Thread":
        names = filter(None, (view.get(NAMES, key) for key in view.names(NAMES)))
        return cls(view.head.key.session_id, [*view.entries(BASE), *names, *view.entries(MAIN)])

    def name(self, rollout: Rollout) -> str:
        """The id by which other rollouts refer to this one, or nothing if it was not kept."""
        return self._names.get(rollout.key) or (self.id if rollout.key == self.rollouts[0].key else "")

    def history(self, before: Record | None = None) -> list[Record]:
        """The lines that Codex would load now, or would have just before that one."""
        if before and before.stream == BASE:
            return self._shared[: self._shared.index(before)]
        if before is None:
            return self._ending_in(self.rollouts[-1] if self.rollouts else None)
        records = self._ending_in(next(r for r in self._versions if any(kept == before for _, kept in r.records)))
        return records[: records.index(before)]

    def shared_with(self, fork: Line) -> list[Record]:
        """The lines that the fork with this header goes on from, as records of the fork."""
        records = self._ending_in(self._base_of(Rollout(fork)), fork.start)
        return [Record(BASE, position, record.body, INHERITED) for position, record in enumerate(records)]

    def _ending_in(self, rollout: Rollout | None, end: float = float("inf")) -> list[Record]:
        pieces = []
        while rollout:
            pieces.append([record for ordinal, record in rollout.records if ordinal < end])
            end, rollout = rollout.start, self._base_of(rollout)
        pieces.append([record for record in self._shared if (line_in(record).ordinal or record.position) < end])
        return [record for piece in reversed(pieces) for record in piece]

    def _base_of(self, rollout: Rollout) -> Rollout | None:
        """The one that it names. Failing that, the last that was begun before it and had got as far."""
        earlier = [r for r in self.rollouts if r.start < rollout.start]
        named = (r for r in earlier if self.name(r) == rollout.header.base_id != "")
        return next(named, None) or next((r for r in reversed(earlier) if r.started <= rollout.started), None)


def name_record(header: Line, rollout_id: str) -> Record:
    return Record(NAMES, Rollout(header).key, codec.encode({"id": rollout_id}))
