"""Writing a session for pi."""

import re
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from ...errors import InvalidInputError
from ...log import MAIN, Record, View, clock, codec
from ...model import Message, Part
from ..resumer import Resumer, Target
from ..shared.fields import IMAGE_TYPES, Json, text, to_base64
from ..shared.lines import has_lines
from ..shared.shell import in_folder
from . import layout
from .entries import NAMING, header_of, version_of
from .tree import nodes_of, path_to

_VERSION = 3
_ID = re.compile(r"[A-Za-z0-9]([\w.-]{0,200}[A-Za-z0-9])?(?<!\.jsonl)", re.ASCII)
_NO_TOKENS = dict.fromkeys(("input", "output", "cacheRead", "cacheWrite"), 0)
_NO_USAGE = {**_NO_TOKENS, "totalTokens": 0, "cost": {**_NO_TOKENS, "total": 0}}
"""pi's screen adds these up, and crashes on a reply that has none."""


class PiResumer(Resumer):
    name = "pi"
    file_types = IMAGE_TYPES
    id_form = _ID

    def write(self, turns: list[Message], target: Target) -> list[Record]:
        header = _new_header(target, _VERSION)
        entries: list[Json] = [
            {"type": "message", "timestamp": clock.iso(turn.created_at), "message": message}
            for turn in turns
            if turn.created_at
            for message in _messages(turn, clock.to_micros(turn.created_at) // 1000)
        ]
        if title := " ".join(codec.well_formed(target.title or "").split()):
            entries.insert(0, {"type": NAMING, "timestamp": entries[0]["timestamp"], "name": title})
        # pi goes on with the last model that a session names, and warns if it has no such one.
        provider, model = (layout.setting(target.cwd, name) for name in ("defaultProvider", "defaultModel"))
        if provider and model:
            entries.append(
                {"type": "model_change", "timestamp": entries[-1]["timestamp"], "provider": provider, "modelId": model}
            )
        ids = [None, *(f"{number:08x}" for number in range(1, len(entries) + 1))]
        linked = ({**entry, "id": ids[number + 1], "parentId": ids[number]} for number, entry in enumerate(entries))
        return [Record(MAIN, position, codec.encode(entry)) for position, entry in enumerate([header, *linked])]

    def branch(self, view: View, before: Record | None, target: Target) -> list[Record]:
        nodes, header = nodes_of(view), header_of(view)
        version = min(version_of(header), _VERSION) if header else _VERSION
        if version > 1:
            nodes = [node for node in nodes if "parentId" in node.entry]
        # pi carries on from a file's last entry. After a move in the tree, the one just above is an abandoned one.
        end = max((node.record.position for node in path_to(nodes, before)), default=0)
        kept = [node for node in nodes if node.record.position <= end]
        return [
            Record(MAIN, 0, codec.encode(_new_header(target, version))),
            *(replace(node.record, slot=position, body=node.body) for position, node in enumerate(kept, 1)),
        ]

    def files(self, view: View, cwd: str, folder: Path | None) -> dict[Path, bytes]:
        """None at all if it has no header that pi reads."""
        session_id, header = view.head.key.session_id, header_of(view)
        if not _ID.fullmatch(session_id):
            raise InvalidInputError(f"{session_id!r} is not an id that pi can keep in a file name.")
        if header.get("type") != "session":
            return {}
        # pi works in the folder that the header names, wherever it is started.
        lines = [codec.encode({**header, "id": session_id, "cwd": cwd}), *(node.body for node in nodes_of(view))]
        started = clock.parse(text(header, "timestamp")) or clock.to_datetime(view.head.info.created_at)
        place = layout.folder_for(cwd, folder)
        new = place / f"{re.sub('[:.]', '-', clock.iso(started))}_{session_id}.jsonl"
        return {layout.file_of(session_id, place) or new: b"".join(map(codec.to_line, lines))}

    def is_complete(self, path: Path, content: bytes) -> bool:
        return has_lines(path, content, "type")

    def can_load(self, own: dict[Path, bytes], inherited: dict[Path, bytes]) -> bool:
        return bool(own)

    def next_step(self, target: Target, paths: list[Path], url: str) -> str:
        is_found = not paths or paths[0].parent == layout.folder_for(target.cwd)
        return in_folder(target.cwd, ["pi", "--session", target.session_id if is_found else str(paths[0])])


def _new_header(target: Target, version: int) -> Json:
    now = clock.iso(clock.to_datetime(clock.now()))
    return {"type": "session", "version": version, "id": target.session_id, "timestamp": now, "cwd": target.cwd}


def _messages(turn: Message, at: int) -> Iterator[Json]:
    for result in (part for part in turn.parts if part.type == "tool_result"):
        content = [{"type": "text", "text": result.text}, *map(_block, result.files)]
        call = {"toolCallId": result.call_id, "toolName": result.name}
        yield {"role": "toolResult", **call, "content": content, "isError": result.is_failure, "timestamp": at}
    if content := [_block(part) for part in turn.parts if part.type != "tool_result"]:
        message = {"role": turn.role, "content": content, "timestamp": at}
        has_calls = any(part.type == "tool_call" for part in turn.parts)
        reply = {"usage": _NO_USAGE, "stopReason": "toolUse" if has_calls else "stop"}
        yield message | reply if turn.role == "assistant" else message


def _block(part: Part) -> Json:
    match part.type:
        case "tool_call":
            return {"type": "toolCall", "id": part.call_id, "name": part.name, "arguments": part.params}
        case "file":
            return {"type": "image", "data": to_base64(part), "mimeType": part.media_type}
    return {"type": "text", "text": part.text}
