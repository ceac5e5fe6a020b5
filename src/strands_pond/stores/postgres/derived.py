"""The columns that the SQL views show. They are written with each record, so the views never lag.

A row's text comes from its own record alone, so it goes when that is redacted or erased.
"""

from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from ... import clients
from ...clients.base import Client
from ...errors import DamagedError
from ...log import Head, Record, View, annotations, codec
from ...log.limits import MAX_POSITION
from ...model import Message
from ...search.rows import MessageRow, message_rows, part_rows
from ..tokens import TOKEN_COLUMNS
from .reading import Tail

Columns = dict[str, Any]
"""By name. Those that may be large are UTF-8, as bytes."""

VERSION = 1
"""Raise it when the columns would come out differently. `status --check` then derives the older ones again."""

UNREADABLE = (DamagedError, ValueError, TypeError, LookupError, AttributeError, RecursionError)
"""A record that its client cannot read is stored all the same."""


def version_for(head: Head) -> int:
    """It rises with what is known of the session's format, from 0 for nothing."""
    return VERSION + clients.of(head.format).revision if clients.is_known(head.format) else 0


def storable(text: str) -> str:
    """PostgreSQL's text has no room for NUL or a lone surrogate."""
    return codec.well_formed(text).replace("\0", "\ufffd")


def of_session(head: Head) -> Columns:
    info = head.info
    texts = {"source": info.source, "title": head.title, "cwd": info.cwd, "parent": info.parent and info.parent[1]}
    return {
        **{name: text and storable(text) for name, text in texts.items()},
        "metadata": _json(info.metadata),
        "created_at": info.created_at,
    }


class Deriver:
    """Gives the columns of each record of one change."""

    def __init__(self, before: View | None, head: Head, records: Sequence[Record]) -> None:
        self._head = head
        is_contextual = type(clients.of(head.format)).reader is not Client.reader
        self._read_in_session = clients.reader(_Changed(before, head, records)) if is_contextual else None

    def __call__(self, record: Record) -> Columns:
        try:
            return self._of_entry(record) if isinstance(record.slot, int) else self._of_value(record)
        except UNREADABLE:
            return {}

    def _of_value(self, record: Record) -> Columns:
        if annotations.are_in(record):
            message_id = str(record.slot).removeprefix(annotations.PREFIX)
            return {"message_id": storable(message_id), "annotations": _json(codec.decode(record.body))}
        return {"is_searchable": True} if clients.read(self._head.format, record) else {}

    def _of_entry(self, record: Record) -> Columns:
        if record.counts_elsewhere:
            return {}
        alone = clients.read(self._head.format, record)
        message = self._read_in_session(record) if self._read_in_session else alone
        if message is None:
            return {}
        row, *others = message_rows(self._head, record, message)
        columns = _content(record, message, alone or Message("system", [])) | _billed(row)
        columns.update(stream_name=storable(row.stream), role=row.role, at=row.at)
        if row.response or others:
            columns.update(response=row.response, others=_json(list(map(_billed, others))) if others else None)
        return columns


def _billed(row: MessageRow) -> Columns:
    columns: Columns = {"message_id": storable(row.message_id or ""), "model": row.model and storable(row.model)}
    if row.input_tokens is not None:
        columns.update((name, getattr(row, name)) for name in TOKEN_COLUMNS)
    return columns


def _content(record: Record, message: Message, alone: Message) -> Columns:
    text = alone.text
    columns = {"search_text": storable(text).encode()} if text else {}
    if not message.parts or (text and len(message.parts) == 1 and not message.parts[0].injected):
        return columns
    parts = [row._asdict() for row in part_rows(record, message)]
    for row, part in zip(parts, alone.parts, strict=False):
        # It can take other records to tell that a call failed.
        part.is_failure = bool(row["is_failure"])
        row["variant_data"] = part.variant_data
    return columns | {"parts": _json(parts)}


def _json(value: Any) -> bytes:
    text = codec.to_json(value)
    if "\\u0000" in text:
        # Once backslashes are spelled another way, what is left is the escape of a NUL.
        text = text.replace("\\\\", "\\u005c").replace("\\u0000", "\ufffd")
    return text.encode()


class _Changed:
    """A session as it will be, once these records are written. Each has its `seq`, and a slot of its own."""

    def __init__(self, before: View | None, head: Head, records: Sequence[Record]) -> None:
        self.head, self._before = head, before
        self._records = {(record.stream, record.slot): record for record in records}
        self._entries: defaultdict[str, Tail] = defaultdict(lambda: Tail(0, []))
        for record in sorted((r for r in records if isinstance(r.slot, int)), key=attrgetter("slot")):
            self._entries[record.stream].records.append(record)

    def streams(self) -> list[str]:
        return sorted({*(self._before.streams() if self._before else ()), *(stream for stream, _ in self._records)})

    def end(self, stream: str) -> int:
        written = self._entries[stream].records
        return max(self._before.end(stream) if self._before else 0, written[-1].position + 1 if written else 0)

    def entries(self, stream: str, start: int = 0, stop: int = MAX_POSITION + 1) -> list[Record]:
        stored = self._before.entries(stream, start, stop) if self._before else []
        merged = {record.position: record for record in (*stored, *self._entries[stream].between(start, stop))}
        return [merged[position] for position in sorted(merged) if merged[position].body]

    def names(self, stream: str, prefix: str = "") -> list[str]:
        written = (slot for owner, slot in self._records if owner == stream and isinstance(slot, str))
        names = {*(self._before.names(stream, prefix) if self._before else ()), *written}
        return sorted(name for name in names if name.startswith(prefix) and not self._is_removed(stream, name))

    def get(self, stream: str, slot: int | str) -> Record | None:
        if record := self._records.get((stream, slot)):
            return record if record.body else None
        return self._before.get(stream, slot) if self._before else None

    def _is_removed(self, stream: str, slot: str) -> bool:
        return (stream, slot) in self._records and not self._records[stream, slot].body
