"""A repository's writes. Each is checked against what its caller last loaded."""

# Every append makes the inner functions again, and would evaluate their annotations too.
from __future__ import annotations

import threading
from collections.abc import Hashable, MutableMapping, Sequence
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

from cachetools import LRUCache
from strands.types.session import SessionAgent, SessionMessage

from ..clients.strands import agent, slots
from ..clients.strands.messages import extends
from ..errors import NotFoundError
from ..log import EDITED, REDACTED, REWOUND, Record, View, codec
from ..log.limits import check_count
from .cursor import Build, Cursor
from .internals import calling_manager, internal_state
from .meter import Meter

_DIRECT_WRITERS = 10_000


class WritersByCaller:
    """Each manager has writers of its own, for as long as it lives. All other callers share one set."""

    def __init__(self) -> None:
        self._by_manager: WeakKeyDictionary[Any, dict[Any, Any]] = WeakKeyDictionary()
        self._lock = threading.Lock()

    def get(self, name: Hashable) -> Any:
        with self._lock:
            return self._of_caller().get(name)

    def set(self, name: Hashable, writer: Any) -> None:
        with self._lock:
            self._of_caller()[name] = writer

    @cached_property
    def _direct(self) -> MutableMapping[Any, Any]:
        return LRUCache(_DIRECT_WRITERS)

    def _of_caller(self) -> MutableMapping[Any, Any]:
        manager = calling_manager().get("self")
        return self._direct if manager is None else self._by_manager.setdefault(manager, {})


class AgentWriter:
    """One agent, as one caller writes it."""

    def __init__(self, cursor: Cursor, meter: Meter, loaded: SessionAgent | None = None) -> None:
        self._cursor = cursor
        self._id = cursor.stream
        self._meter = meter
        self._is_managed = bool(calling_manager())
        self._saved = _bodies(loaded) if loaded else (b"", b"")
        """The state and the internals as last read or written, less the times."""
        self._created_at = loaded.created_at if loaded else ""
        self.last: tuple[int, Any] | None = None
        """A manager's latest message, and its position."""

    def save(self, saved: SessionAgent) -> None:
        state, _ = bodies = _bodies(saved)
        if bodies == self._saved:
            return self._cursor.flush()
        self._created_at = self._created_at or saved.created_at
        timed = agent.counted_internals(
            saved.conversation_manager_state, internal_state(saved), agent.Times(self._created_at, saved.updated_at)
        )
        records = [Record(self._id, slots.INTERNALS, codec.encode(timed)), Record(self._id, slots.STATE, state)]
        has_same_state = state == self._saved[0]
        # If the write fails, what the store has is not known.
        self._saved = (b"", b"")
        self._write(
            lambda view: records[:1] if has_same_state and view and view.get(self._id, slots.STATE) else records
        )
        self._saved = bodies
        return None

    def add(self, added: SessionMessage) -> None:
        position, message = check_count(added.message_id, "message id"), added.to_message()
        if self._is_managed:
            # After an empty restore the manager counts from 0 again. It counts on from the id that is set here.
            last = self.last
            position = last[0] if last and extends(message, last[1]) else max(position, self._cursor.end)
            added.message_id = position
        marks = 0 if added.redact_message is None else REDACTED
        notes = self._meter.notes_for(message)
        record = slots.entry(self._id, position, message, added.created_at, added.updated_at, marks, notes)
        self.last = (position, message)

        def build(view: View | None) -> Sequence[Record]:
            assert view is not None
            if self._is_managed and position <= self._cursor.end:
                return [record]
            if not self._is_managed and (stored := view.get(self._id, position)):
                if stored.body == record.body or slots.message_in(stored) == message:
                    return []
                raise self._cursor.conflict()
            return [record, *agent.gap_records(view, self._id, position)]

        self._write(build, even_if_behind=not self._is_managed)

    def replace(self, changed: SessionMessage) -> None:
        position = check_count(changed.message_id, "message id")
        replacement: Any = changed.to_message()
        is_redaction = changed.redact_message is not None
        # A message that cannot be stored is refused now. In the queue, it would block every later write.
        slots.entry(self._id, position, replacement)

        def build(view: View | None) -> Sequence[Record]:
            stored = view.get(self._id, position) if view else None
            # A manager also redacts a message that was refused, and so never stored.
            if view and is_redaction and (stored or self._is_managed):
                return agent.redactions(view, self._id, [position], replacement)
            if not stored:
                session_id = self._cursor.key.session_id
                raise NotFoundError(f"Agent {self._id!r} of session {session_id!r} has no message {position}.")
            return [slots.superseding(stored, replacement, EDITED | stored.marks & REWOUND, changed.updated_at)]

        self._write(build, even_if_behind=True)

    def _write(self, build: Build, even_if_behind: bool = False) -> None:
        if self._is_managed:
            self._cursor.enqueue(build, even_if_behind)
            self._cursor.flush()
        else:
            self._cursor.write(build, even_if_behind)


def _bodies(saved: SessionAgent) -> tuple[bytes, bytes]:
    internals = {**internal_state(saved), agent.MANAGER_STATE: saved.conversation_manager_state}
    return codec.encode(saved.state, "agent.state"), codec.encode(internals, "agent")
