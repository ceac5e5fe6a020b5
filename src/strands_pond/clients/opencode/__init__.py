"""opencode. A session is kept in the shape of its export: its `info`, and one entry a message."""

from collections.abc import Container, Iterable
from typing import Any

from ...log import MAIN, Info, Record, View
from ...model import Message
from ..base import Client
from ..importer import Importer
from ..shared.fields import as_object, object_in, text
from ..shared.redaction import Redaction
from . import entries, forks, merging
from .resumer import OpencodeResumer


class Opencode(Client):
    source = entries.SOURCE
    name = "opencode"
    revision = 2
    resumer = OpencodeResumer()

    def importer(self) -> type[Importer]:
        from .importer import OpencodeImporter

        return OpencodeImporter

    def read(self, record: Record) -> Message | None:
        return entries.read(object_in(record)) if isinstance(record.slot, int) else None

    def context(self, view: View, before: Record | None, agent_id: str | None) -> list[Message]:
        return entries.context(entries.standing(view, before))

    def describe(self, view: View) -> Info:
        session, info = entries.session_in(view), view.head.info
        info = info.but(cwd=info.cwd or entries.folder_of(session))
        return forks.with_family(info, session, map(object_in, view.entries(MAIN)))

    def repairs(self, view: View) -> list[Record]:
        return merging.doubles(view)

    def identified(self, view: View) -> Iterable[tuple[Record, str]]:
        return forks.identified(view)

    def copies(self, view: View, held: Container[str]) -> list[Record]:
        return forks.copies(view, held)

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
