"""A search, and the small questions that ranking asks of an index."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol, TypeAlias

from ..log import Head, Record
from ..model import Message

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from .semantic import Vectors

Mode = Literal["keyword", "semantic", "hybrid"]
Column: TypeAlias = "Sequence[int] | NDArray[np.int64]"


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
    """Whether the turns and the session around a match count too. If not, a score is plain BM25."""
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
    by_title: bool = False
    """Whether it is the session's title that matched. The message is then the session's first."""


class Asks(IntEnum):
    """Where a text has a question mark."""

    NOWHERE = 0
    WITHIN = 1
    AT_END = 2


class Totals(NamedTuple):
    docs: int
    words: int
    sessions: int


class Postings(NamedTuple):
    """The documents that hold a term, in any order, as columns."""

    docs: Column
    counts: Column
    lengths: Column
    sessions: Column


class Turn(NamedTuple):
    """What ranking needs to know of a document, besides its words."""

    doc: int
    session: int
    length: int
    at: int
    asks: int


class Documents(Protocol):
    """One corpus in the project that is searched, or in all.

    The index picks a number for each document and session, higher for a later one. A *term* is one token, or several
    that must follow one another. Only `turns` and `said_on` have to apply the search's other filters.
    """

    def totals(self) -> Totals: ...

    def frequencies(self, tokens: Sequence[str]) -> Iterable[int]:
        """How many documents hold each token."""

    def postings(self, terms: Sequence[str]) -> Iterable[Postings]:
        """Those of each term."""

    def holding(self, tokens: Sequence[str]) -> Iterable[int]:
        """The documents that hold all the tokens, the latest first. Few may be taken."""

    def tokens_among(self, numbers: range) -> Iterable[str]:
        """The tokens in use whose numbers are in this range."""

    def turns(self, docs: Sequence[int], any_role: bool = False) -> Iterable[Turn]:
        """Those of the documents that pass the filters, or all but that of the role, in the same order."""

    def said_on(self, days: Iterable[int], limit: int) -> Iterable[Turn]:
        """The latest documents of these days that pass the filters."""

    def tokens(self, docs: Iterable[int]) -> Iterable[tuple[int, bytes]]:
        """Each document with its tokens, packed."""

    def texts(self, docs: Sequence[int]) -> Iterable[str]:
        """Each document's text, from its record. It is empty if that cannot be read."""

    def neighbours(self, docs: Iterable[int]) -> Iterable[tuple[int, list[int], list[int]]]:
        """Each document with the two after it in its stream, and the two before, the nearest first."""

    def session_lengths(self, sessions: Iterable[int]) -> Iterable[tuple[int, int]]:
        """Each session with the number of words in its documents."""

    def vectors(self, model: str) -> Iterable["Vectors"]:
        """The vectors of all the documents, in blocks of any size."""

    def record_of(self, doc: int) -> int:
        """A number that is the same for a record's document in every corpus, and higher for a later record."""
