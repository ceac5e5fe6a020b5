"""What the content blocks of a message say."""

from collections.abc import Iterator
from typing import Any

from ...log import codec
from ...model import Part
from ..shared.fields import Json, as_object, base64_file, obj, text, tool_result, url_file
from .kinds import BOOKKEEPING_BLOCKS, name_of


def parts_of(content: Any, unknown: list[str]) -> list[Part]:
    """Content is text or a list of blocks. The kind of each block that is not understood is added to `unknown`."""
    if not content:
        return []
    if isinstance(content, str):
        return [Part("text", content)]
    parts: list[Part] = []
    for block in content if isinstance(content, list) else [content]:
        parts += _parts_of_block(as_object(block), unknown)
    return parts


def _parts_of_block(block: Json, unknown: list[str]) -> Iterator[Part]:
    match kind := name_of(block.get("type")):
        case "text":
            yield Part("text", text(block, "text"))
        case "thinking" | "redacted_thinking":
            yield Part("reasoning", text(block, "thinking"))
        case "tool_use" | "server_tool_use" | "mcp_tool_use":
            yield Part("tool_call", call_id=text(block, "id"), name=text(block, "name"), params=block.get("input"))
        case "tool_result" | "mcp_tool_result":
            content = parts_of(block.get("content"), unknown)
            yield tool_result(text(block, "tool_use_id"), content, block.get("is_error") is True)
        case "image" | "document":
            yield from _file(obj(block, "source"), text(block, "title"), unknown)
        case "search_result":
            yield Part("text", f"{text(block, 'title')} ({text(block, 'source')})")
            yield from parts_of(block.get("content"), unknown)
        case "tool_reference":
            yield Part("text", text(block, "tool_name"))
        case "compaction":
            yield Part("text", text(block, "content"), injected=True)
        case _ if "tool_use_id" in block:
            yield _server_result(block)
        case _ if kind not in BOOKKEEPING_BLOCKS:
            unknown.append(kind)


def _file(source: Json, name: str, unknown: list[str]) -> list[Part]:
    match source.get("type"):
        case "text":
            return [Part("text", text(source, "data"))]
        case "content":
            return parts_of(source.get("content"), unknown)
        case "url":
            return [url_file(text(source, "url"), name)]
    return [base64_file(text(source, "media_type"), text(source, "data"), name)]


def _server_result(block: Json) -> Part:
    """The result of a tool that the API ran, such as a web search. Each tool has its own shape."""
    has_failed = block.get("is_error") is True or text(obj(block, "content"), "type").endswith("_error")
    return tool_result(text(block, "tool_use_id"), [Part("text", codec.to_json(block.get("content")))], has_failed)
