"""Posting lists, in *segments* that each cover a bounded share of one project's documents.

Taking text out of one large index costs either many times what it cost to put in, or a rewrite of the whole. Here a
segment is simply *dissolved*: its lists are deleted, and the documents that stay are *loose* until the next search
packs them again. Small segments are merged in the same way.

A segment's *columns* have three 64-bit numbers for each of its documents, in order of id: that id, its length and its
log. A *list* has a document's place in the columns, in 16 bits, once for each time that the document has the token.
"""

import secrets
from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from cachetools import LRUCache

from ...search.words import numbers_in
from ...system import forks

MOST_WORDS = 2_000_000
MOST_DOCS = 30_000
_EDITED_SHARE = 500
_CACHED_BYTES = 64_000_000


class Segment(NamedTuple):
    id: int
    stamp: int
    """A random number, new whenever the segment changes."""
    docs: int
    words: int

    def is_worth_editing(self, words: int) -> bool:
        """Whether taking so many words out of its lists is cheaper than making those again."""
        return words * _EDITED_SHARE <= self.words


LoadColumns = Callable[[list[int]], Iterable[tuple[int, bytes]]]
"""Gives each of these segments' ids with its columns."""

_columns: LRUCache[int, bytes] = LRUCache(_CACHED_BYTES, lambda columns: len(columns) + 500)
_columns_lock = forks.new_lock()


def new_stamp() -> int:
    return secrets.randbits(62)


def columns_of(segments: Iterable[Segment], load: LoadColumns) -> dict[int, bytes]:
    """By each segment's id. They are kept in memory for as long as its stamp stays the same."""
    stamps = {segment.id: segment.stamp for segment in segments}
    with _columns_lock:
        found = {segment: _columns[stamp] for segment, stamp in stamps.items() if stamp in _columns}
    if len(found) < len(stamps):
        loaded = dict(load(list(stamps.keys() - found.keys())))
        with _columns_lock:
            _columns.update((stamps[segment], columns) for segment, columns in loaded.items())
        found |= loaded
    return found


def docs_in(columns: bytes) -> Sequence[int]:
    """Those that have been taken out keep their places, and so are among them."""
    return memoryview(columns).cast("q")[::3]


def plan(loose: Iterable[tuple[int, int]], on_shelf: Iterable[Segment]) -> tuple[list[int], list[Segment]]:
    """What goes into a shelf's next segment: the first of these documents, with their lengths, and small segments.

    Each segment ends up over twice the size of the next, so there are few, and no word is packed often.
    """
    taken, merged, words = list[int](), list[Segment](), 0
    for doc, length in loose:
        if words < MOST_WORDS and len(taken) < MOST_DOCS:
            taken.append(doc)
            words += length
    docs = len(taken)
    for segment in sorted(on_shelf, key=lambda segment: segment.words) if taken else ():
        if docs + segment.docs > MOST_DOCS or words + segment.words > MOST_WORDS or segment.words > 2 * words:
            break
        merged.append(segment)
        docs, words = docs + segment.docs, words + segment.words
    return taken, merged


def places_by_token(columns: bytes, docs: Iterable[tuple[int, bytes]]) -> dict[int, list[int]]:
    """Given some of a segment's documents with their tokens, the places of those that have each token's number."""
    ids, places = docs_in(columns), defaultdict(list)
    for doc, tokens in docs:
        place = bisect_left(ids, doc)
        for number in set(numbers_in(tokens)):
            places[number].append(place)
    return places


def without(postings: bytes, gone: Iterable[int]) -> bytes:
    """A list, less these places."""
    places = array("H", postings)
    for place in gone:
        del places[bisect_left(places, place) : bisect_right(places, place)]
    return places.tobytes()
