"""Reading a session in few round trips: what is small comes with its head, and the rest when it is asked for."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any, Final, NamedTuple

from msgspec import Struct

from ...errors import DamagedError
from ...log import Head, Key, Record, Streaming, Tombstone, codec
from ...log.codec import to_bytes, to_text
from ...log.limits import MAX_POSITION
from ..columns import checksum_of, entries_from, head_from, record_from
from . import keys
from .connection import Row

HEAD_COLUMNS = "whole_project, coalesce(logs.whole_name, logs.name), epoch, version, updated_at, info"
ENTRY_COLUMNS = "position, body, marks, seq, checksum"
STREAM = "coalesce(whole_stream, stream)"
NAME = "coalesce(named_values.whole_name, named_values.name)"

FIRST_VALUES = 32
_FIRST_VALUE_BYTES = 2048
_SMALL_VALUE_BYTES = 16_384
# A caller that keeps asking for one thing more is given, now and then, about as much as its round trips have cost.
_VALUES_PER_ROUND_TRIP = 64
_ENTRIES_PER_ROUND_TRIP = 100
_BYTES_PER_ROUND_TRIP = 128_000
_FIRST_PAGE, _LARGEST_PAGE = 16, 4096
_BYTES_PER_ENTRY = 4096

NOT_FETCHED: Final = Record("", "", b"")
"""Stands for a value that exists."""

Ask = Callable[..., list[Row]]
Place = tuple[str, str]

# One seek for each stream, from the last back, where GROUP BY would visit every entry.
_LAST_ENTRY = f"""
    SELECT stream, {STREAM} AS whole, position FROM pond.entries WHERE log = {{log}} {{before}}
    ORDER BY stream DESC, position DESC LIMIT 1
"""
_ENDS = f"""
    WITH RECURSIVE ends AS (
        ({_LAST_ENTRY.format(log="{log}", before="")})
        UNION ALL
        SELECT earlier.*
        FROM ends, LATERAL ({_LAST_ENTRY.format(log="{log}", before="AND stream < ends.stream")}) AS earlier
    )
    SELECT whole, position + 1 FROM ends
"""
_VALUES = f"""
    SELECT {STREAM}, {NAME}, CASE WHEN octet_length(body) <= {{size}} THEN body END, marks, seq, checksum
    FROM pond.named_values WHERE log = {{log}} LIMIT {{count}} + 1
"""
_ENTRIES = f"SELECT {ENTRY_COLUMNS} FROM pond.entries WHERE log = $1 AND stream = $2"
_FIRST_ENTRIES = f"""
    SELECT {STREAM}, {ENTRY_COLUMNS} FROM pond.entries
    WHERE log = $1 AND stream = ANY($2::bytea[]) AND position = 0 AND octet_length(body) <= {_SMALL_VALUE_BYTES}
"""
_BETWEEN = "AND position >= $3 AND position < $4"
_IF_SMALL = (
    f"AND (SELECT count(*) <= $3 AND sum(octet_length(body)) <= $4 FROM ({_ENTRIES} LIMIT $3 + 1) AS some_entries)"
)
# The size of a body is known without reading it. A page has its first entry, however large that is.
_PAGE = f"""
    SELECT {ENTRY_COLUMNS} FROM (
        SELECT *, row_number() OVER so_far AS number, sum(octet_length(body)) OVER so_far AS bytes
        FROM ({_ENTRIES} {_BETWEEN} ORDER BY position {{order}} LIMIT $5) AS page
        WINDOW so_far AS (ORDER BY position {{order}} ROWS UNBOUNDED PRECEDING)
    ) AS sized WHERE number = 1 OR bytes <= $6
"""


class Tail(NamedTuple):
    """All of a stream's entries from some position on."""

    start: int
    records: list[Record]

    def between(self, start: int, stop: int) -> list[Record]:
        return self.records[self._place_of(start) : self._place_of(stop)]

    def walk(self, start: int, stop: int, reverse: bool) -> Iterator[Record]:
        places = range(self._place_of(start), self._place_of(stop))
        return map(self.records.__getitem__, reversed(places) if reverse else places)

    def _place_of(self, position: int) -> int:
        return bisect_left(self.records, position, key=attrgetter("slot"))


