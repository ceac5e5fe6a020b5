"""Bringing sessions that an earlier version imported up to date, from the store: their files may be long gone."""

from collections import Counter, defaultdict
from functools import partial

from msgspec.structs import replace

from ...clients.base import Client
from ...clients.shared.projects import is_folder_key
from ...errors import DamagedError
from ...log import REMOVED, Change, Head, Key, Record, View, all_entries, all_records, amend, codec
from ...stores.base import Erasing
from .. import lineage
from ..scope import Scope
from ..timeline import latest_first
from ..writer import with_opening


def upgraded(scope: Scope, client: Client, heads: list[Head]) -> list[Head]:
    """One client's sessions, once none is of an earlier revision."""
    current = {head.key: head for head in heads}
    by_id = defaultdict(list)
    for head in heads:
        if head.info.revision < client.revision and is_folder_key(head.key.project):
            by_id[head.key.session_id].append(head)
    for doubles in (group for group in by_id.values() if len(group) > 1):
        kept, *others = sorted(doubles, key=lambda head: (head.info.created_at, head.updated_at))
        for other in others:
            _merge(scope, other, kept.key)
            del current[other.key]
    stale = [(key, partial(_upgrade, client)) for key, head in current.items() if head.info.revision < client.revision]
    # Few at a time, since each is read whole while other writers wait.
    for start in range(0, len(stale), 10):
        written = scope.writer.write_many(stale[start : start + 10])
        current.update((head.key, head) for head in written if isinstance(head, Head))
    return list(current.values())


def _upgrade(client: Client, view: View | None) -> Change | None:
    if view is None or view.head.info.revision >= client.revision:
        return None
    try:
        # Without its stamps, each of its files is read once more.
        info = client.describe(view).but(revision=client.revision, imported={}, compared=False)
        repairs = client.repairs(view)
        repaired = {(record.stream, record.slot): record for record in repairs}
        entries = [repaired.get((entry.stream, entry.slot), entry) for entry in latest_first(view, None)]
        return Change(
            repairs, with_opening(info.but(first_prompt=None, silent=True), entries[::-1]), view.head.updated_at
        )
    except DamagedError:
        # `status` reports it. It must not keep every other session from being imported.
        return None


def _merge(scope: Scope, double: Head, into: Key) -> None:
    """Join two imports of one session, whose file had moved to another folder between them."""
    with scope.store.read(double.key) as view:
        records = all_records(view) if view else []
    scope.writer.write(into, partial(_add_missing, double, records))
    for child, _ in list(lineage.children(scope.store, double)):
        lineage.link(scope.writer, into, child.key)
        scope.writer.write(child.key, amend(parent=into))
    if double.info.parent:
        lineage.link(scope.writer, double.info.parent, into)
    if isinstance(store := scope.store, Erasing):
        # With no time on its tombstone, an import does not take the session's own files for an erased one's.
        store.erase([replace(double, updated_at=0)], final=False)
    else:
        removals = [Record(record.stream, record.slot, REMOVED) for record in records]
        scope.writer.write(double.key, lambda _: Change(removals, double.info.but(cleared=True)))


def _add_missing(double: Head, records: list[Record], view: View | None) -> Change | None:
    if view is None:
        return None

    def content(record: Record) -> tuple[str, bytes]:
        return record.stream, codec.fingerprint(codec.decode(record.body))

    info, other = view.head.info, double.info
    stored, added = Counter(map(content, all_entries(view))), Counter[str]()
    missing = []
    for record in records:
        if isinstance(record.slot, str):
            missing.append(record)
        elif stored[name := content(record)]:
            stored[name] -= 1
        elif codec.digest(record.stream) not in info.deleted:
            missing.append(replace(record, slot=view.end(record.stream) + added[record.stream]))
            added[record.stream] += 1
    merged = info.but(
        title=other.title or info.title,
        metadata=info.metadata | other.metadata,
        parent=info.parent or other.parent,
        files=[*info.files, *other.files],
        subagent=info.subagent and other.subagent,
        summary=None,
    )
    return Change(missing, merged, max(view.head.updated_at, double.updated_at))
