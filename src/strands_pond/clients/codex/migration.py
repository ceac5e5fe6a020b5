"""Recognising the lines of a migrated rollout. Migrating numbers and rewrites them, but keeps their times.

Both versions are stored: the old one has the turns that were rolled back, and forks refer to the new one. Whichever
comes second is marked as a repeat.
"""

from collections import Counter
from collections.abc import Iterable

from msgspec.structs import replace

from ...log import MAIN, REPEAT, Record, View, codec, last_entry, stream_forwards
from ..shared import lines
from ..shared.fields import text
from ..shared.tally import Tally
from .lines import Line, line_in, parse

_Seen = Counter[tuple[str, bool]]
"""How many times each line was met, with a number and without."""


class RolloutTally(Tally):
    def __init__(self) -> None:
        super().__init__(MAIN)
        self._seen, self._seen_up_to = _Seen(), 0

    def missing(
        self, view: View | None, run: Iterable[lines.Line], earlier: Counter[bytes] | None = None
    ) -> list[tuple[lines.Line, Record]]:
        found = super().missing(view, run, earlier)
        if view and found and _differs(view, parse(found[0][0].entry)):
            self._seen.update(_version_of(line_in(record)) for record in stream_forwards(view, MAIN, self._seen_up_to))
            self._seen_up_to, added = view.end(MAIN), _Seen()
            for line, record in found:
                record.marks |= REPEAT if _is_repeat(parse(line.entry), self._seen, added) else 0
        return found


def unmarked_repeats(view: View) -> list[Record]:
    """The repeats that were stored as if they were new, marked."""
    last = last_entry(view, MAIN)
    if last is None or not _differs(view, line_in(last)):
        return []
    nothing, seen = _Seen(), _Seen()
    repeats = (record for record in stream_forwards(view, MAIN) if _is_repeat(line_in(record), nothing, seen))
    return [replace(record, marks=record.marks | REPEAT) for record in repeats if not record.marks & REPEAT]


def _differs(view: View, line: Line) -> bool:
    """Whether the store has another version than the one that this line is from."""
    ends = filter(None, (view.get(MAIN, 0), last_entry(view, MAIN)))
    return any((line_in(record).ordinal is None) != (line.ordinal is None) for record in ends)


def _is_repeat(line: Line, stored: _Seen, added: _Seen) -> bool:
    name, is_numbered = _version_of(line)
    added[name, is_numbered] += 1
    ours, theirs = (stored[name, side] + added[name, side] for side in (is_numbered, not is_numbered))
    return ours <= theirs


def _version_of(line: Line) -> tuple[str, bool]:
    fields = (text(line.payload, name) for name in ("type", "role", "call_id"))
    return codec.digest(line.timestamp, line.kind, *fields), line.ordinal is not None
