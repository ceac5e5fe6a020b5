"""How far one agent has read its stream, which is what turns a second writer into a conflict."""

# Every append makes the inner functions again, and would evaluate their annotations too.
from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Sequence

from ..clients.strands import agent, slots
from ..errors import BusyError, ConflictError, ErasedError
from ..log import Change, Key, Record, View
from ..operations.writer import Decision, Writer
from . import lease, writing

AGENT_VALUES = (slots.STATE, slots.INTERNALS, slots.WINDOW)

Build = Callable[[View | None], Sequence[Record]]


class Cursor:
    """Remembers how far the stream went when it was loaded, and writes only if no one else has moved it on.

    Other streams of the session do not count, nor does a redaction. After one conflict, every write fails.
    """

    def __init__(
        self, writer: Writer, key: Key, stream: str, view: View | None, watched: Sequence[tuple[str, str]] = ()
    ) -> None:
        self.writer = writer
        self.key = key
        self.stream = stream
        self._values = watched or [(stream, name) for name in AGENT_VALUES]
        """Each by its stream and name."""
        self.lease_id: str | None = None
        self._has_seen_lease = bool(view and view.get(stream, slots.LEASE))
        self.is_paused = False
        self._riders: list[Callable[[View], Sequence[Record]]] = []
        self._lock = threading.RLock()
        self._epoch = view.head.epoch if view else None
        self._rewinds = view.head.info.rewinds if view else None
        self._version = view.head.version if view else 0
        self.end = view.end(stream) if view else 0
        self._has_conflict = False
        self._pending: deque[tuple[Build, bool]] = deque()

    def conflict(self) -> ConflictError:
        self._has_conflict = True
        return ConflictError(
            f"Another writer has changed {self.stream!r} in session {self.key.session_id!r}. "
            "Nothing was overwritten. Reload the session by creating the agent again, then retry."
        )

    def write(self, build: Build, even_if_behind: bool = False) -> None:
        """Write once. If it fails, the caller decides whether to try again."""
        with self._lock:
            if self.is_paused:
                raise BusyError.of(self.key.session_id, self.stream)
            self.flush()
            self._commit(build, even_if_behind)

    def enqueue(self, build: Build, even_if_behind: bool = False) -> None:
        """Leave a write to `flush`. An agent carries on after a failure, and never says the same thing again."""
        if not self._has_conflict:
            self._pending.append((build, even_if_behind))

    def flush(self) -> None:
        """Make the writes that are queued, in order. One that fails stays in the queue."""
        with self._lock:
            if self._has_conflict:
                raise self.conflict()
            while self._pending and not self.is_paused:
                self._commit(*self._pending[0])
                self._pending.popleft()

    def pause(self) -> None:
        """Leave writes in the queue until `carry_on`. One that is on its way ends first."""
        with self._lock:
            self.is_paused = True

    def carry_on(self) -> None:
        self.is_paused = False

    def add_rider(self, build: Callable[[View], Sequence[Record]]) -> None:
        """Have the next write take these records along. They must be harmless to repeat, and to any other writer."""
        self._riders.append(build)

    @property
    def has_riders(self) -> bool:
        return bool(self._riders)

    def flush_riders(self) -> None:
        for _ in range(len(self._riders)):
            self.force(lambda _: [])

    def force(self, build: Build) -> None:
        """Write even after a conflict. It is for a redaction, which losing a race must not undo."""
        with self._lock:
            self._commit(build, even_if_behind=True)

    def _commit(self, build: Build, even_if_behind: bool) -> None:
        rider = self._riders[0] if self._riders else None

        def plan(view: View | None) -> Decision[tuple[Sequence[Record], bool, bool]]:
            """The result is the records, whether another writer has moved the stream on, and if a rider came along."""
            if self._epoch is not None and (view is None or view.head.epoch != self._epoch):
                raise ErasedError.of(self.key.session_id)
            if view and not even_if_behind and (self._has_seen_lease or view.head.version != self._version):
                lease.check_free(view, self.stream, self.lease_id)
            is_behind = view is not None and self._is_behind(agent.check_source(view))
            records = build(view)
            if view and is_behind and not even_if_behind:
                if self._was_rewound(view):
                    self._has_conflict = True
                    raise ConflictError.rewound(self.key.session_id)
                # It may be this very write, whose answer was lost.
                if not all(_is_stored(view, record) for record in records):
                    raise self.conflict()
                return Decision(None, (records, self._is_behind(view, records), False))
            written, has_rider = _with_rider(rider(view) if view else (), records) if rider else (records, False)
            purge = any(record.is_replacement for record in records)
            change = Change(written, None if view else agent.new_info(), purge=purge) if written else None
            return Decision(change, (records, is_behind, has_rider))

        head, (records, is_behind, has_rider) = writing.write(self.writer, self.key, plan)
        if has_rider:
            del self._riders[0]
        # A write that did not look for a lease may have passed over one.
        self._has_seen_lease = even_if_behind
        if head:
            self._epoch = head.epoch
            self._rewinds = head.info.rewinds if self._rewinds is None else self._rewinds
            self._version = self._version if is_behind else head.version
            self.end = self._end_after(records)

    def _is_behind(self, view: View, own: Sequence[Record] = ()) -> bool:
        """Whether the stream has changed, by more than these records."""
        if view.head.version == self._version:
            return False
        if self._was_rewound(view):
            return True
        written = {(record.stream, record.slot) for record in own}
        stored = (view.get(*value) for value in self._values if value not in written)
        return view.end(self.stream) != self._end_after(own) or any(
            value and value.seq > self._version and not value.is_redaction for value in stored
        )

    def _was_rewound(self, view: View) -> bool:
        return self._rewinds not in (None, view.head.info.rewinds)

    def _end_after(self, records: Sequence[Record]) -> int:
        end = self.end
        for record in records:
            if record.stream == self.stream and isinstance(record.slot, int) and record.slot >= end:
                end = record.slot + 1
        return end


def _with_rider(extra: Sequence[Record], records: Sequence[Record]) -> tuple[Sequence[Record], bool]:
    """What to write, and whether the rider is in it. One that shares a slot with these records waits."""
    fits = {record.message_id for record in extra}.isdisjoint(record.message_id for record in records)
    return [*extra, *records] if fits else records, fits


def _is_stored(view: View, record: Record) -> bool:
    stored = view.get(record.stream, record.slot)
    return (stored.body if stored else b"") == record.body
