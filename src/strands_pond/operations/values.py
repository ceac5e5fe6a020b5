"""Strands' `Storage`: bytes under keys. A key that names a session is kept in that session, and erased with it."""

from typing import Any

from .. import codec
from ..backends.base import Listing, Search
from ..errors import InvalidInputError
from ..formats.strands import agent, slots, snapshots
from ..formats.strands.drafts import Draft, Positions
from ..formats.strands.snapshots import Route, route
from ..journal import Journal
from ..limits import MAX_POSITION, check_id
from ..log import LOOSE, MAIN, REMOVED, Change, Head, Key, Record, View, all_records, value_of
from ..scope import Scope
from . import erasing, redacting


class Values:
    def __init__(self, journal: Journal, project: str) -> None:
        self._journal = journal
        self._project = project

    def write(self, name: str, data: bytes) -> Head | None:
        if not isinstance(data, bytes | bytearray | memoryview):
            raise InvalidInputError(f"The data for {name!r} must be bytes, not {type(data).__name__}.")
        key, to = self.place(name)
        runs = snapshots.split(bytes(data)) if to.agent_id else None
        redacted: dict[str, str] = {}

        with self._journal.memo((key, to.agent_id), Positions) as positions:

            def plan(view: View | None) -> Change | None:
                draft = Draft(view and agent.check_source(view), name, to)
                draft.put(bytes(data) if runs is None else draft.snapshot(runs, positions))
                redacted.update(draft.redacted_texts())
                return draft.change()

            head = self._journal.write(key, plan)
        if head and redacted:
            redacting.carry_redaction(self._journal, head, redacted)
        return head

    def read(self, name: str) -> bytes | None:
        key, to = self.place(name)
        with self._journal.backend.read(key) as view:
            return _read(view, name, to) if view else None

    def delete(self, name: str) -> None:
        """Remove a value. A session's last one takes the session with it, unless a manager keeps that too."""
        key, to = self.place(name)
        can_erase, is_last = self._journal.backend.can_purge, False

        def plan(view: View | None) -> Change | None:
            nonlocal is_last
            is_last = False
            if view is None or not view.get(MAIN, slots.STORAGE + name):
                return None
            is_last = key.session_id != LOOSE and len(view.names(MAIN, slots.STORAGE)) == 1 and not _is_managed(view)
            if is_last:
                removals = [Record(record.stream, record.slot, REMOVED) for record in all_records(view)]
                return None if can_erase else Change(removals, agent.new_info().but(cleared=True))
            draft = Draft(view, name, to)
            draft.put(None)
            return draft.change()

        head = self._journal.write(key, plan)
        if head and is_last and can_erase:
            scope = Scope(self._journal, self._project)
            # If it has been written meanwhile, this is no longer its last value.
            if head.session() not in erasing.erase_head(scope, head, False, idle_since=head.updated_at + 1).sessions:
                self.delete(name)

    def names(self, prefix: str) -> list[str]:
        if not isinstance(prefix, str):
            raise InvalidInputError(f"A key prefix is a string, not {prefix!r}.")
        found = []
        for session_id in self._sessions_under(prefix):
            with self._journal.backend.read(Key(self._project, session_id)) as view:
                found += view.names(MAIN, slots.STORAGE + prefix) if view else []
        return sorted(name.removeprefix(slots.STORAGE) for name in found)

    def search(self, query: str) -> list[tuple[str, float, bytes]]:
        """Every match, best first, with its data. What was said in a session is found under its latest snapshot."""
        backend = self._journal.backend
        everything: dict[str, Any] = {"text": query, "limit": MAX_POSITION, "project": self._project}
        results = [
            (str(found.record.slot).removeprefix(slots.STORAGE), found.score, codec.decode(found.record.body))
            for found in backend.search(Search(**everything, values=True))
        ]
        best: dict[tuple[Key, str], float] = {}
        for found in backend.search(Search(**everything, source=slots.SOURCE, neighbours=False)):
            best.setdefault((found.head.key, found.record.stream), found.score)
        for (key, agent_id), score in best.items():
            with backend.read(key) as view:
                if view and (held := snapshots.keys(view, agent_id)):
                    name = max(held, key=lambda name: (held[name].is_latest, name))
                    results.append((name, score, _read(view, name, held[name])))
        return sorted(results, key=lambda result: -result[1])

    def place(self, name: str) -> tuple[Key, Route]:
        to = route(check_id(name, "storage key")) or Route(LOOSE)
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
        heads = (self._journal.backend.heads(Listing(self._project, slots.SOURCE, start or None)) for start in starts)
        return {LOOSE} | {head.key.session_id for group in heads for head in group}


def _read(view: View, name: str, to: Route) -> bytes | None:
    stored = value_of(view, MAIN, slots.STORAGE + name)
    return snapshots.join(view, to.agent_id or "", stored) if isinstance(stored, dict) else stored


def _is_managed(view: View) -> bool:
    has_agent = any(view.get(stream, slots.INTERNALS) for stream in view.streams())
    return has_agent or bool(view.names(MAIN, slots.MULTI_AGENT) or view.get(MAIN, slots.SESSION))
