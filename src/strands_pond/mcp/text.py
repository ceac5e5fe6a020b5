"""Text for a model: short, and within what every client passes on uncut."""

import json
import re
from bisect import bisect_right
from collections.abc import Iterable
from datetime import datetime
from itertools import accumulate

from ..model import Message, Part, portable, well_formed

LIMIT = 12_000
"""No answer's `size` is over this. It is the smallest of the limits: that of Codex, with some models."""
ROOM = LIMIT - 2000
"""What is left for the content, after the seal, a heading and the way to read on."""

_LINE_SIZE = 8
"""Clients also cut at 2,000 lines."""
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")


def size(text: str) -> int:
    """Its bytes as a client may have to write them, in JSON."""
    return len(json.dumps(plain(text), ensure_ascii=False).encode()) + _LINE_SIZE * text.count("\n")


def plain(text: str) -> str:
    """Of the same length, so that offsets still hold."""
    return _CONTROLS.sub(" ", well_formed(text))


def start_of(text: str, room: int) -> str:
    """As much as fits."""
    text = plain(text[:room])
    if size(text) <= room:
        return text
    return text[: bisect_right(range(1, len(text)), room, key=lambda length: size(text[:length]))]


def clipped(text: str, room: int) -> str:
    return start if len(start := start_of(text, room)) == len(text) else f"{start}…"


def one_line(text: str, length: int) -> str:
    words = " ".join(plain(text[: 4 * length]).split())
    return words if len(words) <= length and len(text) <= 4 * length else f"{words[: length - 1]}…"


def how_many_fit(blocks: Iterable[str], room: int = ROOM) -> int:
    """One always does."""
    return max(bisect_right(list(accumulate(size(f"{block}\n") for block in blocks)), room), 1)


def when(moment: datetime | None) -> str:
    return moment.isoformat(" ", "minutes")[:16] if moment else ""


def call(tool: str, **arguments: str | int) -> str:
    """A call for the model to make next."""
    given = (f"{name}={as_json(value)}" for name, value in arguments.items() if value != "")
    return f"{tool}({', '.join(given)})"


def as_json(value: object) -> str:
    return json.dumps(portable(value), ensure_ascii=False, separators=(",", ":"), default=str)


def content_of(message: Message) -> str:
    """What was said, then the tool traffic. Reasoning and injected text are left out."""
    others = (_described(part) for part in message.parts if part.type not in ("text", "reasoning"))
    return "\n".join(filter(None, [message.text, *others]))


def _described(part: Part) -> str:
    if part.type == "tool_call":
        return f"[call {part.name}] {part.params if isinstance(part.params, str) else as_json(part.params)}"
    if part.type == "tool_result":
        return " ".join(["[failed]" if part.is_failure else "[result]", part.text, *map(_described, part.files)])
    return f"[file {' '.join(filter(None, (part.name, part.media_type)))}]"
