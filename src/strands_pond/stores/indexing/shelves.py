"""How an index numbers and groups what it holds."""

from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

from ...log import codec
from ...search.index import Corpus, Search

EVERY_PROJECT = 0


class Stage(IntEnum):
    """One thing that is derived from records. Each is made only when it is asked for, and only for that project."""

    SPOKEN = Corpus.SPOKEN
    TOOLS = Corpus.TOOLS
    VALUES = Corpus.VALUES
    ROWS = 3
    """For SQL."""
    INHERITED_SPOKEN = 4 + Corpus.SPOKEN
    INHERITED_TOOLS = 4 + Corpus.TOOLS

    @property
    def corpus(self) -> Corpus:
        return Corpus(self % 4)

    @property
    def is_inherited(self) -> bool:
        return self >= Stage.INHERITED_SPOKEN

    @property
    def inherited(self) -> "Stage":
        return Stage(self + 4)


class Shelf(NamedTuple):
    """The documents of one stage in one project, or in `EVERY_PROJECT`.

    What a session inherited is on a shelf of its own, whose number is the negative of its log.
    """

    stage: Stage
    number: int

    @property
    def condition(self) -> str:
        return f"stage = {self.stage:d}" + ("" if self.number == EVERY_PROJECT else f" AND shelf = {self.number:d}")


def project_number(project: str | None) -> int:
    return EVERY_PROJECT if project is None else int(codec.digest(project)[:15], 16) + 1


def doc_of(record: int, corpus: Corpus) -> int:
    """A session's title counts as a record whose id is the negative of its log."""
    return record << 2 | corpus


def record_of(doc: int) -> int:
    return doc >> 2


def shelves_for(corpus: Corpus, search: Search, logs: Iterable[int]) -> list[Shelf]:
    """A search within a session also covers what that inherited."""
    stage = Stage(corpus)
    inherited = [] if corpus is Corpus.VALUES else [Shelf(stage.inherited, -log) for log in logs]
    return [Shelf(stage, project_number(search.project)), *inherited]
