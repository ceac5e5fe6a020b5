"""The state of a Graph or a Swarm."""

import threading
from typing import Any

from ..clients.strands import agent, slots, snapshots
from ..log import MAIN, Key, Record, codec
from ..log.limits import check_id
from ..operations.writer import Writer
from .cursor import Cursor


class Team:
    """One orchestrator's saved state."""

    def __init__(self, writer: Writer, key: Key, team_id: str, load: bool = True) -> None:
        self._name = slots.MULTI_AGENT + check_id(team_id, "multi-agent id")
        self._body: bytes | None = None
        self.state: Any = None
        """As it was loaded."""
        self._reading = 0
        self._lock = threading.Lock()
        if not load:
            self._cursor = Cursor(writer, key, MAIN, None, [self._name])
            return
        with writer.store.read(key) as view:
            record = agent.check_source(view).get(MAIN, self._name) if view else None
            self._cursor = Cursor(writer, key, MAIN, view, [self._name])
            self._body = record.body if record else None
            self.state = codec.decode(record.body) if record else view and snapshots.team_state(view, team_id)

    def save(self, state: dict[str, Any], reading: int = 0) -> None:
        """Save a state, unless a later `reading` of it has overtaken this one."""
        with self._lock:
            body = codec.encode(state, "The multi-agent state")
            if body != self._body and reading >= self._reading:
                self._cursor.enqueue(lambda _: [Record(MAIN, self._name, body)])
                self._body = body
            self._reading = max(reading, self._reading)
            self._cursor.flush()
