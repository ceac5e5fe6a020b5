"""A Strands message to the canonical model, and back."""

import mimetypes
import re
from typing import Any

from ...log import codec
from ...model import Message, Part, Role, Usage
from ..shared.fields import IMAGE_TYPES, Json, as_object, count, obj, objects, text, tool_result

_MEDIA = ("image", "document", "video", "audio")
_NOT_IN_A_DOCUMENT_NAME = re.compile(r"[^A-Za-z0-9()\[\]-]+")
# The built-in table, so that a machine's own settings change nothing.
_TYPES = {**mimetypes.MimeTypes().types_map[True], ".md": "text/markdown"}


def to_message(message: Json) -> Message:
    parts = _parts(message)
    is_result = bool(parts) and all(part.type == "tool_result" for part in parts)
    role: Role = "assistant" if message.get("role") == "assistant" else "tool" if is_result else "user"
    metadata = obj(message, "metadata")
    usage = obj(metadata, "usage")
    names = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheWriteInputTokens")
    tokens_in, tokens_out, cache_read, cache_write = (count(usage, name) for name in names)
    return Message(role, parts, usage=Usage(tokens_in, tokens_out, cache_read, cache_write) if usage else None)


def from_turn(turn: Message, tracking_id: str) -> Json:
    content = [_block(part, f"{tracking_id[:8]}-{index}") for index, part in enumerate(turn.parts)]
    return {"role": turn.role, "content": content, "tracking_id": tracking_id}


def extends(message: Any, earlier: Any) -> bool:
    """Whether this is the earlier message again with more blocks, as a continuation adds it."""
    return bool(
        message is not earlier
        and message.get("tracking_id")
        and (message["tracking_id"], message["role"]) == (earlier.get("tracking_id"), earlier["role"])
        and len(message["content"]) > len(earlier["content"])
    )


def has_placeholder(holder: Json) -> bool:
    """Whether a context manager has replaced any of this message or block."""
    blocks = objects(obj(holder, "toolResult") or holder, "content")
    return "offloaded" in holder or any(map(has_placeholder, blocks))


def uncut(message: Json, earlier_blocks: list[Any]) -> Json:
    """The message with each of a context manager's placeholders taken back to the block that was there."""
    content = [
        earlier_blocks[index] if index < len(earlier_blocks) and has_placeholder(as_object(block)) else block
        for index, block in enumerate(message["content"])
    ]
    return {**message, "content": content}


def _parts(holder: Json) -> list[Part]:
    return [part for block in objects(holder, "content") if (part := _part(block))]


def _part(block: Json) -> Part | None:
    if "text" in block:
        return Part("text", text(block, "text"))
    if "json" in block:
        return Part("text", codec.to_json(block["json"]))
    if call := obj(block, "toolUse"):
        return Part("tool_call", call_id=text(call, "toolUseId"), name=text(call, "name"), params=call.get("input"))
    if result := obj(block, "toolResult"):
        return tool_result(text(result, "toolUseId"), _parts(result), result.get("status") == "error")
    if "reasoningContent" in block:
        return Part("reasoning", text(obj(obj(block, "reasoningContent"), "reasoningText"), "text"))
    if guarded := obj(obj(block, "guardContent"), "text"):
        return Part("text", text(guarded, "text"))
    if cited := obj(block, "citationsContent"):
        return Part("text", "".join(text(piece, "text") for piece in objects(cited, "content")))
    for kind in _MEDIA:
        if media := obj(block, kind):
            extension, data = text(media, "format"), obj(media, "source").get("bytes")
            media_type = (
                _TYPES.get(f".{extension}", "application/octet-stream") if kind == "document" else f"{kind}/{extension}"
            )
            return Part(
                "file", name=text(media, "name"), media_type=media_type, data=data if isinstance(data, bytes) else None
            )
    return None


def _block(part: Part, label: str) -> Json:
    match part.type:
        case "tool_call":
            return {"toolUse": {"toolUseId": part.call_id, "name": part.name, "input": part.params}}
        case "tool_result":
            content = [{"text": part.text}, *(_block(file, f"{label}-{n}") for n, file in enumerate(part.files))]
            status = "error" if part.is_failure else "success"
            return {"toolResult": {"toolUseId": part.call_id, "status": status, "content": content}}
        case "file":
            media = {"format": part.media_type.partition("/")[2], "source": {"bytes": part.data}}
            if part.media_type in IMAGE_TYPES:
                return {"image": media}
            # Bedrock wants each document's name to be plain, and its own.
            return {"document": {**media, "name": f"{_NOT_IN_A_DOCUMENT_NAME.sub(' ', part.name)} {label}".strip()}}
    return {"text": part.text}
