"""Keeping one session still for a long write, while every other session is written as usual.

A long write is planned without the lock, so it must start again whenever its session changes. A *hold* makes that
session's other writers wait instead. No write relies on one to be correct, so one that lapses only costs time.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ...errors import PondError, UnavailableError
from ...log import Key
from .database import Database
from .drafts import Draft
from .failures import LOCK_WAIT_SECONDS
from .purging import Purger, is_claimed
from .rows import SqliteView

_RENEWAL_SECONDS = 1.0
_LAPSE_SECONDS = 5.0
"""A process's id does not prove that it lives: a restarted container's often has the id of the one that was killed."""
_POLL_SECONDS = 0.01

_SET_HELD = "UPDATE logs SET is_held = ? WHERE id = ?"


@contextmanager
def holding(database: Database, purger: Purger, key: Key) -> Iterator[None]:
    claim, log = _take(database, purger, key)
    ended = threading.Event()

    def renew() -> None:
        with suppress(PondError):
            while not ended.wait(_RENEWAL_SECONDS):
                claim.renew()

    renewing = threading.Thread(target=renew, name="strands-pond-hold")
    renewing.start()
    try:
        yield
    finally:
        ended.set()
        renewing.join()
        with suppress(UnavailableError), database.writing() as connection:
            connection.execute(_SET_HELD, (False, log))
            # It has no records, so it needs no purge.
            claim.keep(connection)


def _take(database: Database, purger: Purger, key: Key) -> tuple[Draft, int | None]:
    """It returns the log, and an empty draft whose claim tells others that this process is still at work."""
    while True:
        with database.writing() as connection:
            view = SqliteView.find(connection, key)
            if not (view and view.is_held):
                log = view.log if view else None
                connection.execute(_SET_HELD, (True, log))
                return Draft(database, purger, view), log
        wait_until_free(database, key)


def wait_until_free(database: Database, key: Key) -> None:
    deadline = time.monotonic() + LOCK_WAIT_SECONDS
    while _is_held(database, key):
        if time.monotonic() > deadline:
            raise UnavailableError(
                f"A long write has held session {key.session_id!r} for {LOCK_WAIT_SECONDS:.0f} seconds. Try again."
            )
        time.sleep(_POLL_SECONDS)


def _is_held(database: Database, key: Key) -> bool:
    """A hold that has lapsed is taken off."""
    with database.reading() as connection:
        view = SqliteView.find(connection, key)
        if not (view and view.is_held):
            return False
        claims = list(connection.execute("SELECT process, claimed_at FROM drafts WHERE replaces = ?", (view.log,)))
    if any(is_claimed(_LAPSE_SECONDS, *claim) for claim in claims):
        return True
    with database.writing() as connection:
        connection.execute(_SET_HELD, (False, view.log))
    return False
