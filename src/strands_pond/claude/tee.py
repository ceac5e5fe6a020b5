"""Any `SessionStore`, copied into a pond."""

import logging
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from copy import deepcopy
from functools import cached_property

from cachetools import LRUCache
from claude_agent_sdk import SessionKey, SessionStore, SessionStoreEntry

from ..adapter import UNSET
from ..errors import ErasedError, UnavailableError
from ..log.limits import check_id
from ..pond import PondLike
from ..system.threads import wait_for
from .transcripts import Transcripts

logger = logging.getLogger(__name__)

_Name = tuple[str, str, str | None]

_PASSED_THROUGH = ("list_sessions", "list_session_summaries", "list_subkeys")
_MOST_WAITING = 1000
_CATCH_UP_AT_ONCE = 8


class TeeSessionStore:
    """Passes every call to `primary`, the store of record, and copies its entries into a pond.

    It has just the optional methods that `primary` has. A pond that is down or slow never fails the agent, or holds
    it up for longer than `patience`. What the pond missed is read from `primary` at a later call, or by `flush`.

    Args:
        primary: The store of record.
        pond: A `Pond`, or its URL or path.
        project: As for `PondSessionStore`. It does not affect `primary`.
        patience: Seconds that an append waits for the copy, before leaving it to finish in the background.
    """

    def __init__(
        self, primary: SessionStore, pond: PondLike = None, *, project: str = UNSET, patience: float = 0.25
    ) -> None:
        self._primary = primary
        self._where = (pond, project if project is UNSET else check_id(project, "project"))
        self._patience = patience
        # One thread, so that copies reach the pond in the order of their calls.
        self._copier = ThreadPoolExecutor(1, thread_name_prefix="strands-pond-tee")
        self._lock = threading.RLock()
        self._in_step: LRUCache[_Name, object] = LRUCache(10_000)
        """A token for each unbroken run of batches. A batch is copied only while the run that it began in lasts."""
        self._behind: dict[_Name, SessionKey] = {}
        """Each key is a new object whenever its transcript changes, which tells a catch-up that it is out of date."""
        self._deleting: list[SessionKey] = []
        self._waiting = 0
        for name in _PASSED_THROUGH:
            if _offers(primary, name):
                setattr(self, name, getattr(primary, name))
        if _offers(primary, "delete"):
            self.delete = self._delete

    async def append(self, key: SessionKey, entries: list[SessionStoreEntry]) -> None:
        name = _name(key)
        with self._lock:
            run = self._in_step.get(name)
        try:
            await self._primary.append(key, entries)
        except BaseException:
            # The primary may have stored them even so.
            self._fall_behind(key)
            raise
        with self._lock:
            was_idle, has_room = not self._waiting, self._waiting < _MOST_WAITING
            if run and self._in_step.get(name) is run and has_room:
                copies, is_new = [self._submit(key, entries, run)], False
            else:
                # A transcript seen for the first time may have a past that the pond lacks.
                copies, is_new = [], name not in self._behind
                self._fall_behind(key)
        # While the pond is slow, transcripts that fell behind are not loaded again, and no one waits for it.
        if was_idle or (is_new and has_room):
            copies += await self._catch_up(first=name)
        if was_idle and copies:
            await wait_for(copies[-1], self._patience)

    async def load(self, key: SessionKey) -> list[SessionStoreEntry] | None:
        with self._lock:
            # A session that is resumed may have been carried on elsewhere meanwhile.
            self._in_step.pop(_name(key), None)
        return await self._primary.load(key)

    async def flush(self) -> None:
        """Wait until the pond has every entry that this store was given. Raises if the pond cannot be reached."""
        await wait_for(self._copier.submit(lambda: None))
        await self._catch_up()
        await wait_for(self._copier.submit(lambda: None))
        if self._behind:
            raise UnavailableError(f"The pond lacks entries of {len(self._behind)} transcripts. The log has the cause.")

    async def _delete(self, key: SessionKey) -> None:
        with self._lock:
            self._deleting.append(key)
        try:
            # The pond goes first: if it fails, the primary still lists the session, and the delete can be tried again.
            deletion = self._copier.submit(lambda: self._transcripts.delete(key))
            await wait_for(deletion)
            deletion.result()
            await self._primary.delete(key)
        finally:
            with self._lock:
                self._deleting.remove(key)
                # A catch-up that is under way may have loaded what is now deleted.
                for other in list(self._behind.values()):
                    if other["session_id"] == key["session_id"]:
                        self._fall_behind(other)

    @cached_property
    def _transcripts(self) -> Transcripts:
        """Opened on the copier's thread, so that a pond that cannot be opened does not fail the agent either."""
        return Transcripts(*self._where, keeps_answers=False)

    async def _catch_up(self, first: _Name | None = None) -> list["Future[None]"]:
        """Start copying whole transcripts that are behind: all, or `first` and a few of the longest waiting."""
        with self._lock:
            behind = sorted(self._behind.items(), key=lambda item: item[0] != first)
        copies = []
        for name, key in behind[: _CATCH_UP_AT_ONCE if first else None]:
            try:
                entries = await self._primary.load(key)
            except Exception as error:
                logger.warning("session_id=<%s> | cannot read the primary to catch up: %s", key["session_id"], error)
                continue
            with self._lock:
                is_deleted = any(other["session_id"] == key["session_id"] for other in self._deleting)
                if self._behind.get(name) is key and not is_deleted:
                    del self._behind[name]
                    self._in_step[name] = object()
                    copies.append(self._submit(key, entries or [], None))
        return copies

    def _submit(self, key: SessionKey, entries: list[SessionStoreEntry], run: object) -> "Future[None]":
        """Queue a batch of this run, or with None a whole transcript. The caller holds the lock."""
        copy = self._copier.submit(self._copy, SessionKey(**key), deepcopy(entries), run)
        self._waiting += 1
        return copy

    def _copy(self, key: SessionKey, entries: list[SessionStoreEntry], run: object) -> None:
        try:
            with self._lock:
                current = self._in_step.get(_name(key))
                if run and not current:
                    self._behind.setdefault(_name(key), key)
            # After a batch that failed, a later one would be out of order. The catch-up brings both.
            if run is None or run is current:
                self._transcripts.append(key, entries, whole=run is None)
        except ErasedError:
            logger.info("session_id=<%s> | erased from the pond, so not copied", key["session_id"])
        except Exception as error:
            logger.warning("session_id=<%s> | the copy to the pond is behind: %s", key["session_id"], error)
            self._fall_behind(key)
        finally:
            with self._lock:
                self._waiting -= 1

    def _fall_behind(self, key: SessionKey) -> None:
        with self._lock:
            self._in_step.pop(_name(key), None)
            self._behind[_name(key)] = SessionKey(**key)


def _name(key: SessionKey) -> _Name:
    return key["project_key"], key["session_id"], key.get("subpath")


def _offers(store: SessionStore, method: str) -> bool:
    """A method that is inherited from the protocol stands for an absent one."""
    return getattr(store, method, None) is not None and getattr(type(store), method, None) is not getattr(
        SessionStore, method
    )
