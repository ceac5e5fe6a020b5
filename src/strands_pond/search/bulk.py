"""`tokenize` for many texts at once, with the same result. This loads numpy.

Most of the cost of `tokenize` is in making a string of each chunk, only to look it up. Here the chunks stay in one
array of bytes, and are looked up together in a table of those seen lately. Only the rest become strings.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import accumulate, groupby, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..log.codec import to_bytes, to_text
from .words import TO_SPACES, TOKEN_WIDTH, Tokens, joined, tokens_by_chunk, with_length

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


class _Lookup:
    """Some chunks' slots in a table, which it takes for those that are missing.

    A chunk's key is its own bytes, as two numbers. It has one slot, which the last chunk to need it keeps.
    """

    def __init__(self, keys: NDArray[np.uint64], data: bytes, starts: _Places, stops: _Places) -> None:
        eight_at, sizes = np.ndarray(len(data) - 7, "<u8", data, strides=(1,)), stops - starts
        heads = eight_at[starts] & _FIRST_BYTES.take(sizes, mode="clip")
        tails = eight_at[starts + 8] & _FIRST_BYTES.take(sizes - 8, mode="clip")
        self._slots = ((heads ^ tails * _MIXER) * _MIXER >> np.uint64(64 - _SLOT_BITS)).view(np.int64)
        known = keys.take(self._slots, axis=0)
        self._is_missed = (known[:, 0] != heads) | (known[:, 1] != tails) | (sizes > _KEY_BYTES)
        self.missed = self._is_missed.nonzero()[0]
        self._fits = sizes[self.missed] <= _KEY_BYTES
        new = self.missed[self._fits]
        self._taken = self._slots[new]
        keys[self._taken, 0], keys[self._taken, 1] = heads[new], tails[new]

    def read(self, column: NDArray[Any], of_missed: NDArray[Any]) -> NDArray[Any]:
        """Each chunk's value. The column then keeps those of the chunks that it lacked."""
        values: NDArray[Any] = column.take(self._slots)
        values[self.missed] = of_missed
        column[self._taken] = of_missed[self._fits]
        return values

    def read_some(
        self, column: NDArray[Any], of_missed: NDArray[Any], is_wanted: NDArray[np.bool_], bounds: _Places
    ) -> list[tuple[str, ...]]:
        """`read` for only some of the chunks, with the values grouped by the texts that the bounds mark."""
        wanted = is_wanted.nonzero()[0]
        values = column.take(self._slots[wanted])
        values[self._is_missed[wanted]] = of_missed[is_wanted[self.missed]]
        column[self._taken] = of_missed[self._fits]
        in_order = tuple(values.tolist())
        return [in_order[first:last] for first, last in pairwise(wanted.searchsorted(bounds).tolist())]


class _Table:
    def __init__(self) -> None:
        self._keys = np.zeros((1 << _SLOT_BITS, 2), np.uint64)
        self._tokens = np.zeros(1 << _SLOT_BITS, np.uint64)
        self._has_asides = np.zeros(1 << _SLOT_BITS, np.bool_)
        self._in_order, self._asides = np.empty((2, 1 << _SLOT_BITS), object)

    def tokenize(self, texts: list[bytes]) -> list[Tokens]:
        data = b" ".join([b"", *texts, b" " * _KEY_BYTES]).translate(TO_SPACES)
        is_space = np.frombuffer(data, np.uint8) == ord(" ")
        edges = (is_space[1:] != is_space[:-1]).nonzero()[0] + 1
        starts, stops = edges[::2], edges[1::2]
        bounds = starts.searchsorted(list(accumulate((len(text) + 1 for text in texts), initial=0)))

        lookup = _Lookup(self._keys, data, starts, stops)
        in_order, asides = _tokens_of(data, starts[lookup.missed], stops[lookup.missed])
        ones = _as_numbers([each if len(each) == len(_GAP) else _GAP for each in in_order.tolist()])
        tokens = lookup.read(self._tokens, ones)
        all_fillers = lookup.read_some(self._in_order, in_order, tokens == _as_numbers([_GAP]), bounds)
        all_asides = lookup.read_some(self._asides, asides, lookup.read(self._has_asides, asides.astype(bool)), bounds)

        with_gaps, spans = tokens.tobytes().decode(), pairwise((bounds * len(_GAP)).tolist())
        return [
            (with_gaps[start:stop] % fillers if fillers else with_gaps[start:stop], "".join(its_asides))
            for (start, stop), fillers, its_asides in zip(spans, all_fillers, all_asides, strict=True)
        ]


_idle: deque[_Table] = deque(maxlen=1)


def tokenize_all(texts: Iterable[str]) -> list[tuple[str, int]]:
    # A thread has the table to itself, or makes another.
    try:
        table = _idle.pop()
    except IndexError:
        table = _Table()
    found: list[Tokens] = []
    for is_long, run in groupby(map(to_bytes, texts), lambda text: len(text) > _GROUP_BYTES):
        if is_long:
            found += [joined([table.tokenize([piece])[0] for piece in _pieces(text)]) for text in run]
        else:
            found += [each for group in _groups(run) for each in table.tokenize(group)]
    _idle.append(table)
    return list(map(with_length, found))


def _tokens_of(data: bytes, starts: _Places, stops: _Places) -> tuple[NDArray[np.object_], NDArray[np.object_]]:
    """The two halves of these chunks' `Tokens`."""
    chunks = [data[start:stop] for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)]
    found = tokens_by_chunk(to_text(b" ".join(chunks)).split(" ")) if chunks else []
    return np.array([in_order for in_order, _ in found], object), np.array([asides for _, asides in found], object)


def _as_numbers(tokens: list[str]) -> NDArray[np.uint64]:
    """With the space before it, a token is eight bytes."""
    return np.frombuffer("".join(tokens).encode(), np.uint64)


def _groups(texts: Iterable[bytes]) -> Iterator[list[bytes]]:
    group, size = list[bytes](), 0
    for text in texts:
        group.append(text)
        if (size := size + len(text)) >= _GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _pieces(text: bytes) -> Iterator[bytes]:
    """A long text, cut between chunks. The arrays for the whole would be many times its size."""
    text, start = text.translate(TO_SPACES), 0
    while (stop := text.find(b" ", start + _GROUP_BYTES)) >= 0:
        yield text[start:stop]
        start = stop
    yield text[start:]
