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
from ..shared.lines import read_whole


def agent_folder() -> Path:
    return Path(os.path.expanduser(os.environ.get("PI_CODING_AGENT_DIR") or "~/.pi/agent"))


def chosen_folder(cwd: str) -> Path | None:
    """The one folder for all sessions, if pi is told of one when it runs in `cwd`."""
    settings = (Path(cwd, ".pi", "settings.json"), agent_folder() / "settings.json")
    name = os.environ.get("PI_CODING_AGENT_SESSION_DIR") or next(filter(None, map(_session_folder_in, settings)), "")
    return Path(cwd, os.path.expanduser(name)) if name else None


def folder_for(cwd: str, sessions: Path | None = None) -> Path:
    """`sessions` takes the place of `~/.pi/agent/sessions`."""
    if sessions is None and (chosen := chosen_folder(cwd)):
        return chosen
    name = re.sub(r"[/\\:]", "-", re.sub(r"\A[/\\]", "", cwd))
    return (sessions or agent_folder() / "sessions") / f"--{name}--"


def _session_folder_in(settings: Path) -> str:
    # pi too goes on without settings that it cannot read.
    with suppress(OSError, ValueError, InvalidInputError):
        return text(as_object(read_whole(settings)), "sessionDir")
    return ""
