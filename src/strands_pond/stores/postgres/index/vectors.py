"""Documents' vectors: made by the first search that needs them, and kept on the server for every host."""

from typing import Any

from ....search.index import Embedding
from ...indexing.segments import Segment
from ...indexing.shelves import Shelf
from ...indexing.vectors import VectorCache
from ..connection import Connection, as_array
from ..database import Database
from ..derived import storable
from . import segments
from .sessions import Sessions

_BATCH = 256

_LACKING = """
    SELECT wanted FROM unnest($1::bigint[]) AS wanted
    WHERE NOT EXISTS (SELECT FROM pond.vectors WHERE doc = wanted AND model = $2 OFFSET 0)
"""
# The tokens must be unchanged, or this would store a vector of a title that was redacted meanwhile.
_STORE = """
    INSERT INTO pond.vectors
    SELECT doc, $1, pieces, vectors
    FROM unnest($2::bigint[], $3::bytea[], $4::integer[], $5::bytea[]) AS new(doc, tokens, pieces, vectors)
    JOIN pond.docs USING (doc, tokens) ORDER BY doc FOR KEY SHARE OF docs SKIP LOCKED ON CONFLICT DO NOTHING
"""


def load(connection: Connection, segment: Segment, model: str) -> list[Any]:
    query = "SELECT doc, pieces, vectors FROM pond.vectors WHERE doc = ANY($1::bigint[]) AND model = $2"
    return connection.ask(query, as_array(segments.members(connection, [segment])[segment.id]), storable(model))


def catch_up(database: Database, cache: VectorCache, shelf: Shelf, embedding: Embedding) -> None:
    """No connection is held while the model runs."""
    from ....search.semantic import embed_documents

    model = storable(embedding.name)
    with database.reading() as connection:
        unknown = cache.lacking((Segment(*row) for row in connection.ask(segments.on_shelves([shelf]))), embedding.name)
        groups = segments.members(connection, unknown).values()
        waiting = [doc for group in groups for (doc,) in connection.ask(_LACKING, as_array(group), model)]
    for start in range(0, len(waiting), _BATCH):
        with database.reading() as connection:
            rows = segments.tokens_of(connection, waiting[start : start + _BATCH])
            texts = Sessions(connection).texts((doc for doc, _ in rows), shelf.stage.corpus)
        if found := [(*row, text) for row, text in zip(rows, texts, strict=True) if text]:
            docs, tokens, texts = map(list, zip(*found, strict=True))
            pieces, vectors = zip(*embed_documents(embedding, texts), strict=True)
            database.ask(_STORE, model, as_array(docs), tokens, as_array(pieces), list(vectors))
