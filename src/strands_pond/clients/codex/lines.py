"""One line of a rollout, whichever release wrote it."""

from msgspec import Struct

from ...log import Record, codec
from ..shared.fields import Json, as_object, count, obj, text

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
    type: str = ""
    """What kind of item or event it is."""
    event: str = ""
    """Its type, if it is an event."""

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
    return parse_body(record.body)


def parse_body(body: bytes) -> Line:
    return parse(as_object(codec.decode(body)))


def parse(entry: Json) -> Line:
    kind, timestamp = text(entry, "type"), text(entry, "timestamp")
    if "payload" in entry or (kind and timestamp):
        payload, ordinal = obj(entry, "payload"), entry.get("ordinal")
        number, subtype = ordinal if isinstance(ordinal, int) else None, text(payload, "type")
        return Line(kind, payload, entry, timestamp, number, subtype, subtype if kind == EVENT else "")
    if kind:
        return Line(ITEM, entry, entry, type=kind)
    return Line(META if timestamp and "id" in entry else text(entry, "record_type"), entry, entry, timestamp)
