"""What one entry of a transcript says."""

from ...log import clock
from ...model import Message, Part, Role, Usage
from ..shared.fields import Json, count, obj, objects, text
from . import kinds
from .attachments import attached_parts
from .blocks import parts_of
from .markup import user_parts
from .redaction import UNSENT

SOURCE = "claude-code"

_SYNTHETIC = "<synthetic>"
"""The model of a reply that Claude Code made up, such as an error message."""
_SIDE_CALLS = "model-calls"
"""The agent under which Claude logs the requests that it makes for itself, such as to compact."""


def to_message(entry: Json) -> Message | None:
    """The entry's message, or None if it is bookkeeping."""
    kind = kinds.name_of(entry.get("type"))
    if kind in kinds.BOOKKEEPING_ENTRIES:
        return None
    body = obj(entry, "message")
    if entry.get("agentId") == _SIDE_CALLS:
        message = _side_call(entry)
    elif kind == "assistant":
        message = _reply(body)
    elif kind == "user":
        message = _prompt(body.get("content"), entry)
    elif kind == "attachment":
        message = _attachment(obj(entry, "attachment"))
    elif kind == "system":
        subtype = text(entry, "subtype")
        return Message("system", [], unknown=[subtype]) if subtype and subtype not in kinds.NOTICES else None
    else:
        return Message("system", [], unknown=[kind])
    if "content" not in body and kind in ("user", "assistant"):
        message.unknown.append(kind)
    message.created_at = clock.parse(entry.get("timestamp"))
    return message if message.parts or message.unknown or message.usage else None


def response_id(entry: Json) -> str:
    """The id of the response that the entry is part of, if a model wrote it."""
    body = obj(entry, "message")
    return text(body, "id") if entry.get("type") == "assistant" and body.get("model") != _SYNTHETIC else ""


def is_prompt(entry: Json) -> bool:
    message = to_message(entry) if entry.get("type") == "user" else None
    return bool(message and message.role == "user" and message.is_said)


def _reply(body: Json) -> Message:
    unknown: list[str] = []
    parts = parts_of(body[UNSENT], unknown) if UNSENT in body else []
    parts += parts_of(body.get("content"), unknown)
    model = text(body, "model")
    if model == _SYNTHETIC:
        return Message("assistant", _injected(parts), unknown=unknown)
    usage = _usage(obj(body, "usage"), text(body, "id"))
    return Message("assistant", parts, model=model or None, usage=usage, unknown=unknown)


def _prompt(content: object, holder: Json) -> Message:
    unknown: list[str] = []
    parts, has_result = [], False
    for part in parts_of(content, unknown):
        parts += user_parts(part.text) if part.type == "text" else [part]
        has_result |= part.type == "tool_result"
    if holder.get("isMeta") or holder.get("isCompactSummary") or holder.get("promptSource") == "system":
        _injected(parts)
    role: Role = "tool" if has_result and not Message("user", parts).text else "user"
    return Message(role, parts, unknown=unknown)


def _attachment(attachment: Json) -> Message:
    if attachment.get("type") == "queued_command":
        # What the user types while the model is working.
        return _prompt(attachment.get("prompt"), attachment)
    unknown: list[str] = []
    parts = _injected(attached_parts(attachment, unknown))
    return Message("user" if parts else "system", parts, unknown=unknown)


def _side_call(entry: Json) -> Message:
    """Only its tokens matter. The text is Claude's own instructions, and the answer is in the main transcript."""
    return Message("system", [], usage=_usage(obj(obj(obj(entry, "attachment"), "came"), "usage"), ""))


def _injected(parts: list[Part]) -> list[Part]:
    for part in parts:
        part.injected = part.type != "tool_result"
    return parts


def _usage(reported: Json, response: str) -> Usage | None:
    if not reported:
        return None
    usage = _add(Usage(response_id=response), reported)
    # The totals leave out the steps in which an advisor was consulted, or the API compacted the conversation.
    for step in objects(reported, "iterations") if "iterations" in reported else ():
        if step.get("type") == "advisor_message":
            _add(usage.others.setdefault(text(step, "model") or "advisor", Usage()), step)
        elif step.get("type") == "compaction":
            _add(usage, step)
    return usage


def _add(usage: Usage, step: Json) -> Usage:
    usage.input_tokens += count(step, "input_tokens")
    usage.output_tokens += count(step, "output_tokens")
    usage.cache_read_tokens += count(step, "cache_read_input_tokens")
    usage.cache_write_tokens += count(step, "cache_creation_input_tokens")
    return usage
