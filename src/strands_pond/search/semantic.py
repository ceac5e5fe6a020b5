"""Embedding documents, and comparing them with a query. It needs the `semantic` extra."""

import textwrap
from collections.abc import Sequence
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from ..errors import InvalidInputError
from ..log.codec import well_formed
from .index import Documents, Embedding

# Small models read about 256 tokens, so a long message is embedded in pieces and scores as its best one.
_PIECE_CHARACTERS = 1000
_MOST_PIECES = 32
_SCAN_BATCH = 4096


def embed_documents(embedding: Embedding, texts: Sequence[str]) -> list[tuple[int, bytes]]:
    """For each text, how many vectors it has, and their bytes."""
    groups = [_pieces(text) for text in texts]
    vectors = iter(_embed(embedding, [piece for group in groups for piece in group]))
    return [(len(group), b"".join(vector.tobytes() for vector in islice(vectors, len(group)))) for group in groups]


class Meaning:
    """A query's vector."""

    def __init__(self, embedding: Embedding, text: str) -> None:
        self._model = embedding.name
        self._vector = _embed(embedding, [text])[0]

    def similarities(self, documents: Documents) -> dict[int, float]:
        """Each document's cosine with the query."""
        rows, size = iter(documents.vectors(self._model)), self._vector.size
        scores: dict[int, float] = {}
        while batch := list(islice(rows, _SCAN_BATCH)):
            docs, counts, blobs = zip(*batch, strict=True)
            matrix = np.frombuffer(b"".join(blobs), dtype=np.float32)
            if matrix.size != sum(counts) * size:
                raise InvalidInputError(
                    f"The stored vectors of {self._model!r} have another size. Give this model its own name."
                )
            best = np.maximum.reduceat(matrix.reshape(-1, size) @ self._vector, np.cumsum((0, *counts[:-1])))
            scores.update(zip(docs, best.tolist(), strict=True))
        return scores


def _embed(embedding: Embedding, texts: Sequence[str]) -> NDArray[np.float32]:
    vectors = np.array(embedding.embed([well_formed(text) for text in texts]), dtype=np.float32)
    unit: NDArray[np.float32] = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), np.float32(1e-12))
    return unit


def _pieces(text: str) -> list[str]:
    return textwrap.wrap(text[: _PIECE_CHARACTERS * _MOST_PIECES], _PIECE_CHARACTERS) or [text[:_PIECE_CHARACTERS]]
