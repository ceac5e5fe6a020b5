"""Following some parts of a message to their origin, and from there to every copy."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache, partial

from ...log import INHERITED, Head, Key
from ...stores.base import Listing
from .. import lineage, recalls
from ..origins import Entries, Links, PartId
from ..recalls import Recall
from ..scope import Scope

Targets = dict[str, set[int]]
"""The ordinals of the parts that have to go, by message id. With none, a message may repeat them somewhere."""


class Trace:
    def __init__(self, scope: Scope) -> None:
        self.targets: dict[Key, Targets] = {}
        """Every session that was reached, in that order."""
        self.foreign_origins: dict[Key, Key] = {}
        """Origins in projects that this handle may not change, by the session that inherited from them."""
        self._scope = scope
        self._waiting: dict[Key, None] = {}
        self._entries = lru_cache(4)(partial(Entries.read, scope.store))
        self._orphans = cache(self._list_orphans)

    def follow(self, key: Key, targets: Targets) -> None:
        self._add(key, targets)
        while self._waiting:
            key, _ = self._waiting.popitem()
            with self._scope.store.read(key) as view:
                head, quoting = (view.head, recalls.of(view)) if view else (None, [])
            if head is None:
                continue
            doomed = {message_id for message_id, ordinals in self.targets[key].items() if ordinals}
            self._add_recalls(recall for recall in quoting if not doomed.isdisjoint(recall.message_ids))
            for child, _ in list(lineage.children(self._scope.store, head)):
                self._down(key, child.key)
            if head.info.parent and (doomed or head.info.subagent):
                self._up(head, head.info.parent)

    def follow_recalls(self, found: Iterable[Recall]) -> None:
        self._add_recalls(found)
        if self._waiting:
            self.follow(next(iter(self._waiting)), {})

    def _add(self, key: Key, targets: Targets) -> None:
        if key not in self.targets:
            self.targets[key], self._waiting[key] = {}, None
        for message_id, ordinals in targets.items():
            known = self.targets[key].get(message_id)
            if known is None or not ordinals <= known:
                self.targets[key][message_id], self._waiting[key] = ordinals | (known or set()), None

    def _add_recalls(self, found: Iterable[Recall]) -> None:
        calls = defaultdict(set)
        for recall in found:
            calls[recall.reader].add(recall.call_id)
        for reader, call_ids in calls.items():
            # If the chat that recalled it is gone, its branches may still have the result.
            for key in [reader] if self._entries(reader) else self._orphans(reader):
                if entries := self._entries(key):
                    parts = (pair for message_id in entries.records for pair in entries.parts(message_id))
                    self._add(
                        key,
                        _grouped(at for at, part in parts if part.type == "tool_result" and part.call_id in call_ids),
                    )

    def _down(self, parent: Key, child: Key) -> None:
        source, copy = self._entries(parent), self._entries(child)
        if source is None or copy is None:
            return
        links, targets = Links(copy, source), self.targets[parent]
        found: Targets = {message_id: set() for message_id in links.untraced}
        for message_id, original_id in links.entries:
            if original_id in targets:
                found.setdefault(message_id, set()).update(targets[original_id])
        for part, original in links.parts:
            if original.message_id in targets:
                ordinals = found.setdefault(part.message_id, set())
                ordinals.update([part.ordinal] if original.ordinal in targets[original.message_id] else [])
        self._add(child, found)

    def _up(self, head: Head, parent: Key) -> None:
        copy = self._entries(head.key)
        targets = {name: ordinals for name, ordinals in self.targets[head.key].items() if ordinals}
        inherited = {name for name in targets if copy and name in copy.records and copy.records[name].marks & INHERITED}
        if copy is None or not (inherited or (head.info.subagent and targets)):
            return
        is_foreign = self._scope.project not in (None, parent.project)
        if is_foreign:
            self.foreign_origins[head.key] = parent
        source = None if is_foreign else self._entries(parent)
        # The parent's id may have been erased, and then used for another session.
        if source and head.key in source.head.info.children:
            inherited -= self._carry_up(copy, source, targets)
            siblings: Iterable[Key] = source.head.info.children
        else:
            siblings = self._orphans(parent)
        # What the parent lacks may be in a sibling, which inherited it from a session that is gone.
        for key in siblings if inherited else ():
            if key != head.key and self._scope.project in (None, key.project) and (sibling := self._entries(key)):
                self._carry_up(copy, sibling, {name: targets[name] for name in inherited}, only_inherited=True)

    def _carry_up(self, copy: Entries, source: Entries, targets: Targets, only_inherited: bool = False) -> set[str]:
        """Returns the ids of those that had an original there."""
        links = Links(copy, source)
        pairs = [(part, original) for part, original in links.parts if part.ordinal in targets.get(part.message_id, ())]
        for message_id, original_id in links.entries:
            pairs += [(PartId(message_id, n), PartId(original_id, n)) for n in targets.get(message_id, ())]
        pairs = [pair for pair in pairs if not only_inherited or source.records[pair[1].message_id].marks & INHERITED]
        found = _grouped(original for _, original in pairs)
        if copy.head.info.subagent and not only_inherited:
            found = {name: set[int]() for name in _tool_traffic(source)} | found
        if found:
            self._add(source.head.key, found)
        return {part.message_id for part, _ in pairs}

    def _list_orphans(self, parent: Key) -> list[Key]:
        return [
            head.key for head in self._scope.store.heads(Listing(self._scope.project)) if head.info.parent == parent
        ]


def _grouped(parts: Iterable[PartId]) -> Targets:
    targets = defaultdict(set)
    for message_id, ordinal in parts:
        targets[message_id].add(ordinal)
    return dict(targets)


def _tool_traffic(entries: Entries) -> Iterator[str]:
    """A subagent's prompt is the input of a call in its parent, and its answer is that call's result."""
    return (name for name in entries.records if (message := entries.message(name)) and message.tool_text)
