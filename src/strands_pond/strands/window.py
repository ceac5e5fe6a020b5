"""Finding what changed in `agent.messages` since it was last saved."""

from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from ..clients.shared.fields import Json
from ..clients.strands import slots
from ..clients.strands.agent import Placed
from ..clients.strands.messages import has_placeholder, uncut
from ..log import INJECTED, REMOVED, Record, codec

Recall = Callable[[Any], list[Placed]]
"""Gives the entries of the history that have a message's tracking id, oldest first."""


def shadow_of(value: Any) -> Any:
    """A copy that shares its strings and bytes, so it is cheap to keep and to compare with."""
    if isinstance(value, dict):
        return {key: item if type(item) is str else shadow_of(item) for key, item in value.items()}
    if isinstance(value, list):
        return [shadow_of(item) for item in value]
    return value.copy() if isinstance(value, set | bytearray) else value


@dataclass
class Window:
    """The agent's messages as they are saved."""

    stream: str
    live: list[Any] = field(default_factory=list)
    """The agent's own objects, which it may change in place."""
    shadows: list[Any] = field(default_factory=list)
    ranges: list[list[int]] = field(default_factory=list)
    """Their positions in the stream."""
    edited: set[int] = field(default_factory=set)
    """Positions whose message differs from its entry in the history."""

    @classmethod
    def of(cls, stream: str, placed: list[Placed]) -> "Window":
        live = [item.message for item in placed]
        ranges = slots.ranges_of(item.position for item in placed)
        return cls(stream, live, shadow_of(live), ranges, {item.position for item in placed if item.edited})

    @property
    def positions(self) -> list[int]:
        return [position for start, stop in self.ranges for position in range(start, stop)]

    def layout(self, end: int) -> Json:
        """The positions as ranges and an open tail, so that adding a message leaves it as it is."""
        if self.ranges and self.ranges[-1][1] == end:
            return {"ranges": self.ranges[:-1], "tail": self.ranges[-1][0]}
        return {"ranges": self.ranges, "tail": end}

    def following(
        self, messages: list[Any], end: int, announced: Any, blocks: list[Any], recall: Recall, notes: Json
    ) -> "Step":
        """The step to these messages.

        `announced` is one that the SDK has just added or replaced, if any. It had `blocks` before a context manager,
        and `notes` are stored beside it.
        """
        step = Step(Window(self.stream, messages, edited=set(self.edited)), end, announced, blocks, notes)
        if not self._slide(step, messages):
            self._rearrange(step, messages, recall)
        for position in self.edited.difference(step.window.positions) if self.edited else ():
            step.drop_edit(position)
        return step

    def _slide(self, step: "Step", messages: list[Any]) -> bool:
        """The usual step: the oldest messages may have left, and the announced one come. False if it is another."""
        dropped = next((index for index, live in enumerate(self.live) if live is messages[0]), 0) if messages else 0
        added = messages[len(self.shadows) - dropped :]
        # A slice touches every message, which in a long window costs much of what comparing them does.
        shadows = self.shadows[dropped:] if dropped or added else self.shadows
        if any(message is not step.announced for message in added):
            return False
        if (messages[: len(shadows)] if added else messages) != shadows:
            return False
        step.window.shadows, step.window.ranges = shadows, slots.ranges_without(self.ranges, dropped)
        for message in added:
            step.add(message)
        return True

    def _rearrange(self, step: "Step", messages: list[Any], recall: Recall) -> None:
        announced, known = step.announced, len(self.shadows)
        matches, positions = self._match(messages), self.positions
        matched = [index for index, match in enumerate(matches) if match is not None]
        taken = {positions[match] for match in matches if match is not None}
        # What takes the place of messages, ahead of others that stay, is a summary: no one said it.
        summaries_end = matched[-1] if matched and len(matched) < known else 0
        # A continuation adds several messages before it announces the first.
        news_start = next((index for index, message in enumerate(messages) if message is announced), len(messages))
        for index, (message, match) in enumerate(zip(messages, matches, strict=True)):
            if match is not None:
                step.keep(message, self.shadows[match], positions[match])
            elif index < summaries_end and message is not announced:
                step.add(message, INJECTED)
            elif index < news_start and (earlier := [item for item in recall(message) if item.position not in taken]):
                # It has come back, as when a snapshot is loaded, and was not said again.
                taken.add(earlier[-1].position)
                step.keep(message, earlier[-1].message, earlier[-1].position)
            else:
                step.add(message)

    def positions_of(self, message: Any) -> list[int]:
        return [position for position, live in zip(self.positions, self.live, strict=True) if live is message]

    def merged_into(self, message: Any, messages: list[Any]) -> list[Any]:
        """The unanswered messages that a context manager has just joined into this one, to make the roles alternate."""
        if self.positions_of(message):
            return []
        unanswered = takewhile(lambda live: live["role"] == message["role"], reversed(self.live))
        return [live for live in unanswered if counterpart(live, messages) is None]

    def _match(self, messages: list[Any]) -> list[int | None]:
        """For each message, the index that it had: as the same object, by tracking id, or by equal content."""
        matches: list[int | None] = [None] * len(messages)
        free = dict.fromkeys(range(len(self.live)))
        for identify, known in ((id, self.live), (_tracked, self.shadows), (_content, self.shadows)):
            unmatched = [index for index, match in enumerate(matches) if match is None]
            candidates: defaultdict[Any, deque[int]] = defaultdict(deque)
            for index in free if unmatched else ():
                candidates[identify(known[index])].append(index)
            candidates.pop(None, None)
            for index in unmatched if candidates else ():
                if waiting := candidates[identify(messages[index])]:
                    matches[index] = match = waiting.popleft()
                    del free[match]
        return matches


