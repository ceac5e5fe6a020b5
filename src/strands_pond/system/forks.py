"""The package's one `fork` handler. A child has its parent's locks, sockets and pools, but none of its threads."""

import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_watchers: "weakref.WeakSet[Watcher]" = weakref.WeakSet()
_paused: list["Watcher"] = []
_resets: list[Callable[[], None]] = []
_one_at_a_time = threading.Lock()

barred = threading.Lock()
"""No fork happens while this is held. A fork takes it last, so wait for no other lock inside it."""

_changed = threading.Condition()
_postponing: set[int] = set()
_is_wanted = False


@contextmanager
def postponed() -> Iterator[None]:
    """For work that holds several locks. A fork waits for it before pausing anyone, and none starts meanwhile."""
    thread = threading.get_ident()
    if thread in _postponing:
        yield
        return
    with _changed:
        _changed.wait_for(lambda: not _is_wanted)
        _postponing.add(thread)
    try:
        yield
    finally:
        with _changed:
            _postponing.discard(thread)
            _changed.notify_all()


def is_wanted() -> bool:
    """Whether a fork is waiting, so that long work that can start again should stop."""
    return _is_wanted


class Watcher:
    """An object that is told of each fork, from when it calls `watch` for as long as it lives."""

    def before_fork(self) -> None: ...

    def after_fork_in_parent(self) -> None: ...

    def after_fork_in_child(self) -> None: ...


def watch(watcher: Watcher) -> None:
    _watchers.add(watcher)


def reset_in_child(reset: Callable[[], None]) -> None:
    """For a module's own state."""
    _resets.append(reset)


def new_lock() -> threading.Lock:
    """For a module's own state. A child gets it unlocked, since the thread that held it is not there."""
    lock = threading.Lock()
    reset_in_child(lambda: lock.release() if lock.locked() else None)
    return lock


def _before() -> None:
    global _is_wanted
    _one_at_a_time.acquire()
    with _changed:
        _is_wanted = True
        _changed.wait_for(lambda: _postponing <= {threading.get_ident()})
    _paused.extend(_watchers)
    for watcher in _paused:
        watcher.before_fork()
    barred.acquire()


def _after(in_child: bool) -> None:
    global _changed, _is_wanted
    barred.release()
    while _paused:
        watcher = _paused.pop()
        watcher.after_fork_in_child() if in_child else watcher.after_fork_in_parent()
    if in_child:
        _changed = threading.Condition()
    with _changed:
        _is_wanted = False
        _changed.notify_all()
    for reset in _resets if in_child else ():
        reset()
    _one_at_a_time.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=lambda: _after(False), after_in_child=lambda: _after(True))
