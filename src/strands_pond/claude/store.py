"""The Claude Agent SDK's `SessionStore`."""

from claude_agent_sdk import (
    SessionKey,
    SessionListSubkeysKey,
    SessionStoreEntry,
    SessionStoreListEntry,
    SessionSummaryEntry,
)

from ..adapter import UNSET
from ..pond import PondLike
from ..system.threads import in_thread
from .transcripts import Transcripts


class PondSessionStore:
    """Keeps the Claude Agent SDK's transcripts in a pond.

    Args:
        pond: A `Pond`, or its URL or path.
        project: Stands in for the SDK's project key, which comes from the working folder and cannot keep tenants
            apart. By default the project of a confined `pond`, else the SDK's key.
    """

    def __init__(self, pond: PondLike = None, *, project: str = UNSET) -> None:
        self._transcripts = Transcripts(pond, project)
        self.pond = self._transcripts.pond

    async def append(self, key: SessionKey, entries: list[SessionStoreEntry]) -> None:
        await in_thread(self._transcripts.append, key, entries)

    async def load(self, key: SessionKey) -> list[SessionStoreEntry] | None:
        return await in_thread(self._transcripts.load, key)

    async def list_sessions(self, project_key: str) -> list[SessionStoreListEntry]:
        return await in_thread(self._transcripts.sessions, project_key)

    async def list_session_summaries(self, project_key: str) -> list[SessionSummaryEntry]:
        return await in_thread(self._transcripts.summaries, project_key)

    async def list_subkeys(self, key: SessionListSubkeysKey) -> list[str]:
        return await in_thread(self._transcripts.subkeys, key)

    async def delete(self, key: SessionKey) -> None:
        """Erase a session with its subagents, or one subagent. Sessions that continued it elsewhere stay."""
        await in_thread(self._transcripts.delete, key)

    def close(self) -> None:
        self._transcripts.close()
