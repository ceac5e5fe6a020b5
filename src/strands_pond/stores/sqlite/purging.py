"""Getting deleted bytes out of the store's files, in steps so short that no writer waits long.

Deleting zeroes a row, but the write-ahead log has earlier copies until it is emptied. Before 3.55, SQLite also left
copies in the free space of pages that it rearranged, and only rewriting the file removes those.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import apsw

from ...errors import DamagedError, UnavailableError
from ...system import forks
from . import changes, space
from .database import Database
from .index.upkeep import Upkeep

WAIT_SECONDS = 35.0
"""Longer than a `sql` query may run by default."""

LEAVES_COPIES = apsw.SQLITE_VERSION_NUMBER < 3_055_000

_RETRY_SECONDS = 1.0
_CLAIM_SECONDS = 600
"""A process's id may be given to another once it dies, so its claim on an order lapses."""

_Orders = dict[int, int | None]
"""By each order's id, the log that lost text, if it was a log that did."""


class Purger:
    """A purge is ordered in the transaction that deletes, so the order outlives a process that is killed."""

    def __init__(self, database: Database, index: Upkeep) -> None:
        self._database = database
        self._index = index
        self.is_due = False
        """Whether this handle knows of an order that is not finished."""
        self._try_at: float | None = None
        self._swept: set[int] = set()
        self._ordering: set[int] = set()
        """The threads whose present write has ordered a purge."""
        with suppress(DamagedError):
            if LEAVES_COPIES and not self._has_copies():
                with database.writing() as connection:
                    connection.execute("INSERT OR IGNORE INTO hazards VALUES ('stray copies')")
            self._give_up_abandoned()
            if self._orders(claimed=False):
                self._try_at = 0.0
                self.try_now()

    def order(self, connection: apsw.Connection, log: int | None, claimed: bool = False) -> None:
        """An order is `claimed` inside `claiming`: others then leave that work to this process, while it lives."""
        claim = (os.getpid(), time.time()) if claimed else (None, None)
        connection.execute("INSERT INTO purges VALUES (NULL, ?, ?, ?)", (log, *claim))
        # A draft that was to take this log's place has a copy of its text.
        for (draft,) in list(connection.execute("DELETE FROM drafts WHERE replaces = ? RETURNING log", (log,))):
            changes.before_deleting(connection)
            self.order(connection, draft, claimed)
        self.is_due = True
        if not claimed:
            self._try_at = self._try_at or 0.0
            self._ordering.add(threading.get_ident())

    @contextmanager
    def claiming(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            with suppress(UnavailableError, DamagedError), self._database.writing() as connection:
                connection.execute("UPDATE purges SET process = NULL WHERE process = ?", (os.getpid(),))
            raise

    def give_up(self, draft: int) -> None:
        """Purge a draft, unless it was kept. If that fails, whoever opens the store after this process will."""
        with suppress(UnavailableError), self._database.writing() as connection:
            connection.execute("DELETE FROM drafts WHERE log = ?", (draft,))
            if connection.changes():
                changes.before_deleting(connection)
                self.order(connection, draft)
        self.try_now()

    def try_now(self) -> None:
        """Do what waits for no reader. This follows a write that is done, so it must not fail."""
        if self._try_at is None and not self._ordering:
            return
        thread = threading.get_ident()
        is_own = thread in self._ordering
        if (
            not (is_own or (not self._ordering and time.monotonic() >= (self._try_at or 0)))
            or self._database.in_write()
        ):
            return
        self._try_at = time.monotonic() + _RETRY_SECONDS
        try:
            with suppress(UnavailableError, DamagedError):
                orders = self._orders(claimed=False)
                if all([file.empty_wal(wait=0.1 * is_own) for file in self._sweep(orders)]):  # noqa: C419 - each is tried
                    self._withdraw({} if self._has_copies() else orders)
                    self._try_at = None
        finally:
            self._ordering.discard(thread)

    def finish(self) -> None:
        self._give_up_abandoned()
        self._ordering.discard(threading.get_ident())
        orders = self._orders(claimed=True)
        for file in self._sweep(orders) if orders else ():
            if self._has_copies():
                file.vacuum()
            else:
                space.make_shrinkable(file)
            if not file.empty_wal(WAIT_SECONDS):
                raise UnavailableError(
                    f"Erased text is still in the write-ahead log of {file.path}, because another connection "
                    "has a read open. It can no longer be read. Run the same call again once that reader is done."
                )
        if orders or self.is_due:
            self._withdraw(orders)

    def _give_up_abandoned(self) -> None:
        with self._database.reading() as connection:
            rows = connection.execute("SELECT log, process, claimed_at FROM drafts")
            drafts = [log for log, *claim in rows if not is_claimed(_CLAIM_SECONDS, *claim)]
        for draft in drafts:
            self.give_up(draft)

    def _sweep(self, orders: _Orders) -> list[Database]:
        """Delete all that the orders cover, and give the space back. It returns the files that were written."""
        logs = {log for order, log in orders.items() if log is not None and order not in self._swept}
        index = self._index.forget(sorted(logs))
        if index and logs:
            with forks.postponed():
                space.shrink(index)
                index.empty_wal(wait=0)
        space.delete_records(self._database, sorted(logs))
        space.shrink(self._database)
        self._swept |= orders.keys()
        return [index, self._database] if index else [self._database]

    def _withdraw(self, orders: _Orders) -> None:
        with self._database.writing() as connection:
            connection.executemany("DELETE FROM purges WHERE id = ?", zip(orders))
            self.is_due &= connection.execute("SELECT max(id) FROM purges").get is not None
        self._swept -= orders.keys()

    def _orders(self, claimed: bool) -> _Orders:
        """Those that are waiting, and with `claimed` also those that some process is at work on."""
        with self._database.reading() as connection:
            rows = connection.execute("SELECT id, log, process, claimed_at FROM purges")
            return {order: log for order, log, *claim in rows if claimed or not is_claimed(_CLAIM_SECONDS, *claim)}

    def _has_copies(self) -> bool:
        """Whether an older SQLite has ever had the file open."""
        with self._database.reading() as connection:
            return bool(connection.execute("SELECT count(*) FROM hazards").get)


def is_claimed(lapse_seconds: float, process: int | None, claimed_at: float) -> bool:
    if process is None or os.name != "posix" or time.time() - claimed_at > lapse_seconds:
        return False
    try:
        os.kill(process, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True
