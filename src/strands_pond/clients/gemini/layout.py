"""Where Gemini CLI keeps a session.

~/.gemini/tmp/<project>/chats/session-<time>-<start of id>.jsonl    or .json, from older releases
~/.gemini/tmp/<project>/chats/<parent's id>/<id>.jsonl              a subagent
~/.gemini/tmp/<project>/.project_root                               the working folder
~/.gemini/projects.json                                             each working folder's project

A project is named for its working folder. Older releases named it by the SHA-256 of that, and the first run of a newer
one copies it.
"""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, count
from pathlib import Path

from ...errors import InvalidInputError
from ...log import codec
from ..shared.fields import as_object, obj
from ..shared.lines import read_bytes, read_whole

HOME, PROJECTS, CHATS, MARKER = ".gemini", "tmp", "chats", ".project_root"
PREFIX = "session-"

_NAME = re.compile(r"[a-z0-9-]+")
_OWNED = (PROJECTS, "history")
"""The folders in which a project has a marker."""


def home_folder() -> Path:
    return Path(os.environ.get("GEMINI_CLI_HOME") or Path.home(), HOME)


def hash_of(cwd: str) -> str:
    return hashlib.sha256(codec.to_bytes(cwd)).hexdigest()


def project_of(path: Path) -> Path | None:
    """The folder of the project that a session's file is in."""
    return next((folder.parent for folder in path.parents[:2] if folder.name == CHATS), None)


def namesakes(chats: Path, start_of_id: str) -> list[Path]:
    """The files whose names end in this. Gemini CLI deletes them together."""
    files = sorted(chats.glob(f"{PREFIX}*"))
    return [file for file in files if file.name.endswith((f"-{start_of_id}.json", f"-{start_of_id}.jsonl"))]


def working_folders(projects: Path) -> dict[str, str]:
    """By the name of each project in this folder, and by its hash."""
    folders = {name: cwd for cwd, name in _registry(projects.parent).items()}
    folders |= {marker.parent.name: cwd for marker in projects.glob(f"*/{MARKER}") if (cwd := _owner(marker.parent))}
    return folders | {hash_of(cwd): cwd for cwd in folders.values()}


def project_for(cwd: str, home: Path) -> Path:
    """The folder that Gemini CLI will find a new session in, when it runs in `cwd`."""
    named, older = home / PROJECTS / next(_names_for(cwd, home)), home / PROJECTS / hash_of(cwd)
    # It copies the older folder only into an empty one. A file of ours there would hide all the user's older sessions.
    return older if older.is_dir() and all(path.name == MARKER for path in named.glob("*")) else named


def _names_for(cwd: str, home: Path) -> Iterator[str]:
    """The one that it has, else one that is marked as its own, else one that is free."""
    registry, own = _registry(home), os.path.normcase(cwd)
    marked = (marker.parent for part in _OWNED for marker in sorted((home / part).glob(f"*/{MARKER}")))
    known = chain(filter(None, [registry.get(own)]), (folder.name for folder in marked if _owner(folder) == own))
    stem = re.sub(r"[^a-z0-9]+", "-", os.path.basename(cwd).lower()).strip("-") or "project"
    numbered = (f"{stem}-{number}" if number else stem for number in count())
    for name in chain(known, (name for name in numbered if name not in registry.values())):
        if all(_owner(home / part / name) in (None, own) for part in _OWNED):
            yield name


def _registry(home: Path) -> dict[str, str]:
    # Gemini CLI too goes on without one that it cannot read.
    with suppress(OSError, InvalidInputError):
        projects = obj(as_object(read_whole(home / "projects.json")), "projects")
        return {cwd: name for cwd, name in projects.items() if isinstance(name, str) and _NAME.fullmatch(name)}
    return {}


def _owner(project: Path) -> str | None:
    with suppress(OSError, InvalidInputError):
        return read_bytes(project / MARKER).decode("utf-8-sig", "replace").strip()
    return None