def counterpart(message: Any, messages: list[Any]) -> Any:
    """The message itself if the agent has it, else the copy that a hook has put in its place, if any."""
    if any(other is message for other in reversed(messages)):
        return message
    identity = _tracked(message)
    return next((other for other in reversed(messages) if identity and _tracked(other) == identity), None)


def _tracked(message: Json) -> Any:
    return (message["tracking_id"], message.get("role")) if message.get("tracking_id") else None


def _content(message: Json) -> Any:
    return None if message.get("tracking_id") else codec.encode(message, "message")


@dataclass
class Step:
    """The records that save a window, and the window that then holds."""

    window: Window
    end: int
    announced: Any
    blocks: list[Any]
    notes: Json
    records: list[Record] = field(default_factory=list)
    rewritten: dict[int, Any] = field(default_factory=dict)
    """Messages that supersede their entries, by position."""

    def add(self, message: Any, marks: int = 0) -> None:
        said = uncut(message, self.blocks) if self.blocks and message is self.announced else message
        position = self.add_to_history(said, marks, self.notes if message is self.announced else None)
        if said is not message and said != message:
            self._edit(position, codec.encode(message, "message"))
        self._place(shadow_of(message), position)

    def add_to_history(self, message: Any, marks: int = 0, notes: Json | None = None) -> int:
        self.records.append(slots.entry(self.window.stream, self.end, message, marks=marks, notes=notes))
        self.end += 1
        return self.end - 1

    def keep(self, message: Any, shadow: Any, position: int) -> None:
        if message == shadow:
            return self._place(shadow, position)
        # Encoded even where it is not stored as an edit, so that a bad message is refused before any write is queued.
        body = codec.encode(slots.checked(message), "message")
        gained_only_an_id = {"tracking_id": message.get("tracking_id"), **shadow} == message
        supersedes = message is self.announced or (gained_only_an_id and position not in self.window.edited)
        if supersedes:
            self.rewritten[position] = shadow_of(uncut(message, self.blocks if message is self.announced else []))
        if supersedes and not has_placeholder(message):
            self.drop_edit(position)
        else:
            self._edit(position, body)
        return self._place(shadow_of(message), position)

    def _edit(self, position: int, body: bytes) -> None:
        self.window.edited.add(position)
        self.records.append(Record(self.window.stream, f"{slots.EDIT}{position}", body))

    def drop_edit(self, position: int) -> None:
        if position in self.window.edited:
            self.window.edited.remove(position)
            self.records.append(Record(self.window.stream, f"{slots.EDIT}{position}", REMOVED))

    def _place(self, shadow: Any, position: int) -> None:
        self.window.shadows.append(shadow)
        slots.extend_ranges(self.window.ranges, position)
