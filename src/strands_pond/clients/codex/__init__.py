"""Codex. A rollout is one `{timestamp, type, payload}` a line."""

from typing import Any

from ...log import Record, View
from ...model import Message
from ..base import Client
from ..importer import Importer
from ..shared.redaction import Redaction
from . import rollouts
from .resumer import CodexResumer
from .server import CodexOnServer


class Codex(Client):
    source = rollouts.SOURCE
    name = "Codex"
    revision = 1
    resumer = CodexResumer()
    on_server = CodexOnServer()

    def importer(self) -> type[Importer]:
        from .importer import CodexImporter

        return CodexImporter

    def read(self, record: Record) -> Message | None:
        return rollouts.read(record)

    def context(self, view: View, before: Record | None, agent_id: str | None) -> list[Message]:
        return rollouts.context(view, before)

    def redact(self, value: Any, field: str | None, redaction: Redaction) -> Any:
        match value:
            case {"type": "input_image", "image_url": str(url)} if redaction.has_file(url):
                return {"type": "input_text", "text": redaction.replacement}
            # An event repeats a turn's texts for display, with line breaks between them.
            case str() if field == "message":
                for old, new in redaction.replacements.items():
                    value = f"\n{value}\n".replace(f"\n{old}\n", f"\n{new}\n")[1:-1]
        return value
