"""Packing documents into segments, and taking them out again."""

import math
import time
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import apsw

from ....search.words import TOKEN_BITS
from ...indexing import segments
from ...indexing.segments import Segment
from ...indexing.shelves import Shelf
from .tables import AMONG, IndexFile, as_json


def on_shelf(connection: apsw.Connection, shelf: Shelf) -> list[Segment]:
    rows = connection.execute(f"SELECT id, stamp, docs, words FROM segments WHERE {shelf.condition}")
    return [Segment(*row) for row in rows]


def load_columns(connection: apsw.Connection, ids: list[int]) -> Iterable[Any]:
    return connection.execute(f"SELECT id, columns FROM segments WHERE id {AMONG}", (as_json(ids),))


def has_loose(connection: apsw.Connection, shelf: Shelf) -> bool:
    return bool(connection.execute(f"SELECT 1 FROM docs WHERE segment IS NULL AND {shelf.condition} LIMIT 1").get)


def pack(file: IndexFile, shelf: Shelf, is_locked: bool = False, until: float = math.inf) -> None:
    """Put the shelf's loose documents into segments. The lists are made outside the lock, which an erasure may need."""
    reading = file.writing if is_locked else file.reading
    with reading() as connection:
        query = f"SELECT shelf, count(*) FROM docs WHERE segment IS NULL AND {shelf.condition} GROUP BY shelf"
        waiting: list[Any] = connection.execute(query).fetchall()
    for number, count in waiting:
        one = Shelf(shelf.stage, number)
        while count > 0 and time.monotonic() < until:
            with nullcontext() if is_locked else file.packing:
                with reading() as connection:
                    batch = _Batch(connection, one)
                if not batch.loose:
                    break
                with file.writing() as connection:
                    count -= batch.store(connection)


class _Batch:
    """The next segment of a shelf: loose documents, and those of the small segments that it takes the place of."""

    def __init__(self, connection: apsw.Connection, shelf: Shelf) -> None:
        from ...indexing.inverting import invert

        query = f"SELECT doc, length FROM docs WHERE segment IS NULL AND {shelf.condition} ORDER BY doc LIMIT ?"
        self._shelf = shelf
        self.loose, self._merged = segments.plan(
            connection.execute(query, (segments.MOST_DOCS,)), on_shelf(connection, shelf)
        )
        self._title_tokens = self._titles(connection)
        docs = self.loose + [doc for segment in self._merged for doc in members(connection, segment)]
        rows: Iterable[Any] = connection.execute(
            "SELECT doc, length, log, tokens FROM json_each(?) CROSS JOIN docs ON doc = value "
            "CROSS JOIN tokens USING (doc)",
            (as_json(sorted(docs)),),
        )
        self._inverted = invert(rows)

    def store(self, connection: apsw.Connection) -> int:
        """How many loose documents it took: none if another process packed or removed any of them meanwhile."""
        query = f"SELECT count(*) FROM docs WHERE doc {AMONG} AND segment IS NULL"
        if (
            connection.execute(query, (as_json(self.loose),)).get < len(self.loose)
            or self._titles(connection) != self._title_tokens
            or not set(self._merged) <= set(on_shelf(connection, self._shelf))
        ):
            return 0
        for merged in self._merged:
            _delete(connection, merged.id)
        segment = _free_id(connection)
        docs, words, columns, lists = self._inverted
        connection.execute(
            "INSERT INTO segments VALUES (?, ?, ?, ?, ?, ?, ?)",
            (segment, *map(int, self._shelf), segments.new_stamp(), len(docs), words, columns),
        )
        connection.execute(f"UPDATE docs SET segment = ? WHERE doc {AMONG}", (segment, as_json(docs)))
        connection.executemany(f"INSERT INTO postings VALUES (? | {_key_of(segment, 0)}, ?, ?)", lists)
        return len(self.loose)

    def _titles(self, connection: apsw.Connection) -> list[Any]:
        """Only a title's document keeps its id when its text changes."""
        titles = as_json(doc for doc in self.loose if doc < 0)
        return connection.execute(f"SELECT tokens FROM tokens WHERE doc {AMONG}", (titles,)).fetchall()


def members(connection: apsw.Connection, segment: Segment) -> list[int]:
    docs = as_json(segments.docs_in(_columns(connection, segment)))
    return [
        doc
        for (doc,) in connection.execute(f"SELECT doc FROM docs WHERE doc {AMONG} AND segment = ?", (docs, segment.id))
    ]


def take_out(connection: apsw.Connection, segment_id: int, docs: Sequence[int], words: int) -> None:
    """Leave nothing of these documents in a segment. They become loose."""
    segment = Segment(
        *connection.execute("SELECT id, stamp, docs, words FROM segments WHERE id = ?", (segment_id,)).get
    )
    if not segment.is_worth_editing(words):
        docs = members(connection, segment)
        _delete(connection, segment.id)
    else:
        _edit(connection, segment, docs)
        connection.execute(
            "UPDATE segments SET stamp = ?, docs = docs - ?, words = words - ? WHERE id = ?",
            (segments.new_stamp(), len(docs), words, segment.id),
        )
    connection.execute(f"UPDATE docs SET segment = NULL WHERE doc {AMONG}", (as_json(docs),))


def _edit(connection: apsw.Connection, segment: Segment, docs: Iterable[int]) -> None:
    tokens: Iterable[Any] = connection.execute(f"SELECT doc, tokens FROM tokens WHERE doc {AMONG}", (as_json(docs),))
    for number, gone in segments.places_by_token(_columns(connection, segment), tokens).items():
        key = _key_of(segment.id, number)
        before = connection.execute("SELECT places FROM postings WHERE key = ?", (key,)).get or b""
        if places := segments.without(before, gone):
            connection.execute(
                "UPDATE postings SET docs = docs - ?, places = ? WHERE key = ?", (len(gone), places, key)
            )
        else:
            connection.execute("DELETE FROM postings WHERE key = ?", (key,))


def _columns(connection: apsw.Connection, segment: Segment) -> bytes:
    return segments.columns_of([segment], partial(load_columns, connection))[segment.id]


def _key_of(segment: int, number: int) -> int:
    return segment << TOKEN_BITS | number


def _delete(connection: apsw.Connection, segment: int) -> None:
    connection.execute(
        "DELETE FROM postings WHERE key >= ? AND key < ?", (_key_of(segment, 0), _key_of(segment + 1, 0))
    )
    connection.execute("DELETE FROM segments WHERE id = ?", (segment,))


def _free_id(connection: apsw.Connection) -> int:
    """The next id, or once those that fit in a key have run out, the first that is no longer in use."""
    last: int = connection.execute("SELECT coalesce(max(id), 0) FROM segments").get
    if last + 2 < 1 << 63 - TOKEN_BITS:
        return last + 1
    ids = {segment for (segment,) in connection.execute("SELECT id FROM segments")}
    return next(free for free in range(1, last) if free not in ids)
