"""Posting lists, in *segments* that each cover a bounded share of one project's documents.

Taking text out of one large index costs either many times what it cost to put in, or a rewrite of the whole. Here a
segment is simply *dissolved*: its lists are deleted, and the documents that stay are *loose* until the next search
packs them again. Small segments are merged in the same way.

A list has a document's place in the segment once for each time that the document has the token.
"""

import secrets
import threading
from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import apsw
from cachetools import LRUCache

from ....search.words import BREAK, TOKEN_BITS, number_of
from .tables import AMONG, IndexFile, Shelf, as_json

MOST_WORDS = 2_000_000
_MOST_DOCS = 30_000
_EDITED_SHARE = 500
"""To take out less than one word in this many, editing the lists is cheaper than making them again."""
_CACHED_BYTES = 64_000_000


class Segment(NamedTuple):
    id: int
    stamp: int
    """A random number, new whenever the segment changes."""
    docs: int
    words: int


class Columns(NamedTuple):
    """What is known of a segment's documents, by their places. They are in order of their ids."""

    docs: "array[int]"
    lengths: "array[int]"
    logs: "array[int]"


_columns: LRUCache[int, Columns] = LRUCache(_CACHED_BYTES, lambda columns: 24 * len(columns.docs) + 500)
_columns_lock = threading.Lock()


def on_shelf(connection: apsw.Connection, shelf: Shelf) -> list[Segment]:
    rows = connection.execute(f"SELECT id, stamp, docs, words FROM segments WHERE {shelf.condition}")
    return [Segment(*row) for row in rows]


def columns_of(connection: apsw.Connection, segment: Segment) -> Columns:
    with _columns_lock:
        columns = _columns.get(segment.stamp)
    if columns is None:
        values = array("q", connection.execute("SELECT columns FROM segments WHERE id = ?", (segment.id,)).get)
        columns = Columns(values[::3], values[1::3], values[2::3])
        with _columns_lock:
            _columns[segment.stamp] = columns
    return columns


def key_of(segment: int, number: int) -> int:
    return segment << TOKEN_BITS | number


def places_in(blob: bytes) -> "array[int]":
    return array("H", blob)


def has_loose(connection: apsw.Connection, shelf: Shelf) -> bool:
    return bool(connection.execute(f"SELECT 1 FROM docs WHERE segment IS NULL AND {shelf.condition} LIMIT 1").get)


def pack(file: IndexFile, shelf: Shelf, is_locked: bool = False) -> None:
    """Put the shelf's loose documents into segments. The lists are made outside the lock, which an erasure may need."""
    reading = file.writing if is_locked else file.reading
    with reading() as connection:
        query = f"SELECT shelf, count(*) FROM docs WHERE segment IS NULL AND {shelf.condition} GROUP BY shelf"
        waiting: list[Any] = connection.execute(query).fetchall()
    for number, count in waiting:
        one = Shelf(shelf.stage, number)
        while count > 0:
            with nullcontext() if is_locked else file.packing:
                with reading() as connection:
                    batch = _Batch(connection, one)
                if not batch.rows:
                    break
                with file.writing() as connection:
                    count -= batch.store(connection)


