"""The conversation as Gemini CLI's model sees it, for another client to carry on."""

from ...model import Message
from .lines import id_of
from .messages import read
from .stored import Stored


def context(stored: Stored) -> list[Message]:
    replay = stored.replay
    messages: list[Message] = []
    reply = Message("assistant", [])
    for message_id, line in replay.live.items():
        if (message := read(line, as_sent=True)) is None:
            continue
        record = stored.record_of(replay.originals.get(message_id, message_id))
        message.id = record.message_id if record else ""
        if message.role == "assistant":
            reply = message
        else:
            _take_results(reply, message)
        messages.append(message)
    others = (read(line) for _, line in stored.lines if not id_of(line))
    # A line of an unknown kind may hold conversation, so it has to be counted.
    return messages + [message for message in others if message and message.unknown]


def _take_results(reply: Message, later: Message) -> None:
    """A result is with its call, and may be in a message of its own too. That is the one which is sent."""
    sent = {part.call_id: part for part in later.parts if part.type == "tool_result"}
    for part in list(reply.parts):
        if part.type == "tool_result" and part.call_id in sent:
            sent[part.call_id].is_failure |= part.is_failure
            reply.parts.remove(part)
