"""A Graph or a Swarm: its state, its tasks, and what its nodes say."""

import secrets
import threading
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing
from typing import Any

from strands.hooks import BeforeMultiAgentInvocationEvent, HookOrder
from strands.multiagent.graph import Graph
from strands.multiagent.swarm import Swarm
from strands.types.exceptions import SessionException

from ..adapter import raising
from ..clients.shared.fields import Json, as_object, obj, objects
from ..clients.strands import agent, interrupts, slots, snapshots, teams
from ..clients.strands.messages import extends
from ..errors import ConflictError
from ..log import MAIN, Key, Record, View, codec, last_entry
from ..log.limits import check_id
from ..operations.writer import Writer
from . import nodes
from .claims import answers_in
from .cursor import Build, Cursor
from .internals import Call, drop_interrupts, interrupt_state, is_resuming, require_team, restore_interrupted, surround
from .invocations import Invocations, take_over
from .meter import Meter
from .window import shadow_of
from .workers import off_the_loop

_session_errors = raising(SessionException)


def state_of(source: Any) -> Json:
    state: Json = source.serialize_state()
    nested = {name: state_of(team) for name, team in _nested_teams(source) if interrupt_state(team).activated}
    return {**state, teams.NESTED: nested} if nested else state


def _restore_nested(source: Any, state: Json) -> None:
    for name, team in _nested_teams(source):
        if saved := obj(obj(state, teams.NESTED), name):
            _restore_nested(team, saved)
            restore_interrupted(team, saved)


def _nested_teams(source: Any) -> Iterator[tuple[str, Any]]:
    """The nodes that are teams, and have no manager of their own."""
    for name, node in source.nodes.items() if isinstance(source, Graph) else ():
        if isinstance(node.executor, Graph | Swarm) and node.executor.session_manager is None:
            yield name, node.executor


class Team:
    """What is stored of one orchestrator."""

    def __init__(self, writer: Writer, key: Key, team_id: str) -> None:
        self._id = check_id(team_id, "multi-agent id")
        self._name = slots.MULTI_AGENT + team_id
        self._reading = 0
        self._lock = threading.Lock()
        self._latest: dict[str, Json] = {}
        """Each node's latest message."""
        take_over(writer, key, team_id)
        with writer.store.read(key) as view:
            record = agent.check_source(view).get(MAIN, self._name) if view else None
            self._cursor = Cursor(writer, key, team_id, view, [(MAIN, self._name)])
            self._body = record.body if record else None
            self.state: Any = codec.decode(record.body) if record else view and snapshots.team_state(view, team_id)
            """As it was loaded."""
            self._has_tasks = bool(view and view.end(team_id))

    def attach(self, source: Any, lease: float | None) -> None:
        """Record the conversations of this Graph or Swarm. Of any other orchestrator, only the state is known."""
        if isinstance(source, Graph | Swarm):
            require_team(source)
            _restore_nested(source, self.state or {})
            _Tasks(nodes.Place(self, "", source))
            Invocations(source, self._cursor, Meter(), lease, self._cursor.flush)

    def create(self, state: Json) -> None:
        if self._body not in (None, codec.encode(state, "The multi-agent state")):
            raise self._cursor.conflict()
        self.save(state)

    def save(self, state: Json, reading: int = 0) -> None:
        """Save a state, unless a later `reading` of it has overtaken this one."""
        with self._lock:
            body = codec.encode(state, "The multi-agent state")

            def build(view: View | None) -> Sequence[Record]:
                cleaned = teams.without_redacted(view, self._id, codec.decode(body)) if view else None
                return [Record(MAIN, self._name, codec.encode(cleaned) if cleaned else body)]

            if body != self._body and reading >= self._reading:
                self._cursor.enqueue(build)
                self._body = body
            self._reading = max(reading, self._reading)
            self._cursor.flush()

    @property
    def unrecorded_task(self) -> Any:
        """The task of a state that was imported, or saved by the first version. Nothing else has it."""
        return None if self._has_tasks else slots.with_bytes(as_object(self.state).get("current_task"))

    @_session_errors
    def start(self, task: str | list[Any], is_interrupted: bool = False, cut_short: Sequence[str] = ()) -> None:
        """Store a task. It ends any wait for answers, and closes the calls of the nodes that were `cut_short`."""
        content = [{"text": task}] if isinstance(task, str) else shadow_of(task)
        entry = slots.Entry.now({"role": "user", "content": content}, {teams.TASK_ID: secrets.token_hex(16)})

        def build(view: View | None) -> Sequence[Record]:
            record = teams.appended(view, self._id, entry)
            if view is None or not is_interrupted:
                return [record]
            closings = teams.closings(view, (teams.node_stream(view, self._id, path) for path in cut_short))
            return [*closings, record, *interrupts.answered(view, self._id, {})]

        self._cursor.write(build)
        self._has_tasks = True

    @_session_errors
    def add(self, path: str, message: Json, notes: Json) -> None:
        """Store a node's message."""
        entry = slots.Entry.now(message, notes)
        earlier, self._latest[path] = self._latest.get(path), message
        is_prompt = message["role"] == "user" and not any(obj(b, "toolResult") for b in objects(message, "content"))

        def build(view: View | None) -> Sequence[Record]:
            stream = teams.node_stream(view, self._id, path)
            if earlier and extends(message, earlier) and (last := last_entry(view, stream)):
                grown = slots.entry_in(last)._replace(message=message)
                return [] if last.is_replacement else [grown.record(stream, last.position, last.marks)]
            return [teams.prompt(view, self._id, stream, entry) if is_prompt else teams.appended(view, stream, entry)]

        self._write(build)

    @_session_errors
    def redact(self, path: str, message: Json) -> None:
        def build(view: View | None) -> Sequence[Record]:
            return teams.redactions(view, self._id, teams.node_stream(view, self._id, path), message) if view else []

        try:
            self._write(build)
        except ConflictError:
            self._cursor.force(build)
            raise

    def _write(self, build: Build) -> None:
        self._cursor.enqueue(build)
        self._cursor.flush()


class _Tasks:
    """Stores each task of a team, and has its nodes followed while it runs."""

    def __init__(self, top: nodes.Place) -> None:
        self._top = top
        self._task: Any = None
        surround(top.runner, self._run)
        top.runner.hooks.add_callback(BeforeMultiAgentInvocationEvent, self._store, order=HookOrder.SDK_LAST + 1)

    async def _run(self, call: Call) -> AsyncGenerator[Any, None]:
        # As a node of another stored team, it is part of that one's conversation.
        place = nodes.place_of(self._top.runner) or self._top
        nodes.follow(place)
        self._task = call.prompt if place is self._top else None
        async with aclosing(nodes.run_at(place, call)) as events:
            async for event in events:
                yield event

    async def _store(self, event: BeforeMultiAgentInvocationEvent) -> None:
        task, self._task = self._task, None
        if task and (earlier := self._top.team.unrecorded_task):
            await off_the_loop(self._top.team.start, earlier)
        if not task or not isinstance(task, str | list) or answers_in(task) or is_resuming(event.source, task):
            return
        state = interrupt_state(event.source)
        was_claimed = state.activated and all(item.response is not None for item in state.interrupts.values())
        cut_short = [place.path for place in self._top.descendants()] if was_claimed else []
        await off_the_loop(self._top.team.start, task, state.activated, cut_short)
        if state.activated:
            drop_interrupts(place.runner for place in (self._top, *self._top.descendants()))
