"""`tokenize` for many texts at once, with the same result. This loads numpy.

Most of the cost of `tokenize` is in making a string of each chunk, only to look it up. Here the chunks stay in one
array of bytes, and are looked up together in a table of those seen lately. Only the rest become strings.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray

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

_Places = NDArray[np.intp]


class _Table:
    """A chunk's key is its own bytes, as two numbers. It has one slot, which the last chunk to need it keeps."""

    def __init__(self) -> None:
        self._heads, self._tails, self._tokens = np.zeros((3, 1 << _SLOT_BITS), np.uint64)
        self._fillers = np.empty(1 << _SLOT_BITS, object)
        """What goes in place of a slot's token, if that is a gap."""

    def tokenize(self, texts: list[bytes]) -> list[tuple[str, int]]:
        data = b" ".join([b"", *texts, b" " * _KEY_BYTES]).translate(TO_SPACES)
        is_space = np.frombuffer(data, np.uint8) == ord(" ")
        edges = (is_space[1:] != is_space[:-1]).nonzero()[0] + 1
        starts, stops = edges[::2], edges[1::2]
        tokens, gaps, fillers = self._look_up(data, starts, stops)

        bounds = starts.searchsorted(list(accumulate((len(text) + 1 for text in texts), initial=0)))
        spans, filled = pairwise((bounds * len(_GAP)).tolist()), pairwise(gaps.searchsorted(bounds).tolist())
        return [
            arranged(tokens[start:stop] % fillers[first:last] if first < last else tokens[start:stop])
            for (start, stop), (first, last) in zip(spans, filled, strict=True)
        ]

    def _look_up(self, data: bytes, starts: _Places, stops: _Places) -> tuple[str, _Places, tuple[str, ...]]:
        """A token or a gap for each chunk; which chunks have gaps; and what goes into those."""
        eight_at, sizes = np.ndarray(len(data) - 7, "<u8", data, strides=(1,)), stops - starts
        heads = eight_at[starts] & _FIRST_BYTES.take(sizes, mode="clip")
        tails = eight_at[starts + 8] & _FIRST_BYTES.take(sizes - 8, mode="clip")
        slots = ((heads ^ tails * _MIXER) * _MIXER >> np.uint64(64 - _SLOT_BITS)).astype(np.intp)

        is_missed = (self._heads[slots] != heads) | (self._tails[slots] != tails) | (sizes > _KEY_BYTES)
        missed = is_missed.nonzero()[0]
        found = _tokens_of(data, starts[missed], stops[missed])
        tokens = self._tokens[slots]
        tokens[missed] = _as_numbers([each if len(each) == len(_GAP) else _GAP for each in found.tolist()])
        is_gap = tokens == _as_numbers([_GAP])
        gaps = is_gap.nonzero()[0]
        fillers = self._fillers[slots[gaps]]
        fillers[is_missed[gaps]] = found[is_gap[missed]]

        new = missed[fits := sizes[missed] <= _KEY_BYTES]
        taken = slots[new]
        self._heads[taken], self._tails[taken] = heads[new], tails[new]
        self._tokens[taken], self._fillers[taken] = tokens[new], found[fits]
        return tokens.tobytes().decode(), gaps, tuple(fillers.tolist())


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


def _tokens_of(data: bytes, starts: _Places, stops: _Places) -> NDArray[np.object_]:
    chunks = [data[start:stop] for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)]
    return np.array(tokens_by_chunk(to_text(b" ".join(chunks)).split(" ")) if chunks else [], object)


def _as_numbers(tokens: list[str]) -> NDArray[np.uint64]:
    """With the space before it, a token is eight bytes."""
    return np.frombuffer("".join(tokens).encode(), np.uint64)


def _groups(texts: Iterable[str]) -> Iterator[list[bytes]]:
    group, size = list[bytes](), 0
    for text in map(to_bytes, texts):
        group.append(text)
        if (size := size + len(text)) >= _GROUP_BYTES:
            yield group
            group, size = [], 0
    yield group
