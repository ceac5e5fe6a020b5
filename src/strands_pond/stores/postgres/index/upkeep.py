"""Keeping the index in step with the logs.

Ids from a sequence commit out of order, so no number says how far the whole store has been indexed. Each write marks
its own log as stale instead. Within one log, whose writers take turns, the ids do rise.

A project's index changes only under its lock, which appends never take. A purge takes it once the logs have lost the
text, so whatever an indexer had read before is taken out again.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import NamedTuple
from uuid import UUID

from ....errors import DamagedError
from ....log import INHERITED, ORPHANED
from ....log.limits import MIB
from ....search.index import Corpus
from ....search.rows import given_title
from ....search.words import tokenize
from ...indexing import docs
from ...indexing.docs import Doc
from ...indexing.shelves import Shelf, Stage, doc_of, project_number
from ..connection import WRITING, Connection, Row, as_array
from ..derived import UNREADABLE
from ..reading import in_project
from ..schema import EVERY_CORPUS
from . import segments
from .sessions import ENTRIES, VALUES, Sessions

logger = logging.getLogger(__name__)

_BATCH_LOGS = 2000
_BATCH_RECORDS = 15_000
_BATCH_BYTES = 8 * MIB

# The index is derived, so its commit need not wait for the disk. A host that freezes while it sends rows is not idle.
_INDEXING = "SET LOCAL synchronous_commit = off; SET LOCAL statement_timeout = '45s'"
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
_WITHOUT_RECORD = f"""
    SELECT doc, log, stage, shelf, length, CASE WHEN doc < 0 THEN tokens END FROM pond.docs
    WHERE log = ANY($1::bigint[]) AND stage = ANY($2::integer[]) AND NOT CASE WHEN stage = {Stage.VALUES:d}
        THEN EXISTS (SELECT FROM pond.named_values WHERE log = docs.log AND id = doc >> 2 OFFSET 0)
        ELSE EXISTS (SELECT FROM pond.entries WHERE log = docs.log AND id = doc >> 2 OFFSET 0) END
"""
_TITLES = "SELECT doc, log, stage, shelf, length, tokens FROM pond.docs WHERE doc = ANY($1::bigint[])"
_SHRINK = """
    UPDATE pond.progress SET size = size - words
    FROM unnest($1::bigint[], $2::integer[], $3::bigint[]) AS gone(log, stage, words)
    WHERE (progress.log, progress.stage) = (gone.log, gone.stage)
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


def stale_logs(stage: Stage, project: str | None, named: Iterable[int] = ()) -> str:
    """A query for the logs that the stage may lag, each after its project's key. What is inherited is by `named`."""
    if stage.is_inherited:
        done = f"SELECT ROW(version, rewrites) FROM pond.progress WHERE log = logs.id AND stage = {stage:d}"
        condition = f"id = ANY('{as_array(named)}') AND ROW(version, rewrites) IS DISTINCT FROM ({done})"
    else:
        marks = as_array(marks for marks in range(EVERY_CORPUS + 1) if marks >> stage & 1)
        condition = f"stale = ANY('{marks}') AND {in_project(project)}"
    return f"SELECT project_key, id FROM pond.logs WHERE {condition}"


def ordered_purges(project: str | None) -> str:
    return f"SELECT project_key, id FROM pond.purges WHERE {in_project(project)}"


def catch_up(connection: Connection, stage: Stage, stale: Iterable[tuple[UUID, int]]) -> None:
    """Index all that these logs had when this was called."""
    for project_key, logs in _by_project(stale).items():
        while logs:
            connection.script(WRITING, lock(connection, project_key), _INDEXING)
            done = _Batch(connection, stage).commit(logs[:_BATCH_LOGS])
            logs = [log for log in logs if log not in done]


def purge(connection: Connection, orders: Iterable[tuple[UUID, int]]) -> None:
    """Take out of the index what the logs of these orders no longer have."""
    for project_key, ids in _by_project(orders).items():
        with connection.writing(lock(connection, project_key)):
            rows = connection.ask("DELETE FROM pond.purges WHERE id = ANY($1::bigint[]) RETURNING log", as_array(ids))
            logs = as_array({log for (log,) in rows})
            _remove(connection, Sessions(connection), connection.ask(_WITHOUT_RECORD, logs, as_array(map(int, Stage))))
            connection.ask(
                "DELETE FROM pond.progress WHERE log = ANY($1::bigint[]) "
                "AND NOT EXISTS (SELECT FROM pond.logs WHERE id = log OFFSET 0)",
                logs,
            )


