"""The records that put each agent of a session back to just before a message."""

from collections.abc import Iterator

from msgspec.structs import replace

from ...log import INJECTED, MAIN, REMOVED, REWOUND, Record, View, codec, skimmed, stream_backwards, value_of
from ..shared.fields import Json, as_object, obj
from . import agent, redaction, slots, snapshots, teams
from .agent import Placed
from .drafts import Draft
from .messages import has_placeholder, to_message

_OF_THE_LAST_TURN = ("interrupt_state", "model_state")
"""An interrupt, or a server's response id, belongs to the turns that are being taken back."""


def rewind(view: View, before: Record) -> list[Record]:
    records, tasks = [], set[str]()
    for stream in view.streams():
        entries = [entry for entry in skimmed(view).entries(stream) if not entry.is_rewound]
        # A summary is written after messages that it goes in front of, so its place says nothing.
        later = (entry for entry in entries if entry.seq >= before.seq and not entry.marks & INJECTED)
        if cut := before if stream == before.stream else next(later, None):
            records += _Rewind(view, entries, cut).records()
            tasks.update(_tasks_from(entries, cut))
    return [*records, *_team_states(view, tasks)]


def _tasks_from(entries: list[Record], cut: Record) -> Iterator[str]:
    """The ids of the teams' tasks that a stream works on, at this entry and after it."""
    for entry in reversed(entries):
        if task_id := teams.task_of(entry):
            yield task_id
            if entry.position <= cut.position:
                return


def _team_states(view: View, tasks: set[str]) -> Iterator[Record]:
    """A team's state is that of its latest task. Without it, the team takes its next task from the start."""
    for name in view.names(MAIN, slots.MULTI_AGENT):
        stream = name.removeprefix(slots.MULTI_AGENT)
        latest = next(
            (entry for entry in stream_backwards(view, stream, view.end(stream)) if not entry.is_rewound), None
        )
        if latest and teams.task_of(latest) in tasks:
            yield Record(MAIN, name, REMOVED)


class _Rewind:
    """One stream, from the entry `cut` on. That and the `entries` are only skimmed."""

    def __init__(self, view: View, entries: list[Record], cut: Record) -> None:
        self._view, self._stream = view, cut.stream
        self._window, self._saved = _window_before(view, entries, cut)
        in_window = {placed.position for placed in self._window}
        later = view.entries(cut.stream, cut.position)
        self._going = [entry for entry in later if not entry.is_rewound and entry.slot not in in_window]
        self._staying = {entry.position for entry in entries} - {entry.position for entry in self._going}
        # Where an entry has a placeholder, the archive has the only copy, which therefore stays.
        whole = (message for message in map(slots.message_in, self._going) if not has_placeholder(message))
        self._unarchived = {owner for message in whole for owner in redaction.owners_in(message)}.difference(
            *(redaction.owners_in(placed.message) for placed in self._window)
        )

    def records(self) -> list[Record]:
        marked = [replace(entry, marks=entry.marks | REWOUND) for entry in self._going]
        return [*marked, *self._agent(), *self._leftovers(), *self._snapshots()]

    def _agent(self) -> Iterator[Record]:
        internals = value_of(self._view, self._stream, slots.INTERNALS)
        if internals is None:
            return
        end = self._view.end(self._stream)
        values = {
            slots.INTERNALS: self._wound_back(internals),
            slots.WINDOW: agent.layout_of(self._window, end, self._saved),
            slots.GAPS: slots.gaps_in([*self._staying, end]),
        }
        yield from (Record(self._stream, name, codec.encode(value)) for name, value in values.items())

    def _leftovers(self) -> Iterator[Record]:
        """The window's own versions of messages that it no longer has, and the archive's copies of those that go."""
        edited = {f"{slots.EDIT}{placed.position}" for placed in self._window if placed.edited}
        names = [name for name in self._view.names(self._stream, slots.EDIT) if name not in edited]
        places = [(self._stream, name) for name in names] + redaction.archived(
            self._view, self._stream, self._unarchived
        )
        return (Record(stream, name, REMOVED) for stream, name in places)

    def _snapshots(self) -> Iterator[Record]:
        """The latest snapshot, which is the one that an agent is restored from. The others stay as they were."""
        for key, to in snapshots.keys(self._view, self._stream).items():
            stored = value_of(self._view, MAIN, slots.STORAGE + key) if to.is_latest else None
            if not isinstance(stored, dict):
                continue
            document = as_object(codec.parse_input(snapshots.join(self._view, self._stream, stored, False)))
            entries = (self._view.get(self._stream, placed.position) for placed in self._window)
            messages = [slots.message_in(entry) for entry in entries if entry]
            document["data"] = {**self._wound_back(obj(document, "data")), "messages": messages}
            if archive := obj(obj(document, "data"), "archive"):
                archive["entries"] = {
                    n: v for n, v in obj(archive, "entries").items() if redaction.owner_of(n) not in self._unarchived
                }
            positions = (placed.position for placed in self._window)
            pieces = [
                snapshots.as_stored(snapshots.Reference(next(positions), codec.digest(run)))
                if label == "message"
                else run
                for label, run in snapshots.split(snapshots.as_written(document)) or ()
            ]
            draft = Draft(self._view, key, to)
            draft.put({"pieces": pieces, "end": self._view.end(self._stream)})
            yield from change.records if (change := draft.change()) else ()

    def _wound_back(self, internals: Json) -> Json:
        kept = {name: value for name, value in internals.items() if name not in _OF_THE_LAST_TURN}
        if self._saved is None and (manager := obj(kept, agent.MANAGER_STATE)):
            fresh = {"removed_message_count": 0, "summary_message": None}
            kept[agent.MANAGER_STATE] = {name: fresh.get(name, value) for name, value in manager.items()}
        return kept


def _window_before(view: View, entries: list[Record], cut: Record) -> tuple[list[Placed], agent.SavedAgent | None]:
    """As `agent.window_before`, unless a message that is being taken back has already left the window.

    A summary may then tell of it, or a context manager may have joined it to one that stays.
    """
    whole, _ = agent.window_before(view, cut.stream, None)
    window, saved = agent.window_before(view, cut.stream, cut)
    # A snapshot does not mark its summary.
    summaries = {entry.position for entry in entries if entry.marks & INJECTED} | {
        placed.position for placed in window if saved and _is_summary(placed.message, saved)
    }
    going = {entry.position for entry in entries if entry.position >= cut.position} - summaries
    window = [placed for placed in window if placed.position not in going]
    if not window or not going <= {placed.position for placed in whole}:
        return agent.history_before(view, cut.stream, cut), None
    return window, saved


def _is_summary(message: Json, saved: agent.SavedAgent) -> bool:
    return message["content"] == (saved.summary or {}).get("content") or to_message(message).injected
