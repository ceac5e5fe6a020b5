"""Restoring one agent, and saving what has changed in it."""

import threading
from typing import Any

from strands import Agent, Snapshot

from ..clients.strands import agent as layout
from ..clients.strands import slots
from ..clients.strands.drafts import Positions, identity_of
from ..clients.strands.messages import uncut
from ..errors import ConflictError
from ..log import Key, Record, View, codec, decoded
from ..log.limits import check_id
from ..operations.writer import Writer
from . import archive
from .cursor import Cursor
from .internals import archive_of, before_context_manager, internals_of, require_agent, state_version, volatile_archive
from .invocations import attach, take_over
from .meter import Meter
from .pairs import mend_pairs
from .window import Step, Window, counterpart, shadow_of


class AgentSaver:
    def __init__(self, writer: Writer, key: Key, agent: Any, lease: float | None) -> None:
        """Restore the agent, if it was saved."""
        self._id = check_id(agent.agent_id, "agent id")
        self._writer = writer
        self._lock = threading.Lock()
        self._window = Window(self._id)
        self._saved: dict[str, bytes] = {}
        self._archived: archive.Entries = {}
        self._state_version: tuple[Any, int] | None = None
        self._arrived: tuple[Any, list[Any]] = (None, [])
        """The latest message, and its blocks before the context manager saw it."""
        self._meter = Meter()
        require_agent(agent)
        take_over(writer, key, self._id)
        before_context_manager(agent, self._note_arrival)
        with writer.store.read(key) as view:
            saved = layout.load(view, self._id) if view else None
            self._cursor = Cursor(writer, key, self._id, view)
            self._end = self._cursor.end
            if view and saved:
                self._restore(view, saved, agent)
        attach(agent, self._cursor, self._meter, lease, lambda: self._save_the_latest(agent))
        if not saved and (agent.messages or agent.state.get()):
            self.save(agent)

    def save(self, agent: Any, announced: Any = None, thorough: bool = False) -> None:
        """Write what has changed, in one commit. With `thorough`, look for changes that leave no cheap trace too."""
        with self._lock:
            step, records = self._changes(agent, announced, thorough)
            if records or step.rewritten:
                self._cursor.enqueue(lambda view: records + self._rewrites(view, step))
            self._cursor.flush()

    def redact(self, agent: Any, replacement: Any) -> None:
        """The SDK passes the agent's own message, already changed. Any other replaces the one it stands for."""
        own = counterpart(replacement, agent.messages)
        if own is None and not replacement.get("tracking_id"):
            own = next((other for other in reversed(agent.messages) if other["role"] == replacement["role"]), None)
        with self._lock:
            merged = self._window.merged_into(own, agent.messages) if own else []
            redacted = [own or replacement, *merged]
            for message in redacted:
                message["content"] = replacement["content"]
            self._save_redacted(agent, own, redacted)

    def _save_the_latest(self, agent: Any) -> None:
        """Save the agent now, though the hook for its latest message may still be to come."""
        is_new = agent.messages and not self._window.positions_of(agent.messages[-1])
        self.save(agent, agent.messages[-1] if is_new else None)

    def _save_redacted(self, agent: Any, own: Any, redacted: list[Any]) -> None:
        places = [(self._window.positions_of(message), shadow_of(message)) for message in redacted]
        archived = {slots.ARCHIVE + key for key in self._archived}

        def redactions(view: View | None) -> list[Record]:
            # Past the cursor's end, a position is another writer's or not yet written.
            known = [([at for at in positions if at < self._cursor.end], message) for positions, message in places]
            return [record for place in known for record in layout.redactions(view, self._id, *place)] if view else []

        try:
            if whole_archive := archive_of(agent):
                archive.redact(whole_archive, redacted[1:])
            step, records = self._changes(agent, own, thorough=True)
        except Exception:
            # The next save would take the change for an edit, and leave the original in the history.
            self._cursor.enqueue(redactions)
            raise
        for position in step.window.positions_of(own):
            step.rewritten.pop(position, None)
            places[0][0].append(position)
        self._cursor.enqueue(lambda view: records + self._rewrites(view, step) + redactions(view))
        try:
            self._cursor.flush()
        except ConflictError:
            copies = [record for record in records if record.slot in archived]
            self._cursor.force(lambda view: copies + redactions(view))
            raise

    def _changes(self, agent: Any, announced: Any, thorough: bool) -> tuple[Step, list[Record]]:
        """What has changed, which from now on counts as saved. If any of it cannot be stored, none of it does."""
        messages = list(agent.messages)
        own = announced and counterpart(announced, messages)
        blocks = self._arrived[1] if self._arrived[0] is own else []
        notes = self._meter.notes_for(announced)
        step = self._window.following(messages, self._end, own, blocks, self._recall, notes)
        if announced and not own:
            step.add_to_history(announced, notes=notes)
        version = state_version(agent)
        values = self._changed_values(agent, step, with_state=version != self._state_version)
        records = step.records + [Record(self._id, name, body) for name, body in values.items()]
        if volatile := volatile_archive(agent):
            self._archived, changes = archive.changes(volatile, self._id, self._archived, thorough)
            records += changes
        self._window, self._end, self._state_version = step.window, step.end, version
        self._saved.update(values)
        return step, records

    def _note_arrival(self, message: Any) -> None:
        self._arrived = (message, list(message["content"]))

    def _recall(self, message: Any) -> list[layout.Placed]:
        if not (self._end and slots.is_message(message) and message.get("tracking_id")):
            return []
        key = self._cursor.key
        with self._writer.memo((key, self._id), Positions) as positions, self._writer.store.read(key) as view:
            identity = identity_of(message)
            own = (at for at in positions.of(view, self._id, {identity}).get(identity, ()) if at < self._cursor.end)
            return layout.as_placed(decoded(record for at in own if view and (record := view.get(self._id, at))))

    def _restore(self, view: View, saved: layout.SavedAgent, agent: Any) -> None:
        fields = {name: saved.internals[name] for name in layout.INTERNAL_FIELDS if name in saved.internals}
        manager_state = fields.pop(layout.MANAGER_STATE, None) or {}
        summary: list[Any] = [saved.summary] if saved.summary else []
        # The window is restored whichever manager made it. Only that manager's own state needs the same class.
        if isinstance(agent, Agent) and manager_state.get("__name__") == type(agent.conversation_manager).__name__:
            summary = agent.conversation_manager.restore_from_session(manager_state) or []

        if saved.is_exact and saved.window:
            self._window = Window.of(self._id, layout.exact_window(view, self._id, saved.window))
            agent.messages = list(self._window.live)
        else:
            self._window = Window.of(self._id, layout.counted_window(view, self._id, saved))
            agent.messages = mend_pairs([*summary, *self._window.live])
        if isinstance(agent, Agent) and agent.model.stateful:
            self._restore_stateful(view, saved, agent)
        agent.load_snapshot(Snapshot("agent", "1.0", {**fields, "state": saved.state}, {}))

        for name in (slots.STATE, slots.INTERNALS, slots.WINDOW):
            if record := view.get(self._id, name):
                self._saved[name] = record.body
        if volatile := volatile_archive(agent):
            self._archived = archive.restore(volatile, view, self._id, saved.archive)

    def _restore_stateful(self, view: View, saved: layout.SavedAgent, agent: Agent) -> None:
        if saved.has_response_id:
            agent.messages = []
        elif not agent.messages:
            # The SDK empties a stateful model's window after each invocation, even one that failed.
            self._window = Window.of(self._id, layout.window_before(view, self._id, None)[0])
            agent.messages = mend_pairs(self._window.live)

    def _changed_values(self, agent: Any, step: Step, with_state: bool) -> dict[str, bytes]:
        internals = internals_of(agent) if isinstance(agent, Agent) else {}
        counts = layout.SavedAgent(None, internals, None).counts
        bodies = {
            slots.INTERNALS: codec.encode(internals, "agent"),
            slots.WINDOW: codec.encode({**step.window.layout(step.end), **counts}),
        }
        if with_state:
            bodies[slots.STATE] = codec.encode(agent.state.get(), "agent.state")
        return {name: body for name, body in bodies.items() if body != self._saved.get(name)}

    def _rewrites(self, view: View | None, step: Step) -> list[Record]:
        records = []
        for position, message in step.rewritten.items():
            # What someone else has redacted meanwhile stays redacted.
            if view and (old := view.get(self._id, position)) and not old.is_replacement:
                records.append(slots.superseding(old, uncut(message, slots.message_in(old)["content"]), old.marks))
        return records
