"""What names a session, and what is left of one that was erased."""

from typing import Final, NamedTuple

from . import codec

LOOSE: Final = ""
"""The id of each project's hidden session, which holds the `Storage` values that name no session."""


class Key(NamedTuple):
    project: str
    session_id: str

    @property
    def digests(self) -> tuple[str, str]:
        """The project's and the session's names where ids must not be readable, or would not be safe."""
        project = codec.digest(self.project)
        return project, codec.digest(project, self.session_id)


class Tombstone(NamedTuple):
    """All that an erased session leaves. It holds no readable id."""

    project_digest: str
    session_digest: str
    epoch: int
    final: bool
    """Whether the id may never be used again."""

    def had_id(self, session_id: str) -> bool:
        return self.session_digest == codec.digest(self.project_digest, session_id)