class _Batch:
    """The next segment of a shelf: loose documents, and those of the small segments that it takes the place of."""

    def __init__(self, connection: apsw.Connection, shelf: Shelf) -> None:
        self._shelf = shelf
        self.rows: list[tuple[int, int, int]] = []
        self._loose, self._merged, self._words = list[int](), list[Segment](), 0
        query = f"SELECT doc, length FROM docs WHERE segment IS NULL AND {shelf.condition} ORDER BY doc LIMIT ?"
        for doc, length in connection.execute(query, (_MOST_DOCS,)):
            if self._words < MOST_WORDS:
                self._loose.append(doc)
                self._words += length
        if self._loose:
            self._title_tokens = self._titles(connection)
            self._invert(connection, [*self._loose, *self._choose_merged(connection)])

    def store(self, connection: apsw.Connection) -> int:
        """How many loose documents it took: none if another process packed or removed any of them meanwhile."""
        query = f"SELECT count(*) FROM docs WHERE doc {AMONG} AND segment IS NULL"
        if (
            connection.execute(query, (as_json(self._loose),)).get < len(self._loose)
            or self._titles(connection) != self._title_tokens
            or not set(self._merged) <= set(on_shelf(connection, self._shelf))
        ):
            return 0
        for merged in self._merged:
            _delete(connection, merged.id)
        segment = _free_id(connection)
        columns = array("q", [value for row in self.rows for value in row]).tobytes()
        connection.execute(
            "INSERT INTO segments VALUES (?, ?, ?, ?, ?, ?, ?)",
            (segment, *map(int, self._shelf), secrets.randbits(62), len(self.rows), self._words, columns),
        )
        connection.execute(
            f"UPDATE docs SET segment = ? WHERE doc {AMONG}", (segment, as_json(row[0] for row in self.rows))
        )
        connection.executemany(f"INSERT INTO postings VALUES (? | {key_of(segment, 0)}, ?, ?)", self._postings)
        return len(self._loose)

    def _titles(self, connection: apsw.Connection) -> list[Any]:
        """Only a title's document keeps its id when its text changes."""
        titles = as_json(doc for doc in self._loose if doc < 0)
        return connection.execute(f"SELECT tokens FROM tokens WHERE doc {AMONG}", (titles,)).fetchall()

    def _choose_merged(self, connection: apsw.Connection) -> list[int]:
        """Each segment ends up over twice the size of the next, so there are few, and no word is packed often."""
        docs: list[int] = []
        for segment in sorted(on_shelf(connection, self._shelf), key=lambda segment: segment.words):
            count = len(self._loose) + len(docs) + segment.docs
            if count > _MOST_DOCS or self._words + segment.words > MOST_WORDS or segment.words > 2 * self._words:
                break
            self._merged.append(segment)
            self._words += segment.words
            docs += members(connection, segment)
        return docs

    def _invert(self, connection: apsw.Connection, docs: list[int]) -> None:
        lists: defaultdict[str, list[int]] = defaultdict(list)
        rows = connection.execute(
            "SELECT doc, length, log, tokens FROM json_each(?) CROSS JOIN docs ON doc = value "
            "CROSS JOIN tokens USING (doc)",
            (as_json(sorted(docs)),),
        )
        for place, (doc, length, log, tokens) in enumerate(rows):
            self.rows.append((doc, length, log))
            for token in tokens.split():
                lists[token].append(place)
        lists.pop(BREAK, None)
        self._postings = sorted(
            (number_of(token), len(set(places)), array("H", places).tobytes()) for token, places in lists.items()
        )


def members(connection: apsw.Connection, segment: Segment) -> list[int]:
    docs = as_json(columns_of(connection, segment).docs)
    return [
        doc
        for (doc,) in connection.execute(f"SELECT doc FROM docs WHERE doc {AMONG} AND segment = ?", (docs, segment.id))
    ]


def take_out(connection: apsw.Connection, segment_id: int, docs: Sequence[int], words: int) -> None:
    """Leave nothing of these documents in a segment. They become loose."""
    segment = Segment(
        *connection.execute("SELECT id, stamp, docs, words FROM segments WHERE id = ?", (segment_id,)).get
    )
    if words * _EDITED_SHARE > segment.words:
        docs = members(connection, segment)
        _delete(connection, segment.id)
    else:
        _edit(connection, segment, docs)
        connection.execute(
            "UPDATE segments SET stamp = ?, docs = docs - ?, words = words - ? WHERE id = ?",
            (secrets.randbits(62), len(docs), words, segment.id),
        )
    connection.execute(f"UPDATE docs SET segment = NULL WHERE doc {AMONG}", (as_json(docs),))


def _edit(connection: apsw.Connection, segment: Segment, docs: Iterable[int]) -> None:
    ids, going = columns_of(connection, segment).docs, defaultdict(list)
    for doc, tokens in connection.execute(f"SELECT doc, tokens FROM tokens WHERE doc {AMONG}", (as_json(docs),)):
        for token in set(tokens.split()) - {BREAK}:
            going[key_of(segment.id, number_of(token))].append(bisect_left(ids, doc))
    for key, gone in going.items():
        places = places_in(connection.execute("SELECT places FROM postings WHERE key = ?", (key,)).get or b"")
        for place in gone:
            del places[bisect_left(places, place) : bisect_right(places, place)]
        if places:
            connection.execute(
                "UPDATE postings SET docs = docs - ?, places = ? WHERE key = ?", (len(gone), places.tobytes(), key)
            )
        else:
            connection.execute("DELETE FROM postings WHERE key = ?", (key,))


def _delete(connection: apsw.Connection, segment: int) -> None:
    connection.execute("DELETE FROM postings WHERE key >= ? AND key < ?", (key_of(segment, 0), key_of(segment + 1, 0)))
    connection.execute("DELETE FROM segments WHERE id = ?", (segment,))


def _free_id(connection: apsw.Connection) -> int:
    """The next id, or once those that fit in a key have run out, the first that is no longer in use."""
    last: int = connection.execute("SELECT coalesce(max(id), 0) FROM segments").get
    if last + 2 < 1 << 63 - TOKEN_BITS:
        return last + 1
    ids = {segment for (segment,) in connection.execute("SELECT id FROM segments")}
    return next(free for free in range(1, last) if free not in ids)
