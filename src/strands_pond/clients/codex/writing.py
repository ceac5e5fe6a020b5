"""Writing a new rollout: of another client's conversation, or of a thread's own history."""

from ...log import MAIN, Record, clock, codec
from ...model import Message, Part, Role
from ..resumer import Target
from ..shared.fields import Json, to_url
from .lines import EVENT, ITEM, META, Line, line_in
from .messages import read_line
from .threads import Thread

_OF_ONE_THREAD = (
    "agent_nickname",
    "agent_path",
    "agent_role",
    "forked_from_ordinal_exclusive",
    "history_base",
    "history_mode",
    "parent_thread_id",
    "session_id",
    "subagent_history_start_ordinal",
    "thread_source",
)
"""What a header says that is not true of a branch."""


def converted(turns: list[Message], target: Target) -> list[Record]:
    entries = [_header(target, {})]
    for turn in turns:
        assert turn.created_at is not None
        at = clock.iso(turn.created_at)
        entries += [*(_entry(at, ITEM, item) for item in _items(turn)), *_shown(at, turn)]
    return _records(entries)


def branched(thread: Thread, before: Record | None, target: Target) -> list[Record]:
    """One rollout that needs no other, as a fork that copies its history would be."""
    lines = [line_in(record) for record in thread.history(before)]
    source = thread.rollouts[-1].header if thread.rollouts else None
    meta = source.payload if source and source.kind == META else {}
    kept = {name: value for name, value in meta.items() if name not in _OF_ONE_THREAD}
    if isinstance(kept.get("source"), dict):
        # That of a subagent, which takes no prompts.
        del kept["source"]
    header = _header(target, {**kept, "forked_from_id": thread.id})
    entries = [header, *(entry for line in lines if line.kind != META for entry in _enveloped(line, header))]
    is_paginated = bool(source and source.ordinal is not None)
    if is_paginated:
        header["payload"]["history_mode"] = "paginated"
    for ordinal, entry in enumerate(entries):
        entry.pop("ordinal", None)
        entry.update({"ordinal": ordinal} if is_paginated else {})
    return _records(entries)


def _header(target: Target, inherited: Json) -> Json:
    now = clock.iso(clock.to_datetime(clock.now()))
    required = {"cwd": codec.well_formed(target.cwd), "originator": "strands-pond", "cli_version": "0.0.0"}
    return _entry(now, META, {**required, **inherited, "id": target.session_id, "timestamp": now})


def _enveloped(line: Line, header: Json) -> list[Json]:
    """Codex no longer opens a rollout whose lines have no envelope."""
    if not line.is_bare:
        return [line.entry]
    if line.kind != ITEM:
        return []
    at, message = header["timestamp"], read_line(line)
    return [_entry(at, ITEM, line.payload), *(_shown(at, message) if message else ())]


def _shown(at: str, message: Message) -> list[Json]:
    """Codex shows its user the events, and sends its model the items."""
    kind = "user_message" if message.role == "user" else "agent_message"
    return [_entry(at, EVENT, {"type": kind, "message": message.text})] if message.text else []


def _entry(at: str, kind: str, payload: Json) -> Json:
    return {"timestamp": at, "type": kind, "payload": payload}


def _records(entries: list[Json]) -> list[Record]:
    return [Record(MAIN, position, codec.encode(entry)) for position, entry in enumerate(entries)]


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
