"""Embedding documents, and ranking them by meaning."""

import textwrap
from collections.abc import Sequence
from itertools import islice

import apsw
import numpy as np
from numpy.typing import NDArray

from ...codec import well_formed
from ...errors import InvalidInputError
from ...log import Reader
from ..base import Embedding
from .database import Database
from .filters import Filters
from .index_tables import RECORD_MASK, Scope
from .rows import Heads

# Small models read about 256 tokens, so a long message is embedded in pieces and scores as its best one.
_PIECE_CHARACTERS = 1000
_MOST_PIECES = 32
_EMBED_BATCH = 256
_SCAN_BATCH = 4096

Vectors = NDArray[np.float32]


def embed(embedding: Embedding, texts: Sequence[str]) -> Vectors:
    vectors = np.array(embedding.embed([well_formed(text) for text in texts]), dtype=np.float32)
    unit: Vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), np.float32(1e-12))
    return unit


def catch_up(database: Database, reader: Reader, embedding: Embedding, scope: Scope, with_tools: bool) -> None:
    """Embed the scope's documents that have no vector yet. No lock is held while the model runs."""
    low = scope.low
    while True:
        with database.reading() as connection:
            rows = connection.execute(
                "SELECT doc, tokens FROM index_docs AS d WHERE doc BETWEEN ? AND ? AND NOT EXISTS "
                f"(SELECT 1 FROM index_vectors WHERE doc = d.doc AND model = ?) ORDER BY doc LIMIT {_EMBED_BATCH}",
                (low, scope.high, embedding.name),
            )
            docs: list[tuple[int, str]] = list(rows)
            heads = Heads(connection)
            pieces = [_pieces(reader, heads, doc, with_tools) for doc, _ in docs]
        if not docs:
            return
        vectors = iter(embed(embedding, [piece for group in pieces for piece in group]))
        with database.writing() as connection:
            # The tokens must be unchanged, or this would store a vector of text that was redacted meanwhile.
            connection.executemany(
                "INSERT OR IGNORE INTO index_vectors SELECT doc, ?, ?, ? FROM index_docs WHERE doc = ? AND tokens = ?",
                [
                    (embedding.name, len(group), b"".join(v.tobytes() for v in islice(vectors, len(group))), *doc)
                    for doc, group in zip(docs, pieces, strict=True)
                ],
            )
        low = docs[-1][0] + 1


def similarities(
    connection: apsw.Connection, model: str, query: Vectors, scope: Scope, filters: Filters
) -> dict[int, float]:
    """Each document's cosine with the query."""
    rows = connection.execute(
        "SELECT doc, pieces, vectors FROM index_vectors "
        f"WHERE doc BETWEEN ? AND ? AND model = ? AND {filters.on('doc')}",
        (*scope, model, *filters.params),
    )
    scores: dict[int, float] = {}
    while batch := list(islice(rows, _SCAN_BATCH)):
        docs, counts, blobs = zip(*batch, strict=True)
        matrix = np.frombuffer(b"".join(blobs), dtype=np.float32)
        if matrix.size != sum(counts) * query.size:
            raise InvalidInputError(f"The stored vectors of {model!r} have another size. Give this model its own name.")
        starts = np.cumsum((0, *counts[:-1]))
        scores.update(
            zip(docs, np.maximum.reduceat(matrix.reshape(-1, query.size) @ query, starts).tolist(), strict=True)
        )
    return scores


def fuse(keyword: dict[int, float], semantic: dict[int, float]) -> dict[int, float]:
    """Add the two kinds of score, each scaled so that its best is 1 and an unrelated document is 0."""
    if not semantic:
        return keyword
    cosines = np.fromiter(semantic.values(), dtype=np.float32)
    floor = float(cosines.mean()) if cosines.size > 1 else 0.0
    spread = max(float(cosines.max()) - floor, 1e-6)
    fused = {doc: 0.8 * (cosine - floor) / spread for doc, cosine in semantic.items() if cosine > floor}
    best = max(keyword.values(), default=1.0)
    for doc, score in keyword.items():
        fused[doc] = fused.get(doc, 0.0) + score / best
    return fused


def _pieces(reader: Reader, heads: Heads, doc: int, with_tools: bool) -> list[str]:
    head, record = heads.with_record(doc & RECORD_MASK)
    message = reader(head.format, record)
    assert message is not None
    text = message.tool_text if with_tools else message.text
    return textwrap.wrap(text[: _PIECE_CHARACTERS * _MOST_PIECES], _PIECE_CHARACTERS) or [text[:_PIECE_CHARACTERS]]
