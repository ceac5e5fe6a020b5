"""What each of pi's entries says."""

import re
from collections.abc import Iterator

from ...log import MAIN, Record, View, clock, stream_backwards
from ...model import Message, Part, Role, Usage
from ..shared.fields import Json, as_object, base64_file, count, items, kind_of, obj, object_in, text, tool_result

SOURCE = "pi-coding-agent"

NAMING = "session_info"
COMPACTION = "compaction"
SUMMARIES = (COMPACTION, "branch_summary")
EDIT = "context_edit"
UNSENT = "unsentContent"
"""Beside a message's content: thinking that was changed, and so no longer matches its signature."""

_BOOKKEEPING = (NAMING, EDIT, "model_change", "thinking_level_change", "label", "custom")
_SUPPLIED = re.compile(
    r'<file name="[^"\n]*">.*?</file>\n|<skill name="(?P<skill>[^"\n]+)" location="[^"\n]+">\n.*?\n</skill>(\n\n|\Z)',
    re.DOTALL,
)
"""What pi puts ahead of a prompt: a file that was named with `@`, or the text of a skill."""


def is_header(entry: Json) -> bool:
    """The second form is that of pi's agent library, whose sessions pi itself does not open."""
    return entry.get("type") == "session" or entry.get("kind") == "header"


def header_of(view: View) -> Json:
    first = view.get(MAIN, 0)
    return entry if first and is_header(entry := object_in(first)) else {}


def version_of(header: Json) -> int:
    return count(header, "version") or 1


def read_record(record: Record) -> Message | None:
    return read(object_in(record)) if isinstance(record.slot, int) else None


def read_in_session(view: View, record: Record) -> Message | None:
    """A summary's tokens are those of the model that was in use, which it does not name."""
    message = read_record(record)
    if message and message.usage and message.role == "user":
        earlier = map(object_in, stream_backwards(view, MAIN, record.position))
        message.model = next(filter(None, map(_model_in, earlier)), None)
    return message


def read(entry: Json) -> Message | None:
    kind = entry.get("type")
    if kind == "message":
        message = _message(obj(entry, "message"))
    elif kind == "custom_message":
        message = _injected(_blocks("user", entry))
    elif kind in SUMMARIES:
        message = Message("user", [Part("text", text(entry, "summary"), injected=True)], usage=_usage(entry))
    elif kind == "usage":
        message = Message("system", [], model=text(entry, "model") or None, usage=_usage(entry))
    elif kind in _BOOKKEEPING or is_header(entry):
        return None
    else:
        message = Message("system", [], unknown=[text(entry, "kind") or kind_of(entry)])
    message.created_at = clock.parse(entry.get("timestamp"))
    return message if message.parts or message.usage or message.unknown else None


def _message(given: Json) -> Message:
    match given.get("role"):
        case "user":
            message = _blocks("user", given)
            message.parts = [piece for part in message.parts for piece in _split(part)]
        case "assistant":
            message = _blocks("assistant", {"content": [*items(given, UNSENT), *items(given, "content")]})
            message.model = text(given, "responseModel") or text(given, "model") or None
        case "toolResult":
            message = _blocks("tool", given)
            message.parts = [tool_result(text(given, "toolCallId"), message.parts, given.get("isError") is True)]
        case "bashExecution":
            message = Message("user", [Part("text", _command_and_output(given), injected=True)])
        case "custom" | "hookMessage":
            message = _injected(_blocks("user", given))
        case "system":
            sections = [section for section in obj(given, "sections").values() if isinstance(section, str)]
            message = _injected(_blocks("system", {"content": [*items(given, "content"), *sections]}))
        case _:
            message = Message("system", [], unknown=[kind_of(given, "role")])
    message.usage = _usage(given)
    return message


def _blocks(role: Role, holder: Json) -> Message:
    message = Message(role, [])
    for block in items(holder, "content"):
        if part := Part("text", block) if isinstance(block, str) else _part(as_object(block)):
            message.parts.append(part)
        else:
            message.unknown.append(kind_of(as_object(block)))
    return message


def _part(block: Json) -> Part | None:
    match block.get("type"):
        case "text":
            return Part("text", text(block, "text"))
        case "thinking":
            return Part("reasoning", text(block, "thinking"))
        case "image":
            return base64_file(text(block, "mimeType"), text(block, "data"))
        case "toolCall":
            return Part("tool_call", call_id=text(block, "id"), name=text(block, "name"), params=block.get("arguments"))
    return None


def _split(part: Part) -> Iterator[Part]:
    """What pi supplied, and then what the user typed."""
    start, command = 0, ""
    while part.type == "text" and (supplied := _SUPPLIED.match(part.text, start)):
        yield Part("text", supplied[0], injected=True)
        start, command = supplied.end(), f"/skill:{supplied['skill']} " if supplied["skill"] else ""
    if not start:
        yield part
    elif typed := (command + part.text[start:]).strip():
        yield Part("text", typed)


def _injected(message: Message) -> Message:
    for part in message.parts:
        part.injected = True
    return message


def _command_and_output(run: Json) -> str:
    status = f"\n(exit status {code})" if (code := count(run, "exitCode")) else ""
    return f"$ {text(run, 'command')}\n{text(run, 'output')}{status}"


def _usage(holder: Json) -> Usage | None:
    """pi needs a count on every reply, so one of nothing stands for none."""
    tokens = [count(obj(holder, "usage"), name) for name in ("input", "output", "cacheRead", "cacheWrite")]
    return Usage(tokens[0], tokens[1], tokens[2], tokens[3]) if any(tokens) else None


def _model_in(entry: Json) -> str:
    message = obj(entry, "message")
    return text(entry, "modelId") or text(message, "responseModel") or text(message, "model")
