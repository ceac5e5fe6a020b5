"""Where Codex keeps rollouts, and what their names say."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

SESSIONS, ARCHIVE = "sessions", "archived_sessions"
NAME_INDEX = "session_index.jsonl"
DOCUMENT_NAME = re.compile(r"rollout-\d{4}-\d\d-\d\d-[0-9a-f-]{32,36}\.json")

_FILE_NAME = re.compile(r"rollout-[\dT-]{19}-([\w-]+?)(?:_([0-9a-f-]{36}))?\.jsonl(?:\.zst)?")


class Ids(NamedTuple):
    thread: str = ""
    rollout: str = ""


def home_folder() -> Path:
    return Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex")


def home_of(path: Path) -> Path | None:
    """The Codex folder among whose sessions this lies."""
    return next((up.parent for up in (path, *path.parents) if up.name in (SESSIONS, ARCHIVE)), None)


def ids_in(name: str) -> Ids:
    """A thread's first rollout has the thread's id. A later one has its own too."""
    return Ids(match[1], match[2] or match[1]) if (match := _FILE_NAME.fullmatch(name)) else Ids()


def new_path(home: Path, ids: Ids, started: datetime) -> Path:
    # Codex takes the last by name for the current one, and names them in local time.
    local, name = started.astimezone(), "_".join(dict.fromkeys(ids))
    return home / SESSIONS / f"{local:%Y/%m/%d}" / f"rollout-{local:%Y-%m-%dT%H-%M-%S}-{name}.jsonl"


class Catalogue:
    """Rollouts by the ids in their names. None is opened."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self.by_rollout: dict[str, Path] = {}
        self.by_thread: defaultdict[str, list[Path]] = defaultdict(list)
        """The oldest first."""
        for (thread, rollout), path in sorted(((ids_in(path.name), path) for path in paths), key=_age):
            if thread:
                self.by_rollout.setdefault(rollout, path)
                self.by_thread[thread].append(path)


def rollouts_in(home: Path, thread_id: str = "") -> list[Path]:
    pattern = f"rollout-*{thread_id}*" if thread_id else "rollout-*"
    return [path for name in (SESSIONS, ARCHIVE) for path in (home / name).rglob(pattern)]


def _age(found: tuple[Ids, Path]) -> tuple[bool, str, bool]:
    """A later rollout's id starts with its time. Of two copies of one, that in use comes first."""
    ids, path = found
    return ids.rollout != ids.thread, ids.rollout, path.parent.name == ARCHIVE
