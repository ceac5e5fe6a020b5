"""Adding entries to a transcript without doubling any, or losing one that only looks the same.

A client may write different entries under one id, so only a deep-equal repeat is dropped. Entries with no id repeat
on purpose, and are dropped only when a whole transcript is being matched against what is stored.
"""

from collections import Counter
from collections.abc import Iterable
from functools import cache, partial

from ...log import REPEAT, Record, View, codec
from .fields import as_object, text
from .ledger import Ledger
from .lines import Line

_PAGE = 500


class Tally:
    """What one stream holds, kept up by reading only what was added to it."""

    def __init__(self, stream: str, id_field: str = "") -> None:
        self._id_field = id_field
        self._stream = stream
        self._reset(0)

    def __len__(self) -> int:
        return self._end

    def missing(
        self, view: View | None, lines: Iterable[Line], earlier: Counter[bytes] | None = None
    ) -> list[tuple[Line, Record]]:
        """The lines that the stream lacks, with their records.

        Pass `earlier` if the lines are a run of a whole transcript: the fingerprints of the lines before them.
        """
        self._catch_up(view)
        found: list[tuple[Line, Record]] = []
        first_copies: dict[str, Line] = {}
        given = Counter[bytes]()
        for line in lines:
            marks, entry_id = 0, text(line.entry, self._id_field)
            if not entry_id:
                if earlier is not None and self._stored:
                    given[line.fingerprint] += 1
                    if earlier[line.fingerprint] + given[line.fingerprint] <= self._stored[line.fingerprint]:
                        continue
            elif entry_id in self._ids or entry_id in first_copies:
                first = first_copies.get(entry_id)
                fingerprint, marks = line.fingerprint, REPEAT
                if self._stored[fingerprint] or given[fingerprint] or (first and first.fingerprint == fingerprint):
                    continue
                given[fingerprint] = 1
            else:
                first_copies[entry_id] = line
            found.append((line, Record(self._stream, self._end + len(found), line.body, marks)))
        return found

    def _reset(self, epoch: int) -> None:
        self._epoch = epoch
        self._end = 0
        self._last: Record | None = None
        self._ids: set[str] = set()
        self._stored = Counter[bytes]()

    def _catch_up(self, view: View | None) -> None:
        if view is None:
            return self._reset(0)
        if view.head.epoch != self._epoch or (self._last and view.get(self._stream, self._last.slot) != self._last):
            self._reset(view.head.epoch)
        ledger = cache(partial(Ledger.of, view))
        # A page at a time, so that memory does not grow with the session.
        for start in range(self._end, view.end(self._stream), _PAGE):
            for record in view.entries(self._stream, start, start + _PAGE):
                entry = codec.decode(record.body)
                self._ids.add(text(as_object(entry), self._id_field))
                self._stored[codec.fingerprint(entry)] += 1
                # Its file still has it as it was before it was redacted.
                self._stored.update(ledger().fingerprints(record) if record.is_replacement else ())
                self._end, self._last = record.position + 1, record
        return None
