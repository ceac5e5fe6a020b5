"""Bringing one stage of some sessions up to date with their records. The caller holds the project's lock."""

import logging
from collections import Counter, defaultdict
from contextlib import suppress
from typing import NamedTuple

from ....errors import DamagedError
from ....log import INHERITED, ORPHANED
from ....log.limits import MIB
from ....search.index import Corpus
from ....search.rows import given_title
from ...indexing import docs
from ...indexing.docs import Doc, Draft
from ...indexing.shelves import Shelf, Stage, project_number
from ..connection import Connection, as_array
from ..derived import UNREADABLE
from . import removal, segments
from .sessions import ENTRIES, VALUES, Sessions

logger = logging.getLogger(__name__)

_BATCH_RECORDS = 15_000
_BATCH_BYTES = 8 * MIB

_PROGRESS = """
    SELECT id, token, logs.version, logs.rewrites, done.version, done.rewrites, coalesce(watermark, 0)
    FROM pond.logs LEFT JOIN pond.progress AS done ON log = id AND stage = $2 WHERE id = ANY($1::bigint[]) ORDER BY id
"""
_WAITING = f"""
    SELECT * FROM (
        SELECT record.*, sum(octet_length(body)) OVER (ROWS UNBOUNDED PRECEDING) - octet_length(body) AS bytes_before
        FROM unnest($1::bigint[], $2::bigint[]) AS wanted(log, watermark),
            LATERAL ({{records}} WHERE log = wanted.log AND id > watermark AND {{kind}} ORDER BY id) AS record
        LIMIT {_BATCH_RECORDS}
    ) AS waiting WHERE bytes_before < {_BATCH_BYTES}
"""
# The views' columns tell which entries have nothing for a corpus, and need not be fetched.
_KINDS = {
    Corpus.SPOKEN: "(role IS NULL OR search_text IS NOT NULL)",
    Corpus.TOOLS: "(role IS NULL OR parts IS NOT NULL)",
    Corpus.VALUES: "true",
}
_NOTE_PROGRESS = """
    INSERT INTO pond.progress AS done
    SELECT log, $1, shelf, version, rewrites, watermark, size
    FROM unnest($2::bigint[], $3::bigint[], $4::bigint[], $5::bigint[], $6::bigint[], $7::bigint[])
        AS new(log, shelf, version, rewrites, watermark, size)
    ON CONFLICT (log, stage) DO UPDATE SET
        version = excluded.version, rewrites = excluded.rewrites, watermark = excluded.watermark,
        size = done.size + excluded.size
"""
# A log that is being written is passed over, since it is about to be stale again.
_MARK_FRESH = """
    UPDATE pond.logs SET stale = stale & ~{bit} WHERE id = ANY(ARRAY(
        SELECT id FROM pond.logs WHERE id = ANY('{logs}') AND token = ANY('{tokens}') FOR NO KEY UPDATE SKIP LOCKED))
"""


class _Progress(NamedTuple):
    log: int
    token: int
    version: int
    rewrites: int
    indexed_version: int | None
    indexed_rewrites: int | None
    watermark: int
    """Its records up to this id have been indexed."""

    @property
    def is_behind(self) -> bool:
        return (self.version, self.rewrites) != (self.indexed_version, self.indexed_rewrites)


