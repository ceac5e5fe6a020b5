"""Bringing the index up to date with the records, and taking records out of it."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

import apsw

from ... import clock, codec
from ...codec import well_formed
from ...log import INHERITED, Head, Reader, Record
from ...model import Message
from ...text.words import tokenize
from .index_tables import RECORD_MASK, Corpus, project_number
from .rows import RECORD_COLUMNS, Heads, record_from

# One batch holds the write lock, so it is kept to tens of milliseconds.
_BATCH_RECORDS = 2000
_BATCH_BYTES = 2_000_000

_Doc = tuple[int, int, str]


class Indexer:
    """Works inside one write transaction."""

    def __init__(self, connection: apsw.Connection, reader: Reader) -> None:
        self._connection = connection
        self._reader = reader
        self._heads = Heads(connection)
        self._project_numbers: dict[str, int] = {}
        self._docs: list[_Doc] = []
        self._messages: list[tuple[Any, ...]] = []
        self._parts: list[tuple[Any, ...]] = []
        self._responses: dict[tuple[int, str], int] = {}

    def add_records(self) -> None:
        """Index the next batch of records."""
        rows = self._connection.execute(
            f"SELECT id, log, {RECORD_COLUMNS} FROM records WHERE id > (SELECT watermark FROM index_state) "
            f"ORDER BY id LIMIT {_BATCH_RECORDS}"
        )
        size = last = 0
        try:
            for last, log, *columns in rows:
                record = record_from(self._heads[log], *columns)
                if not record.marks & INHERITED and (message := self._reader(self._heads[log].format, record)):
                    self._add(last, log, record, message)
                if (size := size + len(record.body)) > _BATCH_BYTES:
                    break
        finally:
            rows.close(force=True)
        self._connection.executemany(f"INSERT INTO index_messages VALUES ({', '.join('?' * 20)})", self._messages)
        self._connection.executemany("INSERT INTO index_parts VALUES (?, ?, ?, ?, ?, ?, ?)", self._parts)
        # Claude repeats a response's usage on each of its blocks. Only the last counts.
        self._connection.executemany(
            "UPDATE index_messages SET response = NULL, input_tokens = NULL, output_tokens = NULL, "
            "cache_read_tokens = NULL, cache_write_tokens = NULL WHERE log = ? AND response = ? AND record < ?",
            [(*response, record) for response, record in self._responses.items()],
        )
        self._store_docs()
        self._connection.execute("UPDATE index_state SET watermark = max(watermark, ?)", (last,))

    def add_tool_texts(self, waiting: Sequence[tuple[int, int]]) -> None:
        """Tool traffic is most of a coding session, so it is indexed only once someone searches it."""
        size = 0
        for record_id, number in waiting:
            head, record = self._heads.with_record(record_id)
            if message := self._reader(head.format, record):
                self._add_doc(Corpus.TOOLS.base(number) | record_id, message.tool_text)
            self._connection.execute("UPDATE index_messages SET tools_waiting = 0 WHERE record = ?", (record_id,))
            if (size := size + len(record.body)) > _BATCH_BYTES:
                break
        self._store_docs()

    def _add(self, record_id: int, log: int, record: Record, message: Message) -> None:
        head = self._heads[log]
        number = self._project_number(head)
        is_entry = isinstance(record.slot, int)
        corpus = Corpus.SPOKEN if is_entry else Corpus.VALUES
        has_text = self._add_doc(corpus.base(number) | record_id, message.text)
        usage = message.usage
        response = codec.digest(usage.response_id) if usage and usage.response_id else None
        if response:
            self._responses[log, response] = record_id
        tokens = (
            (usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens)
            if usage
            else (None,) * 4
        )
        self._messages.append(
            (
                *(record_id, number, log, well_formed(record.stream), record.slot if is_entry else None),
                *(*map(well_formed, head.key), well_formed(record.message_id) if is_entry else None),
                *(head.info.source, head.format, message.role),
                clock.to_micros(message.created_at) if message.created_at else head.info.created_at,
                is_entry and has_text,
                any(part.type in ("tool_call", "tool_result") for part in message.parts),
                *(message.model and well_formed(message.model), response, *tokens),
            )
        )
        for ordinal, part in enumerate(message.parts if is_entry else ()):
            name = well_formed(part.name) if part.type == "tool_call" else None
            is_failure = part.is_failure if part.type == "tool_result" else None
            call_id = well_formed(part.call_id) or None
            self._parts.append((record_id, ordinal, part.type, part.provenance, name or None, call_id, is_failure))

    def _add_doc(self, doc: int, text: str) -> bool:
        tokens, length = tokenize(text)
        if length:
            self._docs.append((doc, length, tokens))
        return bool(length)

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
    rows = connection.execute(
        f"DELETE FROM index_messages WHERE record {among} RETURNING record, project_number", (indexed,)
    )
    doc_ids = json.dumps([corpus.base(number) | record for record, number in rows for corpus in Corpus])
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
