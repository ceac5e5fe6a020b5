"""Doing blocking work from one of Strands' hooks."""

from collections.abc import Callable
from typing import Any, TypeVar

from ..system.threads import in_thread
from .internals import is_in_blocking_call

_Result = TypeVar("_Result")


async def off_the_loop(function: Callable[..., _Result], *args: Any) -> _Result:
    """A synchronous `agent(...)` has an event loop to itself, so there it costs less to block that than to leave it."""
    return function(*args) if is_in_blocking_call() else await in_thread(function, *args)
