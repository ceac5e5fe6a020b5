"""Threads for blocking work. A synchronous `agent(...)` call has a new event loop each time, so they belong to none."""

import asyncio
import os
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from .internals import is_in_blocking_call

_R = TypeVar("_R")

_pool: ThreadPoolExecutor


def _start_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(64, thread_name_prefix="strands-pond")


_start_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_pool)


async def in_thread(function: Callable[..., _R], *args: Any) -> _R:
    """Run it without blocking the application's event loop. It finishes even if the caller is cancelled."""
    if is_in_blocking_call():
        return function(*args)
    return await asyncio.shield(asyncio.wrap_future(_pool.submit(function, *args)))


def finish(coroutine: Coroutine[Any, Any, _R]) -> _R:
    """Run a coroutine to its end from synchronous code, whether or not this thread has a running loop."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, coroutine).result()
