"""A search, and the small questions that ranking asks of an index."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal, NamedTuple, Protocol

from ..log import Head, Record
from ..model import Message

Mode = Literal["keyword", "semantic", "hybrid"]


class Corpus(IntEnum):
    """A kind of text. A record has up to one *document* in each, and each is ranked apart from the others."""

    SPOKEN = 0
    TOOLS = 1
    VALUES = 2


class Embedding(Protocol):
    @property
    def name(self) -> str:
        """Vectors are only ever compared with others of the same name."""

    def embed(self, texts: Sequence[str]) -> Sequence[Sequence[float]]: ...


@dataclass(frozen=True)
class Search:
    text: str
    limit: int
    mode: Mode = "keyword"
    project: str | None = None
    session_id: str | None = None
    source: str | None = None
    role: str | None = None
    since: int | None = None
    until: int | None = None
    tools: bool = False
    neighbours: bool = True
    values: bool = False
    """Look in `Storage` values instead of messages."""
    embedding: Callable[[], Embedding] | None = None
    """Loads the model. Only a store that embeds for itself calls it, and never for a keyword search."""

    @property
    def corpora(self) -> list[Corpus]:
        return [Corpus.VALUES if self.values else Corpus.SPOKEN, *([Corpus.TOOLS] if self.tools else [])]


class Found(NamedTuple):
    head: Head
    record: Record
    message: Message
    score: float


class Documents(Protocol):
    """One corpus in the project that is searched, or in all. A document is known by a number that the index picks."""

    @property
    def name(self) -> Hashable:
        """Equal from one search to the next, for the same corpus and project."""

    def totals(self) -> tuple[int, int]:
        """How many documents there are, and how many words in them all."""

    def postings(self, term: str) -> list[int]:
        """Every document that holds the term, the latest first."""

    def latest(self, terms: list[str], limit: int) -> list[int]:
        """The latest documents that hold all the terms, and pass the search's filters."""

    def count(self, term: str, above: int) -> int | None:
        """How many documents hold the term, or None if that is not above this number."""

    def passing(self, docs: Iterable[int]) -> list[int]:
        """Those that pass the search's filters."""

    def tokens(self, docs: Iterable[int]) -> Iterable[tuple[int, int, str]]:
        """Each document with its length and its tokens."""

    def neighbours(self, docs: Iterable[int]) -> Iterable[tuple[int, list[int], list[int]]]:
        """Each document with the two after it in its stream, and the two before, the nearest first."""

    def vectors(self, model: str) -> Iterable[tuple[int, int, bytes]]:
        """Each embedded document that passes the filters, with its number of vectors and their bytes."""

    def record_of(self, doc: int) -> int:
        """A number that is the same for a record's document in every corpus, and higher for a later record."""
