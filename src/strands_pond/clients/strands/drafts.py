"""Working out the records for one write to `Storage`."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping

from ...log import EDITED, MAIN, REMOVED, Change, Indexed, Record, View, codec, value_of
from ..shared.fields import Json, obj, objects, text
from ..shared.ledger import Ledger
from ..shared.rewriting import Rewriter
from . import agent, slots, snapshots
from .messages import extends, has_placeholder
from .snapshots import Piece, Reference, Route, references

_TRUNCATED = re.compile(r"\.\.\. \[truncated: \d+ chars removed]|^\[image: \w+, \d+ bytes]$")


def identity_of(message: Json) -> str:
    """What stays the same when a message is edited, where it has a tracking id."""
    if tracking_id := text(message, "tracking_id"):
        return f"{message.get('role')} {tracking_id}"
    return codec.digest(snapshots.as_written(message))


def is_cut_down(message: Json) -> bool:
    """Whether a context manager, or the sliding window, has shortened it to save room."""
    items = (item for block in objects(message, "content") for item in objects(obj(block, "toolResult"), "content"))
    return has_placeholder(message) or any(_TRUNCATED.search(text(item, "text")) for item in items)


class Positions(defaultdict[str, list[int]]):
    """Where each message is in an agent's stream, by identity."""

    def __init__(self) -> None:
        super().__init__(list)
        self._life, self._end = (0, 0), 0

    def of(self, view: View | None, stream: str, identities: Collection[str]) -> Mapping[str, list[int]]:
        """The positions of at least these."""
        if not isinstance(view, Indexed):
            self._catch_up(view, stream)
            return self
        found = Positions()
        found._add(view.entries_with(stream, identities))
        return found

    def _catch_up(self, view: View | None, stream: str) -> None:
        life = view.head.life if view else (0, 0)
        if life != self._life or (view and view.end(stream) < self._end):
            self.clear()
            self._life, self._end = life, 0
        self._add(view.entries(stream, self._end) if view else [])

    def _add(self, records: list[Record]) -> None:
        for record in records:
            if not record.is_rewound:
                self[identity_of(slots.message_in(record))].append(record.position)
            self._end = record.position + 1


class Draft:
    def __init__(self, view: View | None, key: str, to: Route) -> None:
        self._view = view
        self._key = key
        self._agent_id = to.agent_id or ""
        self._old = view.get(MAIN, slots.STORAGE + key) if view else None
        self._old_pieces = list(references(codec.decode(self._old.body))) if self._old and to.agent_id else []
        self._blobs = set(view.names(MAIN, slots.BLOB)) if view and to.agent_id else set()
        self._end = view.end(self._agent_id) if view else 0
        self._records: list[Record] = []
        self._purge = False
        self._elsewhere: set[str] | None = None

    def snapshot(self, runs: list[tuple[str, bytes]], positions: Positions) -> Json:
        """The stored form of a snapshot. Its new messages are added to the stream, and changed ones superseded."""
        unchanged = defaultdict(list)
        for old in self._old_pieces:
            unchanged[old.digest].append(old.position)
        taken = set[int | None]()
        pieces: list[Piece] = []
        unplaced = []
        for label, run in runs:
            if label == "text":
                pieces.append(run)
                continue
            piece = Reference(None, codec.digest(run))
            pieces.append(piece)
            if label == "field":
                self._keep(run)
            elif unchanged[piece.digest]:
                piece.position = unchanged[piece.digest].pop(0)
                taken.add(piece.position)
            elif slots.is_message(message := slots.with_bytes(codec.parse_input(run))):
                unplaced.append((piece, run, message))
            else:
                self._keep(run)

        # Where an identity repeats, as with a retried prompt, the snapshot has the latest of its entries.
        identities = [identity_of(message) for *_, message in unplaced]
        known = positions.of(self._view, self._agent_id, set(identities))
        free = {
            identity: [position for position in known.get(identity, ()) if position not in taken][-times:]
            for identity, times in Counter(identities).items()
        }
        for (piece, run, message), identity in zip(unplaced, identities, strict=True):
            piece.position = self._place(message, run, free[identity].pop(0) if free[identity] else None)
            taken.add(piece.position)
        return {"pieces": list(map(snapshots.as_stored, pieces)), "end": self._end}

    def put(self, stored: Json | bytes | None) -> None:
        """Set the key's value, or with None remove it, and drop the blobs that only its old value used."""
        body = REMOVED if stored is None else codec.encode(stored, f"The value for {self._key!r}")
        self._purge |= stored is None
        if not self._old or self._old.body != body:
            self._records.append(Record(MAIN, slots.STORAGE + self._key, body))
        dropped = {old.digest for old in self._old_pieces} - {new.digest for new in references(stored)}
        for digest in dropped:
            if slots.BLOB + digest in self._blobs and not self._is_used_elsewhere(digest):
                self._records.append(Record(MAIN, slots.BLOB + digest, REMOVED))

    def change(self) -> Change | None:
        info = None if self._view else agent.new_info()
        return Change(self._records, info, purge=self._purge) if self._records else None

    def _place(self, message: Json, run: bytes, position: int | None) -> int:
        stored = self._view.get(self._agent_id, position) if self._view and position is not None else None
        if stored is None:
            self._end += 1
            return self._enter(slots.entry(self._agent_id, self._end - 1, message), message, run)
        earlier = slots.message_in(stored)
        if snapshots.as_written(earlier) == run:
            return stored.position
        # An old snapshot that is restored, or a stale agent's, has the original again. It must not come back.
        if stored.is_edit and slots.BLOB + codec.digest(run) in self._blobs:
            return stored.position
        if stored.is_redaction and (is_cut_down(message) or self._was_redacted(message)):
            return stored.position
        grew = extends(message, earlier) and message["content"][: len(earlier["content"])] == earlier["content"]
        if grew or message["content"] == earlier["content"]:
            marks = stored.marks
        else:
            # A snapshot does not say why a message has changed. Unless it was only cut down, it may be a redaction.
            marks = stored.marks | EDITED if is_cut_down(message) else stored.redaction_marks
        return self._enter(self._superseding(stored, message, marks), message, run)

    def _was_redacted(self, message: Json) -> bool:
        """Whether it has text that a redaction took out."""
        return Rewriter(Ledger.of(self._view).editor()).visit(message["content"]) is not message["content"]

    def _superseding(self, stored: Record, message: Json, marks: int) -> Record:
        """The entry that replaces this one. Other snapshots that have it keep their bytes, unless it is a redaction."""
        earlier, record = slots.message_in(stored), slots.superseding(stored, message, marks)
        if not record.is_redaction and self._is_used_elsewhere(codec.digest(written := snapshots.as_written(earlier))):
            self._keep(written)
        self._purge |= record.is_replacement
        return record

    def _enter(self, record: Record, message: Json, run: bytes) -> int:
        self._records.append(record)
        if snapshots.as_written(message) != run:
            self._keep(run)
        return record.position

    def _keep(self, run: bytes) -> None:
        name = slots.BLOB + codec.digest(run)
        if name not in self._blobs:
            self._blobs.add(name)
            self._records.append(Record(MAIN, name, codec.encode(run, f"A part of {self._key!r}")))

    def _is_used_elsewhere(self, digest: str) -> bool:
        if self._elsewhere is None:
            view = self._view
            others = (
                [value_of(view, MAIN, slots.STORAGE + k) for k in snapshots.keys(view) if k != self._key]
                if view
                else []
            )
            self._elsewhere = {used.digest for stored in others for used in references(stored)}
        return digest in self._elsewhere