class Known(Struct):
    """Some of a session, as it is for as long as its log has this token. It is never changed."""

    log: int
    token: int
    head: Head
    ends: dict[str, int] | None = None
    values: dict[Place, Record | None] = {}
    has_all_values: bool = False
    """Whether a value that is not among `values` does not exist."""
    tails: dict[str, Tail] = {}

    @property
    def size(self) -> int:
        size = 200 * len(self.ends or ())
        for records in (self.values.values(), *[tail.records for tail in self.tails.values()]):
            for record in records:
                size += 200 + (len(record.body) if record else 0)
        return size


class Absent(NamedTuple):
    """That there is no such session, for as long as its id has no more tombstones than these."""

    tombstones: Sequence[Tombstone]


def opening(key: Key, lock: str = "") -> list[str]:
    """The statements whose results `opened` takes."""
    project, session = key.digests
    log = f"(SELECT id FROM pond.logs WHERE key = '{session}')"
    return [
        f"SELECT id, token, {HEAD_COLUMNS} FROM pond.logs WHERE key = '{session}' {lock}",
        _ENDS.format(log=log),
        _VALUES.format(log=log, size=_FIRST_VALUE_BYTES, count=FIRST_VALUES),
        f"SELECT * FROM pond.tombstones WHERE project = '{project}' AND session = '{session}'",
    ]


def opened(results: list[list[Row]]) -> Known | Absent:
    logs, ends, values, tombstones = results
    if not logs:
        return Absent([Tombstone(*row) for row in tombstones])
    [(log, token, *columns)] = logs
    head = head_from(*columns)
    return Known(log, token, head, _ends_from(ends), values_from(values), len(values) <= FIRST_VALUES)


def values_from(rows: Sequence[Row]) -> dict[Place, Record | None]:
    """One that is damaged counts as not fetched, so that only a caller who asks for it gets the error."""
    values: dict[Place, Record | None] = {}
    for stream, name, body, marks, seq, checksum in rows:
        place = (to_text(stream), to_text(name))
        is_sound = body is not None and checksum_of(body) == checksum
        values[place] = Record(*place, body, marks, seq) if is_sound else NOT_FETCHED
    return values


def _ends_from(rows: list[Row]) -> dict[str, int]:
    return {to_text(stream): end for stream, end in rows}


