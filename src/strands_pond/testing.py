"""A Strands model that follows a script, for the demo, the examples, and tests of your own."""

import json
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from copy import deepcopy
from typing import Any, NamedTuple

from strands.models import Model
from strands.types.content import Messages

from .errors import UnsupportedError

REDACTED = "[redacted]"


class Call(NamedTuple):
    """A step in which the model calls a tool."""

    name: str
    input: dict[str, Any]


class Redact(NamedTuple):
    """A step in which a guardrail redacts the prompt, and the model says `reply`."""

    reply: str = "Blocked."


Step = str | Call | Redact


class ScriptedModel(Model):
    """Answers with each step in turn, then with "ok". A step may be a function of the messages that it is sent."""

    def __init__(self, *steps: Step | Callable[[Messages], Step], record: bool = True) -> None:
        self._steps = iter(steps)
        self._record = record
        self.requests: list[Messages] = []

    def update_config(self, **model_config: Any) -> None:
        raise UnsupportedError("A scripted model has no settings.")

    def get_config(self) -> dict[str, Any]:
        return {"model_id": "scripted", "context_window_limit": 1_000_000}

    def structured_output(self, *args: Any, **kwargs: Any) -> AsyncGenerator[Any, None]:
        raise UnsupportedError("A scripted model has no structured output.")

    async def stream(self, messages: Messages, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        if self._record:
            self.requests.append(deepcopy(messages))
        step = next(self._steps, "ok")
        step = step(messages) if callable(step) else step
        yield {"messageStart": {"role": "assistant"}}
        if isinstance(step, Call):
            call = {"name": step.name, "toolUseId": f"call_{uuid.uuid4().hex[:12]}"}
            yield {"contentBlockStart": {"start": {"toolUse": call}}}
            yield {"contentBlockDelta": {"delta": {"toolUse": {"input": json.dumps(step.input)}}}}
        else:
            if isinstance(step, Redact):
                yield {"redactContent": {"redactUserContentMessage": REDACTED}}
            yield {"contentBlockDelta": {"delta": {"text": step.reply if isinstance(step, Redact) else step}}}
        yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "tool_use" if isinstance(step, Call) else "end_turn"}}
        yield {
            "metadata": {
                "usage": {"inputTokens": 10, "outputTokens": 5, "totalTokens": 15},
                "metrics": {"latencyMs": 0},
            }
        }
