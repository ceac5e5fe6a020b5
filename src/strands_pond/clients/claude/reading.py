"""What a record says: by itself, and with what the rest of its session adds."""

from ... import answers
from ...log import Record, View, stream_backwards
from ...model import Message
from ..shared.fields import obj, object_in, text
from . import spills
from .entries import to_message
from .layout import SIDE_CALLS


def read(record: Record) -> Message | None:
    return to_message(object_in(record)) if isinstance(record.slot, int) else None


def read_in_session(view: View, record: Record) -> Message | None:
    if (message := read(record)) is None:
        return None
    for part in message.parts:
        if part.type == "tool_result":
            part.text = spills.whole_output(view, part.text)
            # The SDK's store keeps an answer of our own tools. What that quotes is to be found where it was said.
            if answers.MARK in part.text:
                part.text = answers.replaced(part.text)
    if record.stream.endswith(SIDE_CALLS):
        message.model = _model_asked(view, record) or None
    return message


def _model_asked(view: View, answer: Record) -> str:
    """A side call is a chain of entries, from the request that names the model to the answer that has the tokens."""
    wanted = object_in(answer).get("parentUuid")
    for entry in map(object_in, stream_backwards(view, answer.stream, answer.position)):
        if wanted is None:
            break
        if entry.get("uuid") == wanted:
            if request := obj(obj(entry, "attachment"), "sent"):
                return text(request, "model")
            wanted = entry.get("parentUuid")
    return ""
