"""pi rewrites a file of version 1 or 2 when it opens it. Each entry keeps its time and content, and gains links."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator

from ...log import EDITED, MAIN, REPEAT, Change, Record, View, stream_forwards
from ..shared.fields import Json, obj, object_in, text
from ..shared.lines import Line
from .entries import header_of, version_of


def rewritten(lines: list[Line], version: int, view: View | None) -> Change | None:
    """A plan that puts each line of a newer file in the place of the entry that it was made from."""
    if view is None or version_of(header_of(view)) >= version:
        return None
    # Where an entry was redacted, the write is edited again and marked so.
    records = [
        Record(MAIN, stored.slot, line.body, stored.marks & ~EDITED)
        for line, stored in _paired(lines, view)
        if stored and stored.body != line.body
    ]
    return Change(records, at=view.head.updated_at)


def not_stored(lines: Iterable[Line], view: View) -> list[Line]:
    """The lines of an older file, such as a backup, that the store does not have in their newer form."""
    return [line for line, stored in _paired(lines, view) if stored is None]


def _paired(lines: Iterable[Line], view: View) -> Iterator[tuple[Line, Record | None]]:
    stored: defaultdict[tuple[str, ...], deque[Record]] = defaultdict(deque)
    for record in stream_forwards(view, MAIN):
        if not record.marks & REPEAT:
            stored[_outline(object_in(record))].append(record)
    for line in lines:
        alike = stored[_outline(line.entry)]
        yield line, alike.popleft() if alike else None


def _outline(entry: Json) -> tuple[str, ...]:
    """What neither pi nor a redaction changes."""
    return text(entry, "type"), text(entry, "timestamp"), text(obj(entry, "message"), "toolCallId")
