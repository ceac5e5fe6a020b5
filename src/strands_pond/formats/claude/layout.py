"""Where Claude Code keeps a session on disk."""

import os
import re
from pathlib import Path

from ... import codec
from ...errors import InvalidInputError
from ...log import MAIN, Record, View, all_entries
from ...projects import project_key
from ..base import Target
from ..fields import as_object, text
from .chain import live_entries

METADATA_TYPE = "agent_metadata"
"""The type that a subagent's `.meta.json` has as an entry."""

_SAFE_NAME = re.compile(r"\w[\w.-]*")


def projects_folder() -> Path:
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude") / "projects"


def branch(view: View, before: Record | None, target: Target) -> list[Record]:
    end = _end_of_lead_up(view, before) if before else view.end(MAIN)
    return [record for record in all_entries(view) if record.stream != MAIN or record.position < end]


def files(view: View, cwd: str, folder: Path | None) -> dict[Path, bytes]:
    head = view.head
    project = (folder or projects_folder()) / project_key(cwd)
    contents = {}
    for stream in view.streams():
        names = [head.key.session_id, *stream.split("/")] if stream else [head.key.session_id]
        if not all(map(_SAFE_NAME.fullmatch, names)):
            raise InvalidInputError(f"{'/'.join(names)!r} is not a name that Claude Code can keep in a file.")
        stem = project.joinpath(*names)
        lines, sidecar = [], None
        for record in view.entries(stream):
            entry = as_object(codec.decode(record.body))
            if stream != MAIN and entry.get("type") == METADATA_TYPE:
                sidecar = {name: value for name, value in entry.items() if name != "type"}
            else:
                lines.append(codec.to_line(record.body))
        contents[stem.with_name(f"{stem.name}.jsonl")] = b"".join(lines)
        if sidecar is not None:
            contents[stem.with_name(f"{stem.name}.meta.json")] = codec.to_json(sidecar).encode()
    return contents


def _end_of_lead_up(view: View, before: Record) -> int:
    """Claude carries on from a transcript's last message. After a rewind, the one just above is an abandoned one."""
    live = {entry["uuid"] for entry in live_entries(view, MAIN, before)}
    earlier = reversed(view.entries(MAIN, stop=before.position))
    return next((r.position + 1 for r in earlier if text(as_object(codec.decode(r.body)), "uuid") in live), 0)
