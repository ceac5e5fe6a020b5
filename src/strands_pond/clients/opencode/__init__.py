"""opencode. A session is kept in the shape of its export: its `info`, and one `{info, parts}` a message."""

from typing import Any

from ...log import Record, View
from ...model import Message
from ..base import Client
from ..importer import Importer
from ..shared.fields import as_object, text
from ..shared.redaction import Redaction
from . import messages
from .resumer import OpencodeResumer


class Opencode(Client):
    source = messages.SOURCE
    name = "opencode"
    revision = 1
    resumer = OpencodeResumer()

    def importer(self) -> type[Importer]:
        from .importer import OpencodeImporter

        return OpencodeImporter

    def read(self, record: Record) -> Message | None:
        return messages.read(record)

    def context(self, view: View, before: Record | None, agent_id: str | None) -> list[Message]:
        return messages.context(view, before)

    def redact(self, value: Any, field: str | None, redaction: Redaction) -> Any:
        match value:
            # An attachment can only be a file.
            case list() if field == "attachments":
                return [file for file in value if not redaction.has_file(text(as_object(file), "url"))]
            case {"type": "file", "url": str(url)} if redaction.has_file(url):
                ids = {name: value[name] for name in ("id", "sessionID", "messageID") if name in value}
                return {"type": "text", **ids, "text": redaction.replacement}
            # A title is the opening of the first prompt.
            case str() if field == "title" and (opening := value.removesuffix("…")):
                return redaction.replacement if redaction.on_one_line.startswith(opening) else value
        return value
