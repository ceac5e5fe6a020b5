"""What the lines of a rollout say."""

import re
from itertools import takewhile

from ...errors import InvalidInputError
from ...log import INHERITED, MAIN, Record, View, clock, codec
from ...model import Message, Part, Role, Usage
from ..shared.fields import (
    Json,
    count,
    obj,
    object_in,
    objects,
    text,
    texts,
    tool_result,
    url_file,
)
from ..shared.turns import as_said

SOURCE = "codex-cli"

BASE = "history-base"
"""The stream in which a fork keeps the lines that it shares with its parent."""

_LABELS = "internal_chat_message_metadata_passthrough"
_CLIENT_TEXT = re.compile(
    r"\s*(?:# AGENTS\.md instructions|</?(?:environment_context|user_instructions|turn_aborted|skill|image|"
    r"user_shell_command|subagent_notification)\b)"
)
_FAILED = re.compile(r"^(?:Exit code:|Process exited with code) -?[1-9]|^Script (?:failed|error)", re.MULTILINE)


def read(record: Record) -> Message | None:
    line = object_in(record)
    payload = obj(line, "payload")
    if line.get("type") == "response_item":
        message = _item(payload)
    elif line.get("type") == "token_usage_record":
        message = _usage(obj(payload, "usage"), text(payload, "model"), text(payload, "response_id"))
    elif payload.get("type") == "token_count" and "ordinal" not in line:
        # Older rollouts report usage only here, and repeat it; the running total tells the repeats apart.
        info = obj(payload, "info")
        message = _usage(obj(info, "last_token_usage"), "", str(count(obj(info, "total_token_usage"), "total_tokens")))
    else:
        return None
    if message:
        message.created_at = clock.parse(line.get("timestamp"))
        for part in message.parts if obj(line, "metadata").get("compaction_output") else ():
            part.injected = True
    return message


def context(view: View, before: Record | None) -> list[Message]:
    messages: list[Message] = []
    for record in lines_of(view, before):
        line = object_in(record)
        payload = obj(line, "payload")
        if line.get("type") == "compacted":
            messages = _after_compaction(payload)
        elif payload.get("type") == "thread_rolled_back":
            prompts = [index for index, message in enumerate(messages) if message.role == "user" and message.text]
            if (turns := count(payload, "num_turns")) and prompts:
                del messages[prompts[-turns:][0] :]
        elif message := read(record):
            messages.append(message)
    return messages


def shared_lines(parent_lines: list[Record], history_base: Json) -> list[Record]:
    """The records that give a fork the lines it shares with its parent, which its own file lacks."""
    end = count(history_base, "end_ordinal_exclusive")
    shared = takewhile(lambda pair: (count(object_in(pair[1]), "ordinal") or pair[0]) < end, enumerate(parent_lines))
    return [Record(BASE, position, record.body, INHERITED) for position, record in shared]


def lines_of(view: View, before: Record | None) -> list[Record]:
    records = view.entries(BASE) + view.entries(MAIN)
    return records[: records.index(before)] if before else records


def _after_compaction(payload: Json) -> list[Message]:
    summary = text(payload, "message")
    messages, has_summary = [], False
    for item in objects(payload, "replacement_history"):
        if item.get("type") in ("compaction", "compaction_summary"):
            messages.append(Message("assistant", [Part("reasoning")]))
        elif message := _item(item):
            is_summary = any(kind.startswith("compaction") for kind in texts(obj(item, _LABELS), "content_item_kinds"))
            is_summary |= bool(summary) and message.role == "user" and any(summary in p.text for p in message.parts)
            messages.append(as_said(message) if is_summary else message)
            has_summary |= is_summary
    return messages if has_summary else [*messages, Message("user", [Part("text", summary)])]


def _item(item: Json) -> Message | None:
    call_id = text(item, "call_id")
    match item.get("type"):
        case "message":
            roles: dict[str, Role] = {"user": "user", "assistant": "assistant"}
            role = roles.get(text(item, "role"), "system")
            parts = _content(item, "content")
            kinds = texts(obj(item, _LABELS), "content_item_kinds")
            for index, part in enumerate(parts if role != "assistant" else ()):
                labelled = len(kinds) == len(parts) and kinds[index] != "unknown"
                typed = kinds[index].startswith("user.") if labelled else not _CLIENT_TEXT.match(part.text)
                part.injected = role == "system" or not typed
            return Message(role, parts) if parts else None
        case "reasoning":
            thoughts = [text(block, "text") for block in objects(item, "summary") + objects(item, "content")]
            return Message("assistant", [Part("reasoning", "\n".join(thoughts))])
        case "function_call" | "custom_tool_call" | "local_shell_call":
            call = Part("tool_call", call_id=call_id, name=text(item, "name") or "shell", params=_params(item))
            return Message("assistant", [call])
        case "function_call_output" | "custom_tool_call_output":
            output = [Part("text", item["output"])] if text(item, "output") else _content(item, "output")
            result = tool_result(call_id, output, False)
            result.is_failure = bool(_FAILED.search(result.text.partition("Output:")[0][:500]))
            return Message("tool", [result])
    return None


def _content(item: Json, name: str) -> list[Part]:
    return [
        url_file(text(block, "image_url")) if block.get("type") == "input_image" else Part("text", text(block, "text"))
        for block in objects(item, name)
    ]


def _params(item: Json) -> object:
    if not isinstance(arguments := item.get("arguments"), str):
        return item.get("input", item.get("action", arguments))
    try:
        return codec.parse_input(codec.to_bytes(arguments))
    except InvalidInputError:
        return arguments


def _usage(usage: Json, model: str, response_id: str) -> Message | None:
    if not usage:
        return None
    cached, written = count(usage, "cached_input_tokens"), count(usage, "cache_write_input_tokens")
    fresh = max(count(usage, "input_tokens") - cached - written, 0)
    tokens = Usage(fresh, count(usage, "output_tokens"), cached, written, response_id)
    return Message("system", [], model=model or None, usage=tokens)
