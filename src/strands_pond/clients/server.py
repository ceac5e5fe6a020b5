"""How a client's sessions look on a pond server. They get the ids that pond's own importer would give them."""

import uuid
from collections.abc import Iterator
from typing import NamedTuple, Protocol

from ..log import Info, Record, codec
from .shared.fields import Json


class RawRecord(NamedTuple):
    """One of the client's own records, as pond keeps it beside a message that it imported."""

    session_id: str
    message_id: str
    line: int
    """Counted from 1, or 0 where pond does not say."""
    body: bytes


class Imported(Protocol):
    """What pond imported. A session comes with its subagents, whose ids are its own and then a slash."""

    def raw_records(self, session_id: str) -> Iterator[RawRecord]: ...

    def options(self, session_id: str, path: str) -> dict[str, bytes]:
        """The JSON at this path in each session's options, by the session's id, where there is any."""


class ServerLayout:
    """The default suits a client that pond does not import line by line."""

    may_redact_prompts = False
    """Whether a guardrail may redact a prompt before it is answered. pond cannot take text back."""
    has_distinct_times = True
    """Whether the messages' own times put them in order, as pond needs."""
    keeps_raw_records = False
    """Whether pond keeps the client's own records. `records` then gets them back."""
    family_fields: tuple[str, ...] = ()
    """The paths in a session's header that say whose child it is, where pond does not work that out."""

    def session_id(self, published_as: str, stream: str) -> str:
        """The pond session that a stream's messages go in."""
        return published_as

    def message_id(self, session_id: str, record: Record) -> str:
        # The content is part of the id, so that a message that is superseded no longer answers to it.
        return str(uuid.UUID(codec.digest(session_id, record.message_id, record.body), version=5))

    def is_header(self, record: Record) -> bool:
        """Whether pond keeps this record on the session, and not as a message."""
        return False

    def with_family(self, info: Info, fields: Json) -> Info:
        """Set `origin` and `subagent` from the values of `family_fields`, by their paths."""
        return info

    def records(self, imported: Imported, session_id: str) -> list[Record]:
        """A session that pond imported, as an import here would have stored it."""
        return []


def own_id(entry: Json, field: str, session_id: str, record: Record) -> str:
    """pond's id for a record that may have one of its own."""
    own = entry.get(field)
    is_usable = isinstance(own, str) and 0 < len(own) < 500
    return codec.well_formed(entry[field]) if is_usable else f"{session_id}:{record.position + 1}"
