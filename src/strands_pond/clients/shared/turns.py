"""What a client's `context` needs."""

from msgspec.structs import replace

from ...model import Message, Role


def as_said(message: Message, role: Role = "user") -> Message:
    """The message as part of the conversation. A summary is injected, but the next model must have it."""
    return replace(message, role=role, parts=[replace(part, injected=False) for part in message.parts])
