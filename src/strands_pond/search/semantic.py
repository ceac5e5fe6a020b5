"""Embedding documents, and comparing them with a query."""

import textwrap
from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from ..errors import InvalidInputError
from ..log.codec import well_formed
from .index import Documents, Embedding
from .scores import Scores

# Small models read about 256 tokens, so a long message is embedded in pieces and scores as its best one.
_PIECE_CHARACTERS = 1000
_MOST_PIECES = 32


def embed_documents(embedding: Embedding, texts: Sequence[str]) -> list[tuple[int, bytes]]:
    """For each text, how many vectors it has, and their bytes."""
    groups = [_pieces(text) for text in texts]
    vectors = iter(_embed(embedding, [piece for group in groups for piece in group]))
    return [(len(group), b"".join(vector.tobytes() for vector in islice(vectors, len(group)))) for group in groups]


class Vectors:
    """Some documents' vectors as one matrix, which an index may keep in memory."""

    def __init__(self, rows: Sequence[tuple[int, int, bytes]]) -> None:
        """Each row is a document, with what `embed_documents` gave for it."""
        self.docs = np.array([doc for doc, _, _ in rows], dtype=np.int64)
        self._bounds = np.cumsum([0, *(count for _, count, _ in rows)])
        self._values = np.frombuffer(b"".join(blob for _, _, blob in rows), dtype=np.float32)

    @property
    def size(self) -> int:
        return self._values.nbytes + 16 * len(self.docs) + 500

    def cosines(self, model: str, vector: NDArray[np.float32]) -> NDArray[np.float32]:
        if self._values.size != self._bounds[-1] * vector.size:
            raise InvalidInputError(f"The stored vectors of {model!r} have another size. Give this model its own name.")
        return np.maximum.reduceat(self._values.reshape(-1, vector.size) @ vector, self._bounds[:-1])


class Cosines(Scores):
    """Each document's cosine with a query."""

    def above_mean(self, docs: Iterable[int]) -> dict[int, float]:
        """Scaled so that the best is 1, and an unrelated document is 0."""
        if not self.values.size:
            return {}
        mean = float(self.values.mean()) if self.values.size > 1 else 0.0
        spread = max(float(self.values.max()) - mean, 1e-6)
        return {doc: (cosine - mean) / spread for doc, cosine in self.of(docs).items() if cosine > mean}


class Meaning:
    """A query's vector."""

    def __init__(self, embedding: Embedding, text: str) -> None:
        self._model = embedding.name
        self._vector = _embed(embedding, [text])[0]

    def cosines(self, documents: Documents) -> Cosines:
        docs, values = [np.empty(0, np.int64)], [np.empty(0, np.float32)]
        for block in documents.vectors(self._model):
            docs.append(block.docs)
            values.append(block.cosines(self._model, self._vector))
        every = np.concatenate(docs)
        order = every.argsort(kind="stable")
        return Cosines(every[order], np.nan_to_num(np.concatenate(values))[order])


def _embed(embedding: Embedding, texts: Sequence[str]) -> NDArray[np.float32]:
    vectors = np.array(embedding.embed([well_formed(text) for text in texts]), dtype=np.float32)
    unit: NDArray[np.float32] = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), np.float32(1e-12))
    return unit


def _pieces(text: str) -> list[str]:
    return textwrap.wrap(text[: _PIECE_CHARACTERS * _MOST_PIECES], _PIECE_CHARACTERS) or [text[:_PIECE_CHARACTERS]]