def lock(connection: Connection, project_key: str) -> str:
    return (
        f"SELECT pg_advisory_xact_lock(hashtextextended('strands-pond/{connection.address.schema}/{project_key}', 0))"
    )


class _Batch:
    """What fits in one transaction, of one stage of some sessions of one project."""

    def __init__(self, connection: Connection, stage: Stage) -> None:
        self._connection, self._stage, self._sessions = connection, stage, Sessions(connection)
        self._docs: defaultdict[int, list[Doc]] = defaultdict(list)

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
        self._store_docs(shelves)
        if rows := [
            (
                *(log, shelves[log].number, 0 if log in unfinished else version, rewrites),
                *(watermarks.get(log, watermark), sum(doc.length for doc in self._docs[log])),
            )
            for log, _, version, rewrites, _, _, watermark in begun
        ]:
            self._connection.ask(_NOTE_PROGRESS, int(self._stage), *map(as_array, zip(*rows, strict=True)))
        fresh = {each.log: each.token for each in found if each.log in shelves and each.log not in unfinished}
        mark = _MARK_FRESH.format(bit=1 << self._stage, logs=as_array(fresh), tokens=as_array(fresh.values()))
        # In one round trip, so that no writer can be left waiting for this host.
        self._connection.script(*([] if self._stage.is_inherited else [mark]), "COMMIT")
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
            if head and record and message and (doc := docs.of_message(row[1], corpus, head, record, message)):
                self._docs[row[0]].append(doc)
        is_full = len(rows) == _BATCH_RECORDS or sum(len(row[5]) for row in rows) >= _BATCH_BYTES
        return {row[0]: row[1] for row in rows}, {each.log for each in logs if is_full and each.log >= rows[-1][0]}

    def _remove_superseded(self, logs: list[_Progress]) -> None:
        # Values are superseded all the time, and only rewritten entries are counted.
        is_values = self._stage is Stage.VALUES
        if suspects := [
            each.log for each in logs if each.watermark and (is_values or each.rewrites != each.indexed_rewrites)
        ]:
            rows = self._connection.ask(_WITHOUT_RECORD, as_array(suspects), as_array([int(self._stage)]))
            _remove(self._connection, self._sessions, rows)

    def _renew_titles(self, logs: list[int]) -> None:
        stored = self._connection.ask(_TITLES, as_array(doc_of(-log, Corpus.SPOKEN) for log in logs))
        current = {row[1] for row in stored} - _remove(self._connection, self._sessions, stored)
        for log in logs:
            if log not in current and (opened := self._sessions.open(log)) and given_title(opened[0].head):
                with suppress(*UNREADABLE):
                    if (first := docs.first_said(*opened)) and (doc := docs.of_title(log, first[0], first[2])):
                        self._docs[log].append(doc)

    def _store_docs(self, shelves: dict[int, Shelf]) -> None:
        by_shelf = defaultdict[Shelf, list[tuple[int, Doc]]](list)
        for log, found in self._docs.items():
            by_shelf[shelves[log]] += [(log, doc) for doc in found]
        for shelf, on_shelf in by_shelf.items():
            segments.add(self._connection, shelf, on_shelf)


def _remove(connection: Connection, sessions: Sessions, rows: Collection[Row]) -> set[int]:
    """Remove these documents, but for titles that are still their sessions'. It returns the logs that lost any."""
    sessions.fetch_heads(log for doc, log, *_ in rows if doc < 0)
    going, words = defaultdict[Shelf, list[int]](list), Counter[tuple[int, int]]()
    for doc, log, stage, shelf, length, tokens in rows:
        if doc > 0 or tokens != _tokens_of_title(sessions, log):
            going[Shelf(Stage(stage), shelf)].append(doc)
            words[log, stage] += length
    for on_shelf, ids in going.items():
        segments.remove(connection, on_shelf, ids)
    if words:
        connection.ask(_SHRINK, *map(as_array, zip(*words, strict=True)), as_array(words.values()))
    return {log for log, _ in words}


def _tokens_of_title(sessions: Sessions, log: int) -> str | None:
    with suppress(DamagedError):
        if opened := sessions.open(log):
            return tokenize(given_title(opened[0].head))[0]
    return None


def _by_project(rows: Iterable[tuple[UUID, int]]) -> dict[str, list[int]]:
    groups = defaultdict[str, list[int]](list)
    for project_key, number in sorted(rows):
        groups[project_key.hex].append(number)
    return groups
