"""SQLite's errors as the package's own, each with what to do about it."""

from pathlib import Path

import apsw

from ...errors import DamagedError, PondError, UnavailableError

LOCK_WAIT_SECONDS = 60.0


class Explained:
    """A context in which SQLite's errors become the package's. A class, since every read pays for it."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def __enter__(self) -> None: ...

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, apsw.Error):
            raise explain(error, self._path) from error


def is_damage(error: PondError) -> bool:
    """Whether SQLite found the file or its tables not as they should be."""
    return isinstance(error.__cause__, apsw.CorruptError | apsw.NotADBError | apsw.SQLError)


def explain(error: apsw.Error, path: Path) -> PondError:
    match error:
        case apsw.NotADBError():
            return DamagedError(f"{path} is not a pond, or its header is damaged. It was left untouched.")
        case apsw.CorruptError():
            return DamagedError(f"{path} is damaged ({error}). Run `strands-pond status --check`.")
        case apsw.FullError():
            return UnavailableError(f"The disk that holds {path} is full. Free some space and try again.")
        case apsw.ReadOnlyError() | apsw.CantOpenError():
            return UnavailableError(f"Cannot open {path} for writing. The file and its folder must be writable.")
        case apsw.BusyError():
            return UnavailableError(f"Another process has locked {path} for {LOCK_WAIT_SECONDS:.0f} seconds.")
        case apsw.IOError():
            return UnavailableError(f"Cannot read or write {path} ({error}). Check the disk and its free space.")
    return UnavailableError(f"SQLite failed on {path}: {error}. Run `strands-pond status --check`.")
