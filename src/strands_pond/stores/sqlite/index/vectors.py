"""Documents' vectors, which are made when a search first needs them."""

from contextlib import suppress
from typing import Any

import apsw

from ....errors import DamagedError
from ....search.index import Corpus, Embedding
from ....system import forks
from ...indexing import docs
from ...indexing.segments import Segment
from ...indexing.shelves import Shelf, record_of
from ...indexing.vectors import VectorCache
from ..database import Database
from ..rows import Sessions
from . import segments
from .tables import AMONG, as_json

_BATCH = 256


def text_of(sessions: Sessions, doc: int, corpus: Corpus) -> str:
    """A document's text, or none if its record is gone or damaged."""
    with suppress(DamagedError):
        return docs.text_of(doc, corpus, sessions.indexed(record_of(doc)))
    return ""


def stored(index: apsw.Connection, segment: Segment, model: str) -> list[Any]:
    query = f"SELECT doc, pieces, vectors FROM vectors WHERE doc {AMONG} AND model = ?"
    return index.execute(query, (as_json(segments.members(index, segment)), model)).fetchall()


def catch_up(file: Database, store: Database, cache: VectorCache, shelf: Shelf, embedding: Embedding) -> None:
    """No lock is held while the model runs."""
    from ....search.semantic import embed_documents

    with forks.postponed(), file.reading() as index:
        unknown = cache.lacking(segments.on_shelf(index, shelf), embedding.name)
        waiting = [doc for segment in unknown for doc in _lacking(index, segment, embedding.name)]
    for start in range(0, len(waiting), _BATCH):
        with forks.postponed(), file.reading() as index, store.reading() as connection:
            query = f"SELECT doc, tokens FROM tokens WHERE doc {AMONG}"
            sessions, rows = Sessions(connection), index.execute(query, (as_json(waiting[start : start + _BATCH]),))
            batch = [
                (doc, tokens, text) for doc, tokens in rows if (text := text_of(sessions, doc, shelf.stage.corpus))
            ]
        embedded = embed_documents(embedding, [text for _, _, text in batch]) if batch else []
        with forks.postponed(), file.writing() as index:
            # The tokens must be unchanged, or this would store a vector of text that was redacted meanwhile.
            index.executemany(
                "INSERT OR IGNORE INTO vectors SELECT doc, ?, ?, ? FROM tokens WHERE doc = ? AND tokens = ?",
                [(embedding.name, *vectors, *doc[:2]) for vectors, doc in zip(embedded, batch, strict=True)],
            )


def _lacking(index: apsw.Connection, segment: Segment, model: str) -> list[int]:
    query = "SELECT value FROM json_each(?) WHERE NOT EXISTS (SELECT 1 FROM vectors WHERE doc = value AND model = ?)"
    return [doc for (doc,) in index.execute(query, (as_json(segments.members(index, segment)), model))]
