"""The conversation as ordinary pond messages and parts, for pond's own search, transcripts and resume."""

import base64
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

from ... import clients
from ...log import REPEAT, Head, Record, clock, codec, stream_backwards
from ...log.codec import well_formed
from ...log.limits import MIB
from ...model import Message, Part
from ..frames import Frame, MemoryLog
from . import naming
from .api import Events, event
from .carriers import pack

# The exact record is in its carrier. What is published is cut to fit in one request, with room for JSON's escapes.
_MESSAGE_CHARACTERS = MIB // 2
_RAW_BYTES = 2 * MIB
_MOST_PARTS = 900
_DEEPEST = 100


def due(log: MemoryLog, frame: Frame) -> list[Record]:
    """The entries that this commit publishes.

    pond cannot take text back, and a guardrail redacts a prompt before it is answered. So such a prompt waits for
    the next reply in its stream, whichever process writes that.
    """
    assert frame.head is not None
    entries = [r for r in frame.records if isinstance(r.slot, int) and r.body and not r.marks & REPEAT]
    format_name = frame.head.format
    if not clients.is_known(format_name):
        return []
    if not clients.of(format_name).on_server.may_redact_prompts:
        return entries

    def is_reply(record: Record) -> bool:
        message = clients.read(format_name, record)
        return message is not None and message.role == "assistant"

    published: list[Record] = []
    for stream in dict.fromkeys(record.stream for record in entries):
        new = {record.position: record for record in entries if record.stream == stream}
        waiting, answered_to = {}, -1
        for record in stream_backwards(log, stream, log.end(stream)):
            if is_reply(record):
                answered_to = record.position
                break
            waiting[record.position] = record
        answered_to = max([answered_to, *(position for position, record in new.items() if is_reply(record))])
        published += [record for position, record in {**waiting, **new}.items() if position <= answered_to]
    return sorted((record for record in published if not record.is_rewound), key=lambda record: record.seq)


def events(head: Head, published_as: str, records: list[Record]) -> Iterator[Events]:
    by_session: defaultdict[str, dict[str, list[bytes]]] = defaultdict(dict)
    at = clock.to_datetime(head.info.created_at)
    previous: datetime | None = None
    layout = clients.of(head.format).on_server
    for record in records:
        message = clients.read(head.format, record) or Message("system", [])
        at = message.created_at or at
        if not layout.has_distinct_times:
            # pond orders messages by time.
            at = previous = at if previous is None else max(at, previous + timedelta(microseconds=1))
        session, message_id = naming.message_ids(head, published_as, record)
        messages = by_session[session]
        # pond refuses a request that has one id twice.
        if not layout.is_header(record) and message_id not in messages:
            messages[message_id] = _message(head, session, message_id, record, message, at)
    for session, messages in by_session.items():
        yield Events(_session(head, published_as, session, records[0]), list(messages.values()))


def _session(head: Head, published_as: str, session: str, first: Record) -> bytes:
    source: dict[str, Any] = {"adapter": head.info.source, "project_dir": naming.project_dir(head)}
    if clients.of(head.format).on_server.is_header(first):
        source["raw_record"] = _raw(first)
    is_child = session != published_as
    return event(
        "session",
        id=session,
        parent_session_id=published_as if is_child else None,
        source_agent=f"{head.info.source}/subagent" if is_child else head.info.source,
        project=well_formed(head.key.project),
        created_at=clock.to_datetime(head.info.created_at),
        options={naming.OURS: pack(codec.encode(head.key)), "source": source},
    )


def _message(head: Head, session: str, message_id: str, record: Record, message: Message, at: datetime) -> list[bytes]:
    is_native = clients.of(head.format).on_server.keeps_raw_records
    options = {"source": {"line": record.position + 1, "raw_record": _raw(record)}} if is_native else {}
    parts = [] if message.role == "system" else message.parts[:_MOST_PARTS]
    room = _MESSAGE_CHARACTERS // max(len(parts), 1)
    common = {"session_id": session, "message_id": message_id}
    return [
        event("message", id=message_id, session_id=session, role=message.role, timestamp=at, options=options),
        *(
            event(
                "part",
                id=f"{message_id}:{ordinal:04}",
                ordinal=ordinal,
                type=part.type,
                # An inherited message is already searchable where it was said.
                provenance="injected" if message.inherited else part.provenance,
                **common,
                **_fields(part, room),
            )
            for ordinal, part in enumerate(parts)
        ),
    ]


def _fields(part: Part, room: int) -> dict[str, Any]:
    fields: dict[str, Any] = part.variant_data
    if part.type == "file":
        data = part.data if part.data and len(part.data) <= 4 * room else b""
        fields["data"] = {"kind": "string", "value": base64.b64encode(data).decode()}
    if part.type == "tool_call":
        text = codec.to_json(part.params)
        fields["params"] = (
            codec.portable(part.params or {}) if len(text) <= room and _is_accepted(part.params) else text
        )
    return {name: well_formed(value[:room]) if isinstance(value, str) else value for name, value in fields.items()}


def _raw(record: Record) -> Any:
    entry = codec.decode(record.body) if len(record.body) <= _RAW_BYTES else None
    return codec.portable(entry) if _is_accepted(entry) else None


def _is_accepted(value: Any, depth: int = 1) -> bool:
    """pond refuses a whole request for JSON that is nested too deeply, or has a number too large for a float."""
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return depth < _DEEPEST and all(_is_accepted(item, depth + 1) for item in items)
    return not isinstance(value, int) or abs(value) < 1e308
