"""Claude Code's transcripts: one JSON entry a line, linked by `parentUuid`."""

from .chain import context
from .entries import FILE_TYPES, SOURCE, new_id, read, write
from .layout import branch, files

__all__ = ["FILE_TYPES", "SOURCE", "branch", "context", "files", "new_id", "read", "write"]
