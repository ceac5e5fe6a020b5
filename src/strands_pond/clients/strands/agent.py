"""Reading an agent back, whichever class saved it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

from ...errors import ConflictError
from ...log import INJECTED, REMOVED, REWOUND, Info, Record, View, clock, codec, decoded, last_entry, value_of
from ...log.limits import MAX_POSITION
from ..shared.fields import Json, count, obj
from . import slots, snapshots

MANAGER_STATE = "conversation_manager_state"
INTERNAL_STATE = "_internal_state"
"""The field of a `SessionAgent`, and so of its file, that has its interrupts and model state."""
COUNTED = "counted"
"""The internals have this key only if a `PondRepository` wrote them. It holds the agent's `Times`."""
INTERNAL_FIELDS: tuple[Any, ...] = (MANAGER_STATE, "interrupt_state", "model_state")


class Times(NamedTuple):
    created_at: str
    updated_at: str


@dataclass(slots=True)
class Placed:
    """A message of the window, and the entry that it came from."""

    position: int
    message: Json
    edited: bool = False


@dataclass
class SavedAgent:
    state: Any
    internals: Json
    window: Json | None
    """Which entries the agent has: those in its `ranges`, then all from `tail` on. It also has the `counts`."""
    archive: Json = field(default_factory=dict)
    """The context manager's archive, where a snapshot had it inline."""

    @property
    def removed(self) -> int:
        return count(obj(self.internals, MANAGER_STATE), "removed_message_count")

    @property
    def summary(self) -> Json | None:
        return obj(obj(self.internals, MANAGER_STATE), "summary_message") or None

    @property
    def has_response_id(self) -> bool:
        """Whether a stateful model has something to find the conversation by, on its server."""
        return any(obj(self.internals, "model_state").values())

    @property
    def counts(self) -> Json:
        """What a window notes of the conversation manager, so that a repository can count on from it."""
        return {"removed": self.removed, "summarized": self.summary is not None}

    @property
    def is_exact(self) -> bool:
        """Whether `window` is just what the agent had. `PondRepository` knows only how many messages were removed."""
        return self.window is not None and COUNTED not in self.internals


def new_info() -> Info:
    return Info(slots.SOURCE, clock.now())


def counted_internals(manager_state: Json, internal_state: Json, times: Times) -> Json:
    """The internals of an agent that a `SessionRepository` keeps."""
    return {**internal_state, MANAGER_STATE: manager_state, COUNTED: times}


def check_source(view: View) -> View:
    head = view.head
    if head.format != slots.SOURCE:
        raise ConflictError(
            f"Session {head.key.session_id!r} was written by {head.info.source}. "
            "Use `resume(..., to='strands')` to carry it on in Strands."
        )
    return view


def load(view: View, agent_id: str) -> SavedAgent | None:
    internals = value_of(check_source(view), agent_id, slots.INTERNALS)
    window = value_of(view, agent_id, slots.WINDOW)
    if window is None and (snapshot := snapshots.latest(view, agent_id)):
        data, positions, tail = snapshot
        saved = SavedAgent(data.get("state", {}), {name: data[name] for name in INTERNAL_FIELDS if name in data}, None)
        window = {"ranges": slots.ranges_of(positions), "tail": tail, **saved.counts}
        if internals is None:
            return SavedAgent(
                saved.state, saved.internals, window, obj(obj(data, "archive") or obj(data, "stash"), "entries")
            )
    return None if internals is None else SavedAgent(value_of(view, agent_id, slots.STATE), internals, window)


def as_placed(stored: Iterable[tuple[Record, Any]]) -> list[Placed]:
    return [Placed(record.position, entry[0]) for record, entry in stored]


def exact_window(view: View, agent_id: str, window: Json) -> list[Placed]:
    ranges = [*window["ranges"], (window["tail"], MAX_POSITION + 1)]
    edited = {int(name.removeprefix(slots.EDIT)) for name in view.names(agent_id, slots.EDIT)}
    return [
        Placed(item.position, value_of(view, agent_id, f"{slots.EDIT}{item.position}"), edited=True)
        if item.position in edited
        else item
        for item in as_placed(decoded(chain.from_iterable(view.entries(agent_id, *each) for each in ranges)))
    ]


def counted_window(view: View, agent_id: str, saved: SavedAgent) -> list[Placed]:
    """The messages that the conversation manager has not removed. It keeps its summary apart from them."""
    if saved.window is None:
        return as_placed(decoded(after(view, agent_id, saved.removed)))
    placed = exact_window(view, agent_id, saved.window)
    if placed and saved.window.get("summarized"):
        del placed[0]
    return placed[max(saved.removed - saved.window["removed"], 0) :]


