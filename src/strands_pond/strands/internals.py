"""Everything that this package uses of Strands that is not public.

Each use is checked when its adapter is made, so a Strands that has changed one is refused there and then.
"""

import asyncio
import inspect
import sys
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial, wraps
from importlib.metadata import version
from operator import attrgetter
from types import FrameType
from typing import Any, NamedTuple

import strands
from strands.hooks import MessageAddedEvent
from strands.storage import Storage

from ..clients.strands.agent import INTERNAL_FIELDS, INTERNAL_STATE, Times
from ..errors import UnsupportedError

_BLOCKING_CALLS = "strands._async"
_CONTEXT_MANAGER = "strands._context_manager."
_REPOSITORY_MANAGER = "strands.session.repository_session_manager"


def require_repository() -> None:
    """Check what `PondRepository` uses."""
    manager = _get(strands, "session.RepositorySessionManager")
    for name in ("__init__", "initialize", "append_message", "sync_agent", "redact_latest_message"):
        method = inspect.unwrap(_get(manager, name))
        expected = {"self"} if name == "__init__" else {"self", "agent"}
        if method.__globals__["__name__"] != _REPOSITORY_MANAGER or not expected <= set(method.__code__.co_varnames):
            raise _changed(f"RepositorySessionManager.{name}")
    if "source" not in inspect.unwrap(_get(manager, "initialize_multi_agent")).__code__.co_varnames:
        raise _changed("RepositorySessionManager.initialize_multi_agent")
    if INTERNAL_STATE not in _get(strands, "types.session.SessionAgent.__dataclass_fields__"):
        raise _changed(f"SessionAgent.{INTERNAL_STATE}")


def require_agent(agent: Any) -> None:
    """Check what `PondSessionManager` uses of an agent."""
    for path in ("state._get_version", "hooks._registered_callbacks"):
        _get(agent, path)
    if isinstance(agent, strands.Agent):
        for path in ("_interrupt_state.to_dict", "_model_state"):
            _get(agent, path)
    if getattr(agent, "context_manager", None):
        _get(agent, "context_manager._archive_for")
    if (archive := archive_of(agent)) is not None:
        for name in ("_storage", "is_durable", "list", "load_snapshot", "owner_ids_of", "redact_message"):
            _get(archive, name)


def require_invocations(agent: Any) -> None:
    """Check what claims and meters use of an agent."""
    _require_interrupts(agent)
    _get(agent, "_append_messages")


def require_team(team: Any) -> None:
    """Check what is used of a Graph or a Swarm."""
    _require_interrupts(team)
    _get(team, "_resume_from_session")


def _require_interrupts(runner: Any) -> None:
    for name in ("interrupts", "activated", "pending_tool_execution", "activate", "deactivate"):
        _get(runner, f"_interrupt_state.{name}")
    _get(strands, "models._provider_name._model_key")
    if "_parent" not in _get(strands, "agent.invocation_context.InvocationContext.__annotations__"):
        raise _changed("InvocationContext._parent")


def require_snapshots() -> None:
    """Check that `PondStorage` can tell which agent a snapshot manager is saving."""
    manager = _get(strands, "session.SnapshotSessionManager")
    for name in ("_restore", "_save_latest"):
        if "agent" not in inspect.unwrap(_get(manager, name)).__code__.co_varnames:
            raise _changed(f"SnapshotSessionManager.{name}")


def require_async() -> None:
    """Check what the adapters with async methods use."""
    _get(strands, "_async.run_async")
    _get(strands, "storage.storage._NamespacedStorage")


def calling_manager() -> Mapping[str, Any]:
    """The local variables of the `RepositorySessionManager` method that is calling, if one is.

    A repository's methods are not told who calls them. One repository may serve two managers of the same session, and
    telling their writes apart is what keeps the loser of a conflict from overwriting the winner.
    """
    frame = sys._getframe(1)
    while frame.f_globals.get("__name__") != _REPOSITORY_MANAGER:
        if frame.f_back is None:
            return {}
        frame = frame.f_back
    return frame.f_locals


