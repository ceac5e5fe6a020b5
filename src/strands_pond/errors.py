"""Every error that the package raises.

PondError
├── InvalidInputError     the caller's value cannot be used
│   └── AmbiguousError    an id names several sessions
├── NotFoundError
├── ConflictError         another writer got there first
│   ├── BusyError         another invocation is running
│   └── ContinuedError    an erasure would take later work with it
├── ErasedError
├── UnsupportedError      this backend or installation cannot do it
├── UnavailableError      the disk, bucket or server failed; trying again may work
└── DamagedError          stored data is not what was written
"""

import re
from collections.abc import Sequence
from contextvars import ContextVar

in_command = ContextVar("in_command", default=False)
"""Whether whoever reads an error typed a command, and so has flags where a program has arguments."""


def worded(for_python: str, for_command: str) -> str:
    """The part of a message that names an argument, in the terms of its reader."""
    return for_command if in_command.get() else for_python


def without_passwords(message: str) -> str:
    """For a message that quotes an argument, which may be a database's URL that was given in the wrong place."""
    return re.sub(r"(?<=password=)[^&\s'\")]+|(?<=://)([^:/@\s]*):\S*(?=@)", r"\1", message)


class PondError(Exception):
    """The root of the package's errors."""


class InvalidInputError(PondError, ValueError):
    """A value cannot be stored or used. Nothing was written."""


class AmbiguousError(InvalidInputError):
    """An id names more than one session."""

    @classmethod
    def among(cls, sessions: Sequence[tuple[str, str]], asked: str) -> "AmbiguousError":
        """Each session is given as its project and its id."""
        shown = [f"{session_id!r} in project {project!r}" for project, session_id in sorted(sessions)[:10]]
        more = f" and {len(sessions) - len(shown)} more" if len(sessions) > len(shown) else ""
        project = worded("project", "--project")
        return cls(f"{asked!r} could be {', '.join(shown)}{more}. Give the whole id and its {project}.")


class NotFoundError(PondError):
    """No such store, session or message."""

    @classmethod
    def of(cls, key: tuple[str, str]) -> "NotFoundError":
        project, session_id = key
        return cls(f"There is no session {session_id!r} in project {project!r}.")


class ConflictError(PondError):
    """Another writer changed the same data first."""

    @classmethod
    def rewound(cls, session_id: str) -> "ConflictError":
        return cls(f"Session {session_id!r} has been rewound. Reload it by creating the agent again, then retry.")


class BusyError(ConflictError):
    """Another invocation of the same agent or team is running."""

    @classmethod
    def of(cls, session_id: str, name: str) -> "BusyError":
        return cls(
            f"Another invocation is running {name!r} in session {session_id!r}. "
            "When it has ended, reload the session by creating the agent again, then retry."
        )


class ContinuedError(ConflictError):
    """A session made from the one being erased has a conversation of its own."""


class ErasedError(PondError):
    """The session was erased, and cannot be written again."""

    @classmethod
    def of(cls, session_id: str) -> "ErasedError":
        return cls(f"Session {session_id!r} was erased. Start a new session.")


class UnsupportedError(PondError):
    """This backend, or this installation, cannot do what was asked."""

    @classmethod
    def missing_extra(cls, feature: str, extra: str) -> "UnsupportedError":
        return _MissingExtraError(f"{feature} needs the {extra!r} extra: pip install 'strands-pond[{extra}]'")


class _MissingExtraError(UnsupportedError, ImportError):
    pass


class UnavailableError(PondError):
    """The disk, bucket or server failed. The call can be repeated once the cause is gone."""


class DamagedError(PondError):
    """Stored data is not what was written."""
