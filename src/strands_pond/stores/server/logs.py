"""One session on the server: loading it, and preparing its next commit."""

from collections.abc import Sequence
from itertools import chain

from msgspec.structs import replace

from ... import clients
from ...clients.shared import ids
from ...log import MAIN, Head, Key, Record, all_records, annotations, backwards, codec
from ..frames import Digests, Frame, MemoryLog
from . import carriers, imported, naming, publishing
from .api import Api, Events, Row, literal
from .carriers import Carrier, Claim


class ServerLog(MemoryLog):
    def __init__(self, digests: Digests) -> None:
        super().__init__(digests)
        self.published_as = ""
        self.is_overlay = False
        """Whether its records are read from what pond imported."""
        self.is_id_taken = False
        """Whether another project's session has this id in pond."""
        self._stored: Head | None = None
        self._places: dict[str, tuple[str, int | str]] = {}
        self._placed_at: Head | None = None

    def take(self, carrier: Carrier) -> None:
        self.apply(carrier.frame)
        self.published_as, self.is_overlay, self._stored = carrier.published_as, carrier.is_overlay, carrier.frame.head

    def load_imported(self, api: Api, key: Key) -> None:
        for base in imported.heads(api, key.project, key.session_id):
            noted = [self.get(MAIN, name) for name in self.names(MAIN, annotations.PREFIX)]
            self.clear()
            for record in chain(imported.records(api, base), filter(None, noted)):
                self.put(record)
            self.current = overlaid(base, self._stored)
            self.published_as, self.is_overlay = key.session_id, True

    def prepare(self, frame: Frame) -> tuple[Carrier, list[Events]]:
        """The carrier for a commit, and the rows that it publishes."""
        head = frame.head
        assert head is not None
        can_share_id = (
            clients.of(head.format).has_global_ids and ids.PLAIN.fullmatch(head.key.session_id) and not self.is_id_taken
        )
        published_as = self.published_as or (head.key.session_id if can_share_id else naming.private_id(head.key))
        published = list(publishing.events(head, published_as, publishing.due(self, frame)))
        is_overlay = self.is_overlay and all(map(annotations.are_in, frame.records))
        if self.is_overlay and not is_overlay:
            # From its first record of ours on, the session is carried whole.
            frame = replace(frame, records=[*all_records(self), *frame.records])
        return Carrier(carriers.log_name(head.key), frame, published_as, is_overlay), published

    def published(self, message_id: str) -> Record | None:
        """The entry that a pond message stands for, unless it has been superseded."""
        if self._placed_at is not self.head:
            self._places = {
                naming.message_ids(self.head, self.published_as, r)[1]: (r.stream, r.slot) for r in backwards(self)
            }
            self._placed_at = self.head
        place = self._places.get(message_id)
        return self.get(*place) if place else None


def overlaid(base: Head, stored: Head | None) -> Head:
    """An imported session's head, with the title, metadata and children that were set on it here."""
    if stored is None:
        return base
    return replace(base, info=stored.info.but(first_prompt=base.info.first_prompt, summary=None))


def refresh(api: Api, logs: Sequence[tuple[Key, ServerLog]]) -> None:
    """Catch these logs up in one request, and more only where there is much to read, or pond imported them."""
    if not logs:
        return
    by_name = {carriers.log_name(key): log for key, log in logs}
    wanted = carriers.after({name: log.number for name, log in by_name.items()})
    # The same request finds out who else has a new session's id.
    unclaimed = [key.session_id for key, log in logs if not log.number and key.session_id]
    columns = "SELECT session_id, parent_session_id, project, options FROM sessions"
    query = f"{columns} WHERE {wanted}"
    if unclaimed:
        ids = ", ".join(map(literal, unclaimed))
        query += f" UNION ALL {columns} WHERE session_id IN ({ids}) AND source_agent NOT LIKE '%/%'"

    holders: dict[str, Row] = {}
    for row in api.rows(query):
        if (log := by_name.get(row.get("parent_session_id", ""))) is None:
            holders[row["session_id"]] = row
        elif (carrier := carriers.parse(api, row["session_id"], row["options"])).frame.last > log.number:
            log.take(carrier)
    for key, log in logs:
        owner, is_ours = key_of(holders[key.session_id]) if key.session_id in holders else (None, False)
        log.is_id_taken = owner not in (None, key)
        if log.is_overlay or (owner == key and not is_ours and not log.number):
            log.load_imported(api, key)
        log.is_loaded = True


def key_of(session_row: Row) -> tuple[Key, bool]:
    """Whose a row of `sessions` is, and whether this package published it."""
    name = session_row["session_id"]
    if packed := codec.parse_json(session_row["options"].encode()).get(naming.OURS):
        return Key(*codec.decode(carriers.unpack(packed, name))), True
    return imported.key_of(name, session_row["project"]), False


def commit(api: Api, prepared: Sequence[tuple[ServerLog, Carrier, list[Events]]]) -> list[bool]:
    """Send the commits with what they publish, then read back which of them the server kept."""
    if not prepared:
        return []
    claims = [Claim(carrier) for _, carrier, _ in prepared]
    # Each claim comes after all that it depends on, in case they need several requests.
    api.ingest(
        events
        for claim, (_, _, published) in zip(claims, prepared, strict=True)
        for events in (*claim.chunks, *published, claim.row)
    )
    kept = carriers.winners(api, claims)
    for claim, (log, carrier, _) in zip(claims, prepared, strict=True):
        if claim.nonce in kept and not carrier.is_overlay:
            log.take(carrier)
    return [claim.nonce in kept for claim in claims]
