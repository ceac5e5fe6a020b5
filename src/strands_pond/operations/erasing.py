"""Deciding what an erasure takes with it. The store removes the bytes."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Literal

from ..errors import ContinuedError, DamagedError, NotFoundError, UnsupportedError, worded
from ..log import LOOSE, MAIN, Head, Key, Kind, bans, new_epoch
from ..stores.base import Erasing, Listing
from . import aftermath, families, lineage, tasks
from .reading import head_of, listed_head
from .recovering import finish_purges, recover
from .redacting.descriptions import is_bookkeeping
from .reports import EraseReport
from .scope import Scope

OnContinued = Literal["refuse", "erase", "spare"]


def erase(
    scope: Scope, session_id: str, on_continued: OnContinued, allow_reuse: bool = False, dry_run: bool = False
) -> EraseReport:
    store = require_erasure(scope)
    try:
        head = _head(scope, session_id)
    except NotFoundError:
        # An erasure that raised or was killed has already taken the session out of sight.
        recover(scope)
        tombstones = [tombstone for tombstone in scope.store.tombstones(scope.project) if tombstone.had_id(session_id)]
        if not tombstones:
            raise
        # A cleared chat can still be banned, and a ban lifted, unless it is unclear whose chat is meant.
        if not dry_run and len({tombstone.project_digest for tombstone in tombstones}) == 1:
            if allow_reuse:
                store.add_tombstones([ban._replace(kind=Kind.LIFTED) for ban in bans(tombstones)])
            elif not bans(tombstones):
                store.add_tombstones([tombstones[0]._replace(epoch=new_epoch(), kind=Kind.BANNED)])
        return EraseReport()
    report = EraseReport()
    _erase_derived(scope, [head], on_continued, report, dry_run)
    _erase(scope, [head], report, dry_run, final=not allow_reuse)
    return report


def erase_head(
    scope: Scope, head: Head, final: bool, idle_since: int | None = None, kept: Container[Key] = ()
) -> EraseReport:
    """Erase a session that is already at hand, sparing those that continued it. Those in `kept` are not touched."""
    report = EraseReport()
    _erase_derived(scope, [head], "spare", report, dry_run=False, kept=kept)
    _erase(scope, [head], report, dry_run=False, final=final, idle_since=idle_since, kept=kept)
    return report


def erase_all(
    scope: Scope,
    idle_since: int | None,
    allow_reuse: bool,
    dry_run: bool,
    gone_on: Callable[[Scope, list[Head], int], set[Key]],
) -> EraseReport:
    """`gone_on` gives those of some sessions that have been in use since then, though the store does not show it."""
    require_erasure(scope)
    if not dry_run:
        recover(scope)
    heads = scope.store.heads(Listing(scope.project, before=None if idle_since is None else (idle_since, Key("", ""))))
    in_use = set[Key]()
    if idle_since is not None:
        heads = list(_still_idle(scope, heads, idle_since))
        due = heads + _all_derived(scope, heads, "spare", ())
        busy = {head.key for head in due if head.info.subagent and head.updated_at >= idle_since}
        in_use = _whole_chats(scope, due, busy | gone_on(scope, due, idle_since), idle_since)
        heads = [head for head in heads if head.key not in in_use]
    report = EraseReport()
    _erase_derived(scope, heads, "spare", report, dry_run, kept=in_use)
    if idle_since is None and scope.project is not None:
        _erase_loose_values(scope, Key(scope.project, LOOSE), report, dry_run)
    _erase(scope, heads, report, dry_run, not allow_reuse, idle_since)
    return report


def require_erasure(scope: Scope) -> Erasing:
    if not isinstance(store := scope.store, Erasing):
        raise UnsupportedError("A pond server cannot erase or redact. The other backends can. Nothing was changed.")
    return store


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
        with scope.store.read(listed.key) as view:
            head = view.head if view else None
        if head and head.updated_at < idle_since:
            yield head


def _whole_chats(scope: Scope, due: list[Head], in_use: set[Key], idle_since: int) -> set[Key]:
    """Some clients give each subagent a session. It and its parent are one chat, which is in use if any part is."""
    keys, tied = {head.key for head in due}, defaultdict[Key, list[Key]](list)
    for head in due:
        if head.info.subagent and head.info.parent:
            tied[head.key].append(head.info.parent)
            tied[head.info.parent].append(head.key)
    others = (view.head for view in scope.store.read_many(list(tied.keys() - keys)) if view)
    waiting = [*in_use, *(head.key for head in others if head.updated_at >= idle_since)]
    for key in waiting:
        waiting += tied.pop(key, [])
    return set(waiting)


def _erase_derived(
    scope: Scope,
    roots: list[Head],
    on_continued: OnContinued,
    report: EraseReport,
    dry_run: bool,
    kept: Container[Key] = (),
) -> None:
    """These go before their roots: if an erasure is interrupted, running it again finds the rest through those."""
    while True:
        derived = _all_derived(scope, roots, on_continued, kept)
        if not dry_run and on_continued == "spare":
            lineage.reparent(scope.writer, [*roots, *derived])
        # One that is continued at this very moment is passed over, and then looked at again.
        untouched = None if on_continued == "erase" else max((head.updated_at for head in derived), default=0) + 1
        erased_before = len(report.sessions)
        _erase(scope, derived, report, dry_run, idle_since=untouched)
        if len(report.sessions) - erased_before == len(derived):
            return


def _all_derived(scope: Scope, roots: list[Head], on_continued: OnContinued, kept: Container[Key]) -> list[Head]:
    seen = {head.key for head in roots}
    return [child for root in roots for child in _derived(scope, root, on_continued, seen, kept)]


def _derived(scope: Scope, root: Head, on_continued: OnContinued, seen: set[Key], kept: Container[Key]) -> list[Head]:
    """The sessions that go with this one, each after its own children."""
    found = [root]
    for parent in found:
        for child, continued in lineage.children(scope.store, parent):
            if child.key in seen or child.key in kept or (continued and on_continued == "spare"):
                continue
            is_out_of_reach = scope.project not in (None, child.key.project)
            if continued and (on_continued == "refuse" or is_out_of_reach):
                unconfined = worded("from a Pond that is not confined to a project, ", "without --project, ")
                remedy = (unconfined if is_out_of_reach else "") + worded("with cascade", "with --cascade")
                raise ContinuedError(
                    f"Session {child.key.session_id!r} was made from {parent.key.session_id!r} and has been "
                    f"continued. Nothing was erased. To erase both, erase {remedy}."
                )
            seen.add(child.key)
            found.append(child)
    return found[:0:-1]


def _erase(
    scope: Scope,
    heads: list[Head],
    report: EraseReport,
    dry_run: bool,
    final: bool = True,
    idle_since: int | None = None,
    kept: Container[Key] = (),
) -> None:
    if heads and not dry_run:
        store = require_erasure(scope)
        # First, since nothing would write them after a crash. They do no harm to a session that is spared.
        if roots := [tombstone for head in heads for tombstone in families.root_tombstones(head)]:
            store.add_tombstones(roots)
        foreseen = aftermath.foresee(scope, heads, kept)
        project = scope.project or heads[0].key.project
        with tasks.stored(scope, project, aftermath.TASK, foreseen) if foreseen else nullcontext():
            heads = store.erase(heads, final, idle_since)
            aftermath.finish(scope, foreseen)
        if foreseen:
            finish_purges(scope)
    report.sessions += [head.session() for head in heads]
    report.files += [Path(name) for head in heads for name in head.info.files]


def _erase_loose_values(scope: Scope, key: Key, report: EraseReport, dry_run: bool) -> None:
    with scope.store.read(key) as view:
        if view is None:
            return
        head, report.values = view.head, sum(not is_bookkeeping(MAIN, name) for name in view.names(MAIN))
    if not dry_run:
        require_erasure(scope).erase([head], final=False)
