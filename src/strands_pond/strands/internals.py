"""Everything that this package uses of Strands that is not public. `tests/strands/test_internals.py` watches it."""

import asyncio
import sys
from collections.abc import Mapping
from typing import Any

from strands.storage import Storage
from strands.storage.storage import _NamespacedStorage

_BLOCKING_CALLS = "strands._async"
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


def volatile_archive(agent: Any) -> Any:
    """The context manager's archive, if it is kept only in memory and so has to be saved with the session."""
    manager = getattr(agent, "context_manager", None)
    archive = manager._archive_for(agent) if manager else None
    return archive if archive is not None and not archive.is_durable else None


def namespaced(storage: Storage, prefix: str) -> Storage:
    """A view that the SDK knows to be namespaced, and so does not prefix again."""
    return _NamespacedStorage(storage, prefix)
