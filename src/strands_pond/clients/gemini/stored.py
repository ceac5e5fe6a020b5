"""A session's lines as the store has them.

Gemini CLI writes a reply again each time that it has more of it. So that a message has one id and is shown once, its
fullest version is kept in the slot of its first line. The others follow in order, in the slots of its later lines,
marked `REPEAT`. So are messages that repeat others under new ids.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from msgspec.structs import replace

from ...log import EDITED, INJECTED, MAIN, REPEAT, Record, View, codec
from ..shared.fields import Json, object_in, objects, text
from .lines import call_id, id_of, is_header, listed_in, results_in
from .replay import Replay


class Stored:
    def __init__(self, records: Iterable[Record]) -> None:
        self.lines = [(record, object_in(record)) for record in records]
        self.versions: defaultdict[str, list[int]] = defaultdict(list)
        """The places in `lines` of each message, by its id."""
        for place, (_, line) in enumerate(self.lines):
            if message_id := id_of(line):
                self.versions[message_id].append(place)

    @classmethod
    def of(cls, view: View, before: Record | None = None) -> "Stored":
        return cls(view.entries(MAIN, stop=before.position) if before else view.entries(MAIN))

    @cached_property
    def replay(self) -> Replay:
        redacted = {id_of(line) for record, line in self.lines if record.is_replacement}
        return Replay((line for _, line in self.as_written()), redacted)

    def as_written(self) -> list[tuple[Record, Json]]:
        """In the order of the client's file."""
        lines = list(self.lines)
        for first, *later in self.versions.values():
            for place, moved in zip([first, *later], [*later, first], strict=True):
                lines[place] = self.lines[moved]
        return lines

    def record_of(self, message_id: str) -> Record | None:
        return self.lines[places[0]][0] if (places := self.versions.get(message_id)) else None


class Growing:
    """Works out the records that add lines to a session. `stored` needs only the end of it that they bear on."""

    def __init__(self, stored: Stored, end: int) -> None:
        self.replay = stored.replay
        self.new_ids: list[str] = []
        self.end = end
        self.starts = {text(line, "startTime") for _, line in stored.lines if is_header(line)}
        """The time in each header."""
        self._shown = {message_id: stored.lines[places[0]] for message_id, places in stored.versions.items()}
        self._written: dict[int, tuple[Record, Json]] = {}

    def add(self, line: Json, body: bytes | None = None) -> None:
        # A message that is only in a list needs a record of its own, to be shown and searched.
        for message in listed_in(line):
            if message["id"] not in self._shown:
                self.add(message)
        record = Record(MAIN, self.end, body or codec.encode(line))
        self.end += 1
        self._written[record.position] = record, line
        if (message_id := id_of(line)) in self._shown:
            self._written[record.position] = self._add_version(record, line)
        elif message_id:
            self._shown[message_id] = record, line
            self.new_ids.append(message_id)
        self.replay.play(self._shown[message_id][1] if message_id else line)

    def take_written(self) -> list[tuple[Record, Json]]:
        """The records for the lines that were added since this was last called, each with what it holds."""
        for ids, mark in ((self.replay.originals, REPEAT), (self.replay.summaries, INJECTED)):
            for message_id in self._shown.keys() & ids:
                record, line = self._shown[message_id]
                if not record.marks & mark:
                    self._show(replace(record, marks=record.marks | mark), line)
        written, self._written, self.new_ids = self._written, {}, []
        return [written[position] for position in sorted(written)]

    def _add_version(self, new: Record, line: Json) -> tuple[Record, Json]:
        """Returns what goes in the new slot."""
        shown, shown_line = self._shown[line["id"]]
        if not _is_as_full(line, shown_line):
            return replace(new, marks=REPEAT), line
        # Where the earlier version was redacted, the write is edited in the same way and marked so.
        self._show(Record(MAIN, shown.slot, new.body, shown.marks & ~EDITED), line)
        return Record(MAIN, new.slot, shown.body, shown.marks | REPEAT), shown_line

    def _show(self, record: Record, line: Json) -> None:
        self._shown[line["id"]] = self._written[record.position] = record, line


def _is_as_full(new: Json, old: Json) -> bool:
    """It is not if it comes from an older copy of the file, or if Gemini CLI has cut a result short to save room."""
    calls, results = {call_id(call) for call in objects(new, "toolCalls")}, results_in(new)
    return (
        bool(new.get("tokens") or not old.get("tokens"))
        and all(call_id(call) in calls for call in objects(old, "toolCalls"))
        and all(results.get(name) == result for name, result in results_in(old).items())
    )
