"""How far one agent has read its stream, which is what turns a second writer into a conflict."""

from collections import deque
from collections.abc import Callable, Sequence

from ..clients.strands import agent, slots
from ..errors import ConflictError, ErasedError
from ..log import Change, Key, Record, View
from ..operations.writer import Decision, Writer
from . import writing

AGENT_VALUES = (slots.STATE, slots.INTERNALS, slots.WINDOW)

Build = Callable[[View | None], Sequence[Record]]


class Cursor:
    """Remembers how far the stream went when it was loaded, and writes only if no one else has moved it on.

    Other streams of the session do not count, nor does a redaction. After one conflict, every write fails.
    """

    def __init__(
        self, writer: Writer, key: Key, stream: str, view: View | None, watched: Sequence[str] = AGENT_VALUES
    ) -> None:
        self._writer = writer
        self.key = key
        self._stream = stream
        self._values = watched
        self._epoch = view.head.epoch if view else None
        self._rewinds = view.head.info.rewinds if view else None
        self._version = view.head.version if view else 0
        self.end = view.end(stream) if view else 0
        self._has_conflict = False
        self._pending: deque[tuple[Build, bool]] = deque()

    def conflict(self) -> ConflictError:
        self._has_conflict = True
        return ConflictError(
            f"Another writer has changed {self._stream or self._values[0]!r} in session {self.key.session_id!r}. "
            "Nothing was overwritten. Reload the session by creating the agent again, then retry."
        )

    def write(self, build: Build, even_if_behind: bool = False) -> None:
        """Write once. If it fails, the caller decides whether to try again."""
        self.flush()
        self._commit(build, even_if_behind)

    def enqueue(self, build: Build, even_if_behind: bool = False) -> None:
        """Leave a write to `flush`. An agent carries on after a failure, and never says the same thing again."""
        if not self._has_conflict:
            self._pending.append((build, even_if_behind))

    def flush(self) -> None:
        """Make the writes that are queued, in order. One that fails stays in the queue."""
        if self._has_conflict:
            raise self.conflict()
        while self._pending:
            self._commit(*self._pending[0])
            self._pending.popleft()

    def force(self, build: Build) -> None:
        """Write even after a conflict. It is for a redaction, which losing a race must not undo."""
        self._commit(build, even_if_behind=True)

    def _commit(self, build: Build, even_if_behind: bool) -> None:
        def plan(view: View | None) -> Decision[tuple[Sequence[Record], bool]]:
            """The result is the records, and whether another writer has moved the stream on as well."""
            if self._epoch is not None and (view is None or view.head.epoch != self._epoch):
                raise ErasedError.of(self.key.session_id)
            is_behind = view is not None and self._is_behind(agent.check_source(view))
            records = build(view)
            if view and is_behind and not even_if_behind:
                if self._was_rewound(view):
                    self._has_conflict = True
                    raise ConflictError.rewound(self.key.session_id)
                # It may be this very write, whose answer was lost.
                if not all(_is_stored(view, record) for record in records):
                    raise self.conflict()
                return Decision(None, (records, self._is_behind(view, records)))
            purge = any(record.is_replacement for record in records)
            change = Change(records, None if view else agent.new_info(), purge=purge) if records else None
            return Decision(change, (records, is_behind))

        head, (records, is_behind) = writing.write(self._writer, self.key, plan)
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
        written = {record.slot for record in own}
        stored = (view.get(self._stream, name) for name in self._values if name not in written)
        return view.end(self._stream) != self._end_after(own) or any(
            value and value.seq > self._version and not value.is_redaction for value in stored
        )

    def _was_rewound(self, view: View) -> bool:
        return self._rewinds not in (None, view.head.info.rewinds)

    def _end_after(self, records: Sequence[Record]) -> int:
        end = self.end
        for record in records:
            if isinstance(record.slot, int) and record.slot >= end:
                end = record.slot + 1
        return end


def _is_stored(view: View, record: Record) -> bool:
    stored = view.get(record.stream, record.slot)
    return (stored.body if stored else b"") == record.body
