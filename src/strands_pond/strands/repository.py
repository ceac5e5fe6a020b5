"""Strands' `SessionRepository`."""

from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

from strands import Agent
from strands.agent.conversation_manager import SlidingWindowConversationManager
from strands.session.session_repository import SessionRepository
from strands.types.exceptions import SessionException
from strands.types.session import Session, SessionAgent, SessionMessage, SessionType

from ..adapter import UNSET, Adapter, raising
from ..clients.shared.projects import DEFAULT_PROJECT
from ..clients.strands import agent, slots
from ..errors import ConflictError, NotFoundError
from ..log import MAIN, Change, Key, Record, View, clock, codec, decoded, existing, value_of
from ..log.limits import check_count, check_id
from ..pond import PondLike
from ..system.spans import span
from .cursor import Cursor
from .internals import calling_manager, new_session_agent, require_repository
from .invocations import attach, take_over
from .lease import check_seconds
from .meter import Meter
from .pairs import mend_pairs
from .teams import Team, state_of
from .writers import AgentWriter, WritersByCaller

if TYPE_CHECKING:
    from strands.multiagent import MultiAgentBase

_session_errors = raising(SessionException)


class PondRepository(Adapter, SessionRepository):
    """Keeps the sessions of Strands' `RepositorySessionManager` in a pond.

    Args:
        pond: A `Pond`, or its URL or path.
        project: Whose sessions these are. By default the project of a confined `pond`, else `"default"`.
        lease: Seconds. While an agent or team runs, a second invocation of it on any host gets `BusyError`. The lease
            is renewed for as long as the first runs, and lapses this long after its process dies.
    """

    @_session_errors
    def __init__(self, pond: PondLike = None, *, project: str = UNSET, lease: float | None = None) -> None:
        self._lease = check_seconds(lease)
        require_repository()
        super().__init__(pond, project, DEFAULT_PROJECT)
        self._writers = WritersByCaller()

    @_session_errors
    def create_session(self, session: Session, **kwargs: Any) -> Session:
        body = codec.encode(session.to_dict(), "session")
        # Two managers may both find a session missing. They conflict only if they then create the same agent.
        may_exist = bool(calling_manager())

        def plan(view: View | None) -> Change | None:
            if view is None:
                return Change([Record(MAIN, slots.SESSION, body)], agent.new_info())
            if view.head.info.unclaimed:
                return Change([Record(MAIN, slots.SESSION, body)])
            stored = agent.check_source(view).get(MAIN, slots.SESSION)
            if may_exist or (stored and stored.body == body):
                return None
            raise ConflictError(f"Session {session.session_id!r} already exists.")

        self._writer.write(self._scope.key(session.session_id), plan)
        return session

    @_session_errors
    def read_session(self, session_id: str, **kwargs: Any) -> Session | None:
        with self._scope.store.read(self._scope.key(session_id)) as view:
            if view is None:
                return None
            stored = value_of(agent.check_source(view), MAIN, slots.SESSION, {})
            created_at = stored.get("created_at") or clock.to_datetime(view.head.info.created_at).isoformat()
            return Session(session_id, SessionType.AGENT, created_at, stored.get("updated_at") or created_at)

    @_session_errors
    def create_agent(self, session_id: str, session_agent: SessionAgent, **kwargs: Any) -> None:
        key, agent_id = self._place(session_id, session_agent.agent_id)
        # A cursor that has seen nothing conflicts with an agent that exists.
        self._new_writer(Cursor(self._writer, key, agent_id, None)).save(session_agent)

    @_session_errors
    def read_agent(self, session_id: str, agent_id: str, **kwargs: Any) -> SessionAgent | None:
        key, agent_id = self._place(session_id, agent_id)
        take_over(self._writer, key, agent_id)
        store, is_restore = self._scope.store, "agent" in calling_manager()
        with store.read_ahead(key, partial(_read_window, agent_id)) if is_restore else store.read(key) as view:
            saved = agent.load(view, agent_id) if view else None
            if view is None or saved is None:
                return None
            cursor = Cursor(self._writer, key, agent_id, view)
            started = clock.to_datetime(view.head.info.created_at).isoformat()

        internals = dict(saved.internals)
        times = agent.Times(*internals.pop(agent.COUNTED, (started, started)))
        manager_state = internals.pop(agent.MANAGER_STATE, None)
        if manager_state is None:
            # A converted session has had no conversation manager, so it takes on that of the agent which opens it.
            manager = getattr(calling_manager().get("agent"), "conversation_manager", None)
            manager_state = (manager or SlidingWindowConversationManager()).get_state()
        loaded: SessionAgent = new_session_agent(agent_id, saved.state, manager_state, internals, times)
        self._new_writer(cursor, loaded)
        return loaded

    @_session_errors
    def update_agent(self, session_id: str, session_agent: SessionAgent, **kwargs: Any) -> None:
        self._agent_writer(session_id, session_agent.agent_id).save(session_agent)

    @_session_errors
    def create_message(self, session_id: str, agent_id: str, session_message: SessionMessage, **kwargs: Any) -> None:
        self._agent_writer(session_id, agent_id).add(session_message)

    @_session_errors
    def read_message(self, session_id: str, agent_id: str, message_id: int, **kwargs: Any) -> SessionMessage | None:
        key, agent_id = self._place(session_id, agent_id)
        with self._scope.store.read(key) as view:
            record = agent.check_source(view).get(agent_id, check_count(message_id, "message id")) if view else None
        return _session_messages(decoded([record]))[0] if record and not record.is_rewound else None

    @_session_errors
    def update_message(self, session_id: str, agent_id: str, session_message: SessionMessage, **kwargs: Any) -> None:
        self._agent_writer(session_id, agent_id).replace(session_message)

    @_session_errors
    def list_messages(
        self, session_id: str, agent_id: str, limit: int | None = None, offset: int = 0, **kwargs: Any
    ) -> list[SessionMessage]:
        key, agent_id = self._place(session_id, agent_id)
        check_count(offset, "offset")
        is_restore = "agent" in calling_manager()
        # A restore has just read the agent, and its messages should be those of the same moment.
        read = self._scope.store.read_again if is_restore else self._scope.store.read
        with span("restore", *key), read(key) as found:
            view = agent.check_source(existing(found, key))
            saved = agent.load(view, agent_id) if is_restore or not view.end(agent_id) else None
            if saved and saved.window and is_restore:
                # Another class saved this agent, and knew its window better than an offset does.
                messages = [SessionMessage(p.message, p.position) for p in agent.counted_window(view, agent_id, saved)]  # type: ignore[arg-type]
            elif saved or view.end(agent_id):
                most = None if limit is None else check_count(limit, "limit")
                messages = _session_messages(decoded(agent.after(view, agent_id, offset, most)))
            else:
                raise NotFoundError(f"Session {session_id!r} has no agent {agent_id!r}.")
            if saved and is_restore:
                _give_stateful_model_its_history(calling_manager()["agent"], view, saved)
        if is_restore and messages and (writer := self._writers.get((session_id, agent_id))):
            writer.last = (messages[-1].message_id, messages[-1].to_message())
        return messages

    @_session_errors
    def create_multi_agent(self, session_id: str, multi_agent: "MultiAgentBase", **kwargs: Any) -> None:
        key = self._scope.key(session_id)
        team = Team(self._writer, key, multi_agent.id)
        self._keep_team(key, multi_agent.id, team)
        team.create(state_of(multi_agent))

    @_session_errors
    def read_multi_agent(self, session_id: str, multi_agent_id: str, **kwargs: Any) -> dict[str, Any] | None:
        key = self._scope.key(session_id)
        team = Team(self._writer, key, multi_agent_id)
        state: dict[str, Any] | None = team.state
        if state is not None:
            self._keep_team(key, multi_agent_id, team)
        return state

    @_session_errors
    def update_multi_agent(self, session_id: str, multi_agent: "MultiAgentBase", **kwargs: Any) -> None:
        name = (self._scope.key(session_id), MAIN, multi_agent.id)
        if self._writers.get(name) is None and self.read_multi_agent(session_id, multi_agent.id) is None:
            raise NotFoundError(f"Session {session_id!r} has no multi-agent state {multi_agent.id!r}.")
        self._writers.get(name).save(state_of(multi_agent))

    def _new_writer(self, cursor: Cursor, loaded: SessionAgent | None = None) -> AgentWriter:
        meter = Meter()
        writer = AgentWriter(cursor, meter, loaded)
        self._writers.set((cursor.key.session_id, cursor.stream), writer)
        if (caller := calling_manager().get("agent")) is not None:
            attach(caller, cursor, meter, self._lease, cursor.flush)
        return writer

    def _keep_team(self, key: Key, team_id: str, team: Team) -> None:
        self._writers.set((key, MAIN, team_id), team)
        team.attach(calling_manager().get("source"), self._lease)

    def _place(self, session_id: str, agent_id: str) -> tuple[Key, str]:
        return self._scope.key(session_id), check_id(agent_id, "agent id")

    def _agent_writer(self, session_id: str, agent_id: str) -> AgentWriter:
        writer: AgentWriter | None = self._writers.get((session_id, agent_id))
        if writer is None and self.read_agent(session_id, agent_id) is None:
            raise NotFoundError(f"Session {session_id!r} has no agent {agent_id!r}. Create it first.")
        return writer or self._agent_writer(session_id, agent_id)


def _read_window(agent_id: str, view: View) -> None:
    """Read what a restore will list."""
    if (saved := agent.load(view, agent_id)) and saved.window:
        agent.exact_window(view, agent_id, saved.window)
    elif saved:
        agent.after(view, agent_id, saved.removed)


def _give_stateful_model_its_history(caller: Any, view: View, saved: agent.SavedAgent) -> None:
    """The manager restores no message for such a model, even where its server has never seen them."""
    if isinstance(caller, Agent) and caller.model.stateful and not saved.has_response_id:
        window, _ = agent.window_before(view, caller.agent_id, None)
        summary = [saved.summary] if saved.summary and not saved.is_exact else []
        caller.messages = mend_pairs([*summary, *(placed.message for placed in window)])


def _session_messages(stored: Iterable[tuple[Any, Any]]) -> list[SessionMessage]:
    return [
        SessionMessage(entry[0], r.slot, entry[0] if r.marks and r.is_redaction else None, entry[1], entry[2])
        for r, entry in stored
    ]
