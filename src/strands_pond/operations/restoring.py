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
    """The session's files, or None if one is in the way that does not hold the session.

    `in_place` is for a session that the client wrote, whose file may be ahead of the store. Any other's must be
    untouched.
    """
    with scope.store.read(key) as view:
        if view is None:
            return None
        files, needs_parent, parent = (
            resumer.files(view, cwd, folder),
            resumer.needs_parent(view),
            view.head.info.parent,
        )
    try:
        if (main := next(iter(files), None)) and main.exists():
            serves = resumer.is_complete(main, files[main]) if in_place else main.read_bytes() == files[main]
            if not serves:
                return None
        if needs_parent and (parent is None or restore(scope, resumer, parent, cwd, folder, in_place=True) is None):
            return None
        for path, content in files.items():
            with suppress(FileExistsError):
                create_whole(path, content)
    except OSError as error:
        raise UnavailableError(f"Cannot write {error.filename}: {error.strerror}.") from error
    lineage.note_files(scope.writer, key, list(files))
    return list(files)
