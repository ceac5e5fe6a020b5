"""What the real APIs refuse."""

import re
from base64 import b64decode
from io import BytesIO
from itertools import groupby

from PIL import Image

_GEMINI_DATA = ("text", "inlineData", "fileData", "functionCall", "functionResponse", "executableCode")


def fault_in(conversation, model=""):
    """Why a real API would refuse this conversation, or None."""
    for item in conversation:
        if item.kind == "call" and "mistral" in model and not re.fullmatch(r"[A-Za-z0-9]{9}", item.call_id):
            return f"a tool id must be nine letters and digits: {item.call_id}"
        if item.media_type.startswith("image/") and (fault := _fault_in_image(b64decode(item.text), item.media_type)):
            return fault
    return _fault_in_turns(conversation)


def fault_in_converse(request):
    """Why else Bedrock would refuse this request, or None. It takes messages in a row from one role as one."""
    names = []
    for role, messages in groupby(request["messages"], lambda message: message["role"]):
        blocks = [block for message in messages for block in message["content"]]
        results = _values(blocks, "toolResult")
        if "llama" in request["model"] and 0 < len(results) < len(blocks):
            return "Conversation blocks and tool result blocks cannot be provided in the same turn."
        for content in (blocks, *(result["content"] for result in results)):
            if _values(content, "document") and not _values(content, "text"):
                return "a document needs a text block beside it"
        blocks += [block for result in results for block in result["content"]]
        images, documents = _values(blocks, "image"), _values(blocks, "document")
        if len(images) > 20 or len(documents) > 5 or (role != "user" and images + documents):
            return "too many images or documents in one message"
        if any(len(b64decode(document["source"]["bytes"])) > 4_500_000 for document in documents):
            return "a document is over 4.5 MB"
        names += [document["name"] for document in documents]
    for name in names:
        if len(name) > 200 or not re.fullmatch(r"(?:[A-Za-z0-9()\[\]-]|\s(?!\s))+", name) or names.count(name) > 1:
            return f"bad or repeated document name: {name!r}"
    return None


def fault_in_gemini(conversation):
    """Why Gemini would refuse this request, or None. It pairs calls with results by their turns, and needs no ids."""
    contents = conversation.request["contents"]
    for item in (item for item in conversation if item.kind == "file"):
        if item.media_type == "image/gif" or not item.text:
            return f"Unsupported MIME type, or no data: {item.media_type}"
        if item.media_type.startswith("image/") and not _image_in(b64decode(item.text)):
            return "Unable to process input image."
    if not contents or contents[-1].get("role") == "model":
        return "A request must end with a user turn."
    previous, is_unsigned = {}, False
    for content in contents:
        parts = content.get("parts") or [{}]
        if content.get("role", "user") not in ("user", "model"):
            return "Please use a valid role: user, model."
        if not all(any(map(part.get, _GEMINI_DATA)) for part in parts):
            return "Each content needs parts, and each part needs data."
        calls, results = _values(parts, "functionCall"), _values(parts, "functionResponse")
        if calls and (previous.get("role") != "user" or content.get("role") != "model"):
            return "A function call turn must come immediately after a user turn or a function response turn."
        if _names(results) != _names(_values(previous.get("parts", []), "functionCall")) or "" in _names(calls):
            return "Each function call needs a name, and a response of that name in the very next turn."
        objects = [call.get("args", {}) for call in calls] + [result.get("response") for result in results]
        if not all(isinstance(value, dict) for value in objects):
            return "A function's args and response must be objects."
        # Only the calls since the last prompt are checked.
        if calls:
            is_unsigned |= "thoughtSignature" not in next(part for part in parts if "functionCall" in part)
        elif content.get("role") != "model" and not results:
            is_unsigned = False
        previous = content
    if is_unsigned and conversation.request["model"].startswith("gemini-3"):
        return "Function call is missing a thought_signature."
    return None


def _names(functions):
    return sorted(function.get("name", "") for function in functions)


def _values(blocks, kind):
    return [block[kind] for block in blocks if kind in block]


def _image_in(data):
    try:
        return Image.open(BytesIO(data))
    except OSError:
        return None


def _fault_in_image(data, media_type):
    if not (image := _image_in(data)):
        return "the bytes are no image"
    if image.get_format_mimetype() != media_type:
        return f"the image is not {media_type}"
    return "an image is over 3.75 MB or 8,000 pixels" if len(data) > 3_750_000 or max(image.size) > 8000 else None


def _fault_in_turns(conversation):
    seen, awaited, previous = set(), set(), None
    for item in conversation:
        if item.kind in ("user", "assistant") and not item.text.strip():
            return "text must not be empty"
        if item.kind == "thinking" and not item.text:
            return "thinking has no signature"
        is_new_turn = item.kind == "user" or (item.kind in ("assistant", "call") and previous == "result")
        if awaited and is_new_turn:
            break
        if item.kind == "call":
            if not all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in (item.call_id, item.text)):
                return f"bad tool id or name: {item.call_id!r}, {item.text!r}"
            if item.call_id in seen:
                return f"repeated tool id: {item.call_id}"
            seen.add(item.call_id)
            awaited.add(item.call_id)
        if item.kind == "result":
            if item.call_id not in awaited:
                return f"result without its call: {item.call_id}"
            awaited.remove(item.call_id)
        previous = previous if item.kind == "file" else item.kind
    return f"call without its result: {min(awaited)}" if awaited else None
