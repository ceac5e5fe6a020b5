"""Importing a fork that names the file which it was copied from."""

import os
from pathlib import Path

from ...log import Info, Key
from ..importer import ErasedRelatives, Importer


def erased_relatives(importer: Importer, key: Key, info: Info, origin_file: str) -> ErasedRelatives | None:
    """As `Job.erased_relatives`. The origin may be alive, and then holds the copy once it is up to date."""
    job, origin = importer.job, Path(os.path.normpath(origin_file))
    folder = importer.given if importer.given.is_dir() else importer.given.parent
    if job.erased_relatives(key, info) and origin.is_relative_to(folder) and os.path.isfile(origin):
        job.take(origin)
    return job.erased_relatives(key, info)
