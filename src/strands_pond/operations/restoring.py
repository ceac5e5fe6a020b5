"""Writing a stored session into the files that its client reads. No file is ever overwritten."""

from contextlib import suppress
from pathlib import Path

from ..clients.resumer import Resumer
from ..errors import UnavailableError
from ..log import Key
from ..system.files import create_whole
from . import lineage
from .scope import Scope


def restore(
    scope: Scope, resumer: Resumer, key: Key, cwd: str, folder: Path | None, in_place: bool
) -> list[Path] | None:
    """The session's files, or None if the client could not carry it on from them, such as if another is in the way.

    `in_place` is for a session that the client wrote, whose file may be ahead of the store. Any other's must be
    untouched.
    """
    with scope.store.read(key) as view:
        if view is None or resumer.is_blocked(view, cwd, in_place):
            return None
    by_session = _files_with_parents(scope, resumer, key, cwd, folder)
    if key not in by_session:
        return None
    own, *of_parents = by_session.values()
    inherited = {path: content for files in of_parents for path, content in files.items()}
    try:
        if (main := next(iter(own), None)) and main.exists():
            serves = resumer.is_complete(main, own[main]) if in_place else resumer.is_untouched(main, own[main])
            if not serves:
                return None
        if in_place and not resumer.can_load(own, inherited):
            return None
        for path, content in (resumer.markers(cwd, folder) | inherited | own).items():
            with suppress(FileExistsError):
                create_whole(path, content)
    except OSError as error:
        raise UnavailableError(f"Cannot write {error.filename}: {error.strerror}.") from error
    for session, files in by_session.items():
        lineage.note_files(scope.writer, session, list(files))
    return list(own)


def _files_with_parents(
    scope: Scope, resumer: Resumer, key: Key | None, cwd: str, folder: Path | None
) -> dict[Key, dict[Path, bytes]]:
    """The session's files, then those of each ancestor that the client reads with it, as far as the store has them."""
    found: dict[Key, dict[Path, bytes]] = {}
    while key and key not in found:
        with scope.store.read(key) as view:
            if view is None:
                break
            found[key] = resumer.files(view, cwd, folder)
            key = view.head.info.parent if resumer.needs_parent(view) else None
    return found
