"""Finding what there is to import."""

import os
from collections.abc import Iterator
from pathlib import Path

from ..formats.claude.layout import projects_folder
from ..formats.codex import home_folder
from .codex import FOLDERS
from .opencode_database import usual_databases
from .strands import SESSION_FILE

_APPLE_METADATA = "._"


def usual_places() -> list[Path]:
    """Where the clients on this machine keep their sessions."""
    places = [projects_folder(), *(home_folder() / name for name in FOLDERS), *usual_databases()]
    return [place for place in places if place.exists()]


def find(given: Path, problems: list[str]) -> Iterator[Path]:
    """Every file in the order to import it, except that a session of `FileSessionManager` is one folder."""
    if not given.is_dir():
        yield given
        # A transcript's subagents are in a folder of the same name.
        if given.suffix != ".jsonl" or not (given := given.with_suffix("") / "subagents").is_dir():
            return
    for name, folders, files in os.walk(given, onerror=lambda e: problems.append(f"{e.filename}: {e.strerror}")):
        folder = Path(name)
        if SESSION_FILE in files and folder.name.startswith("session_"):
            folders.clear()
            yield folder
            continue
        folders.sort()
        # A latest snapshot comes after the immutable ones in the folder beside it.
        if "snapshot_latest.json" in files:
            folders[:] = [inner for inner in folders if inner != "immutable_history"]
            yield from sorted(folder.glob("immutable_history/*.json"))
        yield from (folder / file for file in sorted(files) if not file.startswith(_APPLE_METADATA))
