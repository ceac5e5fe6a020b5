"""What a session remembers of its redactions, so that no import or live agent brings the text back.

It holds none of the text: only a digest of each string that was changed, with the places that were cut.
"""

from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Struct

from ...log import MAIN, REDACTED, Record, View, codec
from .rewriting import Edit, Editor, Place, Rewriter, merged, without_fork_suffix

LEDGER = "redactions"
UNNAMED = "\0unnamed"
"""The identity of a redacted message that had no id. Its copy may have been given any."""


class Ledger(Struct):
    edits: dict[str, Edit] = {}
    originals: dict[str, list[str]] = {}
    """The fingerprints that each changed entry had before, by its message id. Its file still has one of them."""
    identities: set[str] = set()
    """Digests of the identities that they had, which their copies in a later fork have too, and of their own ids."""

    @staticmethod
    def stored(view: View | None) -> Record | None:
        return view.get(MAIN, LEDGER) if view and view.head.info.redacted else None

    @classmethod
    def of(cls, view: View | None) -> "Ledger":
        if (record := cls.stored(view)) is None:
            return cls()
        shared = _decoded(record.body)
        return cls(dict(shared.edits), dict(shared.originals), set(shared.identities))

    def record(self) -> Record:
        # Without a set in it, the fast encoder takes it.
        fields = {**msgspec.structs.asdict(self), "identities": sorted(self.identities)}
        return Record(MAIN, LEDGER, codec.encode(fields), REDACTED)

    def note_edits(self, rewriter: Rewriter) -> None:
        self.edits.update((_name(value), edit) for value, edit in rewriter.edits)
        self.identities.update(map(_name, rewriter.owners))

    def note_original(self, entry: Record) -> None:
        fingerprint = codec.fingerprint(codec.decode(entry.body)).hex()
        if fingerprint not in (earlier := self.originals.get(entry.message_id, [])):
            self.originals[entry.message_id] = [*earlier, fingerprint]

    def note_identity(self, identity: str) -> None:
        self.identities.add(_name(identity))

    def had_identity(self, identity: str) -> bool:
        return bool(self.identities) and _name(identity) in self.identities

    def fingerprints(self, entry: Record) -> list[bytes]:
        return list(map(bytes.fromhex, self.originals.get(entry.message_id, ())))

    def join(self, other: "Ledger") -> None:
        """Take on another's edits and identities. Its originals are those of its own session."""
        shared = self.edits.keys() & other.edits.keys()
        self.edits.update(other.edits | {name: _both(self.edits[name], other.edits[name]) for name in shared})
        self.identities |= other.identities

    def covers(self, other: "Ledger") -> bool:
        """Whether it has an edit for each string that the other has one for."""
        return other.edits.keys() <= self.edits.keys()

    def leaves_out(self, other: "Ledger") -> bool:
        """Whether the other has cut something from a string, and this one has cut something else from it."""
        pairs = ((self.edits[name], other.edits[name]) for name in self.edits.keys() & other.edits.keys())
        return any(ours.spans is not None and ours.spans != theirs.spans for ours, theirs in pairs)

    def editor(self, only_distinctive: bool = False, is_traced: bool = False) -> Editor:
        """It makes the same edits again. `is_traced` is for a record that is known to copy one that was edited."""

        def edit(value: Any, place: Place) -> Edit | None:
            found = self.edits.get(_name(value))
            if found is None and place.is_title and isinstance(value, str):
                found = self.edits.get(_name(without_fork_suffix(value)))
            if found is None or (place.is_setting and found.spans is None):
                return None
            is_users_own = place.is_free and not place.is_whole_value
            is_its_own = is_traced or place.is_title or any(map(self.had_identity, (place.owner, UNNAMED)))
            is_anothers = bool(place.owner) and not is_its_own
            is_copy = found.is_distinctive or not (only_distinctive or is_users_own or is_anothers)
            return found._replace(is_remembered=True) if is_copy else None

        return edit


@lru_cache(16)
def _decoded(body: bytes) -> Ledger:
    """Every later write to the session needs it, and a pattern may have left thousands of edits in it."""
    return msgspec.convert(codec.decode(body), Ledger)


def _both(earlier: Edit, later: Edit) -> Edit:
    """Two edits of one string as one, so that what either of them took out stays out."""
    if earlier.spans is None:
        return earlier if earlier.is_distinctive and later.spans is not None else later
    if later.spans is None or later.spans == earlier.spans:
        return later
    return later._replace(spans=merged([*earlier.spans, *later.spans]))


def _name(value: Any) -> str:
    return codec.digest(LEDGER, value if isinstance(value, str) else codec.encode(value))[:20]