def window_before(view: View, stream: str, before: Record | None) -> tuple[list[Placed], SavedAgent | None]:
    """The agent's window, cut short at `before`. Where that leaves no window, all the history and no saved agent."""
    if saved := load(view, stream):
        if saved.is_exact and saved.window:
            window = exact_window(view, stream, saved.window)
        else:
            window = counted_window(view, stream, saved)
        positions = [placed.position for placed in window]
        if before:
            window = window[: positions.index(before.position)] if before.slot in positions else []
        if window:
            return window, saved
    return history_before(view, stream, before), None


def history_before(view: View, stream: str, before: Record | None) -> list[Placed]:
    entries = view.entries(stream, stop=before.position) if before else view.entries(stream)
    # What a summary stood in for is back, so the summary is not.
    return as_placed(decoded(record for record in entries if not record.marks & (INJECTED | REWOUND)))


def layout_of(window: list[Placed], end: int, saved: SavedAgent | None) -> Json:
    """The stored form of what `window_before` gave, in a stream that goes on from `end`."""
    return {
        "ranges": slots.ranges_of(placed.position for placed in window),
        "tail": end,
        "removed": saved.removed if saved else 0,
        "summarized": bool(saved and saved.is_exact and saved.summary),
    }


def after(view: View, agent_id: str, offset: int, limit: int | None = None) -> list[Record]:
    """The entries after the first `offset`."""
    gaps = value_of(view, agent_id, slots.GAPS, [])

    def position_of(rank: int) -> int:
        for start, stop in gaps:
            if start <= rank:
                rank += stop - start
        return rank

    entries = view.entries(
        agent_id, position_of(offset), MAX_POSITION + 1 if limit is None else position_of(offset + limit)
    )
    return [entry for entry in entries if not entry.is_rewound] if view.head.info.rewinds else entries


def gap_records(view: View, agent_id: str, position: int) -> list[Record]:
    """What keeps the gaps right when a message is added at this position."""
    end = view.end(agent_id)
    if position == end:
        return []
    gaps = value_of(view, agent_id, slots.GAPS, []) + ([[end, position + 1]] if position > end else [])
    around = (
        ([start, min(stop, position)] for start, stop in gaps),
        ([max(start, position + 1), stop] for start, stop in gaps),
    )
    return [Record(agent_id, slots.GAPS, codec.encode(sorted(gap for gap in chain(*around) if gap[0] < gap[1])))]


def with_tokens(stream: str, tokens: list[Json], view: View) -> list[Record]:
    """The stream's last entry, with a note of these tokens. Noting them again changes nothing."""
    last = last_entry(view, stream)
    if last is None:
        return []
    entry = slots.entry_in(last)
    others = list({item["id"]: item for item in (*entry.notes.get(slots.OTHERS, ()), *tokens)}.values())
    return [entry._replace(notes={**entry.notes, slots.OTHERS: others}).record(stream, last.position, last.marks)]


def copies_of(view: View, agent_id: str, positions: list[int], like: Json) -> dict[int, Record]:
    """These entries, and every other with the same tracking id and role, as a retried prompt has."""
    originals = {record.position: record for position in positions if (record := view.get(agent_id, position))}
    tracking_ids = {message.get("tracking_id") for message in (like, *map(slots.message_in, originals.values()))}
    needles = [codec.encode(tracking_id) for tracking_id in tracking_ids if tracking_id]
    for record in view.entries(agent_id) if needles else ():
        if any(needle in record.body for needle in needles):
            message = slots.message_in(record)
            if message.get("tracking_id") in tracking_ids - {None} and message["role"] == like["role"]:
                originals[record.position] = record
    return originals


def redactions(view: View, agent_id: str, positions: list[int], replacement: Json) -> list[Record]:
    """Records that supersede these entries, and every other copy of the same message."""
    originals = copies_of(view, agent_id, positions, replacement)
    now = slots.now()
    records = []
    for position, original in originals.items():
        marks = original.redaction_marks
        if (original.marks, slots.message_in(original)) != (marks, replacement):
            records.append(slots.superseding(original, replacement, marks, now))
        if view.get(agent_id, f"{slots.EDIT}{position}"):
            records.append(Record(agent_id, f"{slots.EDIT}{position}", REMOVED))
    return records
