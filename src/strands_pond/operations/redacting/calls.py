"""The ways to ask for a redaction."""

import os
import re
from collections.abc import Container, Iterable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from ... import clients
from ...clients.conversion.note import is_note
from ...clients.shared.ledger import Ledger
from ...clients.shared.rewriting import Editor, Rewriter
from ...errors import DamagedError, InvalidInputError, worded
from ...log import LOOSE, Head, Key, Record, View, existing, find_message
from ...model import Part
from ...stores.base import Listing
from .. import offloaded
from ..origins import Entries, Links
from ..recalls import Recall
from ..reports import Place, Progress, RedactReport
from ..scope import Scope
from . import applying, leftovers
from .descriptions import rewrite_info
from .planning import Planner, Step
from .removals import Blanking, Removal, Replaying
from .secrets import Secret
from .tracing import Targets, Trace

REPLACEMENT = "[redacted]"

_READ_TOGETHER = 100


class Redacted(NamedTuple):
    old: Record
    new: Record


def redact(scope: Scope, key: Key, message_id: str, replacement: str) -> RedactReport:
    with scope.store.read(key) as found:
        view = existing(found, key)
        clients.require(view.head)
        record = find_message(view, message_id)
        message = clients.read(view.head.format, record)
    if message is None or not message.parts:
        raise InvalidInputError(f"Entry {message_id!r} of session {key.session_id!r} is no message. Use scrub.")
    ordinals = {ordinal for ordinal, part in enumerate(message.parts) if not is_note(part)}
    return redact_parts(scope, key, {record.message_id: ordinals}, replacement)


def redact_parts(scope: Scope, key: Key, targets: Targets, replacement: str) -> RedactReport:
    run = _Run(scope, Blanking(replacement))
    run.remove(key, targets)
    return run.report()


def redacted_in(view: View | None, records: Iterable[Record]) -> list[Redacted]:
    """The stored entries that these records redact."""
    return [
        Redacted(old, new)
        for new in records
        if view and new.marks and new.is_redaction and isinstance(new.slot, int)
        if (old := view.get(new.stream, new.slot)) and old.body != new.body
    ]


def carry_ahead(scope: Scope, key: Key, changes: Iterable[Redacted], format_name: str) -> RedactReport:
    """Make an application's own redactions reach every copy, before it writes their exact replacements."""
    targets, replacement = Targets(), REPLACEMENT
    for old, new in changes:
        before, after = _parts(format_name, old), _parts(format_name, new)
        targets[old.message_id] = {ordinal for ordinal, part in enumerate(before) if part not in after}
        replacement = next((part.text for part in after if part.text.strip() and part not in before), replacement)
    return redact_parts(scope, key, targets, replacement)


def blank_recalls(scope: Scope, recalls: Iterable[Recall]) -> None:
    trace = Trace(scope)
    trace.follow_recalls(recalls)
    _Run(scope, Blanking(REPLACEMENT)).carry_out(trace)


def replay(scope: Scope, key: Key, ledger: Ledger, message_ids: Iterable[str]) -> None:
    """Make another session's redactions in this one, where these messages may be copies of what they changed."""
    targets = Targets()
    with scope.store.read(key) as view:
        if view is None or not clients.is_known(view.head.format):
            return
        for record in (find_message(view, message_id) for message_id in message_ids):
            if ordinals := _parts_hit(view, record, ledger.editor(is_traced=True)):
                targets[record.message_id] = ordinals
    _Run(scope, Replaying(ledger)).remove(key, targets)
    scope.writer.write(key, partial(applying.take_on, ledger))


def catch_up(scope: Scope, key: Key, source: Key, seen: Ledger) -> None:
    """Give a new session the redactions that its source has had since its ledger was this."""
    with scope.store.read(source) as view:
        ledger = Ledger.of(view)
    if seen.covers(ledger):
        return
    copy, original = Entries.read(scope.store, key), Entries.read(scope.store, source)
    if copy and original and copy.head.info.parent == source:
        links = Links(copy, original)
        redacted = (name for name, origin in links.messages() if original.records[origin].is_redaction)
        replay(scope, key, ledger, {*redacted, *links.untraced})


def reach_late_copies(scope: Scope, steps: list[Step], traced: Container[Key] = ()) -> None:
    """A copy that was made after these steps were planned, and before they were taken, is in none of them."""
    for step in steps:
        with scope.store.read(step.key) as view:
            children = view.head.info.children if view else ()
        for child in children:
            if child not in traced:
                catch_up(scope, child, step.key, Ledger())


def scrub(
    scope: Scope,
    secret: str | re.Pattern[str],
    key: Key | None,
    replacement: str,
    dry_run: bool,
    progress: Progress | None,
) -> RedactReport:
    run = _Run(scope, removal := Secret(secret, replacement), dry_run)
    if key:
        with scope.store.read(key) as view:
            clients.require(existing(view, key).head)
    keys = [key] if key else [head.key for head in scope.store.heads(Listing(scope.project, hidden=True))]
    for start in range(0, len(keys), _READ_TOGETHER):
        some = keys[start : start + _READ_TOGETHER]
        found = run.with_any(some, removal)
        for each in some if key else found:
            try:
                run.remove_all(each, is_alone=key is not None)
            except DamagedError as error:
                run.problems.append(str(error))
        if progress:
            progress(start + len(some), len(keys))
    if not dry_run:
        scope.store.purge_superseded(key.project if key else scope.project)
    return run.report()


