"""Getting deleted bytes out of the store's files.

Deleting zeroes a row, but the write-ahead log has earlier copies until it is emptied. Before 3.55, SQLite also left
copies in the free space of pages that it rearranged, and only rewriting the file removes those.
"""

import time
from contextlib import suppress

import apsw

from ...errors import DamagedError, UnavailableError
from .database import Database

WAIT_SECONDS = 35.0
"""Longer than a `sql` query may run by default."""

LEAVES_COPIES = apsw.SQLITE_VERSION_NUMBER < 3_055_000

_RETRY_SECONDS = 1.0


class Purger:
    """A purge is ordered in the transaction that deletes, so the order outlives a process that is killed."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.is_due = False
        """Whether this handle knows of an order that is not finished."""
        self._try_at: float | None = None
        with suppress(DamagedError):
            if LEAVES_COPIES and not self._has_copies():
                with database.writing() as connection:
                    connection.execute("INSERT OR IGNORE INTO hazards VALUES ('stray copies')")
            if self._latest_order() is not None:
                self._try_at = 0.0
                self.try_now()

    def order(self, connection: apsw.Connection) -> None:
        connection.execute("INSERT INTO purges DEFAULT VALUES")
        self.is_due, self._try_at = True, self._try_at or 0.0

    def try_now(self) -> None:
        """Do what is quick. This follows a write that is done, so it must not fail."""
        if self._try_at is None or time.monotonic() < self._try_at or self._database.in_write():
            return
        self._try_at = time.monotonic() + _RETRY_SECONDS
        with suppress(UnavailableError):
            latest = self._latest_order()
            if self._database.empty_wal(wait=0):
                self._withdraw(latest, is_finished=not self._has_copies())

    def finish(self) -> None:
        if (latest := self._latest_order()) is not None:
            if self._has_copies():
                self._database.vacuum()
            if not self._database.empty_wal(WAIT_SECONDS):
                raise UnavailableError(
                    f"Erased text is still in the write-ahead log of {self._database.path}, because another connection "
                    "has a read open. It can no longer be read. Run the same call again once that reader is done."
                )
        if latest is not None or self.is_due:
            self._withdraw(latest, is_finished=True)

    def _withdraw(self, latest: int | None, is_finished: bool) -> None:
        with self._database.writing() as connection:
            if is_finished:
                connection.execute("DELETE FROM purges WHERE id <= ?", (latest,))
            newest = connection.execute("SELECT max(id) FROM purges").get
            self.is_due &= newest is not None
            self._try_at = None if newest in (None, latest) else 0.0

    def _latest_order(self) -> int | None:
        with self._database.reading() as connection:
            latest: int | None = connection.execute("SELECT max(id) FROM purges").get
            return latest

    def _has_copies(self) -> bool:
        """Whether an older SQLite has ever had the file open."""
        with self._database.reading() as connection:
            return bool(connection.execute("SELECT count(*) FROM hazards").get)
