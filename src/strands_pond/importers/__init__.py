"""Importing other programs' files. No importer changes its source."""

from .walk import import_path, usual_places

__all__ = ["import_path", "usual_places"]
