"""Strands' `SessionRepository`."""

from typing import TYPE_CHECKING, Any

from strands.agent.conversation_manager import SlidingWindowConversationManager
from strands.session.session_repository import SessionRepository
from strands.types.exceptions import SessionException
from strands.types.session import Session, SessionAgent, SessionMessage, SessionType

from .. import clock, codec
from ..errors import ConflictError, NotFoundError
from ..formats.strands import agent, slots
from ..limits import check_count, check_id
from ..log import EDITED, MAIN, REDACTED, Change, Key, Record, View, existing, value_of
from ..pond import PondLike
from ..scope import DEFAULT_PROJECT
from ..seam import UNSET, Seam, raising
from .cursor import Cursor
from .holds import AgentHold, Holds
from .internals import calling_manager
from .teams import Team

if TYPE_CHECKING:
    from strands.multiagent import MultiAgentBase

_session_errors = raising(SessionException)


class PondRepository(Seam, SessionRepository):
    """Keeps the sessions of Strands' `RepositorySessionManager` in a pond.

    Args:
        pond: A `Pond`, or its URL or path.
        project: Whose sessions these are. By default the project of a confined `pond`, else `"default"`.
    """

    def __init__(self, pond: PondLike = None, *, project: str = UNSET) -> None:
        _session_errors(super().__init__)(pond, project, DEFAULT_PROJECT)
        self._holds = Holds()

    @_session_errors
    def create_session(self, session: Session, **kwargs: Any) -> Session:
        body = codec.encode(session.to_dict(), "session")
        # Two managers may both find a session missing. They conflict only if they then create the same agent.
        may_exist = bool(calling_manager())

        def plan(view: View | None) -> Change | None:
            if view is None:
                return Change([Record(MAIN, slots.SESSION, body)], agent.new_info())
            stored = agent.check_source(view).get(MAIN, slots.SESSION)
            if may_exist or (stored and stored.body == body):
                return None
            raise ConflictError(f"Session {session.session_id!r} already exists.")

        self._journal.write(self._scope.key(session.session_id), plan)
        return session

    @_session_errors
    def read_session(self, session_id: str, **kwargs: Any) -> Session | None:
        with self._scope.backend.read(self._scope.key(session_id)) as view:
            if view is None:
                return None
            stored = value_of(agent.check_source(view), MAIN, slots.SESSION, {})
            created_at = stored.get("created_at") or clock.to_datetime(view.head.info.created_at).isoformat()
            return Session(session_id, SessionType.AGENT, created_at, stored.get("updated_at") or created_at)

    @_session_errors
    def create_agent(self, session_id: str, session_agent: SessionAgent, **kwargs: Any) -> None:
        key, agent_id = self._place(session_id, session_agent.agent_id)
        # A cursor that has seen nothing conflicts with an agent that exists.
        hold = AgentHold(Cursor(self._journal, key, agent_id, None), agent_id)
        self._holds.set((session_id, agent_id), hold)
        hold.save(session_agent)

    @_session_errors
    def read_agent(self, session_id: str, agent_id: str, **kwargs: Any) -> SessionAgent | None:
        key, agent_id = self._place(session_id, agent_id)
        with self._scope.backend.read(key) as view:
            saved = agent.load(view, agent_id) if view else None
            if view is None or saved is None:
                return None
            cursor = Cursor(self._journal, key, agent_id, view)
            started = clock.to_datetime(view.head.info.created_at).isoformat()

        internals = dict(saved.internals)
        created_at, updated_at = internals.pop(agent.COUNTED, (started, started))
        manager_state = internals.pop(agent.MANAGER_STATE, None)
        if manager_state is None:
            # A converted session has had no conversation manager, so it takes on that of the agent which opens it.
            manager = getattr(calling_manager().get("agent"), "conversation_manager", None)
            manager_state = (manager or SlidingWindowConversationManager()).get_state()
        loaded = SessionAgent(agent_id, saved.state, manager_state, internals, created_at, updated_at)
        self._holds.set((session_id, agent_id), AgentHold(cursor, agent_id, loaded))
        return loaded

    @_session_errors
    def update_agent(self, session_id: str, session_agent: SessionAgent, **kwargs: Any) -> None:
        self._hold(session_id, session_agent.agent_id).save(session_agent)

    @_session_errors
    def create_message(self, session_id: str, agent_id: str, session_message: SessionMessage, **kwargs: Any) -> None:
        self._hold(session_id, agent_id).add(session_message)

    @_session_errors
    def read_message(self, session_id: str, agent_id: str, message_id: int, **kwargs: Any) -> SessionMessage | None:
        key, agent_id = self._place(session_id, agent_id)
        with self._scope.backend.read(key) as view:
            record = agent.check_source(view).get(agent_id, check_count(message_id, "message id")) if view else None
        return _session_messages([record])[0] if record else None

    @_session_errors
    def update_message(self, session_id: str, agent_id: str, session_message: SessionMessage, **kwargs: Any) -> None:
        self._hold(session_id, agent_id).replace(session_message)

    @_session_errors
    def list_messages(
        self, session_id: str, agent_id: str, limit: int | None = None, offset: int = 0, **kwargs: Any
    ) -> list[SessionMessage]:
        key, agent_id = self._place(session_id, agent_id)
        check_count(offset, "offset")
        is_restore = "agent" in calling_manager()
        with self._scope.backend.read(key) as found:
            view = agent.check_source(existing(found, key))
            saved = agent.load(view, agent_id) if is_restore or not view.end(agent_id) else None
            if saved and saved.window and is_restore:
                # Another class saved this agent, and knew its window better than an offset does.
                messages = [SessionMessage(p.message, p.position) for p in agent.counted_window(view, agent_id, saved)]  # type: ignore[arg-type]
            elif saved or view.end(agent_id):
                records = agent.after(view, agent_id, offset, None if limit is None else check_count(limit, "limit"))
                messages = _session_messages(records)
            else:
                raise NotFoundError(f"Session {session_id!r} has no agent {agent_id!r}.")
        if is_restore and messages and (hold := self._holds.get((session_id, agent_id))):
            hold.last = (messages[-1].message_id, messages[-1].to_message())
        return messages

    @_session_errors
    def create_multi_agent(self, session_id: str, multi_agent: "MultiAgentBase", **kwargs: Any) -> None:
        key = self._scope.key(session_id)
        team = Team(self._journal, key, multi_agent.id, load=False)
        self._holds.set((key, MAIN, multi_agent.id), team)
        team.save(multi_agent.serialize_state())

    @_session_errors
    def read_multi_agent(self, session_id: str, multi_agent_id: str, **kwargs: Any) -> dict[str, Any] | None:
        key = self._scope.key(session_id)
        team = Team(self._journal, key, multi_agent_id)
        state: dict[str, Any] | None = team.state
        if state is not None:
            self._holds.set((key, MAIN, multi_agent_id), team)
        return state

    @_session_errors
    def update_multi_agent(self, session_id: str, multi_agent: "MultiAgentBase", **kwargs: Any) -> None:
        name = (self._scope.key(session_id), MAIN, multi_agent.id)
        if self._holds.get(name) is None and self.read_multi_agent(session_id, multi_agent.id) is None:
            raise NotFoundError(f"Session {session_id!r} has no multi-agent state {multi_agent.id!r}.")
        self._holds.get(name).save(multi_agent.serialize_state())

    def _place(self, session_id: str, agent_id: str) -> tuple[Key, str]:
        return self._scope.key(session_id), check_id(agent_id, "agent id")

    def _hold(self, session_id: str, agent_id: str) -> AgentHold:
        hold: AgentHold | None = self._holds.get((session_id, agent_id))
        if hold is None and self.read_agent(session_id, agent_id) is None:
            raise NotFoundError(f"Session {session_id!r} has no agent {agent_id!r}. Create it first.")
        return hold or self._hold(session_id, agent_id)


def _session_messages(records: list[Any]) -> list[SessionMessage]:
    stored = zip(records, codec.decode_all([record.body for record in records]), strict=True)
    return [
        SessionMessage(message, r.slot, message if r.marks and _is_redaction(r.marks) else None, created, updated)
        for r, (message, created, updated) in stored
    ]


def _is_redaction(marks: int) -> bool:
    return marks & (REDACTED | EDITED) == REDACTED
