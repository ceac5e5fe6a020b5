"""A body so large that one transaction would hold other writers up.

It is first written in *pieces*, as a draft. In place of a body, its record then has the draft's id. Copies of that
record share the pieces, which are purged with the last of them (`space.py`).
"""

import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial

import apsw

from ...log import Record
from ...log.limits import MIB
from ..columns import checksum_of
from . import changes
from .database import Database
from .drafts import Draft
from .purging import Purger
from .rows import LARGE_BODY, SqliteView

_PIECE_BYTES = MIB

_INSERT_PIECE = f"INSERT INTO records SELECT {changes.LAST_RECORD} + 1, ?, x'', ?, 0, 0, x'', ?, NULL FROM counters"


class _Written(threading.local):
    def __init__(self) -> None:
        self.drafts: dict[tuple[str, int | str, bytes], Draft] = {}
        """For this thread's present write, by stream, slot and checksum."""
        self.cleanup = ExitStack()


class Pieces:
    def __init__(self, database: Database, purger: Purger) -> None:
        self._database, self._purger, self._written = database, purger, _Written()

    @contextmanager
    def for_one_write(self) -> Iterator[None]:
        """What was written ahead inside this, and was not kept, is purged at its end."""
        with self._written.cleanup as cleanup:
            cleanup.callback(self._written.drafts.clear)
            yield

    def write_ahead(self, view: SqliteView | None, records: Iterable[Record]) -> bool:
        """Write the large bodies, unless an earlier try of this write did. False if some were purged meanwhile."""
        written = self._written
        for record in filter(is_large, records):
            name = (record.stream, record.slot, checksum_of(record.body))
            if not (name in written.drafts and written.drafts[name].renew()):
                draft = written.cleanup.enter_context(closing(Draft(self._database, self._purger, view)))
                starts = range(0, len(record.body), _PIECE_BYTES)
                if not draft.fill(partial(_insert, draft.log, record.body, start) for start in starts):
                    return False
                written.drafts[name] = draft
        return True

    def keep(self, connection: apsw.Connection, record: Record, checksum: bytes) -> int | None:
        """The id of a large body's pieces. If they were not written, or were purged, it has to be stored whole."""
        draft = self._written.drafts.pop((record.stream, record.slot, checksum), None)
        return draft.log if draft and draft.keep(connection) else None

    def release(self, connection: apsw.Connection, log: int) -> None:
        """For when a record that had these pieces is superseded."""
        self._purger.order(connection, log)


def is_large(record: Record) -> bool:
    return len(record.body) > LARGE_BODY


def _insert(log: int, body: bytes, start: int, connection: apsw.Connection) -> None:
    connection.execute(_INSERT_PIECE, (log, start, body[start : start + _PIECE_BYTES]))
