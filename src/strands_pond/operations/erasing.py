"""Deciding what an erasure takes with it. The backend removes the bytes."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from ..backends.base import Listing
from ..errors import ContinuedError, DamagedError, NotFoundError, UnsupportedError
from ..formats.strands import slots
from ..journal import Journal
from ..log import LOOSE, MAIN, REMOVED, Change, Head, Key, Record, View, backwards
from ..reports import EraseReport
from ..scope import Scope
from . import lineage
from .reading import head_of, listed_head, messages_of

OnContinued = Literal["refuse", "erase", "spare"]


def erase(
    scope: Scope, session_id: str, on_continued: OnContinued, allow_reuse: bool = False, dry_run: bool = False
) -> EraseReport:
    require_erasure(scope)
    try:
        head = _head(scope, session_id)
    except NotFoundError:
        # An erasure that raised or was killed has already taken the session out of sight.
        scope.backend.recover(scope.project)
        graves = [grave for grave in scope.backend.graves(scope.project) if grave.had_id(session_id)]
        if not graves:
            raise
        # A chat that was cleared can still be erased for good, unless it is unclear whose is meant.
        if not (allow_reuse or dry_run) and len({grave.project_digest for grave in graves}) == 1:
            scope.backend.add_graves([grave._replace(final=True) for grave in graves if not grave.final])
        return EraseReport()
    report = EraseReport()
    _erase_derived(scope, [head], on_continued, report, dry_run)
    _erase(scope, [head], report, dry_run, final=not allow_reuse)
    return report


def erase_head(
    scope: Scope, head: Head, final: bool, idle_since: int | None = None, kept: Iterable[Key] = ()
) -> EraseReport:
    """Erase a session that is already at hand, sparing those that continued it and those in `kept`."""
    report = EraseReport()
    _erase_derived(scope, [head], "spare", report, dry_run=False, kept=kept)
    _erase(scope, [head], report, dry_run=False, final=final, idle_since=idle_since)
    return report


def erase_all(scope: Scope, idle_since: int | None, dry_run: bool) -> EraseReport:
    require_erasure(scope)
    if not dry_run:
        scope.backend.recover(scope.project)
    heads = scope.backend.heads(
        Listing(scope.project, before=None if idle_since is None else (idle_since, Key("", "")))
    )
    if idle_since is not None:
        heads = list(_still_idle(scope, heads, idle_since))
    report = EraseReport()
    _erase_derived(scope, heads, "spare", report, dry_run)
    if idle_since is None and scope.project is not None:
        _erase_loose_values(scope, Key(scope.project, LOOSE), report, dry_run)
    _erase(scope, heads, report, dry_run, idle_since=idle_since)
    return report


def remove_offloaded(journal: Journal, project: str, call_ids: set[str]) -> None:
    """Remove the results of these tool calls that Strands put under `offloader/<call id>_<n>`."""

    def plan(view: View | None) -> Change | None:
        names = view.names(MAIN, slots.STORAGE) if view else []
        records = [Record(MAIN, name, REMOVED) for name in names if slots.offloaded_call(name) in call_ids]
        return Change(records, purge=True) if records else None

    journal.write(Key(project, LOOSE), plan)


def require_erasure(scope: Scope) -> None:
    if not scope.backend.can_purge:
        raise UnsupportedError.cannot_erase()


def _head(scope: Scope, session_id: str) -> Head:
    try:
        return head_of(scope, session_id)
    except DamagedError:
        # A session that cannot be read can still be erased.
        if head := listed_head(scope, scope.key(session_id)):
            return head
        raise


def _still_idle(scope: Scope, heads: Iterable[Head], idle_since: int) -> Iterator[Head]:
    for listed in heads:
        with scope.backend.read(listed.key) as view:
            head = view.head if view else None
        if head and head.updated_at < idle_since:
            yield head


def _erase_derived(
    scope: Scope,
    roots: list[Head],
    on_continued: OnContinued,
    report: EraseReport,
    dry_run: bool,
    kept: Iterable[Key] = (),
) -> None:
    """These go before their roots: if an erasure is interrupted, running it again finds the rest through those."""
    while True:
        seen = {*kept, *(head.key for head in roots)}
        derived = [child for root in roots for child in _derived(scope, root, on_continued, seen)]
        if not dry_run and on_continued == "spare":
            lineage.bridge(scope.journal, [*roots, *derived])
        # One that is continued at this very moment is passed over, and then looked at again.
        untouched = None if on_continued == "erase" else max((head.updated_at for head in derived), default=0) + 1
        erased_before = len(report.sessions)
        _erase(scope, derived, report, dry_run, idle_since=untouched)
        if len(report.sessions) - erased_before == len(derived):
            return


def _derived(scope: Scope, parent: Head, on_continued: OnContinued, seen: set[Key]) -> Iterator[Head]:
    """The sessions that go with this one, each after its own children."""
    for child, continued in lineage.children(scope.backend, parent):
        if child.key in seen or (continued and on_continued == "spare"):
            continue
        is_out_of_reach = scope.project not in (None, child.key.project)
        if continued and (on_continued == "refuse" or is_out_of_reach):
            remedy = "from a Pond that is not confined to a project, " if is_out_of_reach else ""
            raise ContinuedError(
                f"Session {child.key.session_id!r} was made from {parent.key.session_id!r} and has been continued. "
                f"Nothing was erased. To erase both, erase {remedy}with cascade."
            )
        seen.add(child.key)
        yield from _derived(scope, child, on_continued, seen)
        yield child


def _erase(
    scope: Scope,
    heads: list[Head],
    report: EraseReport,
    dry_run: bool,
    final: bool = True,
    idle_since: int | None = None,
) -> None:
    if heads and not dry_run:
        _remove_results_of(scope, heads)
        heads = scope.backend.erase(heads, final, idle_since)
    report.sessions += [head.session() for head in heads]
    report.files += [Path(name) for head in heads for name in head.info.files]


def _erase_loose_values(scope: Scope, key: Key, report: EraseReport, dry_run: bool) -> None:
    with scope.backend.read(key) as view:
        if view is None:
            return
        head, report.values = view.head, len(view.names(MAIN, slots.STORAGE))
    if not dry_run:
        scope.backend.erase([head], final=False)


def _remove_results_of(scope: Scope, heads: list[Head]) -> None:
    """Strands offloads large tool results to `offloader/<call id>_<n>`, a key that names no session."""
    for project in {head.key.project for head in heads if head.format == slots.SOURCE}:
        loose = Key(project, LOOSE)
        with scope.backend.read(loose) as view:
            calls = set(filter(None, map(slots.offloaded_call, view.names(MAIN) if view else ())))
        if not calls:
            continue
        going = [head for head in heads if head.key.project == project]
        doomed = {call for head in going for call in _call_ids(scope, head.key)} & calls
        if doomed and any(map(_has_relatives, going)):
            # A branch shares its parent's results, so they go with the last session that refers to them.
            keys = {head.key for head in going}
            for other in scope.backend.heads(Listing(project, slots.SOURCE)):
                if other.key not in keys and _has_relatives(other):
                    doomed -= _call_ids(scope, other.key)
        remove_offloaded(scope.journal, project, doomed)


def _has_relatives(head: Head) -> bool:
    return bool(head.info.parent or head.info.children)


def _call_ids(scope: Scope, key: Key) -> set[str]:
    with suppress(DamagedError), scope.backend.read(key) as view:
        messages = messages_of(view.head, backwards(view)) if view else ()
        return {part.call_id for message in messages for part in message.parts} - {""}
    return set()
