"""Following the nodes of a Graph or a Swarm, which Strands lets have no session manager of their own.

An agent may be a node of many teams. So its hooks belong to none of them, and ask which one is running it.
"""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakSet

from strands import Agent
from strands.hooks import BeforeInvocationEvent, HookOrder, MessageAddedEvent
from strands.multiagent.graph import Graph
from strands.multiagent.swarm import Swarm

from ..clients.shared.fields import as_object, obj
from ..clients.strands.messages import uncut
from .internals import Call, before_context_manager, surround
from .meter import Meter
from .window import shadow_of
from .workers import off_the_loop

if TYPE_CHECKING:
    from .teams import Team


class Place(NamedTuple):
    """Where a running agent or team is recorded."""

    team: "Team"
    path: str
    """The node ids that lead to it, joined by `/`. It is empty for the team itself."""
    runner: Any

    def nodes(self) -> Iterator["Place"]:
        for node_id, node in self.runner.nodes.items() if isinstance(self.runner, Graph | Swarm) else ():
            yield Place(self.team, f"{self.path}/{node_id}" if self.path else node_id, node.executor)

    def descendants(self) -> Iterator["Place"]:
        for place in self.nodes():
            yield place
            yield from place.descendants()


_current: ContextVar[Place | None] = ContextVar("strands_pond_place", default=None)
_followed: WeakSet[Any] = WeakSet()


def place_of(runner: Any) -> Place | None:
    """Where it is recorded, if a stored team is running it as a node."""
    current = _current.get()
    if current is None or current.runner is runner:
        return current
    return next((place for place in current.nodes() if place.runner is runner), None)


def follow(top: Place) -> None:
    for runner in (place.runner for place in top.descendants()):
        if isinstance(runner, Agent | Graph | Swarm) and runner not in _followed:
            _followed.add(runner)
            surround(runner, partial(_run_node, runner))
            if isinstance(runner, Agent):
                _Recorder(runner)


async def run_at(place: Place | None, call: Call) -> AsyncGenerator[Any, None]:
    """The place holds only within each step. Between two, the caller's code runs, and it may be in another task."""
    async with aclosing(call.start()) as events:
        while True:
            token = _current.set(place)
            try:
                event = await anext(events, None)
            finally:
                _current.reset(token)
            if event is None:
                return
            yield event


async def _run_node(runner: Any, call: Call) -> AsyncGenerator[Any, None]:
    place = place_of(runner)
    async with aclosing(run_at(place, call) if place else call.start()) as events:
        async for event in events:
            # Strands has redacted the message by now, and has no manager to tell.
            if place and obj(as_object(event.get("event")), "redactContent").get("redactUserContentMessage"):
                prompts = (message for message in reversed(runner.messages) if message["role"] == "user")
                if redacted := next(prompts, None):
                    await off_the_loop(place.team.redact, place.path, shadow_of(redacted))
            yield event


class _Recorder:
    def __init__(self, agent: Agent) -> None:
        self._meter = Meter()
        self._meter.watch(agent)
        self._blocks: list[Any] = []
        """Those of the latest message, before a context manager saw it."""
        before_context_manager(agent, self._note_arrival)
        agent.hooks.add_callback(BeforeInvocationEvent, lambda event: self._meter.work_in(event.invocation_context))
        agent.hooks.add_callback(MessageAddedEvent, self._record, order=HookOrder.SDK_LAST + 1)

    def _note_arrival(self, message: Any) -> None:
        self._blocks = list(message["content"])

    async def _record(self, event: MessageAddedEvent[Agent]) -> None:
        blocks, self._blocks = self._blocks, []
        if place := place_of(event.agent):
            message = shadow_of(uncut(dict(event.message), blocks))
            await off_the_loop(place.team.add, place.path, message, self._meter.notes_for(message))
