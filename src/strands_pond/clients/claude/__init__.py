"""Claude Code. A transcript is one JSON entry a line, linked by `parentUuid`."""

from typing import Any

from ...errors import InvalidInputError
from ...log import MAIN, Record, View
from ...model import Message
from ..base import Client
from ..importer import Importer
from ..shared.fields import object_in
from ..shared.redaction import Redaction
from . import chain, entries
from .resumer import ClaudeResumer
from .server import ClaudeOnServer


class Claude(Client):
    source = entries.SOURCE
    name = "Claude Code"
    revision = 1
    resumer = ClaudeResumer()
    on_server = ClaudeOnServer()

    def importer(self) -> type[Importer]:
        from .importer import ClaudeImporter

        return ClaudeImporter

    def read(self, record: Record) -> Message | None:
        return entries.to_message(object_in(record))

    def context(self, view: View, before: Record | None, agent_id: str | None) -> list[Message]:
        if before and before.stream != MAIN:
            raise InvalidInputError(
                f"Message {before.message_id!r} is a subagent's. Branch at one of the main agent's."
            )
        return chain.context(view, MAIN, before)

    def is_subagent(self, stream: str) -> bool:
        return stream != MAIN

    def redact(self, value: Any, field: str | None, redaction: Redaction) -> Any:
        match value:
            case {"type": "image" | "document", "source": {"data": str(data)}} if data in redaction.replacements:
                return {"type": "text", "text": redaction.replacement}
        return value
