"""`tokenize` for many texts at once, with the same result. This loads numpy.

Most of the cost of `tokenize` is in making a string of each chunk, only to look it up. Here the chunks stay in one
array of bytes, and are looked up together in a table of those seen lately. Only the rest become strings.
"""

from array import array
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import accumulate, chain, count, filterfalse, groupby, pairwise

import numpy as np

from ..log.codec import to_bytes, to_text
from .arrays import Ints
from .words import PACKED_BYTES, TO_SPACES, Tokens, joined, packed, taken_apart, token

_SLOT_BITS = 17
_KEY_BYTES = 16
_GROUP_BYTES = 150_000
"""The arrays for so much text fit in a processor's cache."""
_MOST_CHUNKS, _MOST_BYTES = 300_000, 16_000_000

_FIRST_BYTES = np.frombuffer(b"".join((b"\xff" * size).ljust(16, b"\0") for size in range(17)), np.int64).reshape(-1, 2)
"""By a number of bytes, the mask that keeps so many of a key."""
_MIXER = 0x1E3779B97F4A7C15


class _Vocabulary:
    """Each chunk seen so far has a number, from which three `_bounds` mark the two halves of its `Tokens`."""

    def __init__(self) -> None:
        self._numbers: dict[bytes, int] = {}
        self._tokens, self._bounds = bytearray(), array("q", [0])
        self._recent = np.zeros((1 << _SLOT_BITS, 3), np.int64)
        """In each slot, the last chunk to need it: its bytes as two numbers, and its number."""

    @property
    def is_full(self) -> bool:
        return len(self._numbers) > _MOST_CHUNKS or len(self._tokens) > _MOST_BYTES

    def tokenize(self, texts: list[bytes]) -> list[Tokens]:
        data = b" ".join([b"", *texts, b" " * _KEY_BYTES]).translate(TO_SPACES)
        is_space = np.frombuffer(data, np.uint8) == ord(" ")
        starts, stops = ((is_space[1:] != is_space[:-1]).nonzero()[0] + 1).reshape(-1, 2).T.copy()
        firsts = starts.searchsorted(list(accumulate((len(text) + 1 for text in texts), initial=0)))
        numbers = self._look_up(data, starts, stops)
        bounds = np.frombuffer(self._bounds, np.int64)
        begins, middles, ends = bounds.take(numbers), bounds[1:].take(numbers), bounds[2:].take(numbers)
        some = (middles != ends).nonzero()[0]
        asides = self._between(middles[some], ends[some], some.searchsorted(firsts))
        return list(zip(self._between(begins, middles, firsts), asides, strict=True))

    def _look_up(self, data: bytes, starts: Ints, stops: Ints) -> Ints:
        sizes = stops - starts
        keys = np.ndarray(len(data) - 15, "V16", data, strides=(1,))[starts].view(np.int64).reshape(-1, 2)
        keys &= _FIRST_BYTES.take(sizes, axis=0, mode="clip")
        heads, tails = keys.T
        slots = ((tails * _MIXER ^ heads) * _MIXER >> 64 - _SLOT_BITS) & (1 << _SLOT_BITS) - 1
        rows = self._recent.take(slots, axis=0)
        numbers: Ints = rows[:, 2].copy()
        missed = ((rows[:, 0] != heads) | (rows[:, 1] != tails) | (sizes > _KEY_BYTES)).nonzero()[0]
        spans = zip(starts[missed].tolist(), stops[missed].tolist(), strict=True)
        numbers[missed] = self._numbers_of([data[start:stop] for start, stop in spans])
        kept = missed[sizes[missed] <= _KEY_BYTES]
        self._recent[slots[kept]] = np.column_stack([keys[kept], numbers[kept]])
        return numbers

    def _numbers_of(self, chunks: list[bytes]) -> list[int]:
        if new := list(filterfalse(self._numbers.__contains__, dict.fromkeys(chunks))):
            halves = list(chain.from_iterable(map(taken_apart, to_text(b" ".join(new)).split(" "))))
            self._numbers.update(zip(new, count(len(self._bounds) - 1, 2), strict=False))
            self._bounds.extend(accumulate(map(len, halves), initial=self._bounds.pop()))
            self._tokens += packed(map(token, chain.from_iterable(halves)))
        return list(map(self._numbers.__getitem__, chunks))

    def _between(self, begins: Ints, ends: Ints, firsts: Ints) -> list[bytes]:
        """The tokens between these bounds, for each text. `firsts` says at which pair of bounds each text starts."""
        counts = ends - begins
        before = np.concatenate([[0], counts.cumsum()])
        places = (begins - before[:-1]).repeat(counts) + np.arange(before[-1])
        tokens = np.frombuffer(self._tokens, f"V{PACKED_BYTES}").take(places).tobytes()
        return [tokens[start:stop] for start, stop in pairwise((before[firsts] * PACKED_BYTES).tolist())]


_idle: deque[_Vocabulary] = deque(maxlen=1)


def tokenize_all(texts: Iterable[str]) -> list[tuple[bytes, int]]:
    found = []
    for is_long, run in groupby(map(to_bytes, texts), lambda text: len(text) > _GROUP_BYTES):
        if is_long:
            found += [joined([_tokenize([piece])[0] for piece in _pieces(text)]) for text in run]
        else:
            found += [
                (own + asides, len(own) // PACKED_BYTES) for group in _groups(run) for own, asides in _tokenize(group)
            ]
    return found


def _tokenize(texts: list[bytes]) -> list[Tokens]:
    # A thread has the vocabulary to itself, or makes another.
    try:
        vocabulary = _idle.pop()
    except IndexError:
        vocabulary = _Vocabulary()
    found = vocabulary.tokenize(texts)
    if not vocabulary.is_full:
        _idle.append(vocabulary)
    return found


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
