"""What the longer operations of a `Pond` return."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ..model import Session

Progress = Callable[[int, int], None]
"""Told how much is done, and how much there is."""


@dataclass
class ImportReport:
    sessions: int = 0
    """Sessions that were created or grew."""
    records: int = 0
    unchanged: int = 0
    erased: int = 0
    """Sessions that were passed over because they had been erased."""
    problems: list[str] = field(default_factory=list)
    """What could not be read, each as `file:line: cause`. The rest was imported."""
    unknown: dict[str, int] = field(default_factory=dict)
    """Records and blocks that were kept but not understood, counted by kind."""

    def __add__(self, other: "ImportReport") -> "ImportReport":
        sums = {name: value + getattr(other, name) for name, value in vars(self).items() if name != "unknown"}
        return ImportReport(**sums, unknown=dict(Counter(self.unknown) + Counter(other.unknown)))


@dataclass
class Resumed:
    session_id: str
    project: str
    fidelity: Literal["native", "foreign"]
    cwd: str | None
    paths: list[Path] = field(default_factory=list)
    omitted: dict[str, int] = field(default_factory=dict)
    """What the target cannot take, counted by kind."""
    next: str = ""
    """What to run now: a shell command, or for Strands a line of Python."""


@dataclass
class EraseReport:
    sessions: list[Session] = field(default_factory=list)
    values: int = 0
    """`Storage` values that belong to no session."""
    files: list[Path] = field(default_factory=list)
    """Files that `resume` wrote for other clients. They are left alone."""


@dataclass(frozen=True)
class Place:
    project: str
    session_id: str
    """Empty for a `Storage` value that belongs to no session."""
    name: str
    """A message's id, a value's name such as `default:state`, or `title`, `cwd` or `metadata`."""


@dataclass
class RedactReport:
    sessions: list[Session] = field(default_factory=list)
    places: list[Place] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    """Files that those sessions were imported from, or that `resume` wrote. They still hold the text."""
    problems: list[str] = field(default_factory=list)
    """Where the text was left, and why."""


@dataclass
class CopyReport:
    sessions: int = 0
    records: int = 0
    unchanged: int = 0
    erased: int = 0
    """Sessions erased at the destination because the source had erased them."""
    refused: int = 0
    """Sessions not copied because the destination had erased them."""
