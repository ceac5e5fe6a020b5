"""Working out what a removal changes in one session, without changing it."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

from msgspec import Struct, field

from ... import clients
from ...clients.shared.ledger import UNNAMED, Ledger
from ...clients.shared.rewriting import Editor, Rewriter
from ...log import MAIN, Key, Record, View, codec, find_message, stream_forwards
from ...model import Part
from . import echoes
from .descriptions import DESCRIPTIONS, is_bookkeeping, rewrite_info
from .removals import Removal
from .tracing import Targets

_BATCH_BYTES = 2_000_000
"""One write rewrites about this much, so that other writers get their turns."""


class Slot(NamedTuple):
    stream: str
    slot: int | str


class Step(Struct):
    """The edits to one session. It has none of the text that they take out, so it can be stored."""

    key: Key
    epoch: int
    format: str
    ledger: Ledger = field(default_factory=Ledger)
    batches: list[list[Slot]] = field(default_factory=lambda: [[]])
    removed: list[Slot] = []
    fields: list[str] = []
    """Those of its info that change."""
    calls: list[str] = []
    """The calls whose results go, wherever they were offloaded to."""
    targets: Targets | None = None
    values: list[str] | None = None
    """This and `targets` are what the planner was asked for."""
    seen: dict[str, str] = {}
    """A digest of each of its records that had been redacted before, by message id."""

    def note_seen(self, record: Record) -> None:
        if record.is_replacement:
            self.seen[record.message_id] = codec.digest(record.body)

    def is_stale(self, record: Record) -> bool:
        """Whether another redaction has changed it since. An edit fits only the very text that it was planned for."""
        return record.is_replacement and self.seen.get(record.message_id) != codec.digest(record.body)

    @property
    def slots(self) -> list[Slot]:
        return [slot for batch in self.batches for slot in batch]


class Planner:
    def __init__(self, view: View, removal: Removal) -> None:
        head = view.head
        self.step = Step(head.key, head.epoch, head.format)
        self.ids: set[str] = set()
        """The ids in the records that were looked into."""
        self.names: list[str] = []
        """The names of its values."""
        self._view = view
        self._removal = removal
        self._client = clients.of(head.format)
        self._planned: set[Slot] = set()
        self._edited_calls: set[str] = set()
        self._size = 0
        # A change to the info leaves its only trace in the ledger.
        if ledger := Ledger.stored(view):
            self.step.note_seen(ledger)

    def plan(self, targets: Targets | None) -> Step:
        """For the messages that were traced, and whatever may repeat them. With None, for every record."""
        self.step.targets = targets
        traced = [(find_message(self._view, name), ordinals) for name, ordinals in (targets or {}).items()]
        for record, ordinals in traced:
            if ordinals:
                self._plan_message(record, ordinals)
        is_subagents = any(ordinals and self._client.is_subagent(record.stream) for record, ordinals in traced)
        for record, _ in traced:
            self._plan_record(record, self._removal.of_repeats(only_distinctive=True))
        for record in self._records(entries=targets is None or self._client.repeats_text):
            if not self._removal.may_be_in(record):
                continue
            if targets is None or isinstance(record.slot, str):
                self._plan_record(record, self._removal.of_repeats(only_distinctive=True))
            else:
                self._plan_untraced(record, is_subagents)
        self._plan_info()
        self._note_identities()
        return self.step

    def plan_values(self, names: list[str]) -> Step:
        self.step.values = names
        for record in filter(None, (self._view.get(MAIN, name) for name in names)):
            self._plan_record(record, self._removal.of_repeats(only_distinctive=True))
        return self.step

    def _plan_message(self, record: Record, ordinals: set[int]) -> None:
        message = clients.read(self._view.head.format, record)
        parts = message.parts if message else []
        editor = self._removal.of_parts(parts, ordinals)
        if not (rewriter := self._plan_record(record, editor)):
            return
        self._note_calls(parts[n] for n in ordinals if n < len(parts))
        if not self._removal.takes_whole_parts:
            return
        if not rewriter.owners:
            self.step.ledger.note_identity(UNNAMED)
        self.step.calls += [
            part.call_id for n, part in enumerate(parts) if n in ordinals and part.type == "tool_result"
        ]
        for other in self._client.attached(self._view, record):
            if other.body:
                self._plan_record(other, editor)
            elif (slot := Slot(other.stream, other.slot)) not in self._planned:
                self._planned.add(slot)
                self.step.removed.append(slot)
        for other in self._client.quoting(self._view, record):
            self._plan_record(other, self._removal.of_quotes())

    def _plan_untraced(self, record: Record, is_subagents: bool) -> None:
        """Bookkeeping may repeat anything. Another message stays as it is, unless it is tied to one that goes."""
        message = clients.read(self._view.head.format, record)
        if message is None or not message.is_said:
            self._plan_record(record, self._removal.of_repeats(only_distinctive=False), may_be_anothers=True)
            return
        # A subagent's prompt and answer repeat the call that started it, and that call's result.
        in_subagent = self._view.head.info.subagent or self._client.is_subagent(record.stream)
        may_repeat = message.text if in_subagent else is_subagents and message.tool_text
        if may_repeat and self._plan_record(record, self._removal.of_repeats(only_distinctive=True)):
            self._note_calls(message.parts)
        elif any(part.type == "tool_result" and part.call_id in self._edited_calls for part in message.parts):
            self._plan_record(record, self._removal.of_results())

    def _note_calls(self, edited: Iterable[Part]) -> None:
        self._edited_calls.update(part.call_id for part in edited if part.type == "tool_call")

    def _plan_record(self, record: Record, editor: Editor, may_be_anothers: bool = False) -> Rewriter | None:
        """Returns an account of its edits, if it has any."""
        slot = Slot(record.stream, record.slot)
        if slot in self._planned:
            return None
        body, rewriter = clients.rewrite(self._view.head.format, record, editor)
        self.ids.update(rewriter.ids)
        if body == record.body or (may_be_anothers and self._is_of_another(record, rewriter)):
            return None
        self._planned.add(slot)
        self.step.note_seen(record)
        self.step.ledger.note_edits(rewriter)
        if self._size > _BATCH_BYTES:
            self.step.batches.append([])
            self._size = 0
        self.step.batches[-1].append(slot)
        self._size += len(body)
        return rewriter

    def _is_of_another(self, echo: Record, rewriter: Rewriter) -> bool:
        def is_gone(entry: Record) -> bool:
            return entry.is_redaction or Slot(entry.stream, entry.slot) in self._planned

        at = partial(self._view.get, echo.stream)
        return echoes.is_of_another(self._view.head.format, echo, rewriter, at, is_gone)

    def _plan_info(self) -> None:
        info = self._view.head.info
        new, rewriter = rewrite_info(info, self._removal.of_repeats(only_distinctive=False))
        self.step.ledger.note_edits(rewriter)
        self.step.fields = [name for name in DESCRIPTIONS if getattr(new, name) is not getattr(info, name)]
        # An earlier replacement may be the very thing that has to go now.
        rewriter.visit(list({edit.replacement for edit in Ledger.of(self._view).edits.values()}))
        self.step.ledger.note_edits(rewriter)

    def _note_identities(self) -> None:
        for record, identity in self._client.identified(self._view) if self._planned else ():
            if Slot(record.stream, record.slot) in self._planned:
                self.step.ledger.note_identity(identity)

    def _records(self, entries: bool) -> Iterator[Record]:
        for stream in self._view.streams():
            yield from stream_forwards(self._view, stream) if entries else ()
            names = [name for name in self._view.names(stream) if not is_bookkeeping(stream, name)]
            self.names += names
            yield from filter(None, (self._view.get(stream, name) for name in names))
