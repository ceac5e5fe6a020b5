"""A change as calls of the server's function `write`, which applies it only if the log still has the token it had.

A call takes a *step*, which is a little JSON, and one string of bytes that the step's large values point into. A change
is one step, or if it is large, several in a transaction.
"""

import secrets
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from ...log import Change, Head, Info, Key, Record, codec
from ...log.limits import MIB
from ..columns import checksum_of
from . import derived, keys
from .connection import Connection
from .derived import Columns
from .reading import FIRST_VALUES, Absent, Known, PostgresView, Tail, kept

STEP_BYTES = 8 * MIB
_ROW_BYTES = 500
_KEPT_ENTRIES = 8
_KEPT_ENTRY_BYTES = 64_000

_WRITE = "SELECT pond.write($1, $2::jsonb, $3)"
_WRITE_MANY = "SELECT pond.write($1, step, $3) FROM jsonb_array_elements($2::jsonb) AS step"


class Rederiving(Change):
    """A session's own records, written again for the sake of the views' columns. That does not count as a change."""

    def applied_to(self, key: Key, head: Head | None) -> Head:
        assert head is not None
        return head


class Write:
    """One change to one session, ready to be sent."""

    def __init__(self, key: Key, before: PostgresView | Absent, change: Change, fsync: bool) -> None:
        view = self._view = None if isinstance(before, Absent) else before
        self.head = change.applied_to(key, view.head if view else None)
        self.token = secrets.randbits(62) + 1
        self.purges = change.purge and view is not None
        project_key, self.log_key = key.digests
        self._every_step: Columns = {
            "key": self.log_key,
            "token": self.token,
            "version": self.head.version,
            "updated_at": self.head.updated_at,
            "derived_by": derived.version_for(self.head),
            **({} if fsync else {"lax": True}),
        }
        self._first_step: Columns = {"old_token": view.token if view else 0}
        self._info = change.info and change.info.encode()
        if isinstance(before, Absent):
            change.check_against(key, before.tombstones)
            self._first_step["new"] = _identity(key, project_key, self.head.epoch, len(before.tombstones))
        if self.purges:
            self._first_step["purge"] = True
        if view and any(isinstance(r.slot, int) and r.slot < view.end(r.stream) for r in change.records):
            self._first_step["rewrites"] = True

        if isinstance(change, Rederiving):
            self._removed, self._records = list[Record](), list(change.records)
            self._first_step["rederives"] = True
        else:
            self._removed, self._records = _net(change.records, view.head.version if view else 0)
        derive = derived.Deriver(view, self.head, [*self._removed, *self._records])
        self._rows = [(record, _place(record)) for record in self._removed]
        self._rows += [(record, _row(record) | derive(record)) for record in self._records]
        self.size = _ROW_BYTES + sum(map(_size_of, change.records))

    def steps(self, blob: "Blob") -> Iterator[Columns]:
        """Each step is to be sent, and the blob emptied, before the next is taken."""
        step, size = self._every_step | self._first_step, 0
        if self._info:
            step["described"] = blob.holding({"info": self._info, **derived.of_session(self.head)})
        for record, columns in self._rows:
            if size > STEP_BYTES:
                yield step
                step, size = self._every_step | {"old_token": self.token}, 0
            kind = "entries" if isinstance(record.slot, int) else "values"
            step.setdefault(kind if record.body else f"removed_{kind}", []).append(blob.holding(columns))
            size += _size_of(record)
        yield step

    def known_after(self, log: int) -> Known | None:
        """What the next plan is likeliest to ask: each stream's end and last entries, and the small values."""
        view = self._view
        if any(isinstance(record.slot, int) for record in self._removed):
            return None
        ends, tails = (view.ends.copy(), view.tails) if view else ({}, {})
        values, has_all_values = (view.values, view.has_all_values) if view else ({}, True)
        values = values | {(record.stream, str(record.slot)): None for record in self._removed}
        added: dict[str, Tail | None] = {}
        for record in self._records:
            stream = record.stream
            if isinstance(record.slot, str):
                values[stream, record.slot] = kept(record)
            else:
                end = ends.get(stream, 0)
                tail = added.get(stream, tails.get(stream)) or Tail(end, [])
                added[stream] = _extended(tail, record) if record.slot >= end else None
                ends[stream] = max(end, record.slot + 1)
        if len(values) > 4 * FIRST_VALUES:
            values, has_all_values = {}, False
        # The caller may change what it put in the info.
        head = msgspec.structs.replace(self.head, info=Info.decode(self._info)) if self._info else self.head
        short = {
            stream: tail for stream, tail in (tails | added).items() if tail and len(tail.records) <= _KEPT_ENTRIES
        }
        return Known(log, self.token, head, ends, values, has_all_values, short)


