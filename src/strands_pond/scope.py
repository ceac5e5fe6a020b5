"""What one handle may reach: a whole store, or one project of it."""

from dataclasses import dataclass

from .backends.base import Backend
from .errors import AmbiguousError, InvalidInputError, NotFoundError
from .journal import Journal
from .limits import check_id
from .log import Key

DEFAULT_PROJECT = "default"

_CANDIDATES_SHOWN = 10


@dataclass(frozen=True)
class Scope:
    journal: Journal
    project: str | None = None

    @property
    def backend(self) -> Backend:
        return self.journal.backend

    def narrowed(self, project: str) -> "Scope":
        check_id(project, "project")
        if self.project not in (None, project):
            raise InvalidInputError(f"This handle is confined to project {self.project!r}, not {project!r}.")
        return Scope(self.journal, project)

    def key(self, session_id: str) -> Key:
        """The session that an id means here. On a confined handle it need not exist."""
        check_id(session_id, "session id")
        if self.project is not None:
            return Key(self.project, session_id)
        return only(self.backend.find(session_id), session_id)


def only(keys: list[Key], asked: str) -> Key:
    if not keys:
        raise NotFoundError(f"There is no session {asked!r}.")
    if len(keys) > 1:
        shown = ", ".join(f"{key.session_id!r} in project {key.project!r}" for key in sorted(keys)[:_CANDIDATES_SHOWN])
        more = f" and {len(keys) - _CANDIDATES_SHOWN} more" if len(keys) > _CANDIDATES_SHOWN else ""
        raise AmbiguousError(f"{asked!r} could be {shown}{more}. Give the whole id and its project.")
    return keys[0]
