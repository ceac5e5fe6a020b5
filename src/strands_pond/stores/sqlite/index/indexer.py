"""Bringing one stage of one session up to date with its records."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import apsw

from ....errors import DamagedError
from ....log import Head, Record
from ....log.codec import to_text, well_formed
from ....model import Message
from ....search import rows
from ....search.index import Corpus
from ...columns import record_from
from ...indexing import docs
from ...indexing.shelves import Stage, project_number
from ..rows import IS_ENTRY, RECORD_COLUMNS, Sessions
from . import removal
from .tables import RECORD_BITS, RECORD_MASK

# An erasure may be waiting for the index, so a batch is kept to tens of milliseconds.
_BATCH_RECORDS = 2000
_BATCH_BYTES = 2_000_000

_MESSAGE_COLUMNS = ("record", "log", *rows.MessageRow._fields)
_PART_COLUMNS = ("record", *rows.PartRow._fields)
_DOC_COLUMNS = ("stage", "shelf", "log", *docs.Doc._fields[:-1])


class Progress(NamedTuple):
    version: int = 0
    """The session's, if all of that has been indexed."""
    rewrites: int = 0
    watermark: int = 0
    """Its records up to this id have been indexed."""

    @classmethod
    def of(cls, index: apsw.Connection, log: int, stage: Stage) -> "Progress":
        query = "SELECT version, rewrites, watermark FROM progress WHERE log = ? AND stage = ?"
        return cls(*index.execute(query, (log, int(stage))).get or ())


