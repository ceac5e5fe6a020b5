"""Running work in another thread: from async code, from blocking code, or many pieces at once."""

import asyncio
import contextvars
import threading
from collections.abc import Callable, Coroutine, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

import anyio.to_thread

from . import forks

PARALLEL_REQUESTS = 16

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

# It belongs to no event loop, since each synchronous call of a Strands agent has a new one.
_pool: ThreadPoolExecutor


def _start_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(64, thread_name_prefix="strands-pond")


_start_pool()
forks.reset_in_child(_start_pool)


async def in_thread(function: Callable[..., _Result], *args: Any) -> _Result:
    """Run it without blocking the event loop, asyncio's or trio's. It finishes even if the caller is cancelled."""
    # With the caller's context, so that a span in there is under the caller's.
    future = _pool.submit(contextvars.copy_context().run, function, *args)
    with anyio.CancelScope(shield=True):
        if _is_on_asyncio():
            await asyncio.shield(asyncio.wrap_future(future))
        else:
            await wait_for(future)
    return future.result()


async def wait_for(future: "Future[Any]", seconds: float | None = None) -> None:
    """Wait until the work is done, or for this long. It goes on either way."""
    await anyio.to_thread.run_sync(wait, [future], seconds, abandon_on_cancel=True)


def finish(coroutine: Coroutine[Any, Any, _Result]) -> _Result:
    """Run a coroutine to its end from blocking code, whether or not this thread has a running loop."""
    # Not on the pool, whose every thread may be waiting here.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, coroutine).result()


def in_parallel(function: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    """No thread outlives the call, since a serverless host would freeze it."""
    work = list(items)
    # Once the interpreter is exiting, as it is for a Pond that was never closed, no thread can start.
    if len(work) <= 1 or not threading.main_thread().is_alive():
        return list(map(function, work))
    with ThreadPoolExecutor(min(len(work), PARALLEL_REQUESTS)) as pool:
        return list(pool.map(function, work))


def together(*steps: Callable[[], object]) -> None:
    in_parallel(lambda step: step(), steps)


def _is_on_asyncio() -> bool:
    return anyio.get_cancelled_exc_class() is asyncio.CancelledError
