"""Embedding models for `mode="semantic"` and `"hybrid"`. Nothing here loads until one of them is asked for."""

import asyncio
import heapq
import os
import threading
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import platformdirs

from ..errors import InvalidInputError, UnavailableError, UnsupportedError
from ..log import codec
from ..system.files import make_private_folder
from ..system.threads import finish
from .index import Embedding

if TYPE_CHECKING:
    from strands.storage.embeddings.embedder import Embedder

EmbedderLike: TypeAlias = "str | Embedder | None"

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"

_CONCURRENT_CALLS = 8
# Two texts that no model gives the same vectors for as another does.
_PROBES = ("a quiet pond at dawn", "invoice 4471 is overdue")

_models: dict[str, Any] = {}
_models_lock = threading.Lock()


def embedding_for(embedder: EmbedderLike) -> Embedding:
    is_local = embedder is None or isinstance(embedder, str)
    if is_local and not find_spec("fastembed"):
        raise UnsupportedError.missing_extra("Semantic search", "semantic")
    if embedder is None or isinstance(embedder, str):
        return LocalEmbedding(embedder or DEFAULT_MODEL)
    if not hasattr(embedder, "embed"):
        raise InvalidInputError("An embedder is the name of a fastembed model, or a Strands Embedder.")
    return StrandsEmbedding(embedder)


class LocalEmbedding:
    """A model that fastembed runs in this process. It is downloaded on first use."""

    def __init__(self, model: str) -> None:
        self.name = model

    def embed(self, texts: Sequence[str]) -> Sequence[Sequence[float]]:
        # A batch is padded to its longest text, so texts of like length go together.
        order = sorted(range(len(texts)), key=lambda index: len(texts[index]))
        vectors = dict(zip(order, self._model().embed([texts[index] for index in order], batch_size=32), strict=True))
        return [vectors[index] for index in range(len(texts))]

    def _model(self) -> Any:
        with _models_lock:
            if self.name not in _models:
                _models[self.name] = self._load()
            return _models[self.name]

    def _load(self) -> Any:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        from fastembed import TextEmbedding
        from fastembed.common.model_description import ModelSource, PoolingType

        if self.name == DEFAULT_MODEL and all(m["model"] != self.name for m in TextEmbedding.list_supported_models()):
            TextEmbedding.add_custom_model(self.name, PoolingType.MEAN, True, ModelSource(hf=self.name), 384)
        folder = os.environ.get("FASTEMBED_CACHE_PATH") or platformdirs.user_cache_path("strands-pond") / "models"
        try:
            make_private_folder(Path(folder))
            return TextEmbedding(self.name, cache_dir=str(folder))
        except (ValueError, OSError) as error:
            raise UnavailableError(f"Cannot load the embedding model {self.name!r}: {error}") from error


class StrandsEmbedding:
    """A Strands `Embedder`. It names no model, so its name comes from the vectors that it gives."""

    def __init__(self, embedder: "Embedder") -> None:
        self._embedder = embedder
        self._name: str | None = None

    @property
    def name(self) -> str:
        if self._name is None:
            kind = type(self._embedder)
            vectors = self.embed(_PROBES)
            # Only the largest components, by sign and place, since a hosted model's last digits can vary.
            peaks = [
                sorted((i, v[i] > 0) for i in heapq.nlargest(4, range(len(v)), key=lambda i: abs(v[i])))
                for v in vectors
            ]
            model = getattr(self._embedder, "model_id", None) or getattr(self._embedder, "_model_id", "")
            self._name = (
                f"{kind.__module__}.{kind.__qualname__}:{model}:{len(vectors[0])}:{codec.digest(str(peaks))[:8]}"
            )
        return self._name

    def embed(self, texts: Sequence[str]) -> Sequence[Sequence[float]]:
        async def embed_all() -> list[list[float]]:
            slots = asyncio.Semaphore(_CONCURRENT_CALLS)

            async def embed_one(text: str) -> list[float]:
                async with slots:
                    return await self._embedder.embed(text)

            return await asyncio.gather(*map(embed_one, texts))

        return finish(embed_all())
