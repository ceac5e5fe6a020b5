"""Where pi keeps a session.

~/.pi/agent/sessions/--<folder>--/<time>_<id>.jsonl
<sessionDir>/<time>_<id>.jsonl                        for every folder, if a setting or a variable names one
"""

import os
import re
from contextlib import suppress
from pathlib import Path

from ...errors import InvalidInputError
from ..shared.fields import as_object, text
from ..shared.lines import read_lines, read_whole


def agent_folder() -> Path:
    return Path(os.path.expanduser(os.environ.get("PI_CODING_AGENT_DIR") or "~/.pi/agent"))


def chosen_folder(cwd: str) -> Path | None:
    """The one folder for all sessions, if pi is told of one when it runs in `cwd`."""
    name = os.environ.get("PI_CODING_AGENT_SESSION_DIR") or setting(cwd, "sessionDir")
    return Path(cwd, os.path.expanduser(name)) if name else None


def folder_for(cwd: str, sessions: Path | None = None) -> Path:
    """`sessions` takes the place of `~/.pi/agent/sessions`."""
    if sessions is None and (chosen := chosen_folder(cwd)):
        return chosen
    name = re.sub(r"[/\\:]", "-", re.sub(r"\A[/\\]", "", cwd))
    return (sessions or agent_folder() / "sessions") / f"--{name}--"


def file_of(session_id: str, folder: Path) -> Path | None:
    """It goes by the header, as pi does. Old releases put another id in a file's name."""
    for path in sorted(folder.glob("*.jsonl")):
        with suppress(OSError):
            if (first := next(read_lines(path, []), None)) and first.entry.get("id") == session_id:
                return path
    return None


def setting(cwd: str, name: str) -> str:
    """The folder's own, else the user's."""
    for folder in (Path(cwd, ".pi"), agent_folder()):
        # pi too goes on without settings that it cannot read.
        with suppress(OSError, ValueError, InvalidInputError):
            if value := text(as_object(read_whole(folder / "settings.json")), name):
                return value
    return ""
