"""Restoring one agent, and saving what has changed in it."""

import threading
from typing import Any

from strands import Agent, Snapshot

from .. import codec
from ..formats.fields import Json
from ..formats.strands import agent as layout
from ..formats.strands import slots
from ..journal import Journal
from ..limits import check_id
from ..log import REDACTED, REMOVED, Key, Record, View, value_of
from .cursor import Cursor
from .internals import state_version, volatile_archive
from .pairs import mend_pairs
from .window import Step, Window
from .workers import finish


class AgentSaver:
    def __init__(self, journal: Journal, key: Key, agent: Any) -> None:
        """Restore the agent, if it was saved."""
        self._id = check_id(agent.agent_id, "agent id")
        self._lock = threading.Lock()
        self._window = Window(self._id)
        self._saved: dict[str, bytes] = {}
        self._archived: dict[str, str] = {}
        self._state_version: tuple[Any, int] | None = None
        with journal.backend.read(key) as view:
            saved = layout.load(view, self._id) if view else None
            self._cursor = Cursor(journal, key, self._id, view)
            if view and saved:
                self._restore(view, saved, agent)
        if not saved and (agent.messages or agent.state.get()):
            self.save(agent)

    def save(self, agent: Any, announced: Any = None, redacted: Any = None, thorough: bool = False) -> None:
        """Write what has changed, in one commit. With `thorough`, look for changes that leave no cheap trace too."""
        with self._lock:
            self._cursor.check()
            messages = list(agent.messages)
            step = self._window.following(messages, self._cursor.end, announced or redacted)
            if announced is not None and not any(message is announced for message in reversed(messages)):
                step.add_to_history(announced)
            version = state_version(agent)
            values = self._changed_values(agent, step, with_state=version != self._state_version)
            archived, archive_records = self._changed_archive(agent, thorough or redacted is not None)
            records = step.records + [Record(self._id, name, body) for name, body in values.items()] + archive_records

            if records or step.rewritten or redacted is not None:
                self._cursor.write(lambda view: records + self._rewrites(view, step, redacted) if view else records)
            self._window, self._state_version, self._archived = step.window, version, archived
            self._saved.update(values)

    def redact(self, agent: Any, replacement: Any) -> None:
        """The SDK passes the agent's own message, already changed. Any other replaces the one it stands for."""
        if not any(message is replacement for message in agent.messages):
            same_role = [message for message in agent.messages if message["role"] == replacement["role"]]
            tracked = [
                m
                for m in same_role
                if replacement.get("tracking_id") and m.get("tracking_id") == replacement["tracking_id"]
            ]
            for message in tracked or ([] if replacement.get("tracking_id") else same_role[-1:]):
                message["content"] = replacement["content"]
                replacement = message
        self.save(agent, redacted=replacement)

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
            agent.messages = []
        agent.load_snapshot(Snapshot("agent", "1.0", {**fields, "state": saved.state}, {}))

        for name in (slots.STATE, slots.INTERNALS, slots.WINDOW):
            if record := view.get(self._id, name):
                self._saved[name] = record.body
        if archive := volatile_archive(agent):
            names = view.names(self._id, slots.ARCHIVE)
            entries = {name.removeprefix(slots.ARCHIVE): value_of(view, self._id, name) for name in names}
            self._archived = {key: codec.digest(codec.encode(value)) for key, value in entries.items()}
            finish(archive.load_snapshot({**saved.archive, **entries}))

    def _changed_values(self, agent: Any, step: Step, with_state: bool) -> dict[str, bytes]:
        internals: Json = (
            agent.take_snapshot(include=list(layout.INTERNAL_FIELDS)).data if isinstance(agent, Agent) else {}
        )
        counts = layout.SavedAgent(None, internals, None).counts
        bodies = {
            slots.INTERNALS: codec.encode(internals, "agent"),
            slots.WINDOW: codec.encode({**step.window.layout(step.end), **counts}),
        }
        if with_state:
            bodies[slots.STATE] = codec.encode(agent.state.get(), "agent.state")
        return {name: body for name, body in bodies.items() if body != self._saved.get(name)}

    def _changed_archive(self, agent: Any, thorough: bool) -> tuple[dict[str, str], list[Record]]:
        if not (archive := volatile_archive(agent)):
            return self._archived, []

        async def read() -> tuple[list[str], Json]:
            keys = await archive.list()
            return keys, {key: await archive.retrieve(key) for key in keys if thorough or key not in self._archived}

        keys, entries = finish(read())
        archived = {key: self._archived.get(key, "") for key in keys}
        records = [Record(self._id, slots.ARCHIVE + key, REMOVED) for key in self._archived.keys() - archived.keys()]
        for key, value in entries.items():
            body = codec.encode(value, "The archive")
            if archived[key] != (digest := codec.digest(body)):
                archived[key] = digest
                records.append(Record(self._id, slots.ARCHIVE + key, body))
        return archived, records

    def _rewrites(self, view: View, step: Step, redacted: Any) -> list[Record]:
        records = []
        for position, message in step.rewritten.items():
            # What someone else has redacted meanwhile stays redacted.
            if message is not redacted and (old := view.get(self._id, position)) and not old.marks & REDACTED:
                records.append(slots.entry(self._id, position, message, codec.decode(old.body)[1], marks=old.marks))
        if redacted is not None:
            window = step.window
            positions = [at for at, message in zip(window.positions, window.live, strict=True) if message is redacted]
            records += layout.redactions(view, self._id, positions, redacted)
        return records
