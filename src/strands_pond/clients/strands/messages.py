"""A Strands message to the canonical model, and back."""

import mimetypes
import re
from collections import Counter, defaultdict
from typing import Any

from ...log import codec
from ...model import Message, Part, Role, Usage
from ..shared.fields import IMAGE_TYPES, Json, as_object, count, obj, objects, text, tool_result

UNSENT = "unsent_reasoning"
"""In a message's metadata: reasoning that was redacted, and so no longer matches its signature."""

TOKEN_FIELDS = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheWriteInputTokens", "totalTokens")

_MEDIA = ("image", "document", "video", "audio")
_BOOKKEEPING = ("cachePoint", "offloaded")
_LONGEST_DOCUMENT_NAME = 200
_NOT_IN_A_DOCUMENT_NAME = re.compile(r"[^A-Za-z0-9()\[\]-]+")
# The built-in table, so that a machine's own settings change nothing.
_TYPES = {**mimetypes.MimeTypes().types_map[True], ".md": "text/markdown"}


def to_message(message: Json, for_model: bool = False) -> Message:
    """No one said a summary, so it is injected, unless the message is wanted `for_model`."""
    unknown: list[str] = []
    unsent = {"content": obj(message, "metadata").get(UNSENT)}
    parts = (_parts(unsent, unknown, for_model) if unsent["content"] else []) + _parts(message, unknown, for_model)
    is_result = bool(parts) and all(part.type == "tool_result" for part in parts)
    role: Role = "assistant" if message.get("role") == "assistant" else "tool" if is_result else "user"
    return Message(role, parts, usage=_usage(obj(obj(message, "metadata"), "usage")), unknown=unknown)


def other_usage(items: list[Json]) -> dict[str, Usage]:
    """The tokens that are noted beside a message, by model."""
    sums: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for item in items:
        sums[text(item, "model") or "unknown"].update({name: count(obj(item, "usage"), name) for name in TOKEN_FIELDS})
    return {model: _usage(tokens) or Usage() for model, tokens in sums.items()}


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


def _usage(usage: Json) -> Usage | None:
    if not usage:
        return None
    tokens_in, tokens_out, cache_read, cache_write, total = (count(usage, name) for name in TOKEN_FIELDS)
    # The total always includes the cache. So if it is just these two, the provider counts the cache as input.
    if tokens_in + tokens_out == total and cache_read + cache_write <= tokens_in:
        tokens_in -= cache_read + cache_write
    return Usage(tokens_in, tokens_out, cache_read, cache_write)


def _parts(holder: Json, unknown: list[str], for_model: bool = False) -> list[Part]:
    parts = []
    for block in objects(holder, "content"):
        if "summary" in block:
            parts.append(Part("text", text(obj(block, "summary"), "text"), injected=not for_model))
        elif part := _part(block, unknown):
            parts.append(part)
        elif kinds := [kind for kind in block if kind not in _BOOKKEEPING]:
            unknown.append(str(kinds[0]))
    return parts


def _part(block: Json, unknown: list[str]) -> Part | None:
    if "text" in block:
        return Part("text", text(block, "text"))
    if "json" in block:
        return Part("text", codec.to_json(block["json"]))
    if call := obj(block, "toolUse"):
        return Part("tool_call", call_id=text(call, "toolUseId"), name=text(call, "name"), params=call.get("input"))
    if result := obj(block, "toolResult"):
        return tool_result(text(result, "toolUseId"), _parts(result, unknown), result.get("status") == "error")
    if "reasoningContent" in block:
        return Part("reasoning", text(obj(obj(block, "reasoningContent"), "reasoningText"), "text"))
    if "injected" in block:
        return Part("text", text(obj(block, "injected"), "text"), injected=True)
    if guarded := obj(block, "guardContent"):
        return _part(obj(guarded, "text") or guarded, unknown)
    if found := obj(block, "searchResult"):
        lines = [
            text(found, "title"),
            text(found, "source"),
            *(text(piece, "text") for piece in objects(found, "content")),
        ]
        return Part("text", "\n".join(filter(None, lines)))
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
            name = _NOT_IN_A_DOCUMENT_NAME.sub(" ", part.name)[: _LONGEST_DOCUMENT_NAME - len(label) - 1]
            return {"document": {**media, "name": " ".join([*name.split(), label])}}
    return {"text": part.text}
