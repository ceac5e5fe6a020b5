"""Creating files and folders that are their owner's alone."""

import os
import tempfile
from pathlib import Path


def make_private_folder(folder: Path) -> None:
    """Unlike `mkdir(parents=True)`, this restricts every folder that it creates."""
    for missing in reversed([path for path in (folder, *folder.parents) if not path.exists()]):
        missing.mkdir(mode=0o700, exist_ok=True)


def create_whole(path: Path, content: bytes) -> None:
    """Create a file that appears complete or not at all. Raises `FileExistsError` rather than overwrite."""
    make_private_folder(path.parent)
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".pond-") as draft:
        draft.write(content)
        draft.flush()
        os.fsync(draft.fileno())
        os.link(draft.name, path)
