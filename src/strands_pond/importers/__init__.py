"""Importing other programs' files. No importer changes its source."""

from .finding import usual_places
from .walk import import_path

__all__ = ["import_path", "usual_places"]
