"""The folder of JSON files that opencode kept before 1.2, read as the exports that it would give.

    storage/session/PROJECT/SESSION.json
    storage/message/SESSION/MESSAGE.json
    storage/part/MESSAGE/PART.json

Before 0.6, each project had one of its own:

    storage/session/info/SESSION.json
    storage/session/message/SESSION/MESSAGE.json
    storage/session/part/SESSION/MESSAGE/PART.json
"""

import os
from contextlib import suppress
from pathlib import Path

from ...errors import InvalidInputError
from ..importer import Job
from ..shared.fields import Json, as_object, text
from ..shared.lines import read_whole
from ..shared.stamps import stamp_of
from .entries import created
from .exports import import_export


def is_session_file(path: Path) -> bool:
    return path.suffix == ".json" and path.match("session/*/ses_*.json") and _folders_of(path)[0].parent.is_dir()


def sessions_with(path: Path) -> list[Path]:
    """The file of the session that has this message or part."""
    if not path.match("msg_*.json") and not path.match("msg_*/prt_*.json"):
        return []
    with suppress(InvalidInputError, OSError):
        name = f"{text(as_object(read_whole(path)), 'sessionID')}.json"
        sessions = (folder for up in path.parents if up.name == "storage" for folder in up.glob("session/*"))
        return [folder / name for folder in sessions if "/" not in name and (folder / name).is_file()]
    return []


def import_session(job: Job, path: Path) -> None:
    of_messages, of_parts = _folders_of(path)
    messages = {message: _files_in(of_parts / Path(message).stem) for message in _files_in(of_messages)}
    statuses = [os.stat(file) for message, parts in messages.items() for file in (message, *parts)] + [path.stat()]
    sizes, times = sum(status.st_size for status in statuses), sum(status.st_mtime_ns for status in statuses)
    if job.is_unchanged(stamp := stamp_of(path, len(statuses), sizes, times % 2**53)):
        return
    problems: list[str] = []
    # The messages are worth having even if the session's own file is damaged.
    session = _read(str(path), problems) or {"id": path.stem}
    read = [
        {"info": info, "parts": [part for file in parts if (part := _read(file, problems))]}
        for message, parts in messages.items()
        if (info := _read(message, problems))
    ]
    job.problems += problems
    import_export(job, path, {"info": session, "messages": sorted(read, key=created)}, None if problems else stamp)


def strays(storage: Path) -> list[Path]:
    """The folders of messages whose session has no file."""
    sessions = {path.stem for path in (*storage.glob("session/*/ses_*.json"), *storage.glob("info/ses_*.json"))}
    return [
        folder for folder in sorted(storage.glob("message/ses_*")) if folder.name not in sessions and _files_in(folder)
    ]


def _folders_of(session: Path) -> tuple[Path, Path]:
    """The folder of its messages, and the one that has each message's folder of parts."""
    if session.parent.name == "info":
        return session.parents[1] / "message" / session.stem, session.parents[1] / "part" / session.stem
    return session.parents[2] / "message" / session.stem, session.parents[2] / "part"


def _files_in(folder: Path) -> list[str]:
    with suppress(FileNotFoundError):
        names = (name for name in os.listdir(folder) if name.endswith(".json") and not name.startswith("."))
        return [os.path.join(folder, name) for name in sorted(names)]
    return []


def _read(file: str, problems: list[str]) -> Json | None:
    try:
        if isinstance(value := read_whole(Path(file)), dict):
            return value
        problems.append(f"{file}: it is not a JSON object.")
    except InvalidInputError as error:
        problems.append(str(error))
    return None
