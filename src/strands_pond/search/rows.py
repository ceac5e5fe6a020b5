"""The rows that an index derives from a record. They hold none of its text."""

from typing import NamedTuple

from ..log import UNBILLED, Head, Record, clock, codec
from ..log.codec import well_formed
from ..model import Message, Usage
from .index import Asks, Corpus


class MessageRow(NamedTuple):
    project: str
    session_id: str
    source: str
    format: str
    stream: str
    position: int | None
    """None for a value, as is `message_id`."""
    message_id: str | None
    role: str
    at: int
    model: str | None
    response: str | None = None
    """Where several of a session's rows name one response, only the last one's tokens count."""
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None


class PartRow(NamedTuple):
    ordinal: int
    type: str
    provenance: str
    tool_name: str | None
    call_id: str | None
    is_failure: bool | None


def message_rows(head: Head, record: Record, message: Message) -> list[MessageRow]:
    """The message's row, and one for the tokens of each other model that it consulted."""
    is_entry = isinstance(record.slot, int)
    row = MessageRow(
        project=well_formed(head.key.project),
        session_id=well_formed(head.key.session_id),
        source=head.info.source,
        format=head.format,
        stream=well_formed(record.stream),
        position=record.position if is_entry else None,
        message_id=well_formed(record.message_id) if is_entry else None,
        role=message.role,
        at=time_of(head, message),
        model=message.model and well_formed(message.model),
    )
    if (usage := message.usage) is None or record.marks & UNBILLED:
        return [row]
    row = row._replace(response=codec.digest(usage.response_id) if usage.response_id else None)
    others = (
        _with_tokens(
            row._replace(message_id=f"{row.message_id}/{number}", role="system", model=well_formed(model)), used
        )
        for number, (model, used) in enumerate(usage.others.items(), 1)
    )
    return [_with_tokens(row, usage), *others]


def _with_tokens(row: MessageRow, usage: Usage) -> MessageRow:
    return row._replace(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
    )


def part_rows(record: Record, message: Message) -> list[PartRow]:
    return [
        PartRow(
            ordinal,
            part.type,
            part.provenance,
            tool_name=well_formed(part.name) if part.type == "tool_call" and part.name else None,
            call_id=well_formed(part.call_id) or None,
            is_failure=part.is_failure if part.type == "tool_result" else None,
        )
        for ordinal, part in enumerate(message.parts if isinstance(record.slot, int) else ())
    ]


def asks(text: str) -> Asks:
    if "?" not in text and "？" not in text:
        return Asks.NOWHERE
    return Asks.AT_END if text.rstrip().endswith(("?", "？")) else Asks.WITHIN


def time_of(head: Head, message: Message) -> int:
    return clock.to_micros(message.created_at) if message.created_at else head.info.created_at


def given_title(head: Head) -> str:
    """The title that a person or the client set. One that was taken from a prompt says nothing new."""
    return head.info.title or head.info.generated_title or ""


def text_for(corpus: Corpus, message: Message) -> str:
    if message.rewound:
        return ""
    return message.tool_text if corpus is Corpus.TOOLS else message.text
