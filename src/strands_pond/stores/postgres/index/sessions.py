"""Records and their meanings by the ids that the index knows them by."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from .... import clients
from ....errors import DamagedError
from ....log import Head, Key, Record
from ....model import Message
from ....search.index import Corpus
from ...columns import head_from, record_from
from ...indexing import docs
from ...indexing.docs import Said
from ...indexing.shelves import record_of
from ..connection import Connection, Row, as_array
from ..reading import HEAD_COLUMNS, NAME, STREAM, Known, PostgresView

_CONTENT = "body, marks, seq, checksum"
ENTRIES = f"SELECT log, id, {STREAM}, position, NULL::bytea, {_CONTENT} FROM pond.entries"
VALUES = f"SELECT log, id, {STREAM}, NULL::bigint, {NAME}, {_CONTENT} FROM pond.named_values"
"""Either gives rows for `Sessions.record`."""

_RECORDS = f"""
    SELECT record.* FROM unnest($1::bigint[]) AS wanted,
        LATERAL (SELECT log FROM pond.docs WHERE doc BETWEEN wanted * 4 AND wanted * 4 + 3 LIMIT 1) AS doc,
        LATERAL ({ENTRIES} WHERE log = doc.log AND id = wanted
            UNION ALL {VALUES} WHERE log = doc.log AND id = wanted) AS record
"""


class Sessions:
    """Inside one transaction. Each session's head is read once."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._heads: dict[int, Row | None] = {}
        self._opened: dict[int, tuple[PostgresView, clients.Reader]] = {}
        self._records: dict[int, Row] = {}
        self._damaged: set[int] = set()

    def fetch_heads(self, logs: Iterable[int]) -> None:
        if lacking := set(logs) - self._heads.keys():
            query = f"SELECT id, token, {HEAD_COLUMNS} FROM pond.logs WHERE id = ANY($1::bigint[])"
            self._heads |= dict.fromkeys(lacking) | {
                row[0]: row for row in self._connection.ask(query, as_array(lacking))
            }

    def fetch_records(self, record_ids: list[int]) -> None:
        """These take the place of those fetched before. The negative of a log stands for its first message."""
        rows = self._connection.ask(_RECORDS, as_array(record for record in record_ids if record > 0))
        self._records = {row[1]: row for row in rows}
        self.fetch_heads([*(row[0] for row in rows), *(-record for record in record_ids if record < 0)])

    def open(self, log: int) -> tuple[PostgresView, clients.Reader] | None:
        """A session whose head was fetched, unless it is gone."""
        if log not in self._opened and (row := self._heads[log]):
            with self._watching(log):
                view = PostgresView(Known(log, row[1], head_from(*row[2:])), self._connection.ask)
                self._opened[log] = (view, clients.reader(view))
        return self._opened.get(log)

    def record(self, row: Any) -> tuple[Head, Record, Message | None] | None:
        log, _, stream, position, name, *content = row
        if (opened := self.open(log)) is None:
            return None
        view, read = opened
        with self._watching(log):
            record = record_from(view.head, stream, name if position is None else position, *content)
            return view.head, record, read(record)

    def indexed(self, record_id: int) -> Said | None:
        """A record that was fetched, unless it is gone."""
        if record_id < 0:
            opened = self.open(-record_id)
            with self._watching(-record_id):
                return opened and docs.first_said(*opened)
        found = self.record(self._records[record_id]) if record_id in self._records else None
        return found and (found[0], found[1], found[2] or Message("system", []))

    def texts(self, wanted: Iterable[int], corpus: Corpus) -> list[str]:
        """Each document's text, or none if its record is gone or damaged."""
        texts = dict.fromkeys(wanted := list(wanted), "")
        self.fetch_records(list(map(record_of, texts)))
        for doc in texts:
            with suppress(DamagedError):
                texts[doc] = docs.text_of(doc, corpus, self.indexed(record_of(doc)))
        return [texts[doc] for doc in wanted]

    def head_of(self, key: Key) -> Head | None:
        rows = self._connection.ask(f"SELECT {HEAD_COLUMNS} FROM pond.logs WHERE key = $1", key.digests[1])
        return head_from(*rows[0]) if rows else None

    def noting_damage(self) -> list[str]:
        """The statement, if one is needed, that leaves the damaged sessions for `status` to report."""
        logs = as_array(sorted(self._damaged))
        note = f"INSERT INTO pond.damaged SELECT unnest('{logs}'::bigint[]) ON CONFLICT DO NOTHING"
        return [note] if self._damaged else []

    @contextmanager
    def _watching(self, log: int) -> Iterator[None]:
        try:
            yield
        except DamagedError:
            self._damaged.add(log)
            raise
