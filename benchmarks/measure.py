"""Timing, and one line of results."""

import gc
import statistics
import time
from dataclasses import dataclass


def seconds(work, collect=True):
    if collect:
        gc.collect()
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def medians(*runs, rounds=5):
    """Each run returns a figure. They take turns, so that a busy moment of the machine falls on all alike."""
    return [statistics.median(column) for column in zip(*([run() for run in runs] for _ in range(rounds)), strict=True)]


def timed(*works, rounds=5):
    return medians(*(lambda work=work: seconds(work) for work in works), rounds=rounds)


def duration(value):
    scale, unit = (1, "s") if value >= 1 else (1e3, "ms") if value >= 1e-3 else (1e6, "µs")
    return f"{value * scale:.3g} {unit}"


@dataclass
class Row:
    case: str
    ours: str
    beside: str = ""
    result: str = ""
    target: str = ""
    met: bool = True


def faster(case, ours, peer, theirs, target):
    ratio = theirs / ours
    result = f"{ratio:,.0f}x" if ratio >= 20 else f"{ratio:.1f}x"
    return Row(
        case,
        duration(ours),
        f"{peer}: {duration(theirs)}",
        result,
        f"{target:g}x" if target else "",
        ratio >= (target or 0),
    )


def at_most(case, ours, baseline, theirs, target):
    ratio = ours / theirs
    return Row(
        case, duration(ours), f"{baseline}: {duration(theirs)}", f"{ratio:.2f} of it", f"≤ {target:g}", ratio <= target
    )


def count(case, value, unit, target=None, beside=""):
    return Row(
        case,
        f"{value:,.3g} {unit}" if value < 1000 else f"{value:,.0f} {unit}",
        beside,
        "",
        f"≤ {target:g}" if target else "",
        not target or value <= target,
    )
