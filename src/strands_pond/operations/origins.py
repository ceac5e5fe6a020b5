"""Which part of which message each inherited part is a copy of."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from .. import clients
from ..clients.conversion.note import is_note
from ..clients.conversion.turns import input_of
from ..clients.shared.rewriting import DISTINCTIVE
from ..log import INHERITED, MAIN, Head, Key, Record, View, all_entries, codec, value_of
from ..model import Message, Part
from ..stores.base import Store
from .redacting.descriptions import ORIGINS


class PartId(NamedTuple):
    message_id: str
    ordinal: int


def origins_record(source: Head, turns: Sequence[Message], format_name: str, records: Sequence[Record]) -> Record:
    """A client may split or join turns as it writes them, so they are found again by reading its records back."""
    waiting = defaultdict(list)
    for part in reversed([part for turn in turns for part in turn.parts]):
        waiting[_content(part)].append(part)
    origins, reshaped = defaultdict(set), []
    for record in (record for record in records if isinstance(record.slot, int)):
        message = clients.read(format_name, record)
        for part in message.parts if message else ():
            if same := waiting[_content(part)]:
                origins[record.message_id].add(same.pop().origin)
            else:
                reshaped.append((record.message_id, part))
    # Its reader may also take one text for several, as Claude's does with a reminder in it.
    left = [part for parts in waiting.values() for part in parts]
    for message_id, part in reshaped:
        origins[message_id].update(old.origin for old in left if old.type == part.type and part.text in old.text)
    messages = {message_id: sorted(found - {""}) for message_id, found in origins.items()}
    return Record(MAIN, ORIGINS, codec.encode({"epoch": source.epoch, "messages": messages}))


def identities_by_entry(view: View) -> defaultdict[str, set[str]]:
    found = defaultdict(set)
    for record, identity in clients.of(view.head.format).identified(view):
        found[record.message_id].add(identity)
    return found


class Entries:
    """One session's entries, read out of the store so that two sessions can be compared."""

    def __init__(self, view: View) -> None:
        self.head = view.head
        self.records = {record.message_id: record for record in all_entries(view)}
        self.identities = identities_by_entry(view)
        self.origins = value_of(view, MAIN, ORIGINS, {})

    @classmethod
    def read(cls, store: Store, key: Key) -> "Entries | None":
        with store.read(key) as view:
            return cls(view) if view and clients.is_known(view.head.format) else None

    def message(self, message_id: str) -> Message | None:
        record = self.records.get(message_id)
        return clients.read(self.head.format, record) if record else None

    def parts(self, message_id: str) -> Iterator[tuple[PartId, Part]]:
        message = self.message(message_id)
        return ((PartId(message_id, ordinal), part) for ordinal, part in enumerate(message.parts if message else ()))


class Links:
    """The ties between what one session inherited, and a relative that it may have come from."""

    def __init__(self, copy: Entries, source: Entries) -> None:
        self.entries: list[tuple[str, str]] = []
        """Entries that were copied whole, each with its original."""
        self.parts: list[tuple[PartId, PartId]] = []
        self.untraced: set[str] = set()
        """Entries with a part that has no original there, such as one made from a summary."""
        self._copy, self._source = copy, source
        originals = defaultdict(list)
        for message_id, identities in source.identities.items() if copy.head.format == source.head.format else ():
            for identity in identities:
                originals[identity].append(message_id)
        noted = copy.origins.get("messages", {}) if copy.origins.get("epoch") == source.head.epoch else {}
        unnoted = []
        for message_id in (name for name, record in copy.records.items() if record.marks & INHERITED):
            if same := {original for identity in copy.identities[message_id] for original in originals[identity]}:
                self._link(message_id, same)
            elif noted.get(message_id):
                self._match([message_id], noted[message_id], is_noted=True)
            else:
                unnoted.append(message_id)
        # The released version noted no origins, and a session's own source may be gone. Content is then all there is.
        if unnoted:
            linked = {original for _, original in self.entries}
            self._match(unnoted, [name for name in source.records if name not in linked], is_noted=False)

    def messages(self) -> list[tuple[str, str]]:
        """The id of each message that was copied, whole or in part, with that of its original."""
        return self.entries + [(part.message_id, original.message_id) for part, original in self.parts]

    def _link(self, message_id: str, originals: set[str]) -> None:
        """A client may leave parts out of a copy, or join others to it. The rest then have other ordinals."""
        for original in originals:
            if self._copy.records[message_id].body != self._source.records[original].body:
                ours, theirs = self._copy.message(message_id), self._source.message(original)
                if ours and theirs and len(ours.parts) != len(theirs.parts):
                    self._match([message_id], [original], is_noted=True)
                    continue
            self.entries.append((message_id, original))

    def _match(self, copies: list[str], sources: list[str], is_noted: bool) -> None:
        ours, theirs = _by_content(self._copy, copies), _by_content(self._source, sources)
        for content, found in ours.items():
            # Between a session and its branch, identities have settled nearly all. An equal "ok" is then another one.
            is_telling = is_noted or not self.entries or len(str(content[1])) >= DISTINCTIVE
            originals = theirs.get(content, []) if is_telling else []
            if len(originals) == len(found):
                self.parts += zip(found, originals, strict=True)
                continue
            if not originals and is_noted:
                # It was shortened, or made fit for its model. Its original is one that nothing else accounts for.
                originals = [
                    part
                    for other, group in theirs.items()
                    if other[0] == content[0] and other not in ours
                    for part in group
                ]
            self.parts += [(part, original) for part in found for original in originals]
            if not originals:
                self.untraced.update(part.message_id for part in found)


def _by_content(entries: Entries, message_ids: list[str]) -> dict[tuple[str, Hashable], list[PartId]]:
    found = defaultdict(list)
    for message_id in message_ids:
        for part_id, part in entries.parts(message_id):
            if not is_note(part):
                found[_content(part)].append(part_id)
    return found


def _content(part: Part) -> tuple[str, Hashable]:
    if part.type == "tool_call":
        return part.type, codec.fingerprint(input_of(part))
    return part.type, part.data or codec.well_formed(part.text)