class _Run:
    def __init__(self, scope: Scope, removal: Removal, dry_run: bool = False) -> None:
        self.problems: list[str] = []
        self._scope = scope
        self._removal = removal
        self._dry_run = dry_run
        self._heads: dict[Key, Head] = {}
        self._places: dict[Place, None] = {}

    def remove(self, key: Key, targets: Targets) -> None:
        trace = Trace(self._scope)
        trace.follow(key, targets)
        self.carry_out(trace)

    def with_any(self, keys: list[Key], secret: Secret) -> list[Key]:
        """Those that have anything to remove. Most have not, and reading them together spares round trips.

        The others are purged, if they used to have the secret and its bytes are still stored.
        """
        found = []
        try:
            for view, stored in self._scope.store.read_with_leftovers(keys):
                if view and self._plan(view, None):
                    found.append(view.head.key)
                elif view and not self._dry_run:
                    leftovers.purge(self._scope, view.head.key, stored, secret)
        except DamagedError:
            # One at a time, it holds up none of the others.
            return keys if len(keys) == 1 else [key for each in keys for key in self.with_any([each], secret)]
        return found

    def remove_all(self, key: Key, is_alone: bool) -> None:
        """Go through every record of a session. `is_alone` if the rest of its project is not gone through too."""
        with self._scope.store.read(key) as view:
            if view is None:
                return
            info = view.head.info
            step = self._plan(view, None)
            has_copies = bool(info.parent or info.children or info.recalled)
            slots = step.slots if step and has_copies else []
            entries = (view.get(*slot) for slot in slots if isinstance(slot.slot, int))
            targets = {
                entry.message_id: _parts_hit(view, entry, self._removal.of_repeats(True))
                for entry in filter(None, entries)
            }
            client = clients.of(view.head.format)
            calls = offloaded.call_ids(view) if is_alone and client.offloaded_call else set()
        trace = Trace(self._scope)
        if (step or is_alone) and has_copies:
            trace.follow(key, targets)
            del trace.targets[key]
        with self._scope.store.read(Key(key.project, LOOSE)) if calls else nullcontext() as loose:
            names = [name for name, call in offloaded.calls_in(loose, client).items() if call in calls]
            results = self._plan(loose, None, names) if loose and names else None
        self.carry_out(trace, filter(None, [step, results]))

    def carry_out(self, trace: Trace, steps: Iterable[Step] = ()) -> None:
        steps = list(steps)
        for key, targets in trace.targets.items():
            with self._scope.store.read(key) as view:
                if view and (step := self._plan(view, targets)):
                    steps.append(step)
        for child, origin in trace.foreign_origins.items():
            self.problems.append(
                f"Session {child.session_id!r} inherited it from {origin.session_id!r} in project {origin.project!r}, "
                f"which {worded('this handle may not change', '--project rules out')}. Redact it there too."
            )
        if steps and not self._dry_run:
            applying.apply(self._scope, steps, self._plan_again)
            reach_late_copies(self._scope, steps, {*trace.targets, *(step.key for step in steps)})

    def report(self) -> RedactReport:
        heads = self._heads.values()
        files = dict.fromkeys(name for head in heads for name in (*head.info.sources, *head.info.files))
        return RedactReport(
            sessions=[head.session() for head in heads if head.key.session_id != LOOSE],
            places=list(self._places),
            files=[Path(name) for name in files if os.path.exists(name)],
            problems=list(dict.fromkeys(self.problems)),
        )

    def _plan(self, view: View, targets: Targets | None, values: list[str] | None = None) -> Step | None:
        head = view.head
        if not clients.is_known(head.format):
            self.problems.append(f"Session {head.key.session_id!r} was not searched: {head.format!r} is too new.")
            return None
        planner = Planner(view, self._removal)
        step = planner.plan(targets) if values is None else planner.plan_values(values)
        self._note_names(head, planner)
        if not step.ledger.edits:
            return None
        # A report may be printed or logged, so it must not have the text in a title either.
        info = rewrite_info(head.info, step.ledger.editor())[0].but(first_prompt=None, interrupts=())
        self._heads[head.key] = replace(head, info=info)
        names = [Record(*slot, b"").message_id for slot in (*step.slots, *step.removed)] + step.fields
        self._places.update((Place(head.key.project, head.key.session_id, self._masked(name)), None) for name in names)
        return step

    def _plan_again(self, step: Step) -> Step | None:
        with self._scope.store.read(step.key) as view:
            return self._plan(view, step.targets, step.values) if view and view.head.epoch == step.epoch else None

    def _note_names(self, head: Head, planner: Planner) -> None:
        """Ids and keys are never changed, so the user has to be told if the secret is in one."""
        if not isinstance(secret := self._removal, Secret):
            return
        # A pattern matches a random id by chance.
        if any(map(secret.is_in, (*head.key, *planner.names, *(planner.ids if secret.is_literal else ())))):
            self.problems.append(
                f"An id or a key in session {self._masked(head.key.session_id)!r} matches, and was left as it is. "
                "Erase the session, or delete that value, to remove it."
            )

    def _masked(self, name: str) -> str:
        masked: str = (
            Rewriter(self._removal.of_repeats(True)).visit(name) if isinstance(self._removal, Secret) else name
        )
        return masked


def _parts_hit(view: View, entry: Record, editor: Editor) -> set[int]:
    """The parts that the editor changes. If it changes only what a client keeps beside them, they all count."""
    format_name = view.head.format
    edited = replace(entry, body=clients.rewrite(format_name, entry, editor)[0])
    before, after = _parts(format_name, entry), _parts(format_name, edited)
    hit = {ordinal for ordinal, part in enumerate(before) if part not in after}
    return hit or (set(range(len(before))) if edited.body != entry.body else set())


def _parts(format_name: str, entry: Record) -> list[Part]:
    message = clients.read(format_name, entry)
    return message.parts if message else []
