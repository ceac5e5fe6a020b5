"""Making a segment: from each document's tokens to each token's documents, by one sort. This loads numpy.

Memory that a process touches for the first time is slow, so there is one large array, and the rest is done in groups.
"""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...search.arrays import starts_of_runs
from ...search.words import PACKED_BYTES

_GROUP = 256
"""So many documents are read together."""
_SLICE = 1 << 15
_PLACE_BITS, _PLACE_MASK = np.uint64(16), np.uint64(0xFFFF)


class Inverted(NamedTuple):
    docs: list[int]
    words: int
    columns: bytes
    lists: list[tuple[int, int, bytes]]
    """For each token, in order: its number, how many documents have it, and its list."""


def invert(rows: Iterable[tuple[int, int, int, bytes]]) -> Inverted:
    """Each row is a document's id, length, log and tokens. They are in order of id."""
    rows, numbers, found = iter(rows), array("q"), array("Q")
    while group := list(islice(rows, _GROUP)):
        found.frombytes(_pairs(len(numbers) // 3, [row[3] for row in group]).data.cast("B"))
        numbers.extend([number for row in group for number in row[:3]])
    pairs = np.frombuffer(found, np.uint64)
    pairs.sort()
    lists = [each for part in _whole_tokens(pairs) for each in _lists(part)]
    return Inverted(numbers[::3].tolist(), sum(numbers[1::3]), numbers.tobytes(), lists)


def _pairs(first_place: int, docs: Sequence[bytes]) -> NDArray[np.uint64]:
    """A number for each token of each document: the token's own, followed by the document's place."""
    counts = [len(tokens) // PACKED_BYTES for tokens in docs]
    # Eight bytes are read at each token, and the place then takes the two that are the next one's.
    eights = np.ndarray(sum(counts), ">u8", b"".join([*docs, bytes(8)]), strides=(PACKED_BYTES,))
    pairs: NDArray[np.uint64] = eights & ~_PLACE_MASK
    pairs |= np.repeat(np.arange(first_place, first_place + len(docs), dtype=np.uint64), counts)
    return pairs


def _whole_tokens(pairs: NDArray[np.uint64]) -> list[NDArray[np.uint64]]:
    """The pairs in slices, none of which ends within a token's."""
    cuts = pairs.searchsorted(pairs[_SLICE::_SLICE] & ~_PLACE_MASK)
    return [part for part in np.split(pairs, cuts) if len(part)]


def _lists(pairs: NDArray[np.uint64]) -> Iterator[tuple[int, int, bytes]]:
    numbers = pairs >> _PLACE_BITS
    starts = starts_of_runs(numbers)
    is_another_doc = np.ones(len(pairs), np.bool_)
    np.not_equal(pairs[1:], pairs[:-1], out=is_another_doc[1:])
    holding = np.add.reduceat(is_another_doc, starts, dtype=np.uint16)
    places = pairs.astype(np.uint16).tobytes()
    each = [places[start:stop] for start, stop in pairwise([*(2 * starts).tolist(), len(places)])]
    return zip(numbers[starts].tolist(), holding.tolist(), each, strict=True)
