"""What Codex's response items mean. They are what it sends its model."""

import re

from ...errors import InvalidInputError
from ...log import codec
from ...model import Message, Part, Role
from ..shared.fields import Json, base64_file, obj, objects, text, texts, tool_result, url_file

_CLIENT_TEXT = re.compile(
    r"\s*(?:# AGENTS\.md instructions|Warning: (?:apply_patch was requested|The maximum number of unified exec|"
    r"Your account was flagged)|<(?:codex_internal_context|environment_context|hook_prompt|recommended_plugins|skill|"
    r"subagent_notification|turn_aborted|user_action|user_instructions|user_shell_command)[ >])"
)
"""For rollouts from before each block was labelled with its author."""
_ATTACHMENT_TAG = re.compile(r"</?(?:image|audio)(?: name=.*)?>")
_EDITOR_CONTEXT = re.compile(r"\s*#.*?^## My request for Codex:\s*", re.DOTALL | re.MULTILINE)
_FAILED = re.compile(
    r"^(?:Exit code:|Process exited with code) -?[1-9]|^Script (?:failed|error)|"
    r"\A(?:aborted|unsupported call|failed to parse function arguments|apply_patch verification failed|"
    r"(?:exec command|patch) rejected|exec_command failed|execution error|failed in sandbox)\b",
    re.MULTILINE,
)
_FAILED_IN_JSON = re.compile(
    r'","metadata":\{"exit_code":-?[1-9]\d*,[^{}]*\}\}\Z|"wall_time_seconds":[\d.e-]+,"exit_code":-?[1-9]'
)
"""The result of a command in the first releases, and as a script prints it."""
_ROLES: dict[str, Role] = {"user": "user", "assistant": "assistant", "developer": "system", "system": "system"}

UNSENT = "unsent_reasoning"
"""The type that reasoning gets when it is redacted."""
ENCRYPTED_SUMMARIES = ("compaction", "compaction_summary", "context_compaction")


def read_item(item: Json) -> Message | None:
    """None if its kind is not known."""
    call_id = text(item, "call_id")
    match item.get("type"):
        case "message":
            is_known = text(item, "role") in _ROLES and isinstance(item.get("content"), list)
            return _message(item) if is_known else None
        case "agent_message":
            return _blocks("tool", objects(item, "content"))
        case "reasoning" | "unsent_reasoning":
            thoughts = [text(block, "text") for block in objects(item, "summary") + objects(item, "content")]
            return Message("assistant", [Part("reasoning", "\n".join(thoughts))])
        case "function_call" | "custom_tool_call" | "local_shell_call" | "tool_search_call":
            name = text(item, "name") or ("tool_search" if item["type"] == "tool_search_call" else "shell")
            return Message("assistant", [Part("tool_call", call_id=call_id, name=name, params=_params(item))])
        case "function_call_output" | "custom_tool_call_output":
            return _output(call_id, item)
        case "tool_search_output":
            return Message("tool", [Part("tool_result", codec.to_json(item.get("tools")), call_id=call_id)])
        case "web_search_call":
            return _hosted(item, "web_search", obj(item, "action"), [])
        case "image_generation_call":
            images = [base64_file("image/png", encoded)] if (encoded := text(item, "result")) else []
            return _hosted(item, "image_generation", {"prompt": text(item, "revised_prompt")}, images)
        case kind if kind in ENCRYPTED_SUMMARIES:
            return Message("assistant", [Part("reasoning")])
    return None


def is_prompt(message: Message | None) -> bool:
    return message is not None and message.role == "user" and message.is_said


def labels_of(item: Json) -> list[str]:
    """Where each block of a message came from, such as `user.text`."""
    return texts(obj(item, "internal_chat_message_metadata_passthrough"), "content_item_kinds")


def _message(item: Json) -> Message:
    message = _blocks(_ROLES[item["role"]], objects(item, "content"))
    if message.role == "system":
        for part in message.parts:
            part.injected = True
    elif message.role == "user":
        labels = labels_of(item)
        labels = labels if len(labels) == len(message.parts) else ["unknown"] * len(message.parts)
        message.parts = [piece for pair in zip(message.parts, labels, strict=True) for piece in _by_author(*pair)]
    return message


def _by_author(part: Part, label: str) -> list[Part]:
    """A block on the user's side, with what Codex put there marked as injected."""
    is_typed = not _CLIENT_TEXT.match(part.text) if label == "unknown" else label.startswith("user.")
    part.injected = not is_typed or bool(_ATTACHMENT_TAG.fullmatch(part.text))
    if not part.injected and (context := _EDITOR_CONTEXT.match(part.text)):
        return [Part("text", context[0], injected=True), Part("text", part.text[context.end() :].rstrip())]
    return [part]


def _blocks(role: Role, blocks: list[Json]) -> Message:
    message = Message(role, [])
    for block in blocks:
        match text(block, "type"):
            case "input_text" | "output_text" | "text":
                message.parts.append(Part("text", text(block, "text")))
            case "input_image" | "input_audio":
                url = text(block, "image_url") or text(block, "audio_url") or text(block, "file_id")
                message.parts.append(url_file(url))
            case "encrypted_content":
                message.parts.append(Part("reasoning"))
            case kind:
                message.unknown.append(kind or "untyped")
    return message


def _output(call_id: str, item: Json) -> Message:
    # The first releases wrote an object, with the text in it.
    said = text(item, "output") or text(obj(item, "output"), "content")
    message = Message("tool", [Part("text", said)]) if said else _blocks("tool", objects(item, "output"))
    result = tool_result(call_id, message.parts, obj(item, "output").get("success") is False)
    status = result.text[:500].partition("Output:")[0]
    result.is_failure |= bool(_FAILED.search(status) or _FAILED_IN_JSON.search(result.text))
    message.parts = [result]
    return message


def _hosted(item: Json, name: str, params: Json, files: list[Part]) -> Message:
    """A tool that the API ran itself, so that one item is both call and result. What a search found is not in it."""
    call_id, status = text(item, "id") or f"{name}_{codec.digest(codec.encode(params))}", text(item, "status")
    result = Part("tool_result", status, call_id=call_id, is_failure=status == "failed", files=files)
    return Message("assistant", [Part("tool_call", call_id=call_id, name=name, params=params), result])


def _params(item: Json) -> object:
    if not isinstance(arguments := item.get("arguments"), str):
        return item.get("input", item.get("action", arguments))
    try:
        return codec.parse_input(codec.to_bytes(arguments))
    except InvalidInputError:
        return arguments
