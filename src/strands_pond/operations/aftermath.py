"""What an erasure leaves to do in other sessions. It is done afterwards, and only for those that really went."""

from collections import defaultdict
from collections.abc import Container, Iterable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from .. import clients
from ..clients.base import Client
from ..errors import DamagedError
from ..log import INHERITED, LOOSE, ORPHANED, UNBILLED, Change, Head, Key, View, all_entries
from ..stores.base import Listing
from . import offloaded, recalls
from .origins import Entries, Links
from .recalls import Recall
from .redacting.calls import blank_recalls
from .scope import Scope

TASK = "erasure"

_MANY_VALUES = 4000


class Aftermath(NamedTuple):
    key: Key
    epoch: int
    format: str
    calls: list[str]
    """Those whose results were offloaded."""
    is_shared: bool
    """Whether a branch or a parent may have the same calls."""
    children: list[Key]
    recalls: list[Recall]


def foresee(scope: Scope, heads: list[Head], left_alone: Container[Key]) -> list[Aftermath]:
    """Read what will be needed from sessions that are about to go."""
    stored: dict[tuple[str, str], set[str]] = defaultdict(set)
    for project, format_name in {(head.key.project, head.format) for head in heads}:
        if (client := clients.of(format_name)).offloaded_call:
            theirs = [head for head in heads if (head.key.project, head.format) == (project, format_name)]
            stored[project, format_name] = _offloaded_calls(scope, client, theirs)
    going, found = {head.key for head in heads}, []

    def is_affected(key: Key) -> bool:
        return key not in going and key not in left_alone

    for head in heads:
        info, candidates = head.info, stored[head.key.project, head.format]
        calls, quoting = set[str](), list[Recall]()
        if candidates or info.recalled:
            with suppress(DamagedError), scope.store.read(head.key) as view:
                quoting = [recall for recall in recalls.of(view) if is_affected(recall.reader)] if view else []
                calls = offloaded.call_ids(view) & candidates if view and candidates else set()
        children = [child for child in info.children if is_affected(child)]
        if calls or children or quoting:
            is_shared = bool(info.parent or info.children)
            found.append(Aftermath(head.key, head.epoch, head.format, sorted(calls), is_shared, children, quoting))
    return found


def finish(scope: Scope, foreseen: Iterable[Aftermath]) -> None:
    gone = [each for each in foreseen if _is_gone(scope, each)]
    _remove_results(scope, gone)
    blank_recalls(scope, [recall for each in gone for recall in each.recalls])
    counted = set[str]()
    for child in (child for each in gone for child in each.children):
        with suppress(DamagedError):
            _orphan(scope, child, counted)


def _offloaded_calls(scope: Scope, client: Client, heads: list[Head]) -> set[str]:
    """The calls whose results their project keeps. Where the sessions are less to read, they are asked first."""
    loose = Key(heads[0].key.project, LOOSE)
    with scope.store.read(loose) as view:
        if view is None or view.head.version < _MANY_VALUES + sum(head.version for head in heads):
            return set(offloaded.calls_in(view, client).values())
    if not any(_may_have_calls(scope, head) for head in heads):
        return set()
    with scope.store.read(loose) as view:
        return set(offloaded.calls_in(view, client).values())


def _may_have_calls(scope: Scope, head: Head) -> bool:
    with suppress(DamagedError), scope.store.read(head.key) as view:
        return bool(view and offloaded.call_ids(view))
    return True


def _is_gone(scope: Scope, each: Aftermath) -> bool:
    with scope.store.read(each.key) as view:
        return view is None or view.head.epoch != each.epoch


def _remove_results(scope: Scope, gone: list[Aftermath]) -> None:
    for project, format_name in {(each.key.project, each.format) for each in gone if each.calls}:
        theirs = [each for each in gone if (each.key.project, each.format) == (project, format_name)]
        calls = {call for each in theirs for call in each.calls}
        # A branch shares its parent's results, so they go with the last session that refers to them.
        for other in scope.store.heads(Listing(project, format_name)) if any(each.is_shared for each in theirs) else ():
            if other.info.parent or other.info.children:
                with suppress(DamagedError), scope.store.read(other.key) as view:
                    calls -= offloaded.call_ids(view) if view else set()
        offloaded.remove(scope.writer, clients.of(format_name), project, calls)


def _orphan(scope: Scope, key: Key, counted: set[str]) -> None:
    """Let a session that is spared stand in for its parent. `counted` has the identities whose tokens a sibling has."""
    if (child := Entries.read(scope.store, key)) is None:
        return
    ancestor = Entries.read(scope.store, child.head.info.parent) if child.head.info.parent else None
    elsewhere = set[str]()
    if ancestor and key in ancestor.head.info.children:
        links = Links(child, ancestor)
        elsewhere = {name for name, _ in links.entries} | {part.message_id for part, _ in links.parts} - links.untraced
    marks = {}
    for name, record in child.records.items():
        if record.marks & INHERITED and name not in elsewhere:
            marks[name] = ORPHANED | (UNBILLED if child.identities[name] & counted else 0)
    counted.update(identity for name in marks for identity in child.identities[name])
    scope.writer.write(key, partial(_mark, marks))


def _mark(marks: dict[str, int], view: View | None) -> Change | None:
    entries = (record for record in (all_entries(view) if view else ()) if record.counts_elsewhere)
    records = [
        replace(entry, marks=entry.marks | marks[entry.message_id]) for entry in entries if entry.message_id in marks
    ]
    return Change(records, at=view.head.updated_at) if view and records else None
