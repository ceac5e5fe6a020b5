"""A session store for AI agents: lossless, searchable, resumable in another agent, and erasable."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import (
    AmbiguousError,
    BusyError,
    ConflictError,
    ContinuedError,
    DamagedError,
    ErasedError,
    InvalidInputError,
    NotFoundError,
    PondError,
    UnavailableError,
    UnsupportedError,
)
from .model import Hit, Interrupt, Message, Part, Project, Session, Usage
from .operations.reports import CopyReport, EraseReport, ImportReport, RedactReport, Resumed
from .pond import Pond
from .stores.base import Status

if TYPE_CHECKING:
    from .strands.manager import PondSessionManager
    from .strands.memory import PondMemoryStore
    from .strands.repository import PondRepository
    from .strands.storage import PondStorage

__all__ = [
    "AmbiguousError",
    "BusyError",
    "ConflictError",
    "ContinuedError",
    "CopyReport",
    "DamagedError",
    "EraseReport",
    "ErasedError",
    "Hit",
    "ImportReport",
    "Interrupt",
    "InvalidInputError",
    "Message",
    "NotFoundError",
    "Part",
    "Pond",
    "PondError",
    "PondMemoryStore",
    "PondRepository",
    "PondSessionManager",
    "PondStorage",
    "Project",
    "RedactReport",
    "Resumed",
    "Session",
    "Status",
    "UnavailableError",
    "UnsupportedError",
    "Usage",
]

# Importing Strands takes longer than most commands run, so its adapters load on first use.
_ADAPTERS = {
    "PondMemoryStore": ".strands.memory",
    "PondRepository": ".strands.repository",
    "PondSessionManager": ".strands.manager",
    "PondStorage": ".strands.storage",
}


def __getattr__(name: str) -> Any:
    if name not in _ADAPTERS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_ADAPTERS[name], __name__), name)
