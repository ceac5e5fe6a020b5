"""Writing sessions out for people and for other programs."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from ...errors import InvalidInputError, UnavailableError
from ...log import Key, existing
from ...rendering.turns import among
from ..scope import Scope
from . import subagents
from .archive import write_archive
from .documents import WRITERS, Transcript, messages_in


def export(scope: Scope, path: Path, key: Key | None) -> None:
    suffix = path.suffix.lower()
    if suffix not in (WRITERS if key else [".zip"]):
        raise InvalidInputError(
            f"A session is exported to a file that ends in {', '.join(WRITERS)}, and all sessions to a .zip; "
            f"not to {path.name!r}."
        )
    with _replacing(path) as file:
        if key is None:
            write_archive(scope, file)
        else:
            # Only a page can fold them away.
            delegated = subagents.work_for(scope, key) if suffix == ".html" else []
            with scope.store.read(key) as found:
                view = existing(found, key)
                messages = among(messages_in(view), delegated)
                file.writelines(WRITERS[suffix](Transcript(view.head.session(), messages)))


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    """The file appears whole or not at all, and only its owner can read it."""
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".pond-") as folder:
            draft = Path(folder, "export")
            draft.touch(mode=0o600)
            with draft.open("wb") as file:
                yield file
            os.replace(draft, path)
    except OSError as error:
        raise UnavailableError(f"Cannot write {path}: {error.strerror}.") from error
