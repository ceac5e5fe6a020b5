"""Following a session to another folder. When Claude enters a worktree, the SDK goes on under that folder's key."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from cachetools import LRUCache

from ..clients.claude.entries import SOURCE
from ..clients.claude.forks import is_linked
from ..clients.shared.lines import Line
from ..clients.shared.projects import is_folder_key, project_key
from ..errors import ErasedError
from ..log import MAIN, Head, Key, View
from ..operations.importing.known import Known
from ..operations.scope import Scope
from ..stores.base import Listing


class Moves:
    """Each method takes the key that the SDK gave. The session stays in the project where it began."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._homes: LRUCache[Key, Key] = LRUCache(10_000)
        self._lock = threading.Lock()

    def known(self, key: Key) -> Key:
        with self._lock:
            return self._homes.get(key, key)

    def may_have_moved(self, key: Key, stream: str, lines: list[Line]) -> bool:
        """Whether these lines carry on a session, and so must not start one before others are looked for."""
        parents = (line.entry["parentUuid"] for line in lines if is_linked(line.entry))
        return self._follows(key) and bool(stream != MAIN or next(parents, None) or _announce_a_move(lines))

    def continued(self, key: Key, lines: list[Line]) -> Key:
        """The session that these lines carry on, when there is none under this key."""
        is_moving = _announce_a_move(lines)
        home = self._find(key, is_moving)
        if home is None and is_moving and Known(self._scope, list_by_source=True).was_erased(key.session_id):
            raise ErasedError.of(key.session_id)
        return home or key

    @contextmanager
    def read(self, key: Key) -> Iterator[View | None]:
        with self._scope.store.read(self.known(key)) as view:
            if view or not self._follows(key):
                yield view
                return
        with self._scope.store.read(self._find(key, is_moving=False) or key) as view:
            yield view

    def _follows(self, key: Key) -> bool:
        return self._scope.project is None and is_folder_key(key.project)

    def _find(self, key: Key, is_moving: bool) -> Key | None:
        def has_moved_here(head: Head) -> bool:
            is_same = head.key.session_id == key.session_id and is_folder_key(head.key.project)
            return is_same and (is_moving or project_key(head.info.cwd or "") == key.project)

        heads = self._scope.store.heads(Listing(source=SOURCE, id_prefix=key.session_id))
        if home := next((head.key for head in heads if has_moved_here(head)), None):
            with self._lock:
                self._homes[key] = home
        return home


def _announce_a_move(lines: list[Line]) -> bool:
    return any(line.entry.get("type") == "relocated" for line in lines)
