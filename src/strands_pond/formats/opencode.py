"""opencode's sessions, in the shape of its export: the session's `info`, and one `{info, parts}` a message."""

from itertools import takewhile
from pathlib import Path
from typing import Any

import platformdirs

from .. import clock, codec
from ..log import MAIN, Record, View, value_of
from ..model import Message, Part, Usage
from .base import Target
from .fields import IMAGE_TYPES, Json, as_object, count, obj, objects, text, to_url, tool_result, url_file
from .turns import as_said

SOURCE = "opencode"
FILE_TYPES = IMAGE_TYPES | {"application/pdf"}

INFO = "info"
"""The value that holds the session's own `info`."""

CLEARED = "(This old result was cleared to save room.)"

_MODEL = {"providerID": "strands-pond", "modelID": "resumed"}


def new_id(seed: str) -> str:
    return f"ses_{codec.digest(seed)[:26]}"


def read(record: Record) -> Message | None:
    return _message(as_object(codec.decode(record.body))) if isinstance(record.slot, int) else None


def context(view: View, stream: str, before: Record | None) -> list[Message]:
    live: dict[str, Message] = {}
    tail_start = ""
    for number, stored in enumerate(_standing(view, before)):
        for part in objects(stored, "parts"):
            if part.get("type") == "compaction":
                tail_start = text(part, "tail_start_id")
            if obj(obj(part, "state"), "time").get("compacted"):
                part["state"].update(output=CLEARED, attachments=[])
        info, message = obj(stored, "info"), _message(stored)
        message_id = text(info, "id") or str(number)
        if message and info.get("summary") is True and message.parts and not info.get("error"):
            kept = list(live)[list(live).index(tail_start) :] if tail_start in live else []
            live = {message_id: as_said(message), **{earlier: live[earlier] for earlier in kept}}
        elif message:
            # A message is one response, so its calls were made together and answered after it.
            message.parts.sort(key=lambda part: part.type == "tool_result")
            live[message_id] = message
    return list(live.values())


def write(turns: list[Message], target: Target) -> list[Record]:
    results = {part.call_id: part for turn in turns for part in turn.parts if part.type == "tool_result"}
    messages: list[Json] = []
    prompt_id = ""
    for turn in turns:
        assert turn.created_at is not None
        at = clock.to_micros(turn.created_at) // 1000
        if not (parts := [_part(part, results, at) for part in turn.parts if part.type != "tool_result"]):
            continue
        info: Json = {"id": str(len(messages)), "role": turn.role, "time": {"created": at}, "agent": "build"}
        if turn.role == "user":
            prompt_id = info["id"]
            info["model"] = _MODEL
        else:
            info.update(_MODEL, parentID=prompt_id, mode="build", path={"cwd": target.cwd, "root": "/"}, cost=0)
            info["tokens"] = {"input": 0, "output": 0, "reasoning": 0, "cache": {"read": 0, "write": 0}}
            info["time"]["completed"] = at
            info["finish"] = "tool-calls" if any(part["type"] == "tool" for part in parts) else "stop"
        messages.append({"info": info, "parts": parts})
    now = clock.now() // 1000
    session = {
        "slug": "resumed",
        "title": target.title or "Resumed session",
        "version": "0.0.0",
        "directory": target.cwd,
        "time": {"created": now, "updated": now},
    }
    return _with_new_ids(codec.portable(session), codec.portable(messages), target.session_id)


def branch(view: View, before: Record | None, target: Target) -> list[Record]:
    # The branch is no one's subagent, has nothing to undo, and has not been shared.
    session = as_object(value_of(view, MAIN, INFO))
    session = {name: value for name, value in session.items() if name not in ("parentID", "revert", "share")}
    return _with_new_ids({**session, "directory": target.cwd}, _standing(view, before), target.session_id)


def files(view: View, cwd: str, folder: Path | None) -> dict[Path, bytes]:
    session_id = view.head.key.session_id
    export = {"info": value_of(view, MAIN, INFO), "messages": [codec.decode(r.body) for r in view.entries(MAIN)]}
    folder = folder or platformdirs.user_data_path("strands-pond") / "opencode"
    return {folder / f"{session_id}.json": codec.to_line(codec.encode(export))}


