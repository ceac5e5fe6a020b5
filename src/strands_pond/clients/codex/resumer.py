"""Writing a session for Codex."""

import os
import re
from pathlib import Path

from ...errors import InvalidInputError
from ...log import MAIN, Record, View, clock, codec
from ...model import Message, Part, Role
from ..resumer import Resumer, Target
from ..shared.fields import IMAGE_TYPES, Json, obj, object_in, to_url
from ..shared.ids import UUID
from ..shared.lines import has_lines
from ..shared.shell import in_folder
from .rollouts import lines_of

_SAFE_ID = re.compile(r"[\w-]+")


def home_folder() -> Path:
    return Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex")


class CodexResumer(Resumer):
    name = "codex"
    file_types = IMAGE_TYPES
    id_form = UUID
    follows_folder = False

    def write(self, turns: list[Message], target: Target) -> list[Record]:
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

    def branch(self, view: View, before: Record | None, target: Target) -> list[Record]:
        """One rollout that needs no other: the first `session_meta` under the new id, then every later line."""
        lines = [object_in(record) for record in lines_of(view, before)]
        kept = [line for number, line in enumerate(lines) if number == 0 or line.get("type") != "session_meta"]
        for line in kept:
            line.pop("ordinal", None)
        if kept:
            meta = obj(kept[0], "payload")
            for name in ("history_base", "history_mode"):
                meta.pop(name, None)
            meta.update({name: target.session_id for name in ("id", "session_id") if name in meta})
        return [Record(MAIN, position, codec.encode(line)) for position, line in enumerate(kept)]

    def files(self, view: View, cwd: str, folder: Path | None) -> dict[Path, bytes]:
        home = folder or home_folder()
        session_id = view.head.key.session_id
        if not _SAFE_ID.fullmatch(session_id):
            raise InvalidInputError(f"{session_id!r} is not an id that Codex can keep in a file name.")
        started = clock.to_datetime(view.head.info.created_at)
        path = next(home.glob(f"sessions/*/*/*/rollout-*-{session_id}.jsonl*"), None) or home.joinpath(
            "sessions", f"{started:%Y/%m/%d}", f"rollout-{started:%Y-%m-%dT%H-%M-%S}-{session_id}.jsonl"
        )
        return {path: b"".join(codec.to_line(record.body) for record in view.entries(MAIN))}

    def is_complete(self, path: Path, content: bytes) -> bool:
        return has_lines(path, content, "payload")

    def needs_parent(self, view: View) -> bool:
        return any(obj(obj(object_in(record), "payload"), "history_base") for record in view.entries(MAIN, stop=1))

    def next_step(self, target: Target, paths: list[Path], url: str) -> str:
        return in_folder(target.cwd, ["codex", "resume", target.session_id])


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
