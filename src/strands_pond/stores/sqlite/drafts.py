"""Writing so much that one transaction would hold other writers up.

A *draft* is records, written a few at a time, under the id of a log that does not exist yet. Nothing sees them until
one last transaction keeps the draft, so the change is still atomic. A draft that is not kept is purged.
"""

import os
import time
from collections.abc import Callable, Iterable

import apsw

from . import changes
from .database import Database
from .purging import Purger
from .rows import SqliteView

Step = Callable[[apsw.Connection], object]


class Draft:
    def __init__(self, database: Database, purger: Purger, session: SqliteView | None) -> None:
        """It has text of that session, and so is purged along with anything that is erased from it."""
        self._database, self._purger = database, purger
        with database.writing() as connection:
            self.log: int = connection.execute(f"UPDATE counters SET log = {changes.LAST_LOG} + 1 RETURNING log").get
            claim = (self.log, os.getpid(), time.time(), session and session.log)
            connection.execute("INSERT INTO drafts VALUES (?, ?, ?, ?)", claim)

    def fill(self, steps: Iterable[Step], is_wanted: Callable[[apsw.Connection], bool] = lambda _: True) -> bool:
        """False if it was purged meanwhile, or is no longer wanted."""
        waiting = iter(steps)
        step = next(waiting, None)
        while step is not None:
            with self._database.writing() as connection:
                if not (self.renew() and is_wanted(connection)):
                    return False
                while step is not None:
                    step(connection)
                    step = next(waiting, None)
                    if self._database.has_written_enough():
                        break
            self._database.give_way(checkpoint=True)
        return True

    def renew(self) -> bool:
        """Tell others that it is not abandoned. False if it was purged meanwhile."""
        with self._database.writing() as connection:
            connection.execute("UPDATE drafts SET claimed_at = ? WHERE log = ?", (time.time(), self.log))
            return bool(connection.changes())

    def keep(self, connection: apsw.Connection) -> bool:
        """For the transaction that puts it to use. False if it was purged meanwhile."""
        connection.execute("DELETE FROM drafts WHERE log = ?", (self.log,))
        return bool(connection.changes())

    def close(self) -> None:
        """Purge it, unless it was kept."""
        self._purger.give_up(self.log)
