"""Strands' `Storage`: bytes under keys. A key that names a session is kept in that session, and erased with it."""

from typing import Any

from ..clients.strands import agent, slots, snapshots
from ..clients.strands.drafts import Draft, Positions
from ..clients.strands.snapshots import Route, route
from ..errors import ConflictError, ErasedError, InvalidInputError
from ..log import LOOSE, MAIN, REMOVED, Change, Head, Key, Record, View, all_records, codec
from ..log.limits import MAX_POSITION
from ..operations import erasing
from ..operations.scope import Scope
from ..operations.writer import Decision, Writer
from ..search.index import Search
from ..stores.base import Erasing, Listing
from ..system.spans import span
from . import writing

Lives = dict[Key, tuple[int, int]]


class Values:
    def __init__(self, writer: Writer, project: str) -> None:
        self._writer = writer
        self._project = project

    def write(self, name: str, data: bytes, lives: Lives) -> None:
        """`lives` has the sessions that the caller has seen. If one has been erased or rewound since, this raises."""
        if not isinstance(data, bytes | bytearray | memoryview):
            raise InvalidInputError(f"The data for {name!r} must be bytes, not {type(data).__name__}.")
        key, to = self._place(name)
        runs = snapshots.split(bytes(data)) if to.agent_id else None

        with self._writer.memo((key, to.agent_id), Positions) as positions:

            def plan(view: View | None) -> Decision[None]:
                if key in lives and (view is None or view.head.epoch != lives[key][0]):
                    raise ErasedError.of(key.session_id)
                if view and lives.get(key, view.head.life) != view.head.life:
                    raise ConflictError.rewound(key.session_id)
                draft = Draft(view and agent.check_source(view), name, to)
                draft.put(bytes(data) if runs is None else draft.snapshot(runs, positions))
                return Decision(draft.change(), None)

            head, _ = writing.write(self._writer, key, plan)
        _note(head, lives)

    def read(self, name: str, lives: Lives) -> bytes | None:
        key, to = self._place(name)
        with span("restore" if to.agent_id else "read", *key), self._writer.store.read(key) as view:
            _note(view.head if view else None, lives)
            return snapshots.read_value(view, name, to) if view else None

    def delete(self, name: str) -> None:
        """Remove a value. A session's last one takes the session with it, unless a manager keeps that too."""
        key, to = self._place(name)
        can_erase = isinstance(self._writer.store, Erasing)

        def plan(view: View | None) -> Decision[bool]:
            """The result is whether the session has to be erased."""
            if view is None or not view.get(MAIN, slots.STORAGE + name):
                return Decision(None, False)
            if key.session_id == LOOSE or len(view.names(MAIN, slots.STORAGE)) > 1 or _is_managed(view):
                draft = Draft(view, name, to)
                draft.put(None)
                return Decision(draft.change(), False)
            if can_erase:
                return Decision(None, True)
            removals = [Record(record.stream, record.slot, REMOVED) for record in all_records(view)]
            return Decision(Change(removals, agent.new_info().but(cleared=True)), False)

        head, must_erase = self._writer.decide(key, plan)
        if head and must_erase:
            scope = Scope(self._writer, self._project)
            # If it has been written meanwhile, this is no longer its last value.
            if head.session() not in erasing.erase_head(scope, head, False, idle_since=head.updated_at + 1).sessions:
                self.delete(name)

    def names(self, prefix: str) -> list[str]:
        if not isinstance(prefix, str):
            raise InvalidInputError(f"A key prefix is a string, not {prefix!r}.")
        found = []
        for session_id in self._sessions_under(prefix):
            with self._writer.store.read(Key(self._project, session_id)) as view:
                found += view.names(MAIN, slots.STORAGE + prefix) if view else []
        return sorted(name.removeprefix(slots.STORAGE) for name in found)

    def search(self, query: str) -> list[tuple[str, float, bytes]]:
        """Every match, best first, with its data. What was said in a session is found under its latest snapshot."""
        store = self._writer.store
        everything: dict[str, Any] = {"text": query, "limit": MAX_POSITION, "project": self._project}
        results = [
            (str(found.record.slot).removeprefix(slots.STORAGE), found.score, codec.decode(found.record.body))
            for found in store.search(Search(**everything, values=True))
        ]
        best: dict[tuple[Key, str], float] = {}
        for found in store.search(Search(**everything, source=slots.SOURCE, neighbours=False)):
            best.setdefault((found.head.key, found.record.stream), found.score)
        for (key, agent_id), score in best.items():
            with store.read(key) as view:
                if view and (stored := snapshots.keys(view, agent_id)):
                    name = max(stored, key=lambda name: (stored[name].is_latest, name))
                    results.append((name, score, snapshots.read_value(view, name, stored[name])))
        return sorted(results, key=lambda result: -result[1])

    def _place(self, name: str) -> tuple[Key, Route]:
        to = snapshots.place(name)
        return Key(self._project, to.session_id), to

    def _sessions_under(self, prefix: str) -> set[str]:
        """The sessions that may hold a key with this prefix."""
        if routes := [to for key in (prefix, f"{prefix}/snapshots/") if (to := route(key))]:
            return {to.session_id for to in routes}
        first, slash, rest = prefix.partition("/")
        starts = {first + slash, f"/{first}"}
        if first in ("session", "context"):
            starts.add(rest.partition("/")[0])
        elif not slash and ("session".startswith(first) or "context".startswith(first)):
            starts = {""}
        heads = (self._writer.store.heads(Listing(self._project, slots.SOURCE, start or None)) for start in starts)
        return {LOOSE} | {head.key.session_id for group in heads for head in group}


def _note(head: Head | None, lives: Lives) -> None:
    if head and head.key.session_id != LOOSE:
        lives.setdefault(head.key, head.life)


def _is_managed(view: View) -> bool:
    has_agent = any(view.get(stream, slots.INTERNALS) for stream in view.streams())
    return has_agent or bool(view.names(MAIN, slots.MULTI_AGENT) or view.get(MAIN, slots.SESSION))
