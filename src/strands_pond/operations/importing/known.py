"""What a store has of the sessions that an import may meet: those that are there, and those that were erased."""

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, MutableMapping
from functools import cache, cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from ... import clients
from ...clients.importer import ErasedRelatives
from ...clients.shared.projects import is_folder_key
from ...log import Head, Info, Key, Kind, Tombstone, codec
from ...stores.base import Listing
from ...system.threads import in_parallel
from ..families import Families, root_name
from ..scope import Scope
from .upgrading import upgraded

_MOST_READ_SINGLY = 200
_MOST_READ_REMOTELY = 20


class Known:
    """The store is listed once, and the listing then kept up with the import's own writes."""

    def __init__(self, scope: Scope, list_by_source: bool) -> None:
        self._scope = scope
        self._list_by_source = list_by_source
        self._heads: dict[str, dict[Key, Head]] = {}
        self._by_id: defaultdict[tuple[str, str], set[Key]] = defaultdict(set)
        self._families: defaultdict[str, Families] = defaultdict(Families)
        self._identities = cache(self._read_identities)
        self._versions: dict[Key, tuple[int, int]] = {}

    @classmethod
    def kept_in(cls, memory: MutableMapping[Any, Any], scope: Scope, changed: Collection[Path] | None) -> "Known":
        """For a watcher, which is not to list a large store at every turn."""
        known: Known | None = memory.get(cls)
        if not scope.store.is_local:
            if known is None or changed is None or not known._catch_up_with(changed):
                known = memory[cls] = cls(scope, list_by_source=False)
            return known
        versions = scope.store.versions(scope.project)
        if known is None or not known._catch_up(versions):
            known = memory[cls] = cls(scope, list_by_source=False)
        known._versions = versions
        return known

    def _catch_up(self, versions: dict[Key, tuple[int, int]]) -> bool:
        """False if it is better to start afresh, as after an erasure."""
        changed = [key for key, version in versions.items() if self._versions.get(key) != version]
        if len(changed) > _MOST_READ_SINGLY or any(key not in versions for key in self._keys()):
            return False
        for client in clients.CLIENTS:
            self.heads(client.source)
        for view in filter(None, self._scope.store.read_many(changed)):
            if Listing().admits(view.head):
                self.note(view.head)
        vars(self).pop("_tombstones", None)
        self._identities.cache_clear()
        return True

    def _catch_up_with(self, paths: Collection[Path]) -> bool:
        """Only for the families of these transcripts. False if one is new, or a session of theirs was erased."""
        heads = (head for heads in self._heads.values() for head in heads.values())
        owners = {name: head for head in heads for name in head.info.sources if name.endswith(".jsonl")}
        if not all(str(path) in owners for path in paths):
            return False
        grown = (owners[str(path)] for path in paths)
        family = {other.key: other.epoch for head in grown for other in self.families_of(head.format, [head.key])}
        if len(family) > _MOST_READ_REMOTELY:
            return False
        now = [head for head in in_parallel(self._head_now, family) if head and Listing().admits(head)]
        for head in now:
            self.note(head)
        self._identities.cache_clear()
        return {head.key: head.epoch for head in now} == family

    def _head_now(self, key: Key) -> Head | None:
        # Not `read_many`, which downloads every record.
        with self._scope.store.read(key) as view:
            return view.head if view else None

    def _keys(self) -> Iterator[Key]:
        return chain(self._versions, *self._heads.values())

    @property
    def sources(self) -> list[str]:
        """Those that have been asked about."""
        return list(self._heads)

    def heads(self, source: str) -> dict[Key, Head]:
        if source not in self._heads:
            listed = (
                self._scope.store.heads(Listing(self._scope.project, source)) if self._list_by_source else self._all
            )
            self._heads[source] = {}
            for head in upgraded(self._scope, clients.of(source), [head for head in listed if head.format == source]):
                self.note(head)
        return self._heads[source]

    def note(self, head: Head) -> None:
        if head.format in self._heads:
            self._heads[head.format][head.key] = head
            self._by_id[head.format, head.key.session_id].add(head.key)
            self._families[head.format].add(head.key, head.info)

    def reserve(self, source: str, key: Key) -> None:
        """A session's other files must follow its first, even before that is written."""
        self._by_id[source, key.session_id].add(key)

    def find(self, source: str, session_id: str) -> list[Key]:
        """Those in a folder's project come first."""
        self.heads(source)
        return sorted(self._by_id[source, session_id], key=lambda key: (not is_folder_key(key.project), key))

    def families_of(self, source: str, keys: Iterable[Key]) -> list[Head]:
        """These sessions, and all their relatives."""
        heads, members = self.heads(source), set[Key]()
        for key in keys:
            if key in heads and key not in members:
                members |= self._families[source].of(key)[0]
        return [heads[key] for key in members if key in heads]

    def was_erased(self, name: str) -> bool:
        return bool(self._named(name))

    def was_any_erased(self) -> bool:
        return bool(self._tombstones)

    def last_active(self, key: Key, anywhere: bool) -> int:
        """When the latest erased session with this id was last written, or 0."""
        project_digest, _ = key.digests
        found = (stone for stone in self._named(key.session_id) if anywhere or stone.project_digest == project_digest)
        return max((stone.epoch for stone in found if stone.kind == Kind.DATED), default=0)

    def erased_relatives(self, key: Key, info: Info) -> ErasedRelatives | None:
        if not self.was_any_erased():
            return None
        heads, families = self.heads(info.source), self._families[info.source]
        families.add(key, info)
        members, names = families.of(key)
        absent = names - {member.session_id for member in members}
        times = [stone.epoch for name in names for stone in self._named(root_name(name))]
        if not times and not any(map(self.was_erased, absent)):
            return None
        is_alone = info.origin is not None and self.was_erased(info.origin) and not self._named(root_name(info.origin))
        return ErasedRelatives(max(times, default=0), _Held(self, heads, members), is_alone)

    def holds(self, head: Head, identity: str) -> bool:
        return identity in self._identities(head.key, head.version)

    def _read_identities(self, key: Key, _version: int) -> set[str]:
        with self._scope.store.read(key) as view:
            return clients.of(view.head.format).identities(view) if view else set()

    def _named(self, name: str) -> list[Tombstone]:
        """A tombstone's name depends on its project, so each project that has any is tried."""
        return [
            stone
            for project, by_name in self._tombstones.items()
            for stone in by_name.get(codec.digest(project, name), ())
        ]

    @cached_property
    def _all(self) -> list[Head]:
        return self._scope.store.heads(Listing(self._scope.project))

    @cached_property
    def _tombstones(self) -> dict[str, dict[str, list[Tombstone]]]:
        found: dict[str, dict[str, list[Tombstone]]] = {}
        for tombstone in self._scope.store.tombstones(self._scope.project):
            found.setdefault(tombstone.project_digest, {}).setdefault(tombstone.session_digest, []).append(tombstone)
        return found


class _Held(Container[str]):
    """A family's identities, read only if one is asked for."""

    def __init__(self, known: Known, heads: dict[Key, Head], members: set[Key]) -> None:
        self._known, self._heads, self._members = known, heads, members

    def __contains__(self, identity: object) -> bool:
        heads = (self._heads[key] for key in self._members if key in self._heads)
        return any(self._known.holds(head, str(identity)) for head in heads)