class Batch:
    """Works inside a write transaction of the index, on a reading of the store that began after that did.

    An erasure takes the index's lock once the store has lost the text, so in this order nothing can bring it back.
    """

    def __init__(self, index: apsw.Connection, sessions: Sessions, stage: Stage) -> None:
        self._index, self._store, self._sessions, self._stage = index, sessions.connection, sessions, stage
        self._newest: int = self._store.execute("SELECT coalesce(max(id), 0) FROM records").get
        self._stage_number, self._corpus = int(stage), None if stage is Stage.ROWS else stage.corpus
        self._records = self._bytes = 0
        self._drafts: list[docs.Draft] = []
        self._places: list[tuple[int, int, int]] = []
        """The stage, shelf and log of each draft."""
        self._messages: list[tuple[Any, ...]] = []
        self._parts: list[tuple[Any, ...]] = []
        self._responses: dict[tuple[int, str], int] = {}

    @property
    def is_full(self) -> bool:
        return self._records >= _BATCH_RECORDS or self._bytes >= _BATCH_BYTES

    def advance(self, log: int, up_to: int) -> bool:
        """Index what fits of a session. Whether that has got to its end, or at least to the record `up_to`."""
        self._records += 1
        project, version, rewrites = self._store.execute(
            "SELECT project, version, rewrites FROM logs WHERE id = ?", (log,)
        ).get or (None, 0, 0)
        done = Progress.of(self._index, log, self._stage)
        if project is None or done.version == version:
            return True
        # Values are superseded all the time, and only rewritten entries are counted.
        may_be_stale = done.watermark and (done.rewrites != rewrites or self._stage is Stage.VALUES)
        if may_be_stale and not removal.remove_stale(self._index, self._store, log, self._stage):
            self._records = _BATCH_RECORDS
            return False

        self._log, self._size, self._project = log, 0, project_number(to_text(project))
        self._shelf = -log if self._stage.is_inherited else self._project
        watermark = self._add_records(done.watermark, version)
        is_done = watermark == self._newest
        if is_done and self._stage is Stage.SPOKEN:
            with suppress(DamagedError, apsw.CorruptError):
                self._add_title(is_new=not done.watermark)
        self._index.execute(
            "INSERT INTO progress VALUES (?, ?, ?, ?4, ?5, ?6, ?7) "
            "ON CONFLICT DO UPDATE SET version = ?4, rewrites = ?5, watermark = ?6, size = size + ?7",
            (log, int(self._stage), self._shelf, version if is_done else 0, rewrites, watermark, self._size),
        )
        return is_done or watermark >= up_to

    def finish(self) -> None:
        self._insert_docs()
        self._insert("index_messages", _MESSAGE_COLUMNS, self._messages)
        self._insert("index_parts", _PART_COLUMNS, self._parts)
        self._index.executemany(
            "UPDATE index_messages SET response = NULL, input_tokens = NULL, output_tokens = NULL, "
            "cache_read_tokens = NULL, cache_write_tokens = NULL "
            f"WHERE log = ? AND response = ? AND record & {RECORD_MASK} < ?",
            [(*response, record) for response, record in self._responses.items()],
        )

    def _add_records(self, watermark: int, version: int) -> int:
        """The new watermark. What is damaged is noted and passed over, so that it holds up no other session."""
        wants_inherited = self._stage.is_inherited
        add = self._add_rows if self._corpus is None else partial(self._add_text, self._corpus)
        try:
            head, read = self._sessions.open(self._log)
            for record_id, *columns in self._waiting(watermark, version):
                try:
                    record = record_from(head, *columns)
                    self._bytes += len(record.body)
                    if record.counts_elsewhere == wants_inherited and (message := read(record)):
                        add(record_id, head, record, message)
                except DamagedError as error:
                    note_damage(self._index, self._log, record_id, self._project, str(error))
                self._records += 1
                if self.is_full:
                    return int(record_id)
        except (DamagedError, apsw.CorruptError) as error:
            name = to_text(self._store.execute("SELECT name FROM logs WHERE id = ?", (self._log,)).get)
            note_damage(self._index, self._log, 0, self._project, f"Session {name!r} is damaged ({error}).")
        return self._newest

    def _waiting(self, watermark: int, version: int) -> Iterator[Any]:
        # Either the store's new records are looked through or the session's own, whichever are fewer.
        log = "+log" if self._newest - watermark < 2 * version else "log"
        kind = f"NOT {IS_ENTRY}" if self._stage is Stage.VALUES else IS_ENTRY
        rows = self._store.execute(
            f"SELECT id, {RECORD_COLUMNS} FROM records WHERE id IN (SELECT id FROM records "
            f"WHERE {log} = ? AND id > ? AND {kind} ORDER BY id LIMIT {_BATCH_RECORDS}) ORDER BY id",
            (self._log, watermark),
        )
        try:
            yield from rows
        finally:
            rows.close(force=True)

    def _add_text(self, corpus: Corpus, record_id: int, head: Head, record: Record, message: Message) -> None:
        self._add_draft(docs.draft_of_message(record_id, corpus, head, record, message))

    def _add_title(self, is_new: bool) -> None:
        head = self._sessions.open(self._log)[0]
        if not is_new and not removal.remove_stale_title(self._index, self._log, rows.given_title(head)):
            return
        if rows.given_title(head) and (first := self._sessions.first_said(self._log)):
            self._add_draft(docs.draft_of_title(self._log, head, first[2]))

    def _add_draft(self, draft: docs.Draft) -> None:
        if draft.text:
            self._drafts.append(draft)
            self._places.append((self._stage_number, self._shelf, self._log))

    def _insert_docs(self) -> None:
        made = [(place, doc) for place, doc in zip(self._places, docs.finished(self._drafts), strict=True) if doc]
        self._insert("docs", _DOC_COLUMNS, [place + doc[:-1] for place, doc in made])
        self._insert("tokens", ("doc", "tokens"), [(doc.doc, doc.tokens) for _, doc in made])
        self._index.executemany(
            "UPDATE progress SET size = size + ?4 WHERE stage = ?1 AND log = ?3",
            [(*place, sum(doc.length for _, doc in group)) for place, group in groupby(made, itemgetter(0))],
        )

    def _add_rows(self, record_id: int, head: Head, record: Record, message: Message) -> None:
        made = rows.message_rows(head, record, message)
        if made[0].response:
            self._responses[self._log, made[0].response] = record_id
        self._messages += [(number << RECORD_BITS | record_id, self._log, *row) for number, row in enumerate(made)]
        self._parts += [(record_id, *part) for part in rows.part_rows(record, message)]
        self._size += len(made)

    def _insert(self, table: str, columns: Sequence[str], values: Sequence[Sequence[Any]]) -> None:
        places = ", ".join("?" * len(columns))
        self._index.executemany(f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({places})", values)


def note_damage(index: apsw.Connection, log: int, record: int, project: int, problem: str) -> None:
    index.execute("INSERT OR IGNORE INTO damage VALUES (?, ?, ?, ?)", (log, record, project, well_formed(problem)))
