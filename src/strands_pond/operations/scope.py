"""What one handle may reach: a whole store, or one project of it."""

from dataclasses import dataclass

from ..errors import AmbiguousError, InvalidInputError, NotFoundError, worded
from ..log import Key
from ..log.limits import check_id
from ..stores.base import Store
from .writer import Writer


@dataclass(frozen=True)
class Scope:
    writer: Writer
    project: str | None = None

    @property
    def store(self) -> Store:
        store = self.writer.store
        store.expire_cache(self.project)
        return store

    def narrowed(self, project: str) -> "Scope":
        check_id(project, "project")
        if self.project not in (None, project):
            confined = worded("This handle is confined to project", "--project confines this command to")
            raise InvalidInputError(f"{confined} {self.project!r}, not {project!r}.")
        return Scope(self.writer, project)

    def key(self, session_id: str) -> Key:
        """The session that an id means here. On a confined handle it need not exist."""
        check_id(session_id, "session id")
        if self.project is not None:
            return Key(self.project, session_id)
        keys = self.store.find(session_id)
        if not keys:
            raise NotFoundError(f"There is no session {session_id!r}.")
        if len(keys) > 1:
            raise AmbiguousError.among(keys, session_id)
        return keys[0]
