"""A change as calls of the server's function `write`, which applies it only if the log still has the token it had.

A call takes a *step*, which is a little JSON, and one string of bytes that the step's large values point into. A change
is one step, or if it is large, several in a transaction.
"""

import secrets
from collections.abc import Iterator, Sequence

import msgspec
from psycopg.pq import Format

from ...log import Change, Head, Info, Key, Record, codec
from ...log.limits import MIB
from ..columns import checksum_of
from . import derived, keys, prepared
from .connection import Connection
from .derived import Columns
from .reading import FIRST_VALUES, Absent, Known, PostgresView, Tail, kept

STEP_BYTES = 8 * MIB
_ROW_BYTES = 500
_KEPT_BYTES = 500_000

_WRITE = "SELECT pond.write($1, $2, $3)"
_WRITE_FORMATS = [Format.TEXT, Format.TEXT, Format.BINARY]
_WRITE_MANY = "SELECT pond.write($1, step, $3) FROM jsonb_array_elements($2::jsonb) AS step"

_json = msgspec.json.Encoder().encode


class Rederiving(Change):
    """A session's own records, written again for the sake of the views' columns. That does not count as a change."""

    def applied_to(self, key: Key, head: Head | None) -> Head:
        assert head is not None
        return head


class Write:
    """One change to one session, ready to be sent."""

    _foreseen: Known | None = None

    def __init__(self, key: Key, before: PostgresView | Absent, change: Change, fsync: bool) -> None:
        view = self._view = None if isinstance(before, Absent) else before
        self.head = change.applied_to(key, view.head if view else None)
        self.token = secrets.randbits(62) + 1
        self.purges = change.purge and view is not None
        self._fsync, self._info = fsync, change.info and change.info.encode()
        self._besides: Columns = {"purge": True} if self.purges else {}
        """What its first step has to do besides putting records."""
        if isinstance(before, Absent):
            change.check_against(key, before.tombstones)
            self._besides["new"] = _identity(key, self.head.epoch, len(before.tombstones))
        if view and any(isinstance(r.slot, int) and r.slot < view.end(r.stream) for r in change.records):
            self._besides["rewrites"] = True

        if isinstance(change, Rederiving):
            self._removed, self._records = list[Record](), list(change.records)
            self._besides.update(rederives=True, rewrites=True)
        else:
            self._removed, self._records = _net(change.records, view.head.version if view else 0)
        derive = derived.Deriver(view, self.head, [*self._removed, *self._records])
        self._rows = [(record, _place(record)) for record in self._removed]
        self._rows += [(record, _row(record) | derive(record)) for record in self._records]
        self.size = _ROW_BYTES + sum(map(_size_of, change.records))

    def as_prepared(self) -> tuple[bytes, list[bytes | None], list[Format]] | None:
        """The name, parameters and formats of a prepared statement that makes it, if there is one."""
        view, head = self._view, self.head
        if view is None or self._besides or self._info or self._removed or not self._fsync:
            return None
        entries: list[Columns] = []
        values: list[Columns] = []
        for record, columns in self._rows:
            if "is_searchable" in columns:
                return None
            (entries if isinstance(record.slot, int) else values).append(columns)
        if (statement := prepared.BY_SHAPE.get((len(entries), len(values)))) is None:
            return None
        log = (view.log, view.token, self.token, head.version, head.updated_at, derived.version_for(head))
        return statement.name, statement.params(log, entries + values), statement.formats

    def steps(self, blob: "Blob") -> Iterator[Columns]:
        """Each step is to be sent, and the blob emptied, before the next is taken."""
        every_step: Columns = {
            "key": self.head.key.digests[1],
            "old_token": self.token,
            "token": self.token,
            "version": self.head.version,
            "updated_at": self.head.updated_at,
            "derived_by": derived.version_for(self.head),
            **({} if self._fsync else {"lax": True}),
        }
        step, size = every_step | self._besides, 0
        step["old_token"] = self._view.token if self._view else 0
        if self._info:
            step["described"] = blob.holding({"info": self._info, **derived.of_session(self.head)})
        for record, columns in self._rows:
            if size > STEP_BYTES:
                yield step
                step, size = every_step.copy(), 0
            kind = "entries" if isinstance(record.slot, int) else "values"
            step.setdefault(kind if record.body else f"removed_{kind}", []).append(blob.holding(columns))
            size += _size_of(record)
        yield step

    def foresee(self) -> None:
        """Work out `known_after` for a session that exists, while there is time to spare."""
        self._foreseen = self.known_after(self._view.log) if self._view else None

    def known_after(self, log: int) -> Known | None:
        """What the next plan is likeliest to ask: each stream's end, the small values, and the latest entries."""
        if self._foreseen:
            return self._foreseen
        view = self._view
        ends, tails, values = (view.ends.copy(), {}, view.values.copy()) if view else ({}, dict[str, Tail](), {})
        has_all_values, keeps_entries = view is None or view.has_all_values, self.size <= _KEPT_BYTES
        for record in (*self._removed, *self._records):
            stream, slot = record.stream, record.slot
            if isinstance(slot, str):
                values[stream, slot] = kept(record) if record.body else None
            elif not record.body:
                return None
            elif slot >= (end := ends.get(stream, 0)):
                if stream not in tails:
                    tails[stream] = _last_of(view.known.tails.get(stream) if view else None, end)
                tails[stream].records.append(record)
                ends[stream] = slot + 1
            else:
                # Only the server knows the `seq` of one that takes another's place.
                keeps_entries = False
        if len(values) > 4 * FIRST_VALUES:
            values, has_all_values = {}, False
        if view and not tails:
            tails = view.known.tails
        # The caller may change what it put in the info.
        head = msgspec.structs.replace(self.head, info=Info.decode(self._info)) if self._info else self.head
        return Known(log, self.token, head, ends, values, has_all_values, tails if keeps_entries else {})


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
    if connection.has_prepared and (call := write.as_prepared()):
        return connection.call(*call, meanwhile=write.foresee)
    blob, log, schema = Blob(), None, connection.address.schema.encode()
    for step in write.steps(blob):
        if (log := connection.call(_WRITE, [schema, _json(step), blob.emptied()], _WRITE_FORMATS)) is None:
            break
    return log


def send_many(connection: Connection, writes: Sequence[Write]) -> list[int | None]:
    """`send` for small writes to different sessions, in one commit."""
    blob = Blob()
    steps = [step for write in writes for step in write.steps(blob)]
    rows = connection.ask(_WRITE_MANY, connection.address.schema, _json(steps).decode(), blob.emptied())
    return [log for (log,) in rows]


def _identity(key: Key, epoch: int, tombstones: int) -> Columns:
    return {
        **keys.columns("name", key.session_id),
        "whole_project": keys.literal(codec.to_bytes(key.project)),
        "project_key": key.digests[0],
        "project": derived.storable(key.project),
        "session_id": derived.storable(key.session_id),
        "epoch": epoch,
        "tombstones": tombstones,
    }


def _place(record: Record) -> Columns:
    slot = {"position": record.slot} if isinstance(record.slot, int) else keys.columns("name", record.slot)
    return {**keys.columns("stream", record.stream), **slot}


def _last_of(tail: Tail | None, end: int) -> Tail:
    """A reader that follows a stream checks the last entry that it saw, before it takes those after that."""
    return Tail(tail.records[-1].position, tail.records[-1:]) if tail else Tail(end, [])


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
