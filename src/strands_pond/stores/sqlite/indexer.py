"""Bringing the index up to date with the records, and taking records out of it."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import apsw

from ...log import Head, Record, codec
from ...model import Message
from ...search import rows
from ...search.index import Corpus
from ...search.words import tokenize
from .index_tables import RECORD_BITS, RECORD_MASK, first_doc, project_number
from .rows import RECORD_COLUMNS, Sessions, record_from

# One batch holds the write lock, so it is kept to tens of milliseconds.
_BATCH_RECORDS = 2000
_BATCH_BYTES = 2_000_000

_MESSAGE_COLUMNS = ("record", "log", "project_number", "spoken", "tools_waiting", *rows.MessageRow._fields)
_PART_COLUMNS = ("record", *rows.PartRow._fields)


class _Doc(NamedTuple):
    doc: int
    length: int
    tokens: str


class Indexer:
    """Works inside one write transaction."""

    def __init__(self, connection: apsw.Connection, earlier: "Indexer | None" = None) -> None:
        self._connection = connection
        self._sessions: Sessions = Sessions(connection, earlier._sessions if earlier else None)
        self._project_numbers: dict[str, int] = {}
        self._docs: list[_Doc] = []
        self._messages: list[tuple[Any, ...]] = []
        self._parts: list[tuple[Any, ...]] = []
        self._responses: dict[tuple[int, str], int] = {}

    def add_records(self) -> None:
        """Index the next batch of records."""
        waiting = self._connection.execute(
            f"SELECT id, log, {RECORD_COLUMNS} FROM records WHERE id > (SELECT watermark FROM index_state) "
            f"ORDER BY id LIMIT {_BATCH_RECORDS}"
        )
        size = last = 0
        try:
            for last, log, *columns in waiting:
                head, read = self._sessions.open(log)
                record = record_from(head, *columns)
                if not record.counts_elsewhere and (message := read(record)):
                    self._add(last, log, head, record, message)
                if (size := size + len(record.body)) > _BATCH_BYTES:
                    break
        finally:
            waiting.close(force=True)
        self._insert("index_messages", _MESSAGE_COLUMNS, self._messages)
        self._insert("index_parts", _PART_COLUMNS, self._parts)
        self._connection.executemany(
            "UPDATE index_messages SET response = NULL, input_tokens = NULL, output_tokens = NULL, "
            "cache_read_tokens = NULL, cache_write_tokens = NULL "
            f"WHERE log = ? AND response = ? AND record & {RECORD_MASK} < ?",
            [(*response, record) for response, record in self._responses.items()],
        )
        self._store_docs()
        self._connection.execute("UPDATE index_state SET watermark = max(watermark, ?)", (last,))

    def add_tool_texts(self, waiting: Sequence[tuple[int, int]]) -> None:
        """Tool traffic is most of a coding session, so it is indexed only once someone searches it."""
        size = 0
        for record_id, number in waiting:
            _, record, message = self._sessions.indexed(record_id)
            self._add_doc(Corpus.TOOLS, number, record_id, message)
            self._connection.execute("UPDATE index_messages SET tools_waiting = 0 WHERE record = ?", (record_id,))
            if (size := size + len(record.body)) > _BATCH_BYTES:
                break
        self._store_docs()

    def _add(self, record_id: int, log: int, head: Head, record: Record, message: Message) -> None:
        number, corpus = self._project_number(head), rows.main_corpus(record)
        is_spoken = self._add_doc(corpus, number, record_id, message) and corpus is Corpus.SPOKEN
        row, *others = rows.message_rows(head, record, message)
        if row.response:
            self._responses[log, row.response] = record_id
        self._messages.append((record_id, log, number, is_spoken, rows.has_tools(message), *row))
        self._messages += [
            (n << RECORD_BITS | record_id, log, number, 0, 0, *other) for n, other in enumerate(others, 1)
        ]
        self._parts += [(record_id, *part) for part in rows.part_rows(record, message)]

    def _add_doc(self, corpus: Corpus, project_number: int, record_id: int, message: Message) -> bool:
        tokens, length = tokenize(rows.text_for(corpus, message))
        if length:
            self._docs.append(_Doc(first_doc(corpus, project_number) | record_id, length, tokens))
        return bool(length)

    def _insert(self, table: str, columns: Sequence[str], values: Sequence[Sequence[Any]]) -> None:
        places = ", ".join("?" * len(columns))
        self._connection.executemany(f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({places})", values)

    def _store_docs(self) -> None:
        # FTS5 writes a new segment whenever a row id is lower than the last.
        self._docs.sort()
        self._connection.executemany("INSERT INTO index_docs VALUES (?, ?, ?)", self._docs)
        self._connection.executemany(
            "INSERT INTO index_postings (rowid, tokens) VALUES (?, ?)", [(doc, tokens) for doc, _, tokens in self._docs]
        )
        _add_to_totals(self._connection, self._docs, 1)

    def _project_number(self, head: Head) -> int:
        project = head.key.project
        if project not in self._project_numbers:
            self._connection.execute("INSERT OR IGNORE INTO index_projects VALUES (NULL, ?)", (codec.digest(project),))
            self._project_numbers[project] = project_number(self._connection, project)
        return self._project_numbers[project]


def remove(connection: apsw.Connection, record_ids: Sequence[int]) -> None:
    """Take out all that was derived from records that have just been deleted."""
    watermark = connection.execute("SELECT watermark FROM index_state").get
    indexed = json.dumps([record for record in record_ids if record <= watermark])
    if indexed == "[]":
        return
    # SQLite gives the highest row id out again once its row is gone.
    connection.execute("UPDATE index_state SET watermark = min(watermark, (SELECT coalesce(max(id), 0) FROM records))")
    among = "IN (SELECT value FROM json_each(?))"
    deleted = connection.execute(
        f"DELETE FROM index_messages WHERE record {among} RETURNING record, project_number", (indexed,)
    )
    doc_ids = json.dumps([first_doc(corpus, number) | record for record, number in deleted for corpus in Corpus])
    connection.execute(
        f"DELETE FROM index_messages WHERE record > {RECORD_MASK} AND record & {RECORD_MASK} {among}", (indexed,)
    )
    connection.execute(f"DELETE FROM index_parts WHERE record {among}", (indexed,))
    connection.execute(f"DELETE FROM index_vectors WHERE doc {among}", (doc_ids,))
    docs: list[Any] = sorted(connection.execute(f"DELETE FROM index_docs WHERE doc {among} RETURNING *", (doc_ids,)))
    connection.executemany(
        "INSERT INTO index_postings (index_postings, rowid, tokens) VALUES ('delete', ?, ?)",
        [(doc, tokens) for doc, _, tokens in docs],
    )
    _add_to_totals(connection, docs, -1)


def _add_to_totals(connection: apsw.Connection, docs: Sequence[_Doc], sign: int) -> None:
    counts, lengths = Counter[int](), Counter[int]()
    for doc, length, _ in docs:
        counts[doc & ~RECORD_MASK] += sign
        lengths[doc & ~RECORD_MASK] += sign * length
    connection.executemany(
        "INSERT INTO index_totals VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET docs = docs + ?2, length = length + ?3",
        [(base, counts[base], lengths[base]) for base in counts],
    )
