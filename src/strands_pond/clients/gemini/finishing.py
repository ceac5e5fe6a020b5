"""Completing a write of new lines: their records and marks, and what they say of the session."""

from collections.abc import Callable, Iterable
from itertools import islice

from ...log import MAIN, REPEAT, Change, Info, Record, View, stream_backwards
from ...model import Message
from ..importer import ReadChange
from ..shared.fields import Json, text
from . import forks
from .documents import Document
from .lines import id_of, is_header, reshapes_history, settings_in
from .messages import read
from .replay import Replay
from .stored import Growing, Stored

_RECENT_LINES = 40
_PREVIEW = "firstUserMessage"


class Finisher:
    """For one file. `found` is what its place and opening say of the session.

    `saved_for` gives the large outputs that go with a message.
    """

    def __init__(
        self, found: Info, document: Document | None, saved_for: Callable[[Message], Iterable[Record]]
    ) -> None:
        self._saved_for = saved_for
        self._found = found
        self._document = document
        self._whole: Growing | None = None
        """The whole session as the last write left it, so that a long file is not read back for each of its runs."""

    def __call__(self, view: View | None, change: Change, lines: list[Json]) -> Change:
        assert change.info is not None
        start, document = change.records[0].position, self._document
        session = self._session(view, lines, start)
        is_outdated = document is not None and document.is_outdated(session)
        for record, line in zip(change.records, lines, strict=True):
            if not (is_header(line) and _PREVIEW in line):
                session.add(line, record.body)
            elif text(line, "startTime") not in session.starts:
                # A fork's header has its origin's first prompt, in a form that no redaction would know again.
                session.add({field: value for field, value in line.items() if field != _PREVIEW})
        if document and (removal := document.removal(session)):
            session.add(removal)

        info = change.info.but(cwd=change.info.cwd or self._found.cwd, roots=[*change.info.roots, *self._found.roots])
        info = forks.with_roots(info, session.replay if session is self._whole else Replay())
        titles = [title for line in lines if (title := text(settings_in(line), "summary").strip())]
        if titles and not (is_outdated and info.generated_title):
            info = info.but(generated_title=titles[-1])
        written = session.take_written()
        shown = ((record, read(line)) for record, line in written if not record.marks & REPEAT)
        messages = {record.position: message for record, message in shown if message}
        outputs = {output.slot: output for message in messages.values() for output in self._saved_for(message)}
        records = [record for record, _ in written]
        records += [output for name, output in outputs.items() if not (view and view.get(MAIN, name))]
        new = [message for position, message in messages.items() if position >= start]
        return ReadChange(records, info, change.at, messages=new)

    def _session(self, view: View | None, lines: list[Json], end: int) -> Growing:
        """As much of it as these lines may refer to. For an ordinary turn, that is the last few lines."""
        if view is None:
            self._whole = Growing(Stored([]), end)
        elif self._whole is None or self._whole.end != end or view.head.info.redacted:
            recent = Stored(list(islice(stream_backwards(view, MAIN, end), _RECENT_LINES))[::-1])
            has_begun = forks.has_opening(view.head.info) or view.head.info.subagent
            if has_begun and self._document is None and _is_ordinary(recent, lines):
                return Growing(recent, end)
            self._whole = Growing(Stored.of(view), end)
        return self._whole


def _is_ordinary(recent: Stored, lines: list[Json]) -> bool:
    """Whether the lines only add messages, or fill in recent ones."""
    shown = (line for record, line in recent.lines if id_of(line) and not record.marks & REPEAT)
    if (since := min((text(line, "timestamp") for line in shown), default=None)) is None:
        return False
    # A result that was only with its call gets a message of its own when the session is next loaded.
    messages = filter(id_of, lines)
    are_new = all(text(line, "timestamp") > since and not line["id"].endswith("_response") for line in messages)
    return are_new and not any(map(reshapes_history, (*(line for _, line in recent.lines), *lines)))
