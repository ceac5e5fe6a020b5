"""Making the edits of a plan. Doing so twice does no harm, since the edited text has another digest."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, partial

from ... import clients
from ...clients.shared.ledger import Ledger
from ...clients.shared.rewriting import REWRITING_COST, Rewriter
from ...log import REMOVED, Change, Record, View
from .. import offloaded, tasks
from ..scope import Scope
from ..writer import Decision
from .descriptions import rewrite_info
from .planning import Slot, Step

TASK = "redaction"


def apply(scope: Scope, steps: list[Step], plan_again: Callable[[Step], Step | None]) -> None:
    writes = sum(len(step.batches) + bool(step.calls and clients.of(step.format).offloaded_call) for step in steps)
    # One write is atomic as it is.
    with tasks.stored(scope, scope.project or steps[0].key.project, TASK, steps) if writes > 1 else nullcontext():
        while steps:
            steps = list(filter(None, map(plan_again, finish(scope, steps))))


def finish(scope: Scope, steps: list[Step]) -> list[Step]:
    """It returns the steps that another redaction overtook, which may have missed some of their text."""
    overtaken = []
    for step in steps:
        stale = [scope.writer.decide(step.key, partial(_rewrite, scope, step, batch))[1] for batch in step.batches]
        offloaded.remove(scope.writer, clients.of(step.format), step.key.project, set(step.calls))
        overtaken += [step] if any(stale) else []
    return overtaken


def take_on(other: Ledger, view: View | None) -> Change | None:
    """A plan that adds another session's edits to this one's ledger."""
    ledger = Ledger.of(view)
    if view is None or ledger.covers(other):
        return None
    ledger.join(other)
    return Change([ledger.record()], view.head.info.but(redacted=True), view.head.updated_at)


def _rewrite(scope: Scope, step: Step, batch: list[Slot], view: View | None) -> Decision[bool]:
    """The result is whether any of the batch was stale."""
    if view is None or view.head.epoch != step.epoch:
        return Decision(None, False)
    olds = list(filter(None, (view.get(*slot) for slot in batch)))
    is_first = batch is step.batches[0]
    scope.store.before_working_on(sum(len(old.body) for old in olds) * REWRITING_COST)
    is_stale = any(map(step.is_stale, filter(None, [*olds, Ledger.stored(view) if is_first else None])))
    client, ledger, editor = clients.of(step.format), Ledger.of(view), step.ledger.editor()
    # A pattern may leave a ledger larger than a batch, so the later batches write it only if they add to it.
    is_ledger_new = is_first or not ledger.covers(step.ledger)
    if is_ledger_new:
        _add_edits(ledger, step.ledger)
    records = [Record(*slot, REMOVED) for slot in step.removed if view.get(*slot)]
    for old in olds:
        if (body := clients.rewrite(step.format, old, editor)[0]) != old.body:
            records.append(Record(old.stream, old.slot, body, old.redaction_marks))
            if isinstance(old.slot, int) and client.repeats_text:
                ledger.note_original(old)
                is_ledger_new = True
    slots = {(record.stream, record.slot) for record in records}
    values = [record for record in records if isinstance(record.slot, str)]
    records += [entry for entry in client.completed_by(view, values) if (entry.stream, entry.slot) not in slots]
    info = rewrite_info(view.head.info, editor)[0].but(redacted=True, summary=None)
    records += [ledger.record()] if is_ledger_new else []
    return Decision(Change(records, info, view.head.updated_at, purge=True) if records else None, is_stale)


def _add_edits(ledger: Ledger, other: Ledger) -> None:
    # An earlier replacement may be the very thing that has to go now.
    edited = cache(Rewriter(other.editor()).visit)
    ledger.edits = {name: edit._replace(replacement=edited(edit.replacement)) for name, edit in ledger.edits.items()}
    ledger.join(other)
