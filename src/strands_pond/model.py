"""The canonical model: what any client's records mean. It is derived from them, and is never the only copy."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

Role = Literal["system", "user", "assistant", "tool"]
PartType = Literal["text", "reasoning", "file", "tool_call", "tool_result"]


class Part(Struct, omit_defaults=True, repr_omit_defaults=True):
    """One piece of a message. Which fields are set depends on its type."""

    type: PartType
    text: str = ""
    injected: bool = False
    """Put there by the client (instructions, reminders), rather than said by the user or the model."""
    call_id: str = ""
    name: str = ""
    """A tool's name, or a file's."""
    params: Any = None
    is_failure: bool = False
    files: "list[Part]" = []  # quoted whole, since Python 3.10 does not resolve a name quoted inside list[...]
    """Images and documents in a tool's result."""
    media_type: str = ""
    data: bytes | None = None
    origin: str = ""
    """While a session is being converted, the id of the message that this came from."""

    @property
    def provenance(self) -> str:
        return "injected" if self.injected else "conversational"

    @property
    def variant_data(self) -> dict[str, Any]:
        """The fields of its type, under pond's names. A file's bytes are left out."""
        match self.type:
            case "tool_call":
                return {"call_id": self.call_id, "name": self.name, "params": self.params, "provider_executed": False}
            case "tool_result":
                return {"call_id": self.call_id, "is_failure": self.is_failure, "result": self.text}
            case "file":
                return {"media_type": self.media_type, "file_name": self.name or None}
        return {"text": self.text}


class Usage(Struct):
    """The tokens of one model response. Those read from the cache are not in `input_tokens`."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    response_id: str = ""
    """Set where several messages report the same response, so that it is counted once."""
    others: "dict[str, Usage]" = {}
    """The tokens of other models that the response consulted, by model. They are not in the counts above."""


class Message(Struct):
    role: Role
    parts: list[Part]
    created_at: datetime | None = None
    model: str | None = None
    usage: Usage | None = None
    id: str = ""
    stream: str = ""
    inherited: bool = False
    """Copied from the session that this one was converted, branched or forked from."""
    unknown: list[str] = []
    """The kinds of record or block here that this version does not understand. The store has them even so."""

    @property
    def text(self) -> str:
        """What was said: no reasoning, tool traffic or injected text."""
        return "\n".join(part.text for part in self.parts if part.type == "text" and not part.injected)

    @property
    def tool_text(self) -> str:
        """The message's tool calls and results, as text."""
        return "\n".join(
            part.text if part.type == "tool_result" else " ".join([part.name, *leaves(part.params)])
            for part in self.parts
            if part.type in ("tool_call", "tool_result")
        )

    @property
    def injected(self) -> bool:
        """Whether the whole message is the client's own doing."""
        return self.role == "system" or (bool(self.parts) and all(part.injected for part in self.parts))

    @property
    def is_said(self) -> bool:
        """Whether it is part of the conversation, as the user would have it."""
        return bool(self.parts) and not self.injected


class Session(Struct, frozen=True):
    id: str
    project: str
    source: str
    title: str | None
    metadata: dict[str, Any]
    cwd: str | None
    parent: str | None
    parent_project: str | None
    created_at: datetime
    updated_at: datetime
    subagent: bool = False
    silent: bool = False
    """Whether a coding client began it, and nothing was said. Such sessions are listed last."""


class Hit(Struct, frozen=True):
    session_id: str
    project: str
    source: str
    title: str | None
    message_id: str
    role: Role
    text: str
    score: float
    created_at: datetime
    snippet: str
    highlights: list[tuple[int, int]]
    """Where the query's words are in `snippet`."""


def leaves(value: Any) -> Iterator[str]:
    """The strings and numbers in some JSON, less its keys."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    elif isinstance(value, str | int | float):
        yield str(value)
