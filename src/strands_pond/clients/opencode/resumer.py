"""Writing a session for opencode, as a file for `opencode import`."""

import re
from pathlib import Path
from typing import Any

import platformdirs

from ...log import MAIN, Record, View, clock, codec, value_of
from ...model import Message, Part
from ..resumer import Resumer, Target
from ..shared.fields import IMAGE_TYPES, Json, as_object, obj, objects, text, to_url
from ..shared.shell import in_folder
from .messages import INFO, standing

_MODEL = {"providerID": "strands-pond", "modelID": "resumed"}


class OpencodeResumer(Resumer):
    name = "opencode"
    file_types = IMAGE_TYPES | {"application/pdf"}
    id_form = re.compile(r"ses_[0-9A-Za-z_]{1,64}")

    def new_id(self, seed: str) -> str:
        return f"ses_{codec.digest(seed)[:26]}"

    def write(self, turns: list[Message], target: Target) -> list[Record]:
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

    def branch(self, view: View, before: Record | None, target: Target) -> list[Record]:
        # The branch is no one's subagent, has nothing to undo, and has not been shared.
        session = as_object(value_of(view, MAIN, INFO))
        session = {name: value for name, value in session.items() if name not in ("parentID", "revert", "share")}
        return _with_new_ids({**session, "directory": target.cwd}, standing(view, before), target.session_id)

    def files(self, view: View, cwd: str, folder: Path | None) -> dict[Path, bytes]:
        session_id = view.head.key.session_id
        export = {"info": value_of(view, MAIN, INFO), "messages": [codec.decode(r.body) for r in view.entries(MAIN)]}
        folder = folder or platformdirs.user_data_path("strands-pond") / "opencode"
        return {folder / f"{session_id}.json": codec.to_line(codec.encode(export))}

    def next_step(self, target: Target, paths: list[Path], url: str) -> str:
        return in_folder(
            target.cwd, ["opencode", "import", *map(str, paths)], ["opencode", "--session", target.session_id]
        )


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
