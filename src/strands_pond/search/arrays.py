"""Grouping and looking up in arrays. Postings come nearly in order, which numpy's own set routines make no use of."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.floating[Any]]


def starts_of_runs(values: NDArray[Any]) -> NDArray[np.intp]:
    """Where each run of equal values starts."""
    is_start = np.ones(len(values), np.bool_)
    np.not_equal(values[1:], values[:-1], out=is_start[1:])
    return is_start.nonzero()[0]


def sums_by(keys: Ints, values: NDArray[Any]) -> tuple[Ints, NDArray[Any]]:
    """The distinct keys in order, and the sum of each one's values."""
    order = keys.argsort(kind="stable")
    keys = keys[order]
    starts = starts_of_runs(keys)
    return keys[starts], np.add.reduceat(values[order], starts)


def look_up(wanted: NDArray[Any], keys: NDArray[Any]) -> tuple[NDArray[np.bool_], NDArray[np.intp]]:
    """Which of the wanted are among the keys, which are in order; and where those are."""
    places = keys.searchsorted(wanted)
    is_found = keys.take(places, mode="clip") == wanted if len(keys) else np.zeros(len(wanted), np.bool_)
    return is_found, places[is_found]
