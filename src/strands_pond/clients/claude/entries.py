"""What one entry of a transcript says."""

import re
from collections.abc import Iterable

from ...log import Info, clock, codec
from ...model import Message, Part, Role, Usage
from ..shared.fields import Json, base64_file, count, obj, objects, text, tool_result

SOURCE = "claude-code"
METADATA_TYPE = "agent_metadata"
"""The type that a subagent's `.meta.json` has as an entry."""


_CLIENT_TEXT = re.compile(
    r"\s*(?:<(?:command-(?:name|message)|local-command-\w+|task-notification|bash-std\w+|ide_\w+|"
    r"user-prompt-submit-hook|session-start-hook)>|\[Request interrupted by user)"
)
_REMINDER_START, _REMINDER_END = "<system-reminder>", "</system-reminder>"


def to_message(entry: Json) -> Message | None:
    kind, body = entry.get("type"), obj(entry, "message")
    if kind == "attachment":
        # What the user types while the model is working is stored as an attachment.
        attachment = obj(entry, "attachment")
        if attachment.get("type") != "queued_command":
            return None
        kind, body = "user", {"content": attachment.get("prompt")}
    if kind not in ("user", "assistant") or not (parts := _parts(body, kind == "user")):
        return None

    model = text(body, "model")
    if (
        entry.get("isMeta")
        or entry.get("isCompactSummary")
        or entry.get("promptSource") == "system"
        or model == "<synthetic>"
    ):
        for part in parts:
            part.injected = part.type != "tool_result"
    is_result = any(part.type == "tool_result" for part in parts) and not Message("user", parts).text
    role: Role = "assistant" if kind == "assistant" else "tool" if is_result else "user"
    return Message(role, parts, clock.parse(entry.get("timestamp")), model or None, _usage(body))


def _parts(holder: Json, from_user: bool = False) -> list[Part]:
    content = text(holder, "content")
    blocks: list[Json] = [{"type": "text", "text": content}] if content else objects(holder, "content")
    parts = []
    for block in blocks:
        match block.get("type"):
            case "text":
                parts += _user_text(text(block, "text")) if from_user else [Part("text", text(block, "text"))]
            case "thinking" | "redacted_thinking":
                parts.append(Part("reasoning", text(block, "thinking")))
            case "tool_use" | "server_tool_use" | "mcp_tool_use":
                call_id, name = text(block, "id"), text(block, "name")
                parts.append(Part("tool_call", call_id=call_id, name=name, params=block.get("input")))
            case "tool_result":
                parts.append(tool_result(text(block, "tool_use_id"), _parts(block), block.get("is_error") is True))
            case "image" | "document":
                source = obj(block, "source")
                parts.append(base64_file(text(source, "media_type"), text(source, "data"), text(block, "title")))
            case _ if "tool_use_id" in block:
                output = Part("text", codec.to_json(block.get("content")))
                parts.append(tool_result(text(block, "tool_use_id"), [output], block.get("is_error") is True))
    return parts


def _user_text(said: str) -> list[Part]:
    """The user's words, apart from the client's that share a block with them."""
    if _CLIENT_TEXT.match(said):
        return [Part("text", said, injected=True)]
    if _REMINDER_END not in said:
        return [Part("text", said)]
    parts = []
    *closed, rest = said.split(_REMINDER_END)
    for piece in closed:
        before, start, reminder = piece.partition(_REMINDER_START)
        parts += [Part("text", before.strip()), Part("text", start + reminder + _REMINDER_END, injected=True)]
    return [part for part in [*parts, Part("text", rest.strip())] if part.text]


def _usage(body: Json) -> Usage | None:
    if not (usage := obj(body, "usage")):
        return None
    names = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    tokens_in, tokens_out, cache_read, cache_write = (count(usage, name) for name in names)
    return Usage(tokens_in, tokens_out, cache_read, cache_write, text(body, "id"))


def noted(info: Info, entries: Iterable[Json]) -> Info:
    """The session's info after more entries of its main stream."""
    cwd, title = info.cwd, info.title
    for entry in entries:
        cwd = cwd or text(entry, "cwd") or None
        if "customTitle" in entry:
            title = text(entry, "customTitle") or title
    return info.but(cwd=cwd, title=title, subagent=False, summary=None)
