"""Reading many small sessions whole, in a few round trips."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from operator import itemgetter
from typing import Any

from ...errors import DamagedError
from ...log import Key, Record
from ...log.codec import to_text
from ...log.limits import MIB
from ..columns import entries_from, head_from, record_from
from .connection import as_array
from .database import Database
from .reading import ENTRY_COLUMNS, HEAD_COLUMNS, NAME, STREAM, Absent, Known, Place, Tail

_MOST_SESSIONS = 500
_MOST_BYTES = 16 * MIB

_SIZE = "(SELECT coalesce(sum(octet_length(body) + 200), 0) FROM pond.{} WHERE log = logs.id)"
_KEY = "replace(key::text, '-', '')"
_WANTED = "FROM pond.logs WHERE key = ANY($1::uuid[])"
_SIZES = f"SELECT {_KEY}, {_SIZE.format('entries')} + {_SIZE.format('named_values')} {_WANTED}"
_OF_LOGS = "WHERE log = ANY($1::bigint[])"


def small_sessions(database: Database, keys: Sequence[Key]) -> Iterator[tuple[Key, Known | Absent | None]]:
    """Each key with all of its session; or with None if that is large or damaged, and has to be read by itself."""
    for start in range(0, len(keys), _MOST_SESSIONS):
        some = [(key, key.digests[1]) for key in keys[start : start + _MOST_SESSIONS]]
        sizes: dict[str, int] = dict(database.ask(_SIZES, as_array(digest for _, digest in some)))
        for group in _groups(some, sizes):
            wanted = [digest for _, digest in group if digest in sizes and sizes[digest] <= _MOST_BYTES]
            loaded = _load(database, wanted) if wanted else {}
            yield from ((key, loaded.get(digest) if digest in sizes else Absent(())) for key, digest in group)


def _groups(keys: list[tuple[Key, str]], sizes: dict[str, int]) -> Iterator[list[tuple[Key, str]]]:
    group, total = list[tuple[Key, str]](), 0
    for key, digest in keys:
        if group and total + sizes.get(digest, 0) > _MOST_BYTES:
            yield group
            group, total = [], 0
        group.append((key, digest))
        total += sizes.get(digest, 0)
    yield group


def _load(database: Database, digests: list[str]) -> dict[str, Known]:
    entries, values = defaultdict[int, list[Any]](list), defaultdict[int, list[Any]](list)
    with database.reading() as connection:
        heads = connection.ask(f"SELECT {_KEY}, id, token, {HEAD_COLUMNS} {_WANTED}", as_array(digests))
        logs = as_array(row[1] for row in heads)
        query = f"SELECT log, {STREAM}, {ENTRY_COLUMNS} FROM pond.entries {_OF_LOGS} ORDER BY log, stream, position"
        for row in connection.ask(query, logs):
            entries[row[0]].append(row[1:])
        query = f"SELECT log, {STREAM}, {NAME}, body, marks, seq, checksum FROM pond.named_values {_OF_LOGS}"
        for row in connection.ask(query, logs):
            values[row[0]].append(row[1:])
    loaded = {}
    for digest, log, token, *columns in heads:
        with suppress(DamagedError):
            head = head_from(*columns)
            tails = {
                to_text(stream): Tail(0, entries_from(head, stream, (row[1:] for row in rows)))
                for stream, rows in groupby(entries[log], itemgetter(0))
            }
            ends = {stream: tail.records[-1].position + 1 for stream, tail in tails.items()}
            named: dict[Place, Record | None] = {
                (to_text(row[0]), to_text(row[1])): record_from(head, *row) for row in values[log]
            }
            loaded[digest] = Known(log, token, head, ends, named, True, tails)
    return loaded
