"""What surrounds each invocation of a stored agent or team: its lease, its claim, and its last tokens.

Hooks would not do. Strands may store a message before the first of them, and skips the last when another raises.
"""

import asyncio
import logging
import threading
import weakref
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from strands.agent import Agent, AgentResult
from strands.hooks import (
    AfterInvocationEvent,
    AfterMultiAgentInvocationEvent,
    BeforeInvocationEvent,
    BeforeMultiAgentInvocationEvent,
    HookOrder,
)
from strands.multiagent.base import MultiAgentResult
from strands.types.exceptions import SessionException

from ..adapter import raising
from ..clients.shared.fields import Json
from ..clients.strands import agent as layout
from ..errors import BusyError, PondError, UnsupportedError
from ..log import Key
from ..operations.writer import Writer
from .claims import Claims, answers_in
from .cursor import Cursor
from .internals import Call, cancellations, require_invocations, surround
from .lease import Lease
from .meter import Meter
from .workers import off_the_loop

logger = logging.getLogger(__name__)


@dataclass(eq=False)
class _Running:
    owner: "Invocations"
    events: Callable[[], object]
    """A weak reference to what its caller iterates."""
    task: "asyncio.Task[Any] | None" = None
    earlier_cancellations: int = 0

    @property
    def is_given_up(self) -> bool:
        return self.events() is None or cancellations(self.task) > self.earlier_cancellations


_running: set[_Running] = set()


def take_over(writer: Writer, key: Key, stream: str) -> None:
    """Call this before loading an agent or a team. A turn of it that was cancelled here saves what it has, and stops.

    Such a turn unwinds only when its event loop gets to it, and its last writes would come after the load.
    """
    for running in _running.copy():
        cursor = running.owner.cursor
        is_same = (cursor.key, cursor.stream) == (key, stream)
        if is_same and running.is_given_up and cursor.writer.store.identity == writer.store.identity:
            running.owner.step_aside()


def attach(agent: Any, cursor: Cursor, meter: Meter, lease: float | None, save: Callable[[], None]) -> None:
    if isinstance(agent, Agent):
        require_invocations(agent)
        meter.watch(agent)
        Invocations(agent, cursor, meter, lease, save)
    elif lease:
        raise UnsupportedError(f"A {type(agent).__name__} has no invocations to hold a lease for. Leave out `lease`.")


class Invocations:
    def __init__(
        self, runner: Any, cursor: Cursor, meter: Meter, lease: float | None, save: Callable[[], None]
    ) -> None:
        self.cursor = cursor
        self._meter = meter
        self._save = save
        self._lease = Lease(cursor, lease) if lease else None
        self._claims = Claims(runner, cursor)
        self._turn = threading.Lock()
        starts = [BeforeInvocationEvent, BeforeMultiAgentInvocationEvent]
        ends = [AfterInvocationEvent, AfterMultiAgentInvocationEvent]
        runner.hooks.add_callback(starts, lambda e: meter.join(e.invocation_context), order=HookOrder.SDK_FIRST - 1)
        # Ahead of the last save, which then takes them along.
        runner.hooks.add_callback(ends, lambda _: self._note(meter.rest()), order=HookOrder.SDK_FIRST - 1)
        surround(runner, self._start)

    def step_aside(self) -> None:
        with suppress(PondError):
            self._save()
        self.cursor.pause()
        if self._lease:
            self._lease.release()

    @raising(SessionException)
    def _step_back_in(self) -> None:
        """The turn has outlived its cancellation, so it has to store its work, or fail."""
        self.cursor.carry_on()
        self.cursor.flush()
        if self._lease:
            self._lease.take()

    def _start(self, call: Call) -> AsyncGenerator[Any, None]:
        running = _Running(self, lambda: None)
        events = self._run(call, running)
        running.events = weakref.ref(events)
        return events

    async def _run(self, call: Call, running: _Running) -> AsyncGenerator[Any, None]:
        is_first = self._turn.acquire(blocking=False)
        try:
            await self._begin(call, running, is_first)
            async with aclosing(call.start()) as events:
                async for event in events:
                    if self.cursor.is_paused:
                        await off_the_loop(self._step_back_in)
                    # A caller that has the result may never ask for more.
                    if is_first and "result" in event and isinstance(event["result"], AgentResult | MultiAgentResult):
                        is_first = False
                        await self._end(running)
                    yield event
        finally:
            if is_first:
                await self._end(running)

    @raising(SessionException)
    async def _begin(self, call: Call, running: _Running, is_first: bool) -> None:
        if not is_first:
            # Otherwise it is for Strands to refuse the call, or to let it wait for the one that it repeats.
            if (self._lease or answers_in(call.prompt)) and not call.is_idempotent:
                raise BusyError.of(self.cursor.key.session_id, self.cursor.stream)
            return
        running.task = asyncio.current_task()
        running.earlier_cancellations = cancellations(running.task)
        _running.add(running)
        if self._lease:
            await off_the_loop(self._lease.take)
        await self._claims.admit(call.prompt)

    async def _end(self, running: _Running) -> None:
        try:
            self._claims.withdraw()
            self._note(self._meter.leave())
            if self._lease or self.cursor.has_riders:
                await off_the_loop(self._write_the_last)
        finally:
            _running.discard(running)
            self.cursor.carry_on()
            self._turn.release()

    def _write_the_last(self) -> None:
        try:
            self.cursor.flush_riders()
        except PondError as error:
            logger.warning("Some tokens of session %r are not stored yet: %s", self.cursor.key.session_id, error)
        finally:
            if self._lease:
                self._lease.release()

    def _note(self, tokens: list[Json]) -> None:
        if tokens:
            self.cursor.add_rider(partial(layout.with_tokens, self.cursor.stream, tokens))
