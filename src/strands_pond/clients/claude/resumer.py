"""Writing a session for Claude Code."""

from pathlib import Path

from ...errors import InvalidInputError
from ...log import MAIN, Record, View, all_entries, clock, codec
from ...model import Message, Part
from ..resumer import Resumer, Target
from ..shared.fields import IMAGE_TYPES, Json, object_in, text, to_base64
from ..shared.ids import UUID, new_uuid
from ..shared.lines import has_lines
from ..shared.projects import project_key
from ..shared.shell import in_folder
from . import kinds, layout, spills
from .chain import live_entries


class ClaudeResumer(Resumer):
    name = "claude"
    file_types = IMAGE_TYPES | {"application/pdf"}
    max_tokens = 120_000
    """This leaves room to work in a window of 200,000."""
    id_form = UUID
    reads_store = True

    def write(self, turns: list[Message], target: Target) -> list[Record]:
        records, parent = [], None
        for position, turn in enumerate(turns):
            assert turn.created_at is not None
            entry_id = new_uuid(f"{target.session_id}/{position}")
            message: Json = {"role": turn.role, "content": [_block(part) for part in turn.parts]}
            if turn.role == "assistant":
                # Entries that share a message id are merged, so every turn has its own.
                message = {"id": f"msg_{entry_id.replace('-', '')}", "type": "message", **message}
            entry = {
                "parentUuid": parent,
                "isSidechain": False,
                "type": turn.role,
                "message": message,
                "uuid": entry_id,
                "timestamp": clock.iso(turn.created_at),
                "cwd": codec.well_formed(target.cwd),
                "sessionId": target.session_id,
            }
            records.append(Record(MAIN, position, codec.encode(entry)))
            parent = entry_id
        return records

    def branch(self, view: View, before: Record | None, target: Target) -> list[Record]:
        end = _end_of_lead_up(view, before) if before else view.end(MAIN)
        records = [record for record in all_entries(view) if record.stream != MAIN or record.position < end]
        return records + spills.named_in(view, records)

    def files(self, view: View, cwd: str, folder: Path | None) -> dict[Path, bytes]:
        session_id, project = view.head.key.session_id, (folder or layout.projects_folder()) / project_key(cwd)
        contents = {}
        for stream in view.streams():
            name = f"{session_id}/{stream}" if stream else session_id
            lines, sidecar = [], None
            for record in view.entries(stream):
                entry = object_in(record)
                if stream != MAIN and entry.get("type") == kinds.METADATA:
                    sidecar = {field: value for field, value in entry.items() if field != "type"}
                else:
                    lines.append(codec.to_line(record.body))
            contents[name if stream.endswith(layout.SIDE_CALLS) else f"{name}.jsonl"] = b"".join(lines)
            if sidecar is not None:
                contents[name + layout.SIDECAR] = codec.to_json(sidecar).encode()
        contents.update((f"{session_id}/{name}", data) for name, data in spills.files(view))
        for name in contents:
            if "/" in session_id or not layout.is_safe(name):
                raise InvalidInputError(f"{name!r} is not a name that Claude Code can keep in a file.")
        return {project / name: content for name, content in contents.items()}

    def is_complete(self, path: Path, content: bytes) -> bool:
        return has_lines(path, content, "uuid")

    def next_step(self, target: Target, paths: list[Path], url: str) -> str:
        return in_folder(target.cwd, ["claude", "--resume", target.session_id])


def _end_of_lead_up(view: View, before: Record) -> int:
    """Claude carries on from a transcript's last message. After a rewind, the one just above is an abandoned one."""
    records = view.entries(MAIN, stop=before.position + 1)
    entries = [object_in(record) for record in records]
    live = {entry["uuid"] for entry in live_entries(entries, before_last=True)}
    ends = (record.position + 1 for record, entry in zip(records, entries, strict=True) if text(entry, "uuid") in live)
    return max(ends, default=0)


def _block(part: Part) -> Json:
    match part.type:
        case "tool_call":
            return {"type": "tool_use", "id": part.call_id, "name": part.name, "input": part.params}
        case "tool_result":
            content = [{"type": "text", "text": part.text}, *map(_block, part.files)]
            return {"type": "tool_result", "tool_use_id": part.call_id, "content": content, "is_error": part.is_failure}
        case "file":
            source = {"type": "base64", "media_type": part.media_type, "data": to_base64(part)}
            return {"type": "image" if part.media_type in IMAGE_TYPES else "document", "source": source}
    return {"type": "text", "text": part.text}
