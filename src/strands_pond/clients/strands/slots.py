"""What a Strands session keeps in which slot."""

import base64
from collections.abc import Iterable
from itertools import pairwise
from typing import Any, NamedTuple

from ...errors import InvalidInputError
from ...log import Record, clock, codec
from ..shared.fields import Json

SOURCE = "strands"
DEFAULT_AGENT = "default"

# In an agent's stream:
STATE = "state"
INTERNALS = "internals"
"""The conversation manager's state, interrupts and model state."""
WINDOW = "window"
"""Which entries the agent has in `messages`. Without it, the conversation manager's count says."""
GAPS = "gaps"
"""Ranges of message ids that were skipped, since an offset counts messages and not ids."""
EDIT = "edit/"
"""Then a position: that message as the agent has it now, such as with a tool result truncated."""
ARCHIVE = "archive/"

# In an agent's stream, or a team's:
LEASE = "lease"
CLAIM = "claim"
"""The interrupts whose answers were last taken."""

# In an entry's notes:
MODEL = "model"
OTHERS = "others"
"""Tokens that were used about then, and that no message reports."""

# In the session's main stream:
SESSION = "session"
MULTI_AGENT = "multi-agent/"
STORAGE = "storage/"
BLOB = "blob/"


class Entry(NamedTuple):
    """The body of an entry."""

    message: Json
    created_at: str
    updated_at: str
    notes: Json = {}  # noqa: RUF012 - it is never changed
    """What is known of the message that it does not say itself. Without any, the body has only three items."""

    @classmethod
    def now(cls, message: Any, notes: Json) -> "Entry":
        """A new entry. A message that cannot be stored is refused here, before any write of it is queued."""
        codec.encode(checked(message), "message")
        at = now()
        return cls(message, at, at, notes)

    def record(self, stream: str, position: int, marks: int = 0) -> Record:
        return Record(stream, position, self.encode(), marks)

    def encode(self) -> bytes:
        return _encoded(*self)


def _encoded(message: Any, at: str, updated_at: str, notes: Json | None) -> bytes:
    return codec.encode([message, at, updated_at, notes] if notes else [message, at, updated_at], "message", skip=1)


def entry(
    stream: str,
    position: int,
    message: Any,
    at: str = "",
    updated_at: str = "",
    marks: int = 0,
    notes: Json | None = None,
) -> Record:
    at = at or now()
    return Record(stream, position, _encoded(checked(message), at, updated_at or at, notes), marks)


def superseding(old: Record, message: Any, marks: int, updated_at: str = "") -> Record:
    """Another message in an entry's place, with its time and its notes."""
    earlier = entry_in(old)
    return entry(old.stream, old.position, message, earlier.created_at, updated_at, marks, earlier.notes)


def now() -> str:
    return clock.to_datetime(clock.now()).isoformat()


def checked(message: Any) -> Any:
    if not is_message(message):
        raise InvalidInputError("A message must be a dictionary with a 'role' and a list as its 'content'.")
    return message


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("role"), str) and isinstance(value.get("content"), list)


def entry_in(record: Record) -> Entry:
    return Entry(*codec.decode(record.body))


def message_in(record: Record) -> Json:
    return entry_in(record).message


def offloaded_call(name: str) -> str | None:
    """The id of the tool call whose result Strands offloaded to this slot, if it is such a slot."""
    return name.partition("/offloader/")[2].rpartition("_")[0] or None


def extend_ranges(ranges: list[list[int]], position: int) -> None:
    if ranges and ranges[-1][1] == position:
        ranges[-1][1] += 1
    else:
        ranges.append([position, position + 1])


def ranges_of(positions: Iterable[int]) -> list[list[int]]:
    ranges: list[list[int]] = []
    for position in positions:
        extend_ranges(ranges, position)
    return ranges


def ranges_without(ranges: list[list[int]], count: int) -> list[list[int]]:
    """A copy, less so many of the first positions."""
    rest = []
    for start, stop in ranges:
        if start + count < stop:
            rest.append([start + count, stop])
        count = max(count - (stop - start), 0)
    return rest


def gaps_in(positions: Iterable[int]) -> list[list[int]]:
    ranges = [[0, 0], *ranges_of(sorted(positions))]
    return [[before[1], after[0]] for before, after in pairwise(ranges) if before[1] < after[0]]


def with_bytes(value: Any) -> Any:
    """Undo the base64 wrapping that the SDK's own managers give to bytes."""
    if isinstance(value, list):
        return [with_bytes(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.keys() == {"__bytes_encoded__", "data"} and value["__bytes_encoded__"] is True:
        try:
            return base64.b64decode(value["data"], validate=True)
        except (ValueError, TypeError):
            return value
    return {key: with_bytes(item) for key, item in value.items()}


def wrap_bytes(data: bytes) -> Json:
    return {"__bytes_encoded__": True, "data": base64.b64encode(data).decode()}