class Batch:
    """What fits in one transaction, of one stage of some sessions of one project."""

    def __init__(self, connection: Connection, stage: Stage) -> None:
        self._connection, self._stage, self._sessions = connection, stage, Sessions(connection)
        self._drafts: list[tuple[int, Draft]] = []
        """Each after its log."""

    def commit(self, logs: list[int]) -> set[int]:
        """It returns the logs that it is done with."""
        found = [_Progress(*row) for row in self._connection.ask(_PROGRESS, as_array(logs), int(self._stage))]
        self._sessions.fetch_heads(each.log for each in found)
        shelves = {each.log: shelf for each in found if (shelf := self._shelf_of(each.log))}
        behind = [each for each in found if each.log in shelves and each.is_behind]
        watermarks, unfinished = self._read_records(behind)
        begun = [each for each in behind if each.log in watermarks or each.log not in unfinished]
        self._remove_superseded(begun)
        if self._stage is Stage.SPOKEN:
            self._renew_titles([each.log for each in begun if each.log not in unfinished])
        words = self._store_docs(shelves)
        rows = []
        for log, _, version, rewrites, _, _, watermark in begun:
            reached = (0 if log in unfinished else version, rewrites, watermarks.get(log, watermark))
            rows.append((log, shelves[log].number, *reached, words[log]))
        if rows:
            self._connection.ask(_NOTE_PROGRESS, int(self._stage), *map(as_array, zip(*rows, strict=True)))
        fresh = {each.log: each.token for each in found if each.log in shelves and each.log not in unfinished}
        mark = _MARK_FRESH.format(bit=1 << self._stage, logs=as_array(fresh), tokens=as_array(fresh.values()))
        # In one round trip, so that no writer can be left waiting for this host.
        self._connection.script(
            *self._sessions.noting_damage(), *([] if self._stage.is_inherited else [mark]), "COMMIT"
        )
        return set(logs) - unfinished

    def _shelf_of(self, log: int) -> Shelf | None:
        """None for a session that is gone or damaged. It must hold up no other."""
        try:
            opened = self._sessions.open(log)
        except DamagedError as error:
            logger.warning("%s", error)
            return None
        project = opened and project_number(opened[0].head.key.project)
        return Shelf(self._stage, -log if self._stage.is_inherited else project) if project else None

    def _read_records(self, logs: list[_Progress]) -> tuple[dict[int, int], set[int]]:
        """The new watermarks, and the logs that may have more."""
        corpus = self._stage.corpus
        is_elsewhere = f"marks & {INHERITED | ORPHANED} {'=' if self._stage.is_inherited else '<>'} {INHERITED}"
        query = _WAITING.format(
            records=VALUES if corpus is Corpus.VALUES else ENTRIES, kind=f"{is_elsewhere} AND {_KINDS[corpus]}"
        )
        rows = self._connection.ask(
            query, as_array(each.log for each in logs), as_array(each.watermark for each in logs)
        )
        for *row, _ in rows:
            try:
                head, record, message = self._sessions.record(row) or (None, None, None)
            except UNREADABLE as error:
                logger.warning("A record is left out of searches: %s", error)
                continue
            if head and record and message:
                self._drafts.append((row[0], docs.draft_of_message(row[1], corpus, head, record, message)))
        is_full = len(rows) == _BATCH_RECORDS or sum(len(row[5]) for row in rows) >= _BATCH_BYTES
        return {row[0]: row[1] for row in rows}, {each.log for each in logs if is_full and each.log >= rows[-1][0]}

    def _remove_superseded(self, logs: list[_Progress]) -> None:
        # Values are superseded all the time, and only rewritten entries are counted.
        is_values = self._stage is Stage.VALUES
        if suspects := [
            each.log for each in logs if each.watermark and (is_values or each.rewrites != each.indexed_rewrites)
        ]:
            removal.remove_stale(self._connection, self._sessions, suspects, [self._stage])

    def _renew_titles(self, logs: list[int]) -> None:
        current = removal.remove_stale_titles(self._connection, self._sessions, logs)
        for log in logs:
            if log not in current and (opened := self._sessions.open(log)) and given_title(opened[0].head):
                with suppress(*UNREADABLE):
                    if first := docs.first_said(*opened):
                        self._drafts.append((log, docs.draft_of_title(log, first[0], first[2])))

    def _store_docs(self, shelves: dict[int, Shelf]) -> Counter[int]:
        """It returns how many words each log has gained."""
        by_shelf, words = defaultdict[Shelf, list[tuple[int, Doc]]](list), Counter[int]()
        for (log, _), doc in zip(self._drafts, docs.finished([draft for _, draft in self._drafts]), strict=True):
            if doc:
                by_shelf[shelves[log]].append((log, doc))
                words[log] += doc.length
        for shelf, on_shelf in by_shelf.items():
            segments.add(self._connection, shelf, on_shelf)
        return words
