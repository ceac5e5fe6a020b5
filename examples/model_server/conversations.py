"""Reading each API's request as one kind of conversation."""

import json
from typing import Any, NamedTuple


class Item(NamedTuple):
    """One piece of a conversation, whichever API carried it."""

    kind: str
    """`system`, `user`, `assistant`, `file`, `thinking`, `call`, `result`; `hosted` for a tool that the API ran
    itself, and `compaction` for a summary that it encrypted."""
    text: str
    """What was said; a file's base64; the signature of thinking; a call's tool."""
    call_id: str = ""
    input: Any = None
    failed: bool = False
    """Whether a result is marked as an error. OpenAI's APIs have no such mark."""
    media_type: str = ""


class Conversation(list):
    """A list of `Item`, with the request that they came in."""

    def __init__(self, items, request, path):
        super().__init__(items)
        self.request, self.path = request, path


def read_messages(request):
    for message in request["messages"]:
        yield from _read_content(message["role"], message["content"])


def read_responses(request):
    for item in request["input"]:
        match item.get("type", "message"):
            case "message":
                yield from _read_content(item["role"], item["content"])
            case "agent_message":
                yield from _read_content("user", item["content"])
            case "reasoning":
                yield Item("thinking", item.get("encrypted_content") or "")
            case "function_call":
                yield Item("call", item["name"], item["call_id"], json.loads(item["arguments"]))
            case "custom_tool_call":
                yield Item("call", item["name"], item["call_id"], item["input"])
            case "function_call_output" | "custom_tool_call_output":
                yield from _read_result(item["call_id"], item["output"])
            case "web_search_call" | "image_generation_call":
                yield Item("hosted", item["type"], input=item.get("action") or item.get("revised_prompt"))
            case "compaction" | "compaction_summary":
                yield Item("compaction", item["encrypted_content"])


def read_chat(request):
    for message in request["messages"]:
        calls = message.get("tool_calls") or []
        if message["role"] == "tool":
            yield from _read_result(message["tool_call_id"], message["content"])
        elif message.get("content") or not calls:
            yield from _read_content(message["role"], message.get("content") or "")
        for call in calls:
            yield Item("call", call["function"]["name"], call["id"], json.loads(call["function"]["arguments"]))


def read_converse(request):
    for message in request["messages"]:
        yield from _read_content(message["role"], map(_from_converse, message["content"]))


def _from_converse(block):
    """Bedrock's block, as Anthropic's own API has it."""
    ((kind, value),) = block.items()
    match kind:
        case "image" | "document":
            media_type = f"{'image' if kind == 'image' else 'application'}/{value['format']}"
            return {"type": kind, "source": {"media_type": media_type, "data": value["source"]["bytes"]}}
        case "toolUse":
            return {"type": "tool_use", "id": value["toolUseId"], **value}
        case "toolResult":
            content, failed = map(_from_converse, value["content"]), value.get("status") == "error"
            return {"type": "tool_result", "tool_use_id": value["toolUseId"], "content": content, "is_error": failed}
        case "reasoningContent":
            return {"type": "thinking", **value["reasoningText"]}
    return {"type": kind, "text": value}


def read_gemini(request):
    for content in request["contents"]:
        yield from _read_parts("assistant" if content.get("role") == "model" else "user", content.get("parts", []))


def _read_parts(role, parts):
    for part in parts:
        if call := part.get("functionCall"):
            yield Item("call", call.get("name", ""), call.get("id", ""), call.get("args"))
        elif result := part.get("functionResponse"):
            response = result.get("response")
            values = response if isinstance(response, dict) else {}
            text = "\n".join(map(str, values.values()))
            yield Item("result", text, result.get("id", ""), failed="error" in values)
            yield from _read_parts(role, result.get("parts", []))
        elif file := part.get("inlineData"):
            yield Item("file", file["data"], media_type=file["mimeType"])
        elif "text" in part:
            yield (
                Item("thinking", part.get("thoughtSignature", "")) if part.get("thought") else Item(role, part["text"])
            )


def _read_content(role, content):
    role = "system" if role == "developer" else role
    for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
        match block["type"]:
            case "text" | "input_text" | "output_text":
                yield Item(role, block["text"])
            case "image" | "document":
                yield Item("file", block["source"]["data"], media_type=block["source"]["media_type"])
            case "input_image":
                yield _read_data_url(block["image_url"])
            case "image_url":
                yield _read_data_url(block["image_url"]["url"])
            case "thinking":
                yield Item("thinking", block.get("signature", ""))
            case "tool_use":
                yield Item("call", block["name"], block["id"], block["input"])
            case "tool_result":
                yield from _read_result(block["tool_use_id"], block.get("content", ""), block.get("is_error", False))


def _read_data_url(url):
    media_type, _, data = url.removeprefix("data:").partition(";base64,")
    return Item("file", data, media_type=media_type)


def _read_result(call_id, content, failed=False):
    items = list(_read_content("user", content))
    yield Item("result", "\n".join(item.text for item in items if item.kind == "user"), call_id, failed=failed)
    yield from (item for item in items if item.kind == "file")
