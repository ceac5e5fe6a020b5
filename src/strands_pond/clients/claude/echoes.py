"""Which message a copy in a transcript is of. Claude notes a prompt as it is queued, and again after its turn."""

from ..base import Echo
from ..shared.fields import Json, text
from .entries import to_message

_ECHOES = {"queue-operation": Echo(["user"], [1]), "last-prompt": Echo(["user"], [-1]), "user": Echo(["user"], [-1])}


def echo_in(entry: Json) -> Echo | None:
    """A summary may repeat any number of messages."""
    return None if entry.get("isCompactSummary") else _ECHOES.get(text(entry, "type"))


def owner_of(holder: Json) -> str:
    """What Claude injects has an id too, but that does not say which message it repeats."""
    message = to_message(holder) if holder.get("type") in ("user", "assistant") and "parentUuid" in holder else None
    return text(holder, "uuid") if message and message.is_said else ""
