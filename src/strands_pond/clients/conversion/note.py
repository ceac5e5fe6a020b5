"""The note that tells a model where its history came from, and finding it again in any client's records."""

import re
from collections import Counter

from msgspec.structs import replace

from ...model import Message, Part

MAX_TOKENS = 170

# Claude Code hides text in this tag from its user, and other models know it as not being the user's words.
_START, _END = "<system-reminder>strands-pond moved this conversation here from ", "</system-reminder>"
_NOTE = re.compile(f"({_START}[^<]{{,600}}{_END})")
_LOSSES = {
    "turn": "turns after the first request",
    "shortened_output": "parts of tool output",
    "shortened_text": "parts of long text",
    "file": "files",
    "reasoning": "reasoning blocks",
    "injected": "client instructions",
}


def write(client_name: str, omitted: Counter[str]) -> Part:
    # Other kinds are named by whoever wrote the file, so their names are not put to a model.
    losses = Counter[str]()
    for kind, count in omitted.items():
        losses[_LOSSES.get(kind, "other items")] += count
    left_out = ", ".join(f"{what} ({count})" for what, count in losses.items()) or "nothing"
    text = f"{client_name or 'another client'}. The tools used so far may not exist here. Left out: {left_out}."
    return Part("text", f"{_START}{text}{_END}", injected=True)


def is_note(part: Part) -> bool:
    return part.type == "text" and _NOTE.fullmatch(part.text.strip()) is not None


def mark(message: Message) -> None:
    """Make the note a part of its own that is injected. A client may have joined it to the user's words."""
    if message.role == "user" and any(_START in part.text for part in message.parts):
        message.parts = [piece for part in message.parts for piece in _split(part)]


def _split(part: Part) -> list[Part]:
    if part.type != "text" or _START not in part.text:
        return [part]
    pieces = [replace(part, text=text.strip()) for text in _NOTE.split(part.text) if text.strip()]
    return [replace(piece, injected=piece.injected or is_note(piece)) for piece in pieces]
