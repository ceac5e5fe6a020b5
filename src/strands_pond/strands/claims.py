"""Claiming the answer to an interrupt before anything acts on it, so that a tool which was approved runs once."""

import secrets
from typing import Any

from strands import Agent
from strands.hooks import (
    AfterInvocationEvent,
    AfterMultiAgentInvocationEvent,
    BeforeInvocationEvent,
    BeforeMultiAgentInvocationEvent,
    HookOrder,
)
from strands.types.exceptions import SessionException

from ..adapter import raising
from ..clients.shared.fields import as_object, obj, text
from ..clients.strands import interrupts
from ..errors import ConflictError
from .cursor import Cursor
from .internals import append_message, interrupt_state
from .workers import off_the_loop


def answers_in(prompt: Any) -> dict[str, Any]:
    """The responses in a prompt, by their interrupts' ids."""
    blocks = (obj(as_object(block), "interruptResponse") for block in prompt) if isinstance(prompt, list) else ()
    return {text(answer, "interruptId"): answer.get("response") for answer in blocks if answer}


class Claims:
    """For one agent or team. If it is interrupted and has no interrupt open, a claimed run was cut short."""

    def __init__(self, runner: Any, cursor: Cursor) -> None:
        self._runner = runner
        self._cursor = cursor
        self._open: list[Any] = []
        """The interrupts that this invocation found open, and has not claimed."""
        self._answers: dict[str, Any] = {}
        self._has_claimed = False
        # Last, so that an answer which the application's own hooks refuse is not used up.
        last, first = HookOrder.SDK_LAST + 1, HookOrder.SDK_FIRST - 1
        runner.hooks.add_callback(BeforeInvocationEvent, self._before_agent, order=last)
        runner.hooks.add_callback(BeforeMultiAgentInvocationEvent, self._before_team, order=last)
        runner.hooks.add_callback([AfterInvocationEvent, AfterMultiAgentInvocationEvent], self._after, order=first)

    async def admit(self, prompt: Any) -> None:
        """Refuse an answer that comes second. Ahead of any other prompt, close the calls that were cut short."""
        state = interrupt_state(self._runner)
        self._note_open()
        self._answers = answers_in(prompt)
        if self._answers:
            await self._refuse_repeats(state.interrupts)
        elif state.activated and not self._open and isinstance(self._runner, Agent):
            pending, messages = state.pending_tool_execution, self._runner.messages
            state.deactivate()
            if results := messages and interrupts.closing(
                messages[-1], pending.completed_tool_results if pending else ()
            ):
                await append_message(self._runner, results)

    def withdraw(self) -> None:
        """Take back the answers that Strands has noted and that were never claimed, so that they can be given again."""
        for interrupt in self._open:
            interrupt.response = None
        self._open = []

    async def _refuse_repeats(self, known: dict[str, Any]) -> None:
        others = self._answers.keys() - {interrupt.id for interrupt in self._open}
        if len(others) < len(self._answers):
            # Beside a new answer, the earlier ones may be sent again as they were.
            others = {name for name in others if name not in known or known[name].response != self._answers[name]}
        if others and (others & known.keys() or others & await off_the_loop(self._claimed)):
            raise ConflictError(
                f"This interrupt in session {self._cursor.key.session_id!r} has been answered already, and nothing was "
                "run again. If that run was cut short, send a new prompt to carry on."
            )

    def _claimed(self) -> set[str]:
        with self._cursor.writer.store.read(self._cursor.key) as view:
            return set(interrupts.claimed_ids(view, self._cursor.stream) if view else ())

    async def _before_agent(self, event: BeforeInvocationEvent) -> None:
        if event.cancel:
            self.withdraw()
        else:
            await self._claim({item.id: item.response for item in self._open if item.response is not None})

    async def _before_team(self, _: BeforeMultiAgentInvocationEvent) -> None:
        # A team has not looked at the answers yet. It is about to refuse any that are not like this.
        known = interrupt_state(self._runner).interrupts
        if all(name in known and response is not None for name, response in self._answers.items()):
            await self._claim(self._answers)

    async def _claim(self, answers: dict[str, Any]) -> None:
        if answers:
            await off_the_loop(self._write, answers, secrets.token_hex(16))

    @raising(SessionException)
    def _write(self, answers: dict[str, Any], claim_id: str) -> None:
        self._cursor.write(lambda view: interrupts.claim(view, self._cursor.stream, answers, claim_id) if view else [])
        # Here, and not after the await, which a cancellation would skip.
        state = interrupt_state(self._runner)
        for name, response in answers.items():
            state.interrupts[name].response = response
        self._open, self._has_claimed = [], True

    def _after(self, event: Any) -> None:
        state = interrupt_state(self._runner)
        if self._has_claimed and state.activated and not self._has_stopped_to_ask(event):
            self._drop_open()
        self._has_claimed = False
        # A hook may answer now, and so start another pass.
        self._note_open()

    def _has_stopped_to_ask(self, event: Any) -> bool:
        if isinstance(event, AfterInvocationEvent):
            return event.result is not None and event.result.stop_reason == "interrupt"
        return bool(event.source.serialize_state()["status"] == "interrupted")

    def _drop_open(self) -> None:
        """Answering what is still open would run the claimed tools again."""
        state = interrupt_state(self._runner)
        state.interrupts = {name: item for name, item in state.interrupts.items() if item.response is not None}
        state.activate()

    def _note_open(self) -> None:
        state = interrupt_state(self._runner)
        self._open = [item for item in state.interrupts.values() if item.response is None] if state.activated else []
