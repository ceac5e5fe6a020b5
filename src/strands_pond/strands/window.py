"""Finding what changed in `agent.messages` since it was last saved."""

from collections import defaultdict, deque
from dataclasses import dataclass, field
from typing import Any

from .. import codec
from ..formats.fields import Json
from ..formats.strands import slots
from ..formats.strands.agent import Placed
from ..log import INJECTED, REMOVED, Record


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

    def following(self, messages: list[Any], end: int, announced: Any) -> "Step":
        """The step to these messages. `announced` is one that the SDK has just added or replaced, if any."""
        step = Step(Window(self.stream, messages, edited=set(self.edited)), end)
        known = len(self.shadows)
        if messages[:known] == self.shadows:
            step.window.shadows = self.shadows.copy() if len(messages) > known else self.shadows
            step.window.ranges = [pair.copy() for pair in self.ranges]
            for message in messages[known:]:
                step.add(message)
            return step

        matches, positions = self._match(messages), self.positions
        matched = [index for index, match in enumerate(matches) if match is not None]
        # What takes the place of messages, ahead of others that stay, is a summary: no one said it.
        summaries_end = matched[-1] if matched and len(matched) < known else 0
        for index, (message, match) in enumerate(zip(messages, matches, strict=True)):
            if match is None:
                step.add(message, INJECTED if index < summaries_end and message is not announced else 0)
            else:
                step.keep(message, self.shadows[match], positions[match], message is announced)
        for position in self.edited.difference(step.window.positions):
            step.drop_edit(position)
        return step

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


def _tracked(message: Json) -> Any:
    return (message["tracking_id"], message.get("role")) if message.get("tracking_id") else None


def _content(message: Json) -> Any:
    return None if message.get("tracking_id") else codec.encode(message, "message")


@dataclass
class Step:
    """The records that save a window, and the window that then holds."""

    window: Window
    end: int
    records: list[Record] = field(default_factory=list)
    rewritten: dict[int, Any] = field(default_factory=dict)
    """Messages that supersede their entries, by position."""

    def add(self, message: Any, marks: int = 0) -> None:
        position = self.add_to_history(message, marks)
        self._place(shadow_of(message), position)

    def add_to_history(self, message: Any, marks: int = 0) -> int:
        self.records.append(slots.entry(self.window.stream, self.end, message, marks=marks))
        self.end += 1
        return self.end - 1

    def keep(self, message: Any, shadow: Any, position: int, is_announced: bool) -> None:
        if message == shadow:
            return self._place(shadow, position)
        body = codec.encode(message, "message")
        gained_only_an_id = {"tracking_id": message.get("tracking_id"), **shadow} == message
        if is_announced or (gained_only_an_id and position not in self.window.edited):
            self.rewritten[position] = message
            self.drop_edit(position)
        else:
            self.window.edited.add(position)
            self.records.append(Record(self.window.stream, f"{slots.EDIT}{position}", body))
        return self._place(shadow_of(message), position)

    def drop_edit(self, position: int) -> None:
        if position in self.window.edited:
            self.window.edited.remove(position)
            self.records.append(Record(self.window.stream, f"{slots.EDIT}{position}", REMOVED))

    def _place(self, shadow: Any, position: int) -> None:
        self.window.shadows.append(shadow)
        slots.extend_ranges(self.window.ranges, position)
