"""Documents' vectors, kept in memory by segment."""

import threading
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

from cachetools import LRUCache

from .segments import Segment

if TYPE_CHECKING:
    from ...search.semantic import Vectors

_CACHED_BYTES = 512_000_000


class VectorCache:
    def __init__(self) -> None:
        self._blocks: LRUCache[tuple[int, str], Vectors] = LRUCache(_CACHED_BYTES, lambda block: block.size)
        self._lock = threading.Lock()

    def of(self, segment: Segment, model: str, load: Callable[[], Sequence[tuple[int, int, bytes]]]) -> "Vectors":
        """`load` gives each of the segment's documents that has been embedded, with its count of vectors and those."""
        from ...search.semantic import Vectors

        with self._lock:
            block = self._blocks.get((segment.stamp, model))
        if block is None:
            block = Vectors(load())
            with self._lock:
                # A search that came between may have added documents that have no vectors yet.
                if len(block.docs) == segment.docs and block.size <= _CACHED_BYTES:
                    self._blocks[segment.stamp, model] = block
        return block

    def lacking(self, segments: Iterable[Segment], model: str) -> list[Segment]:
        """Only these can have documents that are still to be embedded."""
        with self._lock:
            return [segment for segment in segments if (segment.stamp, model) not in self._blocks]
