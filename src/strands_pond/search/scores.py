"""A score for each of many documents, of which only the best few are ever looked at."""

from collections.abc import Iterable, Iterator

import numpy as np

from .arrays import Floats, Ints, look_up

_FIRST_SORTED = 256


class Scores:
    def __init__(self, docs: Ints, values: Floats) -> None:
        """The documents are in order."""
        self.docs, self.values = docs, values

    def best_first(self) -> Iterator[int]:
        """The documents, and among equals the latest first. Only as many are sorted as are taken."""
        done, count = 0, _FIRST_SORTED
        while done < len(self.values):
            cut = max(len(self.values) - count, 0)
            best = np.flatnonzero(self.values >= np.partition(self.values, cut)[cut])
            yield from self.docs[best[np.lexsort((-self.docs[best], -self.values[best]))][done:]].tolist()
            done, count = len(best), 8 * count

    def of(self, docs: Iterable[int]) -> dict[int, float]:
        """Those that have no score are left out."""
        _, places = look_up(np.fromiter(docs, np.int64), self.docs)
        return dict(zip(self.docs[places].tolist(), self.values[places].tolist(), strict=True))
