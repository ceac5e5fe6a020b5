"""The canonical model: what any client's records mean. It is derived from them, and is never the only copy."""

import base64
import math
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any, ClassVar, Literal

from msgspec import Struct

Role = Literal["system", "user", "assistant", "tool"]
PartType = Literal["text", "reasoning", "file", "tool_call", "tool_result"]

_SURROGATE = re.compile("[\ud800-\udfff]")


class Result:
    """A web framework can return one as it is. `dict(result)` is its JSON form, with bytes in base64."""

    __slots__ = ()
    __struct_fields__: ClassVar[tuple[str, ...]]

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return ((name, portable(getattr(self, name))) for name in self._json_fields())

    @classmethod
    def _json_fields(cls) -> Iterator[str]:
        return (name for name in (*cls.__struct_fields__, *cls._derived()) if name != "origin")

    @classmethod
    def _derived(cls) -> tuple[str, ...]:
        """The properties that its JSON form has too."""
        return ()

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> Any:
        from pydantic_core import core_schema

        fields = {name: core_schema.typed_dict_field(core_schema.any_schema()) for name in cls._json_fields()}
        return core_schema.json_or_python_schema(
            json_schema=core_schema.typed_dict_schema(fields),
            python_schema=core_schema.is_instance_schema(cls),
            serialization=core_schema.plain_serializer_function_ser_schema(dict),
        )


class Part(Result, Struct, omit_defaults=True, repr_omit_defaults=True):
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


class Usage(Result, Struct):
    """The tokens of one model response. Those read from the cache are not in `input_tokens`."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    response_id: str = ""
    """Set where several messages report the same response, so that it is counted once."""
    others: "dict[str, Usage]" = {}
    """The tokens of other models that the response consulted, by model. They are not in the counts above."""


class Message(Result, Struct):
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
    rewound: bool = False
    """Taken back by `rewind`."""
    annotations: dict[str, Any] = {}
    """What `annotate` has noted on it."""
    subagent: bool = False
    """Part of a subagent's work inside this session. Its `stream` says which."""

    @classmethod
    def _derived(cls) -> tuple[str, ...]:
        return ("text",)

    @property
    def text(self) -> str:
        """What was said: no reasoning, tool traffic or injected text."""
        return "\n".join([part.text for part in self.parts if part.type == "text" and not part.injected])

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


class Interrupt(Result, Struct, frozen=True):
    """A question that an agent has stopped to ask, such as for an approval."""

    id: str
    name: str
    reason: Any
    stream: str
    """The id of the agent or team that takes the answer."""


class Session(Result, Struct, frozen=True):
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
    interrupts: list[Interrupt] = []
    """What it is waiting for."""


class Project(Result, Struct, frozen=True):
    name: str
    cwd: str | None
    """The folder that it is named for, if it is."""
    sessions: int
    """How many it has, less subagents."""
    updated_at: datetime


class Hit(Result, Struct, frozen=True):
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
    by_title: bool = False
    """Whether it is the session's title that matched. The snippet is then of that, and the message is the first."""

    @property
    def label(self) -> str:
        """Whose words the snippet has, for a list of hits."""
        return "title" if self.by_title else self.role


def well_formed(text: str) -> str:
    """The text with each lone surrogate replaced, for a reader that takes only valid Unicode."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def portable(value: Any) -> Any:
    """A decoded value as any JSON reader takes it: valid Unicode, finite numbers, string keys, bytes in base64."""
    if isinstance(value, Result):
        return dict(value)
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, dict):
        return {well_formed(str(key)): portable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [portable(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return well_formed(value) if isinstance(value, str) else value


def leaves(value: Any) -> Iterator[str]:
    """The strings and numbers in some JSON, less its keys."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    elif isinstance(value, str | int | float):
        yield str(value)
