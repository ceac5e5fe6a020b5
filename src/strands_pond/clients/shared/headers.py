"""The headers that a store has, for a client whose files begin with one and whose users may choose their own ids."""

from collections.abc import Callable

from ...log import MAIN, Key
from ..importer import Job
from .fields import Json, object_in
from .ids import UUID


class Headers:
    """`mark_of` gives what tells a header from that of another session with the same id."""

    def __init__(self, job: Job, source: str, mark_of: Callable[[Json], str]) -> None:
        self._job, self._source, self._mark_of = job, source, mark_of
        self._queued: set[str] = set()

    def note_queued(self, key: Key) -> None:
        self._queued.add(key.session_id)

    def stored(self, session_id: str, key: Key | None = None) -> Json:
        """The first entry of the session with this id, wherever it is unless `key` says. Empty if there is none."""
        if session_id in self._queued:
            self._job.flush()
        if (found := self._job.find(self._source, session_id)) is None:
            return {}
        with self._job.read(key or found) as view:
            return object_in(first) if view and (first := view.get(MAIN, 0)) else {}

    def own_id(self, session_id: str, header: Json) -> str:
        """An id such as `main` may be used again in another folder. That session's mark is then added to it."""
        if UUID.fullmatch(session_id) or not (mark := self._mark_of(header)):
            return session_id
        is_taken, longer = self._mark_of(self.stored(session_id)) not in ("", mark), f"{session_id}-{mark}"
        return longer if is_taken or self._job.find(self._source, longer) else session_id
