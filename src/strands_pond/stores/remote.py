"""What S3 and a pond server share: with no transactions, a write claims the next commit number or tries again."""

import random
import threading
import time
import weakref
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Generic, TypeVar

from cachetools import LRUCache

from ..errors import PondError, UnavailableError
from ..log import Head, Key, Plan, View
from ..log.limits import MIB
from ..system import forks
from ..system.threads import in_parallel
from .base import Store
from .frames import Digests, Frame, Log

READ_TOGETHER = 32

_MEMORY_BYTES = 256 * MIB
_BYTES_PER_LOG = 8192
_CONTENTION_SECONDS = 120

_Log = TypeVar("_Log", bound=Log)


class RemoteStore(Store, forks.Watcher, Generic[_Log]):
    _refusal_refreshes = False
    """Whether a commit whose number is taken leaves the log up to date."""

    def __init__(self) -> None:
        self._reset()
        forks.watch(self)

    @abstractmethod
    def _new_log(self, digests: Digests) -> _Log: ...

    @abstractmethod
    def _refresh(self, log: _Log, key: Key | None) -> None:
        """Apply the commits that the log has not had."""

    @abstractmethod
    def _commit(self, log: _Log, frame: Frame) -> bool:
        """Store the frame and apply it, unless its number is taken."""

    @contextmanager
    def read(self, key: Key) -> Iterator[View | None]:
        with self._locked(key.digests) as log:
            self._refresh(log, key)
            yield log.view()

    @contextmanager
    def read_again(self, key: Key) -> Iterator[View | None]:
        with self._locked(key.digests) as log:
            if not log.is_loaded:
                self._refresh(log, key)
            yield log.view()

    def write(self, key: Key, plan: Plan) -> Head | None:
        def next_frame(log: _Log) -> Frame | None:
            change = plan(log.view())
            return log.next_frame(key, change) if change else None

        with self._locked(key.digests) as log:
            frame = self._advance(log, key, next_frame)
            return frame.head if frame else log.current

    def read_many(self, keys: Sequence[Key]) -> Iterator[View | None]:
        for start in range(0, len(keys), READ_TOGETHER):
            logs = [(key, self._new_log(key.digests)) for key in keys[start : start + READ_TOGETHER]]
            self._refresh_many(logs)
            yield from (log.view() for _, log in logs)

    def _refresh_many(self, pairs: Sequence[tuple[Key, _Log]]) -> None:
        in_parallel(lambda pair: self._refresh(pair[1], pair[0]), pairs)

    def _advance(self, log: _Log, key: Key | None, next_frame: Callable[[_Log], Frame | None]) -> Frame | None:
        """Commit what `next_frame` decides. The first try trusts the log in memory, which saves a request."""
        is_fresh = False
        deadline = time.monotonic() + _CONTENTION_SECONDS
        while time.monotonic() < deadline:
            frame = None
            try:
                frame = next_frame(log) if log.is_loaded else None
            except PondError:
                if is_fresh:
                    raise
            if (frame is None and is_fresh) or (frame and self._commit(log, frame)):
                return frame
            if is_fresh:
                time.sleep(random.uniform(0, 0.01))
            if is_fresh or not (frame and self._refusal_refreshes):
                self._refresh(log, key)
            is_fresh = True
        raise UnavailableError(f"Other writers kept this session busy for {_CONTENTION_SECONDS} seconds. Try again.")

    @contextmanager
    def _locked(self, digests: Digests) -> Iterator[_Log]:
        with self._lock:
            lock = self._locks.setdefault(digests, threading.RLock())
        with lock:
            with self._lock:
                log = self._logs.get(digests) or self._new_log(digests)
            try:
                yield log
            finally:
                with self._lock:
                    self._logs[digests] = log

    def after_fork_in_child(self) -> None:
        self._reset()

    def _reset(self) -> None:
        """Start with nothing in memory. A forked child must share neither locks nor sockets with its parent."""
        self._lock = threading.Lock()
        self._locks: weakref.WeakValueDictionary[Digests, threading.RLock] = weakref.WeakValueDictionary()
        self._logs: LRUCache[Digests, _Log] = LRUCache(
            _MEMORY_BYTES, lambda log: min(log.size + _BYTES_PER_LOG, _MEMORY_BYTES // 2)
        )
