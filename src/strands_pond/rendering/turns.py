"""Messages as a reader takes them: in turns, with each result beside its call and each subagent's work in one place."""

from collections import deque
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import groupby
from typing import ClassVar, NamedTuple
from urllib.parse import quote

from msgspec import Struct

from ..model import Message, Part

_BATCH = 200


class Step(Struct):
    """One part of a message."""

    kind: ClassVar = "part"
    message: Message
    index: int
    part: Part
    anchor: str
    """The message's anchor, if this is its first step."""
    result: "Step | None" = None


class Turn(Struct):
    """What one speaker did before another spoke."""

    role: str
    opening: Message
    steps: "list[Step | Subagent]"


class Subagent(Struct):
    kind: ClassVar = "subagent"
    stream: str
    messages: list[Message]
    turns: list[Turn]

    @property
    def task(self) -> str:
        return next((message.text for message in self.messages if message.role == "user"), "")


class Work(NamedTuple):
    """What a subagent did in a session of its own."""

    started: datetime
    messages: list[Message]


def among(messages: Iterable[Message], work: list[Work]) -> Iterator[Message]:
    """Puts each subagent's work, which is in order of starting, where it began."""
    waiting = deque(work)
    for number, message in enumerate(messages):
        while number and waiting and message.created_at and waiting[0].started < message.created_at:
            yield from waiting.popleft().messages
        yield message
    yield from (message for each in waiting for message in each.messages)


def anchor_of(message_id: str) -> str:
    return "m-" + quote(message_id, safe=":/", errors="surrogatepass")


def can_part(earlier: Message, later: Message) -> bool:
    """Whether a page can end between these two, and leave no call without its result."""
    is_waiting = any(part.type == "tool_call" for part in earlier.parts[-1:])
    return not (is_waiting or any(part.type == "tool_result" for part in later.parts[:1]))


def turns_of(messages: Iterable[Message]) -> Iterator[Turn]:
    """It holds a batch of messages at a time, however long the session is."""
    batch: list[Message] = []
    for message in messages:
        if len(batch) >= _BATCH and not message.subagent and can_part(batch[-1], message):
            yield from _grouped(batch, in_subagent=False)
            batch = []
        batch.append(message)
    yield from _grouped(batch, in_subagent=False)


def _grouped(messages: list[Message], in_subagent: bool) -> list[Turn]:
    turns: list[Turn] = []
    calls: dict[tuple[str, str], Step] = {}
    for (stream, is_subagent), run in groupby(messages, lambda message: (message.stream, message.subagent)):
        if is_subagent and not in_subagent:
            work = list(run)
            if not turns or turns[-1].role == "user":
                turns.append(Turn("assistant", Message("assistant", []), []))
            turns[-1].steps.append(Subagent(stream, work, _grouped(work, in_subagent=True)))
            continue
        for step in (step for message in run for step in _steps(message)):
            part = step.part
            if part.type == "tool_result" and (call := calls.pop((stream, part.call_id), None)):
                call.result = step
                continue
            if part.type == "tool_call":
                calls[stream, part.call_id] = step
            role = "user" if step.message.role == "user" and part.type != "tool_result" else "assistant"
            if not turns or not _continues(turns[-1], role, step.message):
                turns.append(Turn(role, step.message, []))
            turns[-1].steps.append(step)
    return turns


def _continues(turn: Turn, role: str, message: Message) -> bool:
    if role == "user":
        return turn.role == role and turn.opening is message
    return turn.role == role and turn.opening.stream == message.stream


def _steps(message: Message) -> Iterator[Step]:
    anchor = anchor_of(message.id)
    for index, part in enumerate(message.parts):
        if not part.injected and (part.type not in ("text", "reasoning") or part.text.strip()):
            yield Step(message, index, part, anchor)
            anchor = ""
