"""What the messages of opencode 2 say. Each has a `type`, and holds its own content."""

from collections.abc import Iterator

from ...log import clock
from ...model import Message, Part
from ..shared.fields import Json, as_object, base64_file, items, kind_of, obj, objects, text, tool_result, url_file
from ..shared.turns import as_said
from .common import has_failed, is_instruction, usage_of, with_results_last

_BOOKKEEPING = ("idle", "agent-switched", "model-switched", "location-switched")
_HEADINGS = {"text/plain": "Attached file", "application/x-directory": "Attached directory"}
"""The attachments that a model is given as text."""


def read(stored: Json) -> Message | None:
    message = Message("user", [], clock.parse(obj(stored, "time").get("created")))
    match stored.get("type"):
        case "user":
            message.parts = [_injected(text(skill, "text")) for skill in objects(stored, "skills")]
            message.parts += [Part("text", text(stored, "text")), *map(_attachment, objects(stored, "files"))]
        case "assistant":
            message.role = "assistant"
            for item in map(as_object, items(stored, "content")):
                message.parts += _content(item, message.unknown)
        case "shell":
            # The user typed it. It is shown as opencode 1 keeps it: as a call.
            message.role, message.parts = "assistant", list(_shell(stored))
        case "compaction":
            message.role, message.parts = "assistant", [_injected(text(stored, "summary"))]
        case "synthetic" | "skill":
            message.parts = [_injected(text(stored, "text"))]
        case "system":
            message.role, message.parts = "system", [_injected(text(stored, "text"))]
        case kind if kind in _BOOKKEEPING:
            return None
        case _:
            message.role, message.unknown = "system", [kind_of(stored)]
    message.parts = [part for part in message.parts if part.type != "text" or part.text]
    message.model = text(obj(stored, "model"), "id") or None
    message.usage = usage_of(tokens) if (tokens := obj(stored, "tokens")) else None
    return message if message.parts or message.usage or message.unknown else None


def context(messages: list[Json]) -> Iterator[tuple[int, Message]]:
    """The last summary, the messages that it was to leave as they are, and those that follow, each with its number."""
    start = 0
    if summaries := [number for number, stored in enumerate(messages) if _is_summary(stored)]:
        last = summaries[-1]
        keep = text(obj(messages[last], "metadata"), "keepID")
        start = next((number for number in range(last) if keep and messages[number].get("id") == keep), last)
        yield last, _summary(messages[last])
    for number in range(start, len(messages)):
        if message := _sent(messages[number]):
            yield number, message


def _injected(words: str) -> Part:
    return Part("text", words, injected=True)


def _attachment(file: Json) -> Part:
    return base64_file(text(file, "mime"), text(file, "data"), text(file, "name") or text(obj(file, "source"), "uri"))


def _content(item: Json, unknown: list[str]) -> list[Part]:
    """A piece of a reply, or of a tool's result."""
    match item.get("type"):
        case "text" | "reasoning" as kind:
            return [Part(kind, text(item, "text"))]
        case "file":
            return [url_file(text(item, "uri"), text(item, "name"), text(item, "mime"))]
        case "tool":
            return list(_tool(item, unknown))
    unknown.append(kind_of(item))
    return []


def _tool(item: Json, unknown: list[str]) -> Iterator[Part]:
    state, call_id = obj(item, "state"), text(item, "id")
    yield Part("tool_call", call_id=call_id, name=text(item, "name"), params=state.get("input"))
    content = [part for piece in items(state, "content") for part in _content(as_object(piece), unknown)]
    if state.get("status") == "completed":
        yield tool_result(call_id, content, has_failed(obj(state, "metadata")))
    elif state.get("status") == "error":
        yield tool_result(call_id, [Part("text", text(obj(state, "error"), "message")), *content], True)


def _shell(stored: Json) -> Iterator[Part]:
    call_id, status = text(stored, "shellID"), stored.get("status")
    yield Part("tool_call", call_id=call_id, name="shell", params={"command": text(stored, "command")})
    if status != "running":
        output = Part("text", text(obj(stored, "output"), "output"))
        yield tool_result(call_id, [output], status != "exited" or has_failed(stored))


def _is_summary(stored: Json) -> bool:
    """A provider's own compaction has no text, and means nothing to another model. The history stands in for it."""
    return stored.get("type") == "compaction" and stored.get("status") == "completed" and bool(text(stored, "summary"))


def _summary(stored: Json) -> Message:
    # A summary that came from opencode 1 has the messages that it kept as text.
    recent = text(obj(stored, "metadata"), "recent") or text(stored, "recent")
    parts = [Part("text", words) for words in (text(stored, "summary"), recent) if words]
    return Message("user", parts, clock.parse(obj(stored, "time").get("created")))


def _sent(stored: Json) -> Message | None:
    kind = stored.get("type")
    # A command that ran in the background is reported by a synthetic message.
    is_reported = kind == "shell" and obj(stored, "metadata").get("background") is True
    if kind == "compaction" or is_reported or not (message := read(stored)):
        return None
    if kind in ("user", "skill") or (kind == "synthetic" and not is_instruction(text(stored, "text"))):
        message.parts = list(map(_read_aloud, message.parts))
        return as_said(message)
    return with_results_last(message)


def _read_aloud(part: Part) -> Part:
    if not (heading := _HEADINGS.get(part.media_type)):
        return part
    return Part("text", f"{heading}: {part.name}\n\n{(part.data or b'').decode(errors='replace')}")
