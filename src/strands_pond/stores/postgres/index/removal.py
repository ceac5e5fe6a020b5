"""Taking out of the index what the logs no longer have. The caller holds the project's lock."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress

from ....errors import DamagedError
from ....search.index import Corpus
from ....search.rows import given_title
from ....search.words import tokenize
from ...indexing.shelves import Shelf, Stage, doc_of
from ..connection import Connection, Row, as_array
from . import segments
from .sessions import Sessions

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


def remove_stale(connection: Connection, sessions: Sessions, logs: Iterable[int], stages: Iterable[Stage]) -> None:
    _remove(connection, sessions, connection.ask(_WITHOUT_RECORD, as_array(logs), as_array(map(int, stages))))


def remove_stale_titles(connection: Connection, sessions: Sessions, logs: Iterable[int]) -> set[int]:
    """It returns the logs whose titles the index still has."""
    stored = connection.ask(_TITLES, as_array(doc_of(-log, Corpus.SPOKEN) for log in logs))
    return {row[1] for row in stored} - _remove(connection, sessions, stored)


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


def _tokens_of_title(sessions: Sessions, log: int) -> bytes | None:
    with suppress(DamagedError):
        if opened := sessions.open(log):
            return tokenize(given_title(opened[0].head))[0]
    return None
