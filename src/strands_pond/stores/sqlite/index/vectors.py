"""Documents' vectors: made when a search first needs them, and then kept in memory by segment."""

import threading
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import apsw
from cachetools import LRUCache

from ....errors import DamagedError
from ....search.index import Corpus, Embedding
from ....search.rows import given_title, text_for
from ....system import forks
from ..database import Database
from ..rows import Sessions
from . import segments
from .segments import Segment
from .tables import AMONG, Shelf, as_json, record_of

if TYPE_CHECKING:
    from ....search.semantic import Vectors

_BATCH = 256
_CACHED_BYTES = 512_000_000


def text_of(sessions: Sessions, doc: int, corpus: Corpus) -> str:
    """A document's text, or none if its record is gone or damaged."""
    with suppress(DamagedError):
        if found := sessions.indexed(record_of(doc)):
            return given_title(found[0]) if doc < 0 else text_for(corpus, found[2])
    return ""


class VectorCache:
    def __init__(self) -> None:
        self._blocks: LRUCache[tuple[int, str], Vectors] = LRUCache(_CACHED_BYTES, lambda block: block.size)
        self._lock = threading.Lock()

    def of(self, index: apsw.Connection, segment: Segment, model: str) -> "Vectors":
        from ....search.semantic import Vectors

        with self._lock:
            block = self._blocks.get((segment.stamp, model))
        if block is None:
            query = f"SELECT doc, pieces, vectors FROM vectors WHERE doc {AMONG} AND model = ?"
            rows: list[Any] = index.execute(query, (as_json(segments.members(index, segment)), model)).fetchall()
            block = Vectors(rows)
            with self._lock:
                # A search that came between may have added documents that have no vectors yet.
                if len(rows) == segment.docs and block.size <= _CACHED_BYTES:
                    self._blocks[segment.stamp, model] = block
        return block

    def catch_up(self, file: Database, store: Database, shelf: Shelf, embedding: Embedding) -> None:
        """No lock is held while the model runs."""
        from ....search.semantic import embed_documents

        with forks.postponed(), file.reading() as index:
            with self._lock:
                found = segments.on_shelf(index, shelf)
                unknown = [segment for segment in found if (segment.stamp, embedding.name) not in self._blocks]
            waiting = [doc for segment in unknown for doc in _lacking(index, segment, embedding.name)]
        for start in range(0, len(waiting), _BATCH):
            with forks.postponed(), file.reading() as index, store.reading() as connection:
                query = f"SELECT doc, tokens FROM tokens WHERE doc {AMONG}"
                sessions, rows = Sessions(connection), index.execute(query, (as_json(waiting[start : start + _BATCH]),))
                docs = [
                    (doc, tokens, text) for doc, tokens in rows if (text := text_of(sessions, doc, shelf.stage.corpus))
                ]
            embedded = embed_documents(embedding, [text for _, _, text in docs]) if docs else []
            with forks.postponed(), file.writing() as index:
                # The tokens must be unchanged, or this would store a vector of text that was redacted meanwhile.
                index.executemany(
                    "INSERT OR IGNORE INTO vectors SELECT doc, ?, ?, ? FROM tokens WHERE doc = ? AND tokens = ?",
                    [(embedding.name, *vectors, *doc[:2]) for vectors, doc in zip(embedded, docs, strict=True)],
                )


def _lacking(index: apsw.Connection, segment: Segment, model: str) -> list[int]:
    query = "SELECT value FROM json_each(?) WHERE NOT EXISTS (SELECT 1 FROM vectors WHERE doc = value AND model = ?)"
    return [doc for (doc,) in index.execute(query, (as_json(segments.members(index, segment)), model))]
