"""Strands sessions: a stream for each agent, with its messages as entries and its state as values."""

from .convert import FILE_TYPES, SOURCE, branch, context, files, new_id, read, write

__all__ = ["FILE_TYPES", "SOURCE", "branch", "context", "files", "new_id", "read", "write"]
