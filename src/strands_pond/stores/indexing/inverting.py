"""Making a segment: from each document's tokens to each token's documents, by one sort. This loads numpy."""

from binascii import a2b_base64
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...search.arrays import starts_of_runs
from ...search.words import BREAK, TOKEN_BITS, TOKEN_WIDTH

_BREAK = ord(BREAK)
_WIDTH = TOKEN_WIDTH + 1
_GROUP = 256
"""So many documents are decoded together, which keeps the copies in between small."""
_PLACE_BITS = np.uint64(16)


class Inverted(NamedTuple):
    docs: list[int]
    words: int
    columns: bytes
    lists: list[tuple[int, int, bytes]]
    """For each token, in order: its number, how many documents have it, and its list."""


def invert(rows: Sequence[tuple[int, int, int, bytes]]) -> Inverted:
    """Each row is a document's id, length, log and tokens. They are in order of id."""
    columns = np.array([row[:3] for row in rows], np.int64).reshape(-1, 3)
    groups = ((first, rows[first : first + _GROUP]) for first in range(0, len(rows) or 1, _GROUP))
    pairs = np.concatenate([_tokens_with_places(first, [row[3] for row in group]) for first, group in groups])
    pairs.sort()

    places = pairs.astype(np.uint16)
    numbers = np.right_shift(pairs, _PLACE_BITS, out=pairs)
    starts = starts_of_runs(numbers)
    is_another_doc = places != np.roll(places, 1)
    is_another_doc[starts] = True
    holding = np.add.reduceat(is_another_doc, starts, dtype=np.uint16)

    all_lists = places.tobytes()
    each = [all_lists[start:stop] for start, stop in pairwise([*(2 * starts).tolist(), len(all_lists)])]
    lists = list(zip(numbers[starts].tolist(), holding.tolist(), each, strict=True))
    return Inverted(columns[:, 0].tolist(), int(columns[:, 1].sum()), columns.tobytes(), lists)


def _tokens_with_places(first_place: int, docs: list[bytes]) -> NDArray[np.uint64]:
    """A number for each token of each document: the token's own, followed by the document's place."""
    # Each token and each break has one space before it.
    counts = [(len(tokens) - (2 * tokens.count(_BREAK) if _BREAK in tokens else 0)) // _WIDTH for tokens in docs]
    pairs = _numbers(docs, sum(counts)) << _PLACE_BITS
    pairs |= np.repeat(np.arange(first_place, first_place + len(docs), dtype=np.uint16), counts)
    return pairs


def _numbers(docs: list[bytes], count: int) -> NDArray[np.uint64]:
    """The decoder passes over spaces and breaks, and leaves the tokens' bits end to end. Four fill whole bytes."""
    fours = count // 4 + 1
    bits = a2b_base64(b"".join([*docs, b"A" * TOKEN_WIDTH * (4 * fours + 4 - count)]))
    numbers = np.empty((fours, 4), np.uint64)
    for place in range(4):
        start, spare = divmod(place * TOKEN_BITS, 8)
        eights = np.ndarray(fours, ">u8", bits, start, strides=(4 * TOKEN_BITS // 8,))
        numbers[:, place] = eights << np.uint64(spare) >> np.uint64(64 - TOKEN_BITS)
    return numbers.ravel()[:count]
