"""Keeping the index in step with the store: catching up, forgetting and repairing."""

import threading
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from typing import TypeVar

import apsw

from ....errors import DamagedError, PondError
from ....log.codec import to_text
from ....search.rows import given_title
from ....system import forks
from ...indexing.shelves import EVERY_PROJECT, Shelf, Stage, project_number
from .. import changes
from ..changes import Position
from ..database import Database
from ..failures import is_damage
from ..rows import Sessions
from . import removal
from .indexer import Batch, Progress, note_damage
from .tables import AMONG, IndexFile, as_json, clear_leftovers, path_beside

_Result = TypeVar("_Result")


class Upkeep:
    def __init__(self, store: Database) -> None:
        self._store = store
        self._path = path_beside(store.path)
        self._file: IndexFile | None = None
        self._lock = threading.Lock()
        # Only before the first write can an index be told from one of a store that was since put back from a copy.
        if self._path.exists():
            with suppress(PondError):
                self.file().release()

    def file(self) -> IndexFile:
        """It is made when it is first needed, and again if it is deleted."""
        with forks.postponed(), self._lock:
            if self._file is None or self._file.is_replaced():
                self.release()
                self._file = IndexFile(self._store)
            return self._file

    def size(self) -> int:
        return self.file().size() if self._path.exists() else 0

    def release(self) -> None:
        if self._file:
            self._file.release()

    def healing(self, work: Callable[[], _Result]) -> _Result:
        """Do the work. If it fails because the index is damaged, do it again with an empty one."""
        try:
            return work()
        except PondError as error:
            with forks.postponed():
                if not (is_damage(error) and self.file().damage()):
                    raise
                self.file().reset()
        return work()

    def catch_up(self, shelf: Shelf, project: str | None) -> None:
        """Index every record that exists now. Later ones are not waited for, or busy writers would starve a search."""
        with forks.postponed():
            file = self.file()
            with file.reading() as index, self._store.reading() as store:
                # An index that was put back from a copy has missed the erasures since.
                strays = (
                    [] if shelf in file.without_strays else _strays(index, store, f"size > 0 AND {shelf.condition}")
                )
                erased = [log for log in changes.erased_logs(store) if _stages_of(index, log)]
                target, newest = changes.position(store, project), changes.newest_record(store)
                waiting = deque(_behind(index, store, shelf, project, target))
        self._remove([*erased, *strays])
        file.without_strays.add(shelf)
        if strays:
            with forks.postponed():
                file.empty_wal(wait=0)
        sessions = None
        while waiting:
            with forks.postponed(), file.writing() as index, self._store.reading() as store:
                sessions = Sessions(store, sessions)
                batch = Batch(index, sessions, shelf.stage)
                while waiting and not batch.is_full:
                    if batch.advance(waiting[0], newest):
                        waiting.popleft()
                batch.finish()
                index.execute("UPDATE state SET serial = ?, version = ?", changes.position(store, None))
                if not waiting and not shelf.stage.is_inherited:
                    index.execute("REPLACE INTO positions VALUES (?, ?, ?, ?)", (*map(int, shelf), *target))
            if waiting:
                file.give_way()

    def lag(self, project: str | None) -> int:
        """How many records a search would first have to read."""
        shelf = Shelf(Stage.SPOKEN, project_number(project))
        with forks.postponed(), self.file().reading() as index, self._store.reading() as store:
            logs = _behind(index, store, shelf, project, changes.position(store, project))
            query = "SELECT count(*) FROM records WHERE log = ? AND id > ?"
            return sum(store.execute(query, (log, Progress.of(index, log, shelf.stage).watermark)).get for log in logs)

    def forget(self, logs: Collection[int]) -> IndexFile | None:
        """Remove all that these sessions no longer hold. It returns the file, if there is one, to be purged."""
        if not self._path.exists():
            clear_leftovers(self._store)
            return None
        try:
            self._remove(logs)
        except PondError as error:
            if not is_damage(error):
                raise
            self.file().reset()
        return self.file()

    def note_damaged(self, records: dict[int, DamagedError]) -> None:
        """For `status` to report."""
        with forks.postponed(), self.file().writing() as index, self._store.reading() as store:
            query = f"SELECT log, records.id, project FROM records JOIN logs ON logs.id = log WHERE records.id {AMONG}"
            for log, record, project in store.execute(query, (as_json(records),)):
                note_damage(index, log, record, project_number(to_text(project)), str(records[record]))

    def repair(self, project: str | None) -> list[str]:
        """Rebuild the index if it is damaged, and say so. Call it only if the project's records are sound."""
        if not self._path.exists():
            return []
        with forks.postponed():
            file = self.file()
            if (damage := file.damage()) is None:
                with file.reading() as index, self._store.reading() as store:
                    query = f"SELECT count(*) FROM damage WHERE ? IN (project, {EVERY_PROJECT})"
                    if index.execute(query, (project_number(project),)).get:
                        damage = "it lacked records that can now be read"
                    strays = _strays(index, store)
                self._remove(strays)
            if damage is None:
                return []
            file.reset()
        return [f"Rebuilt the damaged index ({damage})."]

    def _remove(self, logs: Iterable[int]) -> None:
        waiting = deque(logs)
        while waiting:
            file = self.file()
            # It takes the lock even for a session that is not indexed, since a search may be indexing it just now.
            with forks.postponed(), file.writing() as index, self._store.reading() as store:
                while waiting and _remove_some(index, store, waiting[0]):
                    waiting.popleft()
                    if file.has_written_enough():
                        break
            if waiting:
                file.give_way(checkpoint=True)


def _remove_some(index: apsw.Connection, store: apsw.Connection, log: int) -> bool:
    stages = _stages_of(index, log)
    if not all(removal.remove_stale(index, store, log, stage) for stage in stages):
        return False
    if Stage.SPOKEN in stages and (head := Sessions(store).head(log)):
        removal.remove_stale_title(index, log, given_title(head))
    return True


def _strays(index: apsw.Connection, store: apsw.Connection, condition: str = "true") -> list[int]:
    """The logs that the index has and the store has not."""
    logs = index.execute(f"SELECT json_group_array(log) FROM progress WHERE {condition}").get
    query = "SELECT DISTINCT value FROM json_each(?) WHERE value NOT IN (SELECT id FROM logs)"
    return [log for (log,) in store.execute(query, (logs,))]


def _stages_of(index: apsw.Connection, log: int) -> list[Stage]:
    return [Stage(stage) for (stage,) in index.execute("SELECT stage FROM progress WHERE log = ?", (log,))]


def _behind(
    index: apsw.Connection, store: apsw.Connection, shelf: Shelf, project: str | None, target: Position
) -> Iterator[int]:
    """The logs on a shelf that may have changed since it was last caught up."""
    if shelf.stage.is_inherited:
        version = store.execute("SELECT version FROM logs WHERE id = ?", (-shelf.number,)).get
        yield from [-shelf.number] * (version != Progress.of(index, -shelf.number, shelf.stage).version)
        return
    query = f"SELECT serial, version FROM positions WHERE stage = ? AND project IN (?, {EVERY_PROJECT})"
    reached = max(index.execute(query, tuple(map(int, shelf))), default=changes.NOWHERE)
    if reached < target:
        yield from changes.logs_since(store, project, reached)
