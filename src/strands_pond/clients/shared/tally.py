"""Adding entries to a transcript without doubling any, or losing one that only looks the same.

A client may write different entries under one id, so only a deep-equal repeat is dropped. Entries with no id repeat
on purpose, and are dropped only when a whole transcript is being matched against what is stored.
"""

from collections import Counter
from collections.abc import Container, Iterable, Iterator
from functools import cache, partial

from ...log import REPEAT, Record, View, codec
from .answers import fingerprint_without_answers
from .fields import as_object, text
from .ledger import Ledger
from .lines import Line

_PAGE = 500


class Tally:
    """What one stream holds, kept up by reading only what was added to it.

    Given a `start`, it is for the lines that follow those stored before it, which have no ids but `earlier_ids`.
    """

    def __init__(self, stream: str, id_field: str = "", start: int = 0, earlier_ids: Container[str] = ()) -> None:
        self._id_field = id_field
        self._stream = stream
        self._start, self._earlier_ids = start, earlier_ids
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
            if view and entry_id and entry_id in self._unread_ids:
                self._look_back(view)
            if line.original and self._stored[line.original]:
                # An SDK has stored it as it is.
                continue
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
                if self._stored[fingerprint_without_answers(line)]:
                    # An import came before the SDK.
                    continue
                given[fingerprint] = 1
            else:
                first_copies[entry_id] = line
            found.append((line, Record(self._stream, self._end + len(found), line.body, marks)))
        return found

    def _reset(self, epoch: int) -> None:
        self._epoch = epoch
        self._end, self._unread_ids = self._start, self._earlier_ids
        self._last: Record | None = None
        self._ids: set[str] = set()
        self._stored = Counter[bytes]()

    def _catch_up(self, view: View | None) -> None:
        if view is None:
            return self._reset(0)
        if view.head.epoch != self._epoch or (self._last and view.get(self._stream, self._last.slot) != self._last):
            self._reset(view.head.epoch)
        for record, entry_id, fingerprints in self._read(view, self._end, view.end(self._stream)):
            self._ids.add(entry_id)
            self._stored.update(fingerprints)
            self._end, self._last = record.position + 1, record
        return None

    def _look_back(self, view: View) -> None:
        for _, entry_id, fingerprints in self._read(view, 0, self._start):
            self._ids.add(entry_id)
            self._stored.update(fingerprints if entry_id else ())
        self._unread_ids = ()

    def _read(self, view: View, start: int, stop: int) -> Iterator[tuple[Record, str, list[bytes]]]:
        ledger = cache(partial(Ledger.of, view))
        # A page at a time, so that memory does not grow with the session.
        for first in range(start, stop, _PAGE):
            for record in view.entries(self._stream, first, min(first + _PAGE, stop)):
                entry = codec.decode(record.body)
                # Its file still has it as it was before it was redacted.
                former = ledger().fingerprints(record) if record.is_replacement else ()
                yield record, text(as_object(entry), self._id_field), [codec.fingerprint(entry), *former]
