"""A Strands `SessionManager` that keeps every message, and otherwise saves only what changed."""

from itertools import count
from typing import TYPE_CHECKING, Any

from strands.bidi.hooks import BidiAgentStopEvent, BidiBeforeConnectionRestartEvent
from strands.hooks import (
    AfterInvocationEvent,
    AfterMultiAgentInvocationEvent,
    AfterNodeCallEvent,
    AgentInitializedEvent,
    HookOrder,
    HookRegistry,
    MessageAddedEvent,
    MessageUpdatedEvent,
    MultiAgentInitializedEvent,
)
from strands.session.session_manager import SessionManager
from strands.types.content import Message
from strands.types.exceptions import SessionException

from ..adapter import UNSET, Adapter, raising
from ..clients.shared.projects import DEFAULT_PROJECT
from ..errors import InvalidInputError
from ..pond import PondLike
from ..system.spans import span
from .internals import require_async
from .lease import check_seconds
from .saver import AgentSaver
from .teams import Team, state_of
from .workers import off_the_loop

if TYPE_CHECKING:
    from strands.multiagent import MultiAgentBase
    from strands.types.agent import LocalAgent

_session_errors = raising(SessionException)


class PondSessionManager(Adapter, SessionManager["LocalAgent"]):
    """Keeps a session of an `Agent`, `BidiAgent`, Graph or Swarm in a pond.

    Args:
        session_id: The session to carry on, or to start.
        pond: A `Pond`, or its URL or path.
        project: Whose session it is. By default the project of a confined `pond`, else `"default"`.
        lease: Seconds. While an agent or team runs, a second invocation of it on any host gets `BusyError`. The lease
            is renewed for as long as the first runs, and lapses this long after its process dies.
    """

    @_session_errors
    def __init__(
        self, session_id: str, pond: PondLike = None, *, project: str = UNSET, lease: float | None = None
    ) -> None:
        require_async()
        self._lease = check_seconds(lease)
        super().__init__(pond, project, DEFAULT_PROJECT)
        self.session_id = session_id
        self._key = self._scope.key(session_id)
        self._savers: dict[str, AgentSaver] = {}
        self._teams: dict[str, Team] = {}
        self._readings = count()

    def register_hooks(self, registry: HookRegistry, **kwargs: Any) -> None:
        async def on_message(event: Any) -> None:
            await off_the_loop(self.append_message, event.message, event.agent)

        async def on_rest(event: Any) -> None:
            await off_the_loop(self.sync_agent, event.agent)

        async def on_team_step(event: Any) -> None:
            # Read on the loop, where a Graph's parallel nodes change it.
            await off_the_loop(self._save_team, event.source.id, state_of(event.source), next(self._readings))

        registry.add_callback(AgentInitializedEvent, lambda event: self.initialize(event.agent))
        registry.add_callback(MultiAgentInitializedEvent, lambda event: self.initialize_multi_agent(event.source))
        # Last, so that what other hooks do to the agent is saved with the event that they did it on.
        for events, callback in (
            ([MessageAddedEvent, MessageUpdatedEvent], on_message),
            ([AfterInvocationEvent, BidiAgentStopEvent, BidiBeforeConnectionRestartEvent], on_rest),
            ([AfterNodeCallEvent, AfterMultiAgentInvocationEvent], on_team_step),
        ):
            registry.add_callback(events, callback, order=HookOrder.SDK_LAST + 1)

    @_session_errors
    def initialize(self, agent: "LocalAgent", **kwargs: Any) -> None:
        if agent.agent_id in self._savers:
            raise InvalidInputError(
                f"This manager already has an agent {agent.agent_id!r}. Give each agent its own agent_id or manager."
            )
        with span("restore", *self._key):
            self._savers[agent.agent_id] = AgentSaver(self._writer, self._key, agent, self._lease)

    @_session_errors
    def append_message(self, message: Message, agent: "LocalAgent", **kwargs: Any) -> None:
        self._savers[agent.agent_id].save(agent, announced=message)

    @_session_errors
    def sync_agent(self, agent: "LocalAgent", **kwargs: Any) -> None:
        """Save the agent now. Call it after changing `agent.messages` or `agent.state` between invocations."""
        self._savers[agent.agent_id].save(agent, thorough=True)

    @_session_errors
    def redact_latest_message(self, redact_message: Message, agent: "LocalAgent", **kwargs: Any) -> None:
        self._savers[agent.agent_id].redact(agent, redact_message)

    @_session_errors
    def initialize_multi_agent(self, source: "MultiAgentBase", **kwargs: Any) -> None:
        team = self._teams[source.id] = Team(self._writer, self._key, source.id)
        team.attach(source, self._lease)
        if (state := team.state) is not None:
            source.deserialize_state(state)

    @_session_errors
    def sync_multi_agent(self, source: "MultiAgentBase", **kwargs: Any) -> None:
        self._save_team(source.id, state_of(source), next(self._readings))

    @_session_errors
    def _save_team(self, team_id: str, state: dict[str, Any], reading: int) -> None:
        self._teams[team_id].save(state, reading)
