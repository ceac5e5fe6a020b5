"""The one way that operations and adapters write to a store. It keeps heads current, and redacted text out."""

import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence, Sized
from contextlib import contextmanager
from functools import partial
from typing import Any, Generic, TypeVar

from cachetools import LRUCache
from msgspec import Struct

from .. import clients
from ..clients.shared.rewriting import REWRITING_COST
from ..errors import ErasedError, InvalidInputError
from ..log import Change, FirstPrompt, Head, Info, Key, Plan, Record, View
from ..stores.base import Store
from ..system.spans import span
from .redacting.guarding import guard

TITLE_LENGTH = 200

_MEMO_ITEMS = 500_000

_Result = TypeVar("_Result")
_Memo = TypeVar("_Memo", bound=Sized)


class Decision(Struct, Generic[_Result]):
    """What a plan returns, if it has something to tell its caller besides the change."""

    change: Change | None
    result: _Result


class _Deciding(Generic[_Result]):
    """Such a plan as a plain one. A store may run it many times, and the last run is the one that took effect."""

    result: _Result

    def __init__(self, plan: Callable[[View | None], Decision[_Result]]) -> None:
        self._plan = plan

    def __call__(self, view: View | None) -> Change | None:
        decision = self._plan(view)
        self.result = decision.result
        return decision.change


class Writer:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._closed = False
        self._memos: LRUCache[Hashable, Any] = LRUCache(_MEMO_ITEMS, lambda memo: min(len(memo) + 100, _MEMO_ITEMS))
        self._memo_lock = threading.Lock()

    @property
    def store(self) -> Store:
        if self._closed:
            raise InvalidInputError(f"The pond at {self._store.url} is closed. Open a new Pond.")
        return self._store

    def write(self, key: Key, plan: Plan) -> Head | None:
        with span("write", *key):
            return self.store.write(key, partial(_completed, self._store, plan))

    def write_many(self, writes: Sequence[tuple[Key, Plan]]) -> list[Head | ErasedError | None]:
        with span("write"):
            return self.store.write_many([(key, partial(_completed, self._store, plan)) for key, plan in writes])

    def decide(self, key: Key, plan: Callable[[View | None], Decision[_Result]]) -> tuple[Head | None, _Result]:
        """`write`, with the plan's result."""
        deciding = _Deciding(plan)
        return self.write(key, deciding), deciding.result

    def decide_many(
        self, writes: Sequence[tuple[Key, Callable[[View | None], Decision[_Result]]]]
    ) -> list[tuple[Head | ErasedError | None, _Result]]:
        plans = [(key, _Deciding(plan)) for key, plan in writes]
        return [(head, plan.result) for head, (_, plan) in zip(self.write_many(plans), plans, strict=True)]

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
        self._store.release()

    def close(self) -> None:
        self._closed = True
        self.release()


def claiming(plan: Plan) -> Plan:
    """The plan, for a client that was not the one presumed: a session with only a title counts as none."""

    def claim(view: View | None) -> Change | None:
        if view is None or not view.head.info.unclaimed:
            return plan(view)
        if (change := plan(None)) and change.info:
            given = view.head.info
            change.info = change.info.but(title=given.title or change.info.title, metadata=given.metadata)
        return change

    return claim


def _completed(store: Store, plan: Plan, view: View | None) -> Change | None:
    change = plan(view)
    if change is None:
        return None
    size = 0
    for record in change.records:
        size += len(record.body)
    store.before_working_on(size)
    if view and view.head.info.redacted:
        store.before_working_on(size * REWRITING_COST)
        guard(view, change)
    before = change.info or (view.head.info if view else None)
    assert before is not None
    is_first = (before.cleared or before.unclaimed) and any(record.body for record in change.records)
    info = before.but(cleared=False, unclaimed=False) if is_first else before
    client = clients.of(info.format or info.source)
    if view is None and client.revision:
        info = info.but(silent=True)
    if view is None and client.may_wait:
        info = info.but(notes_interrupts=True)
    if (waiting := client.waiting(info.interrupts, change.records)) is not info.interrupts:
        info = info.but(interrupts=waiting)
    if (info := with_opening(info, change.records)) is not before:
        change.info = info
    return change


def with_opening(info: Info, records: Iterable[Record]) -> Info:
    """Note whether anything has been said, and the first prompt, so that a listing reads no record.

    The first prompt follows its entry if that is redacted or rewound.
    """
    format_name = info.format or info.source
    for record in records if clients.is_known(format_name) else ():
        first = info.first_prompt
        if not isinstance(record.slot, int) or (first and first.message_id != record.message_id and not info.silent):
            continue
        message = clients.read(format_name, record)
        if info.silent and message and (message.is_said or message.unknown):
            info = info.but(silent=not message.is_said, unreadable=not message.is_said)
        if first and first.message_id != record.message_id:
            continue
        is_prompt = message and message.role == "user" and not clients.of(format_name).is_subagent(record.stream)
        words = (
            " ".join(message.text[: 10 * TITLE_LENGTH].split()) if message and is_prompt and not message.rewound else ""
        )
        if (prompt := FirstPrompt(record.message_id, words[:TITLE_LENGTH]) if words else None) != first:
            info = info.but(first_prompt=prompt)
    return info
