"""Finding opencode's exports, databases and folders."""

from pathlib import Path

from ..importer import Importer
from ..shared import lines
from . import installed, storage
from .database import import_database
from .exports import import_file

_DATABASE_SUFFIXES = (".db", ".sqlite", ".sqlite3")


class OpencodeImporter(Importer):
    reads = "an opencode export or database"

    @staticmethod
    def usual_places() -> list[Path]:
        folder = installed.data_folder()
        # Later releases keep other things in `storage`.
        old = [
            path.parent for path in (*sorted(folder.glob("project/*/storage/session")), *folder.glob("storage/message"))
        ]
        return [*old, *sorted({*folder.glob("opencode*.db"), installed.database()})]

    @staticmethod
    def read_with(path: Path) -> list[Path]:
        name, _, suffix = path.name.rpartition("-")
        return [path.with_name(name)] if name and suffix in ("wal", "journal") else storage.sessions_with(path)

    def survey(self, folder: Path, subfolders: list[str], files: list[str]) -> list[Path]:
        if "message" in subfolders and any(folder.glob("message/ses_*")):
            # They are read with their sessions.
            subfolders[:] = [name for name in subfolders if name not in ("message", "part")]
            self.job.problems += [f"{stray}: its session has no file." for stray in storage.strays(folder)]
        return []

    def take(self, path: Path) -> bool:
        is_named = path == self.given
        if path.suffix in _DATABASE_SUFFIXES and (is_named or path.name.startswith("opencode")):
            import_database(self.job, path)
            return True
        if storage.is_session_file(path):
            storage.import_session(self.job, path)
            return True
        may_be_export = path.suffix == ".json" or (is_named and not path.name.endswith(lines.SUFFIXES))
        return may_be_export and import_file(self.job, path)