class PostgresView(Streaming):
    def __init__(self, known: Known, ask: Ask) -> None:
        """`ask` runs a statement, whose first parameter is the log, on the session as it was known."""
        self.head, self.log, self.token = known.head, known.log, known.token
        self.known, self._ask = known, ask
        self._ends, self.has_all_values = known.ends, known.has_all_values
        self.values, self.tails = known.values.copy(), known.tails.copy()
        self._round_trips: dict[str | None, int] = {}
        """Those made for the entries of each stream, and for values."""

    @property
    def ends(self) -> dict[str, int]:
        if self._ends is None:
            self._ends = _ends_from(self._fetch(_ENDS.format(log="$1")))
        return self._ends

    def streams(self) -> list[str]:
        if self.has_all_values:
            return sorted({*self.ends, *(stream for (stream, _), value in self.values.items() if value)})
        rows = self._fetch(f"SELECT DISTINCT ON (stream) {STREAM} FROM pond.named_values WHERE log = $1")
        return sorted({*self.ends, *(to_text(stream) for (stream,) in rows)})

    def end(self, stream: str) -> int:
        return self.ends.get(stream, 0)

    def entries(self, stream: str, start: int = 0, stop: int = MAX_POSITION + 1) -> list[Record]:
        start, stop = max(start, 0), min(stop, self.end(stream))
        if start >= stop:
            return []
        if tail := self._tail_from(stream, start):
            return tail.between(start, stop)
        return self._entries(stream, _BETWEEN, start, stop)

    def stream(self, stream: str, start: int, stop: int, reverse: bool) -> Iterator[Record]:
        start, stop, count = max(start, 0), min(stop, self.end(stream)), _FIRST_PAGE
        query = _PAGE.format(order="DESC" if reverse else "ASC")
        while start < stop:
            if tail := self._tail_from(stream, start):
                yield from tail.walk(start, stop, reverse)
                return
            rows = self._fetch(query, keys.shortened(stream), start, stop, count, count * _BYTES_PER_ENTRY)
            yield from (record_from(self.head, to_bytes(stream), *row) for row in rows)
            if not rows:
                return
            start, stop = (start, rows[-1][0]) if reverse else (rows[-1][0] + 1, stop)
            count = min(4 * count, _LARGEST_PAGE)

    def first_entries(self, streams: Collection[str]) -> list[Record]:
        rows = self._fetch(_FIRST_ENTRIES, list(map(keys.shortened, streams))) if streams else []
        return [record_from(self.head, *row) for row in rows]

    def names(self, stream: str, prefix: str = "") -> list[str]:
        if self.has_all_values:
            names = [name for (owner, name), value in self.values.items() if value and owner == stream]
        else:
            query = f"SELECT {NAME} FROM pond.named_values WHERE log = $1 AND stream = $2 AND name >= $3 AND name < $4"
            rows = self._fetch(query, keys.shortened(stream), *keys.starting_with(prefix))
            names = [to_text(name) for (name,) in rows]
        return sorted(name for name in names if name.startswith(prefix))

    def get(self, stream: str, slot: int | str) -> Record | None:
        if isinstance(slot, int):
            return next(iter(self.entries(stream, slot, slot + 1)), None)
        place = (stream, slot)
        if self._known_value(place) is NOT_FETCHED:
            self._fetch_more_values()
        if (record := self._known_value(place)) is not NOT_FETCHED:
            return record
        query = "SELECT body, marks, seq, checksum FROM pond.named_values WHERE log = $1 AND stream = $2 AND name = $3"
        rows = self._fetch(query, *map(keys.shortened, place))
        record = record_from(self.head, to_bytes(stream), to_bytes(slot), *rows[0]) if rows else None
        self.values[place] = kept(record)
        return record

    def _known_value(self, place: Place) -> Record | None:
        return self.values.get(place, None if self.has_all_values else NOT_FETCHED)

    def _fetch_more_values(self) -> None:
        if round_trips := self._count_round_trip(None, first=4):
            count = round_trips * _VALUES_PER_ROUND_TRIP
            rows = self._fetch(_VALUES.format(log="$1", size=_SMALL_VALUE_BYTES, count=count))
            self.values |= values_from(rows)
            self.has_all_values |= len(rows) <= count

    def _tail_from(self, stream: str, start: int) -> Tail | None:
        """None if these entries take a round trip, which this counts."""
        if (tail := self.tails.get(stream)) and tail.start <= start:
            return tail
        if round_trips := self._count_round_trip(stream, first=16):
            most = (round_trips * _ENTRIES_PER_ROUND_TRIP, round_trips * _BYTES_PER_ROUND_TRIP)
            # Damage elsewhere in the stream is no reason to fail.
            with suppress(DamagedError):
                if records := self._entries(stream, _IF_SMALL, *most):
                    self.tails[stream] = Tail(0, records)
                    return self.tails[stream]
        return None

    def _count_round_trip(self, stream: str | None, first: int) -> int:
        """How many there have been, each time that the number has grown fourfold. Otherwise 0."""
        count = self._round_trips[stream] = self._round_trips.get(stream, 0) + 1
        return count if count >= first and count.bit_count() == 1 and count.bit_length() % 2 else 0

    def _entries(self, stream: str, condition: str, *params: Any) -> list[Record]:
        rows: Any = self._fetch(f"{_ENTRIES} {condition} ORDER BY position", keys.shortened(stream), *params)
        return entries_from(self.head, to_bytes(stream), rows)

    def _fetch(self, statement: str, *params: Any) -> list[Row]:
        return self._ask(statement, self.log, *params)


def kept(value: Record | None) -> Record | None:
    """What to remember of a value."""
    return NOT_FETCHED if value and len(value.body) > _SMALL_VALUE_BYTES else value


def in_project(project: str | None) -> str:
    """A condition on any table that has a `project_key`."""
    return "true" if project is None else f"project_key = '{codec.digest(project)}'"
