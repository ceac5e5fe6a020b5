"""`tokenize` for many texts at once, with the same result. This loads numpy.

Most of the cost of `tokenize` is in making a string of each chunk, only to look it up. Here the chunks stay in one
array of bytes, and are looked up together in a table of those seen lately. Only the rest become strings.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import accumulate, compress, pairwise

import numpy as np

from ..log.codec import to_bytes, to_text
from .words import TO_SPACES, TOKEN_WIDTH, arranged, tokens_by_chunk

_SLOT_BITS = 18
_KEY_BYTES = 16
_GROUP_BYTES = 250_000
"""The arrays for so much text fit in a processor's cache."""

_GAP = "%" + "-" * (TOKEN_WIDTH - 1) + "s"
"""Stands for a chunk that is not just one token. It is `%s`, padded to a token's width with flags that do nothing."""
_FIRST_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)
"""By a number of bytes, the mask that keeps so many."""
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class _Table:
    """A chunk's key is its own bytes, as two numbers. It has one slot, which the last chunk to need it keeps."""

    def __init__(self) -> None:
        self._heads, self._tails = np.zeros((2, 1 << _SLOT_BITS), np.uint64)
        self._tokens = np.zeros(1 << _SLOT_BITS, np.uint64)

    def tokenize(self, texts: list[bytes]) -> list[tuple[str, int]]:
        data = b" ".join([b"", *texts, b" " * _KEY_BYTES]).translate(TO_SPACES)
        is_space = np.frombuffer(data, np.uint8) == ord(" ")
        edges = (is_space[1:] != is_space[:-1]).nonzero()[0] + 1
        starts, stops = edges[::2], edges[1::2]
        sizes = stops - starts

        eight_at = np.ndarray(len(data) - 7, "<u8", data, strides=(1,))
        heads = eight_at[starts] & _FIRST_BYTES.take(sizes, mode="clip")
        tails = eight_at[starts + 8] & _FIRST_BYTES.take(sizes - 8, mode="clip")
        slots = ((heads ^ tails * _MIXER) * _MIXER >> np.uint64(64 - _SLOT_BITS)).astype(np.intp)

        tokens, is_long = self._tokens[slots], sizes > _KEY_BYTES
        missed = ((self._heads[slots] != heads) | (self._tails[slots] != tails) | is_long).nonzero()[0]
        chunks = [data[start:stop] for start, stop in zip(starts[missed].tolist(), stops[missed].tolist(), strict=True)]
        found = tokens_by_chunk(to_text(b" ".join(chunks)).split(" ")) if chunks else []
        is_one = np.fromiter(map(len, found), np.intp) == len(_GAP)
        tokens[missed] = np.frombuffer(
            "".join([each if len(each) == len(_GAP) else _GAP for each in found]).encode(), np.uint64
        )
        new = missed[is_one & ~is_long[missed]]
        self._heads[slots[new]], self._tails[slots[new]], self._tokens[slots[new]] = heads[new], tails[new], tokens[new]

        bounds = starts.searchsorted(list(accumulate((len(text) + 1 for text in texts), initial=0)))
        joined, fillers = tokens.tobytes().decode(), tuple(compress(found, (~is_one).tolist()))
        spans, gaps = pairwise((bounds * len(_GAP)).tolist()), pairwise(missed[~is_one].searchsorted(bounds).tolist())
        return [
            arranged(joined[start:stop] % fillers[first:last] if first < last else joined[start:stop])
            for (start, stop), (first, last) in zip(spans, gaps, strict=True)
        ]


_idle: deque[_Table] = deque(maxlen=1)


def tokenize_all(texts: Iterable[str]) -> list[tuple[str, int]]:
    # A thread has the table to itself, or makes another.
    try:
        table = _idle.pop()
    except IndexError:
        table = _Table()
    found = [each for group in _groups(texts) for each in table.tokenize(group)]
    _idle.append(table)
    return found


def _groups(texts: Iterable[str]) -> Iterator[list[bytes]]:
    group, size = list[bytes](), 0
    for text in map(to_bytes, texts):
        group.append(text)
        if (size := size + len(text)) >= _GROUP_BYTES:
            yield group
            group, size = [], 0
    yield group
