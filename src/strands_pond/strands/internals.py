"""Everything that this package uses of Strands that is not public. `tests/strands/test_internals.py` watches it."""

import asyncio
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from strands.hooks import MessageAddedEvent
from strands.storage import Storage
from strands.storage.storage import _NamespacedStorage

_BLOCKING_CALLS = "strands._async"
_CONTEXT_MANAGER = "strands._context_manager."
_REPOSITORY_MANAGER = "strands.session.repository_session_manager"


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


def is_in_blocking_call() -> bool:
    """Whether this task is the one that a synchronous `agent(...)` runs, on an event loop of its own."""
    task = asyncio.current_task()
    frame = getattr(task and task.get_coro(), "cr_frame", None)
    return frame is not None and frame.f_globals.get("__name__") == _BLOCKING_CALLS


def state_version(agent: Any) -> tuple[Any, int]:
    """Changes when the agent's state does. Reading the state to find out would copy all of it."""
    return agent.state, agent.state._get_version()


def before_context_manager(agent: Any, callback: Callable[[Any], None]) -> None:
    """Call back with each new message just before the context manager, if there is one, may cut it down.

    No public order falls between the application's hooks, which may scrub the message, and the context manager's.
    """
    entries = agent.hooks._registered_callbacks.get(MessageAddedEvent, [])
    for index, entry in enumerate(entries):
        if (getattr(entry.callback, "__module__", None) or "").startswith(_CONTEXT_MANAGER):
            entries.insert(index, replace(entry, callback=lambda event: callback(event.message)))
            return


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
    return _NamespacedStorage(storage, prefix)
