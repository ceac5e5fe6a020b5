"""A backend as the rest of the package writes to it: with titles kept up, and with errors after `close`."""

import threading
from collections.abc import Callable, Hashable, Iterator, Sequence, Sized
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from cachetools import LRUCache

from . import formats
from .backends.base import Backend
from .errors import ErasedError, InvalidInputError
from .log import Change, Head, Key, Plan, View

TITLE_LENGTH = 200

_MEMO_ITEMS = 500_000

_Memo = TypeVar("_Memo", bound=Sized)


class Journal:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._closed = False
        self._memos: LRUCache[Hashable, Any] = LRUCache(_MEMO_ITEMS, lambda memo: min(len(memo) + 100, _MEMO_ITEMS))
        self._memo_lock = threading.Lock()

    @property
    def backend(self) -> Backend:
        if self._closed:
            raise InvalidInputError(f"The pond at {self._backend.url} is closed. Open a new Pond.")
        return self._backend

    def write(self, key: Key, plan: Plan) -> Head | None:
        return self.backend.write(key, partial(_titled, plan))

    def write_many(self, writes: Sequence[tuple[Key, Plan]]) -> list[Head | ErasedError | None]:
        return self.backend.write_many([(key, partial(_titled, plan)) for key, plan in writes])

    @contextmanager
    def memo(self, name: Hashable, make: Callable[[], _Memo]) -> Iterator[_Memo]:
        """Borrow something that took a whole stream to work out, so that the next write need not read it again."""
        with self._memo_lock:
            memo = self._memos.pop(name, None)
        memo = make() if memo is None else memo
        yield memo
        with self._memo_lock:
            self._memos[name] = memo

    def release(self) -> None:
        self._backend.release()

    def close(self) -> None:
        self._closed = True
        self.release()


def _titled(plan: Plan, view: View | None) -> Change | None:
    """Keep the first prompt in the session's info, so that a listing reads no record; and follow its redaction."""
    change = plan(view)
    if change is None:
        return None
    info = change.info or (view.head.info if view else None)
    assert info is not None
    if info.cleared and any(record.body for record in change.records):
        change.info = info = info.but(cleared=False)
    first = info.first_prompt
    for record in change.records:
        if not isinstance(record.slot, int) or (first and first[0] != record.message_id):
            continue
        message = formats.read(info.format or info.source, record)
        words = " ".join(message.text[: 10 * TITLE_LENGTH].split()) if message and message.role == "user" else ""
        first = [record.message_id, words[:TITLE_LENGTH]] if words else None
    if first != info.first_prompt:
        change.info = info.but(first_prompt=first)
    return change
