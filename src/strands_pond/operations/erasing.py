"""Deciding what an erasure takes with it. The store removes the bytes."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from .. import clients
from ..clients.base import Client
from ..errors import ContinuedError, DamagedError, NotFoundError, UnsupportedError
from ..log import LOOSE, MAIN, REMOVED, Change, Head, Key, Kind, Record, View, backwards, new_epoch
from ..stores.base import Erasing, Listing
from . import families, lineage
from .reading import head_of, listed_head, messages_of
from .reports import EraseReport
from .scope import Scope
from .writer import Writer

OnContinued = Literal["refuse", "erase", "spare"]


def erase(
    scope: Scope, session_id: str, on_continued: OnContinued, allow_reuse: bool = False, dry_run: bool = False
) -> EraseReport:
    store = require_erasure(scope)
    try:
        head = _head(scope, session_id)
    except NotFoundError:
        # An erasure that raised or was killed has already taken the session out of sight.
        scope.store.recover(scope.project)
        tombstones = [tombstone for tombstone in scope.store.tombstones(scope.project) if tombstone.had_id(session_id)]
        if not tombstones:
            raise
        # A chat that was cleared can still be erased for good, unless it is unclear whose is meant.
        if not (allow_reuse or dry_run) and len({tombstone.project_digest for tombstone in tombstones}) == 1:
            store.add_tombstones([tombstones[0]._replace(epoch=new_epoch(), kind=Kind.BANNED)])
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
        scope.store.recover(scope.project)
    heads = scope.store.heads(Listing(scope.project, before=None if idle_since is None else (idle_since, Key("", ""))))
    if idle_since is not None:
        heads = list(_still_idle(scope, heads, idle_since))
    report = EraseReport()
    _erase_derived(scope, heads, "spare", report, dry_run)
    if idle_since is None and scope.project is not None:
        _erase_loose_values(scope, Key(scope.project, LOOSE), report, dry_run)
    _erase(scope, heads, report, dry_run, idle_since=idle_since)
    return report


def remove_offloaded(writer: Writer, client: Client, project: str, call_ids: set[str]) -> None:
    """Remove the results of these tool calls from the project's loose values."""

    def plan(view: View | None) -> Change | None:
        records = [Record(MAIN, name, REMOVED) for name, call in _offloaded(view, client).items() if call in call_ids]
        return Change(records, purge=True) if records else None

    writer.write(Key(project, LOOSE), plan)


def require_erasure(scope: Scope) -> Erasing:
    if not isinstance(store := scope.store, Erasing):
        raise UnsupportedError("A pond server cannot erase. The embedded store and S3 can. Nothing was changed.")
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
            lineage.reparent(scope.writer, [*roots, *derived])
        # One that is continued at this very moment is passed over, and then looked at again.
        untouched = None if on_continued == "erase" else max((head.updated_at for head in derived), default=0) + 1
        erased_before = len(report.sessions)
        _erase(scope, derived, report, dry_run, idle_since=untouched)
        if len(report.sessions) - erased_before == len(derived):
            return


def _derived(scope: Scope, parent: Head, on_continued: OnContinued, seen: set[Key]) -> Iterator[Head]:
    """The sessions that go with this one, each after its own children."""
    for child, continued in lineage.children(scope.store, parent):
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
        store = require_erasure(scope)
        # First, since nothing would write them after a crash. They do no harm to a session that is spared.
        if roots := [tombstone for head in heads for tombstone in families.root_tombstones(head)]:
            store.add_tombstones(roots)
        heads = store.erase(heads, final, idle_since)
    report.sessions += [head.session() for head in heads]
    report.files += [Path(name) for head in heads for name in head.info.files]


def _erase_loose_values(scope: Scope, key: Key, report: EraseReport, dry_run: bool) -> None:
    with scope.store.read(key) as view:
        if view is None:
            return
        head, report.values = view.head, len(view.names(MAIN))
    if not dry_run:
        require_erasure(scope).erase([head], final=False)


def _remove_results_of(scope: Scope, heads: list[Head]) -> None:
    """A client may offload large tool results to keys that name no session, only the call."""
    for project, client in {(head.key.project, clients.of(head.format)) for head in heads}:
        if not client.offloaded_call:
            continue
        with scope.store.read(Key(project, LOOSE)) as view:
            calls = set(_offloaded(view, client).values())
        if not calls:
            continue
        going = [head for head in heads if head.key.project == project]
        doomed = {call for head in going for call in _call_ids(scope, head.key)} & calls
        if doomed and any(map(_has_relatives, going)):
            # A branch shares its parent's results, so they go with the last session that refers to them.
            keys = {head.key for head in going}
            for other in scope.store.heads(Listing(project, client.source)):
                if other.key not in keys and _has_relatives(other):
                    doomed -= _call_ids(scope, other.key)
        remove_offloaded(scope.writer, client, project, doomed)


def _offloaded(view: View | None, client: Client) -> dict[str, str]:
    """The id of the call that each loose value is a result of, if it is one."""
    if view is None or client.offloaded_call is None:
        return {}
    return {name: call for name in view.names(MAIN) if (call := client.offloaded_call(name))}


def _has_relatives(head: Head) -> bool:
    return bool(head.info.parent or head.info.children)


def _call_ids(scope: Scope, key: Key) -> set[str]:
    with suppress(DamagedError), scope.store.read(key) as view:
        messages = messages_of(view, backwards(view)) if view and clients.is_known(view.head.format) else ()
        return {part.call_id for message in messages for part in message.parts} - {""}
    return set()
