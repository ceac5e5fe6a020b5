"""Finding opencode's exports and databases."""

import os
from pathlib import Path

from ..importer import Importer
from ..shared import lines
from .database import import_database
from .exports import import_file

_DATABASE_SUFFIXES = (".db", ".sqlite", ".sqlite3")


class OpencodeImporter(Importer):
    reads = "an opencode export or database"

    @staticmethod
    def usual_places() -> list[Path]:
        folder = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share") / "opencode"
        return sorted(folder.glob("opencode*.db"))

    def take(self, path: Path) -> bool:
        is_named = path == self.given
        if path.suffix in _DATABASE_SUFFIXES and (is_named or path.name.startswith("opencode")):
            import_database(self.job, path)
            return True
        may_be_export = path.suffix == ".json" or (is_named and not path.name.endswith(lines.SUFFIXES))
        return may_be_export and import_file(self.job, path)
