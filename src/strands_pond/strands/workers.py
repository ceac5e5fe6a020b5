"""Doing blocking work from one of Strands' hooks."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

import anyio

from ..system.threads import in_thread
from .internals import is_in_blocking_call

_Result = TypeVar("_Result")


async def off_the_loop(function: Callable[..., _Result], *args: Any) -> _Result:
    """A cancellation waits for the work, so that a turn that has ended has no write still on its way."""
    if is_in_blocking_call():
        # A synchronous `agent(...)` has an event loop to itself, so it costs less to block that than to leave it.
        return function(*args)
    ended: Future[None] = Future()

    def work() -> _Result:
        try:
            return function(*args)
        finally:
            ended.set_result(None)

    try:
        return await in_thread(work)
    except asyncio.CancelledError:
        while not ended.done():
            with suppress(asyncio.CancelledError), anyio.CancelScope(shield=True):
                await asyncio.shield(asyncio.wrap_future(ended))
        raise
