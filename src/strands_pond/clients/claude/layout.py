"""Where Claude Code keeps a session.

<project>/<session>.jsonl                                     the main transcript
<project>/<session>/subagents/agent-<id>.jsonl, .meta.json    each subagent, however deeply nested
<project>/<session>/subagents/model-calls/calls.jsonl.record  requests that Claude makes for itself
<project>/<session>/tool-results/                             output that is too large for the transcript
<project>/agent-<id>.jsonl                                    a subagent of version 2.0
"""

import os
import re
from pathlib import Path

from ..shared.ids import UUID

SUBAGENTS = "subagents"
SPILLS = "tool-results"
SIDECAR = ".meta.json"
SIDE_CALLS = ".jsonl.record"

_SAFE_NAME = re.compile(r"\w[\w.-]*")


def projects_folder() -> Path:
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude") / "projects"


def session_folder(path: Path, part: str) -> Path | None:
    """The folder of the session in whose `part` the path lies."""
    if part not in path.parts:
        return None
    return next((up.parent for up in (path, *path.parents) if up.name == part and UUID.fullmatch(up.parent.name)), None)


def is_safe(relative_path: str) -> bool:
    """Whether it names a file below a folder, on any system."""
    return all(map(_SAFE_NAME.fullmatch, relative_path.split("/")))
