"""Taking out of the index what the store no longer has. Each call does a bounded share, in the caller's transaction."""

from typing import Any

import apsw

from ....search.index import Corpus
from ....search.words import tokenize
from ...indexing.shelves import Stage, doc_of, record_of
from . import segments
from .tables import AMONG, RECORD_MASK, as_json

_MOST_ROWS = 5000
_MOST_DOCS = 1000
_MOST_WORDS = 300_000


def remove_stale(index: apsw.Connection, store: apsw.Connection, log: int, stage: Stage) -> bool:
    """Remove what one stage has of a session's records that are gone. Whether that is done."""
    has_log = store.execute("SELECT 1 FROM logs WHERE id = ?", (log,)).get
    live = {record for (record,) in store.execute("SELECT id FROM records WHERE log = ?", (log,))} if has_log else set()
    # All of a session that is gone is stale, so there is no need to look past what fits.
    limit = -1 if has_log else _MOST_ROWS + 1
    if stage is Stage.ROWS:
        rows = index.execute("SELECT record FROM index_messages WHERE log = ? LIMIT ?", (log, limit))
        stale = [row for (row,) in rows if row & RECORD_MASK not in live]
        removed = _remove_rows(index, log, stale[:_MOST_ROWS])
    else:
        docs = index.execute("SELECT doc FROM docs WHERE log = ? AND +stage = ? LIMIT ?", (log, int(stage), limit))
        stale = [doc for (doc,) in docs if record_of(doc) not in live and (doc > 0 or not has_log)]
        removed = _remove_docs(index, log, stage, sorted(stale)[:_MOST_DOCS])
    if removed < len(stale):
        return False
    noted = index.execute("SELECT record FROM damage WHERE log = ?", (log,))
    healed = [record for (record,) in noted if not has_log or (record and record not in live)]
    index.execute(f"DELETE FROM damage WHERE log = ? AND record {AMONG}", (log, as_json(healed)))
    if not has_log:
        index.execute("DELETE FROM progress WHERE log = ? AND stage = ?", (log, int(stage)))
    return True


def remove_stale_title(index: apsw.Connection, log: int, title: str) -> bool:
    """Remove the session's title unless it is this one. Whether the index now has none."""
    doc = doc_of(-log, Corpus.SPOKEN)
    tokens = index.execute("SELECT tokens FROM tokens WHERE doc = ?", (doc,)).get
    if tokens == tokenize(title)[0]:
        return False
    if tokens is not None:
        _remove_docs(index, log, Stage.SPOKEN, [doc])
    return True


def _remove_rows(index: apsw.Connection, log: int, rows: list[int]) -> int:
    for table in ("index_messages", "index_parts"):
        index.execute(f"DELETE FROM {table} WHERE record {AMONG}", (as_json(rows),))
    _shrink(index, log, Stage.ROWS, len(rows))
    return len(rows)


def _remove_docs(index: apsw.Connection, log: int, stage: Stage, docs: list[int]) -> int:
    """How many of them fitted."""
    rows: list[Any] = index.execute(
        f"SELECT doc, length, segment FROM docs WHERE doc {AMONG}", (as_json(docs),)
    ).fetchall()
    packed = next((segment for _, _, segment in rows if segment is not None), None)
    if packed is not None:
        inside = [(doc, length) for doc, length, segment in rows if segment == packed]
        segments.take_out(index, packed, [doc for doc, _ in inside], sum(length for _, length in inside))
    going, words = [], 0
    for doc, length, segment in rows:
        if segment in (None, packed) and words < _MOST_WORDS:
            going.append(doc)
            words += length
    for table in ("docs", "tokens", "vectors"):
        index.execute(f"DELETE FROM {table} WHERE doc {AMONG}", (as_json(going),))
    _shrink(index, log, stage, words)
    return len(going)


def _shrink(index: apsw.Connection, log: int, stage: Stage, size: int) -> None:
    index.execute("UPDATE progress SET size = size - ? WHERE log = ? AND stage = ?", (size, log, int(stage)))