def _standing(view: View, before: Record | None) -> list[Json]:
    """The messages before that record, or else all that were not undone. opencode deletes those at the next prompt."""
    records = view.entries(MAIN, stop=before.position) if before else view.entries(MAIN)
    messages = [as_object(codec.decode(record.body)) for record in records]
    undone = "" if before else text(obj(as_object(value_of(view, MAIN, INFO)), "revert"), "messageID")
    return list(takewhile(lambda message: not undone or obj(message, "info").get("id") != undone, messages))


def _with_new_ids(session: Json, messages: list[Json], session_id: str) -> list[Record]:
    """opencode's ids are global, and sort by age. These are new, and sort before any that it will make."""
    tail = codec.digest(session_id)[:14]
    renamed = {text(obj(message, "info"), "id"): f"msg_{number:012x}{tail}" for number, message in enumerate(messages)}
    records = [Record(MAIN, INFO, codec.encode({**session, "id": session_id}))]
    for number, message in enumerate(messages):
        info = obj(message, "info")
        info.update(id=f"msg_{number:012x}{tail}", sessionID=session_id)
        for index, part in enumerate(objects(message, "parts")):
            for depth, holder in enumerate([part, *objects(obj(part, "state"), "attachments")]):
                holder.update(
                    id=f"prt_{number:06x}{index:04x}{depth:02x}{tail}", sessionID=session_id, messageID=info["id"]
                )
            _rename(part, "tail_start_id", renamed)
        _rename(info, "parentID", renamed)
        records.append(Record(MAIN, number, codec.encode(message)))
    return records


def _rename(holder: Json, name: str, renamed: dict[str, str]) -> None:
    if name in holder and text(holder, name) in renamed:
        holder[name] = renamed[text(holder, name)]


def _message(stored: Json) -> Message | None:
    info = obj(stored, "info")
    parts = [part for given in objects(stored, "parts") for part in _parts(given)]
    for part in parts if info.get("summary") is True else ():
        part.injected = True
    tokens, cache = obj(info, "tokens"), obj(obj(info, "tokens"), "cache")
    if not parts and not tokens:
        return None
    output = count(tokens, "output") + count(tokens, "reasoning")
    return Message(
        "assistant" if info.get("role") == "assistant" else "user",
        parts,
        clock.parse(obj(info, "time").get("created")),
        text(info, "modelID") or None,
        Usage(count(tokens, "input"), output, count(cache, "read"), count(cache, "write")) if tokens else None,
    )


def _parts(part: Json) -> list[Part]:
    match part.get("type"):
        case "text":
            return [Part("text", text(part, "text"), injected=bool(part.get("synthetic") or part.get("ignored")))]
        case "reasoning":
            return [Part("reasoning", text(part, "text"))]
        case "file":
            return [url_file(text(part, "url"), text(part, "filename"), text(part, "mime"))]
        case "tool":
            state, call_id = obj(part, "state"), text(part, "callID")
            call = Part("tool_call", call_id=call_id, name=text(part, "tool"), params=state.get("input"))
            if state.get("status") not in ("completed", "error"):
                return [call]
            failed = state["status"] == "error"
            files = [url_file(text(file, "url"), text(file, "filename")) for file in objects(state, "attachments")]
            return [
                call,
                tool_result(call_id, [Part("text", text(state, "error" if failed else "output")), *files], failed),
            ]
    return []


def _part(part: Part, results: dict[str, Part], at: int) -> dict[str, Any]:
    if part.type == "file":
        return {"type": "file", "mime": part.media_type, "url": to_url(part), "filename": part.name or "file"}
    if part.type != "tool_call":
        return {"type": "text", "text": part.text}
    result = results[part.call_id]
    state: Json = {"input": part.params, "time": {"start": at, "end": at}}
    if result.is_failure:
        state.update(status="error", error=result.text)
    else:
        state.update(status="completed", output=result.text, title=part.name, metadata={})
        if result.files:
            state["attachments"] = [_part(file, results, at) for file in result.files]
    return {"type": "tool", "tool": part.name, "callID": part.call_id, "state": state}
