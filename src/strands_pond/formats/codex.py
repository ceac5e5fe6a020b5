"""Codex's rollouts: one `{timestamp, type, payload}` a line."""

import os
import re
from pathlib import Path

from .. import clock, codec
from ..errors import InvalidInputError
from ..log import MAIN, Record, View
from ..model import Message, Part, Role, Usage
from .base import Target
from .claude import new_id
from .fields import IMAGE_TYPES, Json, as_object, count, obj, objects, text, texts, to_url, tool_result, url_file
from .turns import as_said

__all__ = ["FILE_TYPES", "SOURCE", "branch", "context", "files", "new_id", "read", "write"]

SOURCE = "codex-cli"
FILE_TYPES = IMAGE_TYPES

BASE = "history-base"
"""The stream in which a fork keeps the lines that it shares with its parent."""

_LABELS = "internal_chat_message_metadata_passthrough"
_CLIENT_TEXT = re.compile(
    r"\s*(?:# AGENTS\.md instructions|</?(?:environment_context|user_instructions|turn_aborted|skill|image|"
    r"user_shell_command|subagent_notification)\b)"
)
_FAILED = re.compile(r"^(?:Exit code:|Process exited with code) -?[1-9]|^Script (?:failed|error)", re.MULTILINE)
_SAFE_ID = re.compile(r"[\w-]+")


def home_folder() -> Path:
    return Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex")


def read(record: Record) -> Message | None:
    line = as_object(codec.decode(record.body))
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


def context(view: View, stream: str, before: Record | None) -> list[Message]:
    messages: list[Message] = []
    for record in _lines(view, before):
        line = as_object(codec.decode(record.body))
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


def write(turns: list[Message], target: Target) -> list[Record]:
    now = clock.iso(clock.to_datetime(clock.now()))
    meta = {
        "id": target.session_id,
        "timestamp": now,
        "cwd": codec.well_formed(target.cwd),
        "originator": "strands-pond",
        "cli_version": "0.0.0",
    }
    lines = [{"timestamp": now, "type": "session_meta", "payload": meta}]
    for turn in turns:
        assert turn.created_at is not None
        at = clock.iso(turn.created_at)
        lines += [{"timestamp": at, "type": "response_item", "payload": item} for item in _items(turn)]
        # Codex shows its user the events, and sends its model the items.
        if turn.text:
            event = {"type": "user_message" if turn.role == "user" else "agent_message", "message": turn.text}
            lines.append({"timestamp": at, "type": "event_msg", "payload": event})
    return [Record(MAIN, position, codec.encode(line)) for position, line in enumerate(lines)]


def branch(view: View, before: Record | None, target: Target) -> list[Record]:
    """One rollout that needs no other: the first `session_meta` under the new id, then every later line."""
    lines = [as_object(codec.decode(record.body)) for record in _lines(view, before)]
    kept = [line for number, line in enumerate(lines) if number == 0 or line.get("type") != "session_meta"]
    for line in kept:
        line.pop("ordinal", None)
    if kept:
        meta = obj(kept[0], "payload")
        for name in ("history_base", "history_mode"):
            meta.pop(name, None)
        meta.update({name: target.session_id for name in ("id", "session_id") if name in meta})
    return [Record(MAIN, position, codec.encode(line)) for position, line in enumerate(kept)]


def files(view: View, cwd: str, folder: Path | None) -> dict[Path, bytes]:
    home = folder or home_folder()
    session_id = view.head.key.session_id
    if not _SAFE_ID.fullmatch(session_id):
        raise InvalidInputError(f"{session_id!r} is not an id that Codex can keep in a file name.")
    started = clock.to_datetime(view.head.info.created_at)
    path = find_rollout(home, session_id) or home.joinpath(
        "sessions", f"{started:%Y/%m/%d}", f"rollout-{started:%Y-%m-%dT%H-%M-%S}-{session_id}.jsonl"
    )
    return {path: b"".join(codec.to_line(record.body) for record in view.entries(MAIN))}


def is_fork(view: View) -> bool:
    """Whether the rollout leaves its earlier history in another one."""
    opening = (as_object(codec.decode(record.body)) for record in view.entries(MAIN, stop=1))
    return any(obj(obj(line, "payload"), "history_base") for line in opening)


def find_rollout(home: Path, session_id: str) -> Path | None:
    if not _SAFE_ID.fullmatch(session_id):
        return None
    return next(home.glob(f"sessions/*/*/*/rollout-*-{session_id}.jsonl*"), None)


def _lines(view: View, before: Record | None) -> list[Record]:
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


def _items(turn: Message) -> list[Json]:
    items: list[Json] = []
    for part in turn.parts:
        if part.type == "tool_call":
            arguments = codec.to_json(part.params)
            items.append({"type": "function_call", "call_id": part.call_id, "name": part.name, "arguments": arguments})
        elif part.type == "tool_result":
            output = [_block(block, "user") for block in (Part("text", part.text), *part.files)]
            items.append(
                {"type": "function_call_output", "call_id": part.call_id, "output": output if part.files else part.text}
            )
        else:
            if not items or items[-1]["type"] != "message":
                items.append({"type": "message", "role": turn.role, "content": []})
            items[-1]["content"].append(_block(part, turn.role))
    return items


def _block(part: Part, role: Role) -> Json:
    if part.type == "file":
        return {"type": "input_image", "image_url": to_url(part)}
    return {"type": "output_text" if role == "assistant" else "input_text", "text": part.text}
