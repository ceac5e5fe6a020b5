"""One line of a rollout, whichever release wrote it."""

from msgspec import Struct

from ...log import Record
from ..shared.fields import Json, count, obj, object_in, text

SOURCE = "codex-cli"

META = "session_meta"
ITEM = "response_item"
EVENT = "event_msg"


class Line(Struct, gc=False):
    kind: str
    payload: Json
    entry: Json
    timestamp: str = ""
    ordinal: int | None = None
    """Its number in the thread's history. Only a paginated rollout has them."""

    @property
    def type(self) -> str:
        """What kind of item or event it is."""
        return text(self.payload, "type")

    @property
    def event(self) -> str:
        return self.type if self.kind == EVENT else ""

    @property
    def is_bare(self) -> bool:
        """Whether it has no envelope, as until September 2025."""
        return self.payload is self.entry

    @property
    def base_id(self) -> str:
        """In a header: the rollout that this one goes on from. A thread's first rollout has the thread's id."""
        return text(obj(self.payload, "history_base"), "thread_id")

    @property
    def start(self) -> int:
        """In a header: how many lines of earlier history it goes on from."""
        return count(obj(self.payload, "history_base"), "end_ordinal_exclusive")

    def opens(self, thread_id: str) -> bool:
        """Whether it heads one of that thread's files. A fork may hold a copy of its parent's header too."""
        return self.kind == META and text(self.payload, "id") == thread_id


def line_in(record: Record) -> Line:
    return parse(object_in(record))


def parse(entry: Json) -> Line:
    kind, timestamp = text(entry, "type"), text(entry, "timestamp")
    if "payload" in entry or (kind and timestamp):
        ordinal = entry.get("ordinal")
        return Line(kind, obj(entry, "payload"), entry, timestamp, ordinal if isinstance(ordinal, int) else None)
    if kind:
        return Line(ITEM, entry, entry)
    return Line(META if timestamp and "id" in entry else text(entry, "record_type"), entry, entry, timestamp)
