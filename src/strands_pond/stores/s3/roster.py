"""Remembering the heads of quiet projects, so that a handle on all of them need not list each at every call."""

import threading

from cachetools import LRUCache

from ...log import codec
from ..frames import Digests
from .bucket import Bucket
from .heads import Announcement, Marker, by_session, heads_of, lease_left

_HEADS = 50_000

_Sessions = dict[Digests, list[Announcement]]


class Roster:
    def __init__(self, bucket: Bucket) -> None:
        self._bucket = bucket
        self._listed: LRUCache[tuple[str, str], _Sessions] = LRUCache(_HEADS, lambda found: min(len(found) + 1, _HEADS))
        self._visits: LRUCache[tuple[str, str], int] = LRUCache(_HEADS)
        """Both are by a project and its marker's tag."""
        self._lock = threading.Lock()

    def heads(self, session_id: str | None, marked: tuple[str, Marker]) -> list[list[Announcement]]:
        """Those of each session in the project, or only of the one with this id."""
        project, marker = marked
        # During a lease, heads change and the marker does not.
        state, is_quiet = (project, marker.tag), not lease_left(marker.age)
        session = "" if session_id is None else codec.digest(project, session_id)
        with self._lock:
            sessions = self._listed.get(state)
            self._visits[state] = visits = self._visits.get(state, 0) + is_quiet
        # A command that looks up one id should not pay for a listing, but a process that goes on to another will gain.
        if sessions is None and session and is_quiet and visits == 2:
            listed, is_all = self._bucket.first_objects(heads_of(project))
            sessions = self._keep(state, by_session(listed)) if is_all else None
        if sessions is None:
            sessions = by_session(self._bucket.objects(heads_of(project, session)))
            if is_quiet and not session:
                self._keep(state, sessions)
        if session:
            return [sessions[project, session]] if (project, session) in sessions else []
        return list(sessions.values())

    def _keep(self, state: tuple[str, str], sessions: _Sessions) -> _Sessions:
        with self._lock:
            self._listed[state] = sessions
        return sessions
