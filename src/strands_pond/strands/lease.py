"""The sole right to run an agent or a team, for as long as one invocation lasts."""

import logging
import math
import secrets
import threading
from typing import TYPE_CHECKING

from ..clients.strands import slots
from ..errors import BusyError, InvalidInputError, PondError
from ..log import REMOVED, Change, Record, View, clock, codec, value_of

if TYPE_CHECKING:
    from .cursor import Cursor

logger = logging.getLogger(__name__)

_RENEWALS = 4
"""How often it is renewed in its own length. The rest of that is the margin for slow writes and clocks that differ."""


def check_seconds(seconds: object) -> float | None:
    if seconds is None:
        return None
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not 0 < seconds < math.inf:
        raise InvalidInputError(f"The lease must be a positive number of seconds, or None, not {seconds!r}.")
    return seconds


def check_free(view: View, stream: str, own_id: str | None) -> None:
    """Raise if someone else has a lease that has not lapsed."""
    held = value_of(view, stream, slots.LEASE)
    if held and held["id"] != own_id and held["until"] > clock.now():
        raise BusyError.of(view.head.key.session_id, stream)


class Lease:
    def __init__(self, cursor: "Cursor", seconds: float) -> None:
        self._cursor = cursor
        self._seconds = seconds
        self._ended = threading.Event()

    def take(self) -> None:
        # After a release that failed, the id is still there, so an agent is never kept out by its own lease.
        holder = self._cursor.lease_id = self._cursor.lease_id or secrets.token_hex(16)
        self._cursor.write(lambda _: [Record(self._cursor.stream, slots.LEASE, self._body(holder))])
        self._ended = threading.Event()
        # A thread, since a tool may block the event loop.
        threading.Thread(target=self._renew, args=(holder, self._ended), name="strands-pond-lease", daemon=True).start()

    def release(self) -> None:
        self._ended.set()
        if self._cursor.lease_id and self._set(self._cursor.lease_id, REMOVED):
            self._cursor.lease_id = None

    def _renew(self, holder: str, ended: threading.Event) -> None:
        while not ended.wait(min(self._seconds / _RENEWALS, threading.TIMEOUT_MAX)):
            self._set(holder, self._body(holder))

    def _body(self, holder: str) -> bytes:
        return codec.encode({"id": holder, "until": clock.now() + int(self._seconds * 1_000_000)})

    def _set(self, holder: str, body: bytes) -> bool:
        """Change the lease, unless it has passed to another. False if the store failed."""
        cursor = self._cursor

        def plan(view: View | None) -> Change | None:
            if view is None or value_of(view, cursor.stream, slots.LEASE, {}).get("id") != holder:
                return None
            return Change([Record(cursor.stream, slots.LEASE, body)], at=view.head.updated_at)

        try:
            cursor.writer.write(cursor.key, plan)
        except PondError as error:
            logger.warning("The lease on session %r was not updated: %s", cursor.key.session_id, error)
            return False
        return True