class Blob:
    def __init__(self) -> None:
        self._pieces: list[bytes] = []
        self._size = 0

    def holding(self, columns: Columns) -> Columns:
        """The columns, with their bytes moved here. Each becomes its place, counted from 1, and its length."""
        for name, value in columns.items():
            if type(value) is bytes:
                columns[name] = (self._size + 1, len(value))
                self._pieces.append(value)
                self._size += len(value)
        return columns

    def emptied(self) -> bytes:
        data, self._pieces, self._size = b"".join(self._pieces), [], 0
        return data


def send(connection: Connection, write: Write) -> int | None:
    """The log's id, or None if another writer came first. One over `STEP_BYTES` must be sent in a transaction."""
    blob, log = Blob(), None
    for step in write.steps(blob):
        [(log,)] = connection.ask(_WRITE, connection.address.schema, _json(step), blob.emptied())
        if log is None:
            break
    return log


def send_many(connection: Connection, writes: Sequence[Write]) -> list[int | None]:
    """`send` for small writes to different sessions, in one commit."""
    blob = Blob()
    steps = [step for write in writes for step in write.steps(blob)]
    return [log for (log,) in connection.ask(_WRITE_MANY, connection.address.schema, _json(steps), blob.emptied())]


def _json(value: Any) -> str:
    return msgspec.json.encode(value).decode()


def _identity(key: Key, project_key: str, epoch: int, tombstones: int) -> Columns:
    return {
        **keys.columns("name", key.session_id),
        "whole_project": keys.literal(codec.to_bytes(key.project)),
        "project_key": project_key,
        "project": derived.storable(key.project),
        "session_id": derived.storable(key.session_id),
        "epoch": epoch,
        "tombstones": tombstones,
    }


def _place(record: Record) -> Columns:
    slot = {"position": record.slot} if isinstance(record.slot, int) else keys.columns("name", record.slot)
    return {**keys.columns("stream", record.stream), **slot}


def _row(record: Record) -> Columns:
    checksum = keys.literal(checksum_of(record.body))
    return {**_place(record), "seq": record.seq, "marks": record.marks, "checksum": checksum, "body": record.body}


def _size_of(record: Record) -> int:
    """Its text is sent twice: in its body, and for the views."""
    return 2 * len(record.body) + _ROW_BYTES


def _net(records: Sequence[Record], version: int) -> tuple[list[Record], list[Record]]:
    """The slots to empty; and then the records to put, at most one in a slot, each with its `seq`."""
    removed: dict[tuple[str, int | str], Record] = {}
    put: dict[tuple[str, int | str], Record] = {}
    for seq, record in enumerate(records, version + 1):
        place = (record.stream, record.slot)
        earlier = put.pop(place, None)
        if record.body:
            own_seq = earlier.seq if earlier and isinstance(record.slot, int) else seq
            put[place] = Record(*place, record.body, record.marks, own_seq)
        else:
            removed[place] = record
    return list(removed.values()), list(put.values())


def _extended(tail: Tail, entry: Record) -> Tail | None:
    if len(entry.body) > _KEPT_ENTRY_BYTES:
        return None
    if len(tail.records) < _KEPT_ENTRIES:
        return Tail(tail.start, [*tail.records, entry])
    return Tail(tail.records[-_KEPT_ENTRIES].position + 1, [*tail.records[1 - _KEPT_ENTRIES :], entry])