def calling_agent() -> Any:
    """The agent, Graph or Swarm on whose behalf Strands is calling a `Storage`, if it is."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if frame.f_globals.get("__name__", "").startswith("strands."):
            names = frame.f_locals
            for caller in (names.get("agent"), names.get("orchestrator"), names.get("self")):
                if hasattr(caller, "hooks"):
                    return caller
        frame = frame.f_back
    return None


def is_in_blocking_call() -> bool:
    """Whether this task is the one that a synchronous `agent(...)` runs, on an event loop of its own."""
    task = asyncio.current_task()
    frame = getattr(task and task.get_coro(), "cr_frame", None)
    return frame is not None and frame.f_globals.get("__name__") == _BLOCKING_CALLS


class Call(NamedTuple):
    """An invocation that has been asked for."""

    start: Callable[[], AsyncGenerator[Any, None]]
    prompt: Any
    is_idempotent: bool


def surround(runner: Any, around: Callable[[Call], AsyncGenerator[Any, None]]) -> None:
    """Pass each invocation of an agent or a team through `around`. Every way to invoke one ends in `stream_async`."""
    inner = runner.stream_async

    @wraps(inner)
    def stream_async(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, None]:
        prompt = args[0] if args else kwargs.get("prompt", kwargs.get("task"))
        return around(Call(partial(inner, *args, **kwargs), prompt, kwargs.get("idempotency_token") is not None))

    runner.stream_async = stream_async


def cancellations(task: Any) -> int:
    """How many times a task has been told to stop. Python 3.10 knows only of a request that it has yet to deliver."""
    if hasattr(task, "cancelling"):
        return int(task.cancelling())
    awaited = getattr(task, "_fut_waiter", None)
    return int(getattr(task, "_must_cancel", False) or (awaited is not None and awaited.cancelled()))


def interrupt_state(runner: Any) -> Any:
    return runner._interrupt_state


async def append_message(agent: Any, message: Any) -> None:
    """Add a message as Strands does, with an id and its hooks."""
    await agent._append_messages(message)


def is_resuming(team: Any, task: Any) -> bool:
    """Whether a team is about to carry on with this same task, which an earlier process left unfinished."""
    return bool(team._resume_from_session and not team._interrupt_state.activated and team.state.task == task)


def drop_interrupts(runners: Iterable[Any]) -> None:
    """Ready a team and its nodes for a new task. Strands 1.72 does so itself, but 1.70 would refuse the task."""
    for runner in runners:
        if hasattr(runner, "_interrupt_state"):
            runner._interrupt_state.deactivate()
        if hasattr(runner, "_resume_from_session"):
            runner._resume_from_session = False


def restore_interrupted(team: Any, state: Any) -> None:
    """Leave a nested team as it was when it stopped: an answer resumes it, and a new task does not."""
    team.deserialize_state(state)
    team._resume_from_session = False


def model_id_of(model: Any) -> str | None:
    """The name that Strands counts this model's tokens under."""
    model_id: str | None = _get(strands, "models._provider_name._model_key")(model)[1]
    return model_id


def whole_request(context: Any) -> Any:
    """The outermost `InvocationContext`, which has the tokens of all those within it."""
    while context._parent is not None:
        context = context._parent
    return context


def state_version(agent: Any) -> tuple[Any, int]:
    """Changes when the agent's state does. Reading the state to find out would copy all of it."""
    return agent.state, agent.state._get_version()


def internals_of(agent: strands.Agent) -> dict[str, Any]:
    """The `INTERNAL_FIELDS` of a snapshot, without the deep copies that `take_snapshot` would make at every append."""
    values = (agent.conversation_manager.get_state(), agent._interrupt_state.to_dict(), agent._model_state)
    return dict(zip(INTERNAL_FIELDS, values, strict=True))


def before_context_manager(agent: Any, callback: Callable[[Any], None]) -> None:
    """Call back with each new message just before the context manager, if there is one, may cut it down.

    No public order falls between the application's hooks, which may scrub the message, and the context manager's.
    """
    entries = agent.hooks._registered_callbacks.get(MessageAddedEvent, [])
    for index, entry in enumerate(entries):
        if (getattr(entry.callback, "__module__", None) or "").startswith(_CONTEXT_MANAGER):
            entries.insert(index, replace(entry, callback=lambda event: callback(event.message)))
            return
    if archive_of(agent) is not None:
        raise _changed("the context manager's hook")


def archive_of(agent: Any) -> Any:
    """The archive of the agent's context manager, if it has one."""
    manager = getattr(agent, "context_manager", None)
    return manager._archive_for(agent) if manager else None


def volatile_archive(agent: Any) -> Any:
    """The archive, if it is kept only in memory and so has to be saved with the session."""
    archive = archive_of(agent)
    return archive if archive is not None and not archive.is_durable else None


async def archived_bytes(archive: Any, key: str) -> bytes | None:
    """An entry of the archive as it is kept. The public way parses it, which costs as much as the entry is long."""
    data: bytes | None = await archive._storage.read(key)
    return data


def namespaced(storage: Storage, prefix: str) -> Storage:
    """A view that the SDK knows to be namespaced, and so does not prefix again."""
    view: Storage = _get(strands, "storage.storage._NamespacedStorage")(storage, prefix)
    return view


def internal_state(saved: Any) -> dict[str, Any]:
    """A `SessionAgent`'s interrupts and model state."""
    state: dict[str, Any] = getattr(saved, INTERNAL_STATE)
    return state


def new_session_agent(agent_id: str, state: Any, manager_state: Any, internals: Any, times: Times) -> Any:
    from strands.types.session import SessionAgent

    return SessionAgent(agent_id, state, manager_state, **{INTERNAL_STATE: internals}, **times._asdict())


def _get(holder: Any, path: str) -> Any:
    try:
        return attrgetter(path)(holder)
    except AttributeError:
        raise _changed(path) from None


def _changed(what: str) -> UnsupportedError:
    return UnsupportedError(
        f"strands-agents {version('strands-agents')} has changed {what}, which strands-pond relies on. "
        "Upgrade strands-pond, or go back to an earlier strands-agents."
    )
