"""One agent's hold on its stream. It is what turns a second writer into a conflict."""

from collections.abc import Callable, Sequence

from ..errors import ConflictError, ErasedError
from ..formats.strands import agent, slots
from ..journal import Journal
from ..log import REDACTED, Change, Key, Record, View
from ..operations import lineage

AGENT_VALUES = (slots.STATE, slots.INTERNALS, slots.WINDOW)

Build = Callable[[View | None], Sequence[Record]]


class Cursor:
    """Remembers how far the stream went when it was loaded, and writes only if no one else has moved it on.

    Other streams of the session do not count, nor does a redaction. After one conflict, every write fails.
    """

    def __init__(
        self, journal: Journal, key: Key, stream: str, view: View | None, values: Sequence[str] = AGENT_VALUES
    ) -> None:
        self._journal = journal
        self.key = key
        self._stream = stream
        self._values = values
        self._epoch = view.head.epoch if view else None
        self._version = view.head.version if view else 0
        self.end = view.end(stream) if view else 0
        self._lost = False

    def check(self) -> None:
        if self._lost:
            raise self.conflict()

    def conflict(self) -> ConflictError:
        self._lost = True
        return ConflictError(
            f"Another writer has changed {self._stream or self._values[0]!r} in session {self.key.session_id!r}. "
            "Nothing was overwritten. Reload the session by creating the agent again, then retry."
        )

    def write(self, build: Build, even_if_behind: bool = False) -> None:
        self.check()
        records: Sequence[Record] = ()
        is_behind = False
        redacted: dict[str, str] = {}

        def plan(view: View | None) -> Change | None:
            nonlocal records, is_behind
            if self._epoch is not None and (view is None or view.head.epoch != self._epoch):
                raise ErasedError.of(self.key.session_id)
            is_behind = view is not None and self._is_behind(agent.check_source(view))
            records = build(view)
            if view and is_behind and not even_if_behind:
                # It may be this very write, whose answer was lost.
                if not all(_is_stored(view, record) for record in records):
                    raise self.conflict()
                return None
            purge = any(record.marks & REDACTED for record in records)
            if purge and view and view.head.info.children:
                redacted.update(agent.redacted_texts(view, records))
            return Change(records, None if view else agent.new_info(), purge=purge) if records else None

        head = self._journal.write(self.key, plan)
        if head:
            self._epoch = head.epoch
            self._version = self._version if is_behind else head.version
            for record in records:
                if isinstance(record.slot, int) and record.slot >= self.end:
                    self.end = record.slot + 1
            if redacted:
                lineage.carry_redaction(self._journal, head, redacted)

    def _is_behind(self, view: View) -> bool:
        if view.head.version == self._version:
            return False
        values = (view.get(self._stream, name) for name in self._values)
        return view.end(self._stream) != self.end or any(value and value.seq > self._version for value in values)


def _is_stored(view: View, record: Record) -> bool:
    stored = view.get(record.stream, record.slot)
    return (stored.body if stored else b"") == record.body
