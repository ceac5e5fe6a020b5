"""Families that a client made for itself: a session with its forks and subagents.

Their files arrive in any order, and some never do. So nothing is settled as a file is read. Afterwards each session is
compared with the older relatives that the store has, and what it copied from them is marked as inherited. A message is
then searched, and its tokens counted, in exactly one session.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from functools import partial

from msgspec.structs import replace

from .. import clients
from ..clients.shared.ledger import Ledger
from ..log import INHERITED, Change, Head, Info, Key, Kind, Record, Tombstone, View, amend
from . import lineage
from .origins import identities_by_entry
from .redacting.calls import replay
from .scope import Scope
from .writer import Writer


def names_of(key: Key, info: Info) -> set[str]:
    """Two sessions are relatives if they share one of these."""
    return {key.session_id, *filter(None, [info.origin]), *info.roots}


def root_name(name: str) -> str:
    """The id under which a tombstone says that a session with this name among its roots was erased."""
    return f"\0root {name}"


def root_tombstones(head: Head) -> list[Tombstone]:
    """They let an import recognise a fork of an erased session."""
    names = names_of(head.key, head.info) - {head.key.session_id}
    keys = (Key(head.key.project, root_name(name)) for name in sorted(names) if not head.info.subagent)
    return [Tombstone(*key.digests, head.updated_at, Kind.DATED) for key in keys]


class Families:
    """One client's sessions, by the names that they share."""

    def __init__(self) -> None:
        self._names: defaultdict[Key, set[str]] = defaultdict(set)
        self._members: defaultdict[str, set[Key]] = defaultdict(set)

    def add(self, key: Key, info: Info) -> None:
        for name in names_of(key, info):
            self._names[key].add(name)
            self._members[name].add(key)

    def of(self, key: Key) -> tuple[set[Key], set[str]]:
        """A session's whole family, itself included, and all their names."""
        members, names, waiting = {key}, set[str](), [key]
        while waiting:
            for name in self._names[waiting.pop()] - names:
                names.add(name)
                waiting += self._members[name] - members
                members |= self._members[name]
        return members, names


class _Held(Container[str]):
    """What the older sessions of a family hold, or held before it was redacted."""

    def __init__(self) -> None:
        self.identities: set[str] = set()
        self.redactions = Ledger()

    def __contains__(self, identity: object) -> bool:
        return identity in self.identities or self.redactions.had_identity(str(identity))

    def maybe_redacted(self, view: View, copies: list[Record]) -> list[str]:
        """The ids of the new copies, less those whose originals are there untouched."""
        if not self.redactions.edits:
            return []
        identities = identities_by_entry(view)
        new = (record.message_id for record in copies if not record.marks & INHERITED)
        return [
            message_id
            for message_id in new
            if self.identities.isdisjoint(identities[message_id])
            or any(map(self.redactions.had_identity, identities[message_id]))
        ]


def compare(writer: Writer, heads: Iterable[Head]) -> None:
    """Set parents and mark copies, in each family among one client's sessions that has grown since this last ran."""
    by_key, families = {head.key: head for head in heads}, Families()
    for key, head in by_key.items():
        families.add(key, head.info)
    waiting = {key for key, head in by_key.items() if not head.info.compared}
    while waiting:
        members, _ = families.of(waiting.pop())
        waiting -= members
        if len(members) > 1:
            _compare_family(writer, _oldest_first([by_key[key] for key in members]))


def _compare_family(writer: Writer, family: list[Head]) -> None:
    client = clients.of(family[0].format)
    older: dict[str, Key] = {}
    holdings: dict[Key, set[str]] = {}
    held = _Held()
    is_due, versions = False, dict[Key, int]()
    for head in family:
        with writer.store.read(head.key) as view:
            if view is None:
                continue
            head, own = view.head, client.identities(view)
            # A relative that has grown may now hold more of what the younger ones copied.
            is_due |= not head.info.compared
            copies = client.copies(view, held) if is_due and versions else []
            suspects = held.maybe_redacted(view, copies)
            ledger = Ledger.of(view)
            # A client may have repeated a redacted message since, under an identity that the ledger has not seen.
            for record, identity in client.identified(view) if ledger.edits else ():
                if record.is_redaction:
                    ledger.note_identity(identity)
        parent = older.get(head.info.origin or "")
        if parent is None and copies and not head.info.subagent:
            parent = max(holdings, key=lambda key: len(holdings[key] & own), default=None)
        if head.info.parent and not head.info.parent_inferred:
            parent = head.info.parent
        if is_due and parent:
            # The link comes first, so that no erasure of the parent can miss a child that depends on it.
            lineage.link(writer, parent, head.key)
            if held.redactions.edits:
                replay(Scope(writer, head.key.project), head.key, held.redactions, suspects)
            writer.write(head.key, partial(_inherit, parent, held))
        versions[head.key] = head.updated_at
        older.setdefault(head.key.session_id, head.key)
        if not head.info.subagent:
            holdings[head.key] = own
        held.identities |= own
        held.redactions.join(ledger)
    # The youngest first: until the oldest that has grown is noted, an interrupted run is done again.
    for key, updated_at in reversed(versions.items()):
        writer.write(key, partial(_note_compared, updated_at))


def _inherit(parent: Key, held: _Held, view: View | None) -> Change | None:
    if view is None:
        return None
    info, copies = view.head.info, clients.of(view.head.format).copies(view, held)
    records = [replace(record, marks=record.marks | INHERITED) for record in copies if not record.marks & INHERITED]
    if info.parent == parent:
        return Change(records, at=view.head.updated_at) if records else None
    return Change(records, info.but(parent=parent, parent_inferred=True), view.head.updated_at)


def _note_compared(updated_at: int, view: View | None) -> Change | None:
    return amend(compared=True)(view) if view and view.head.updated_at == updated_at else None


def _oldest_first(family: list[Head]) -> list[Head]:
    """By age, except that no session comes before one that it is known to come from."""
    by_id = {head.key.session_id: head for head in family}
    ordered: dict[Key, Head] = {}
    for head in sorted(family, key=lambda head: (head.info.created_at, head.updated_at, head.key)):
        line: dict[Key, Head] = {}
        for ancestor in _ancestors(head, by_id):
            if ancestor.key in ordered or ancestor.key in line:
                break
            line[ancestor.key] = ancestor
        ordered.update(reversed(line.items()))
    return list(ordered.values())


def _ancestors(head: Head | None, by_id: dict[str, Head]) -> Iterator[Head]:
    while head:
        yield head
        parent, origin = (
            by_id.get(head.info.parent.session_id) if head.info.parent else None,
            by_id.get(head.info.origin or ""),
        )
        head = origin or parent if head.info.parent_inferred else parent or origin
