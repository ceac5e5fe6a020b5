"""pi. A session is a header and then one JSON entry a line, linked into a tree by `parentId`."""

from collections.abc import Callable, Container, Iterable
from functools import partial

from ...log import Record, View, codec
from ...model import Message
from ..base import Client
from ..importer import Importer
from ..shared.fields import Json, object_in, text
from ..shared.rewriting import Rewriter
from . import entries, forks, redaction, tree
from .resumer import PiResumer
from .server import PiOnServer


class Pi(Client):
    source = entries.SOURCE
    name = "pi"
    revision = 1
    free_fields = ("arguments", "details", "data")
    id_fields = ("api", "provider", "responseModel", "toolName", "stopReason", "thinkingLevel", "parentSession")
    resumer = PiResumer()
    on_server = PiOnServer()

    def importer(self) -> type[Importer]:
        from .importer import PiImporter

        return PiImporter

    def read(self, record: Record) -> Message | None:
        return entries.read_record(record)

    def reader(self, view: View) -> Callable[[Record], Message | None]:
        return partial(entries.read_in_session, view)

    def context(self, view: View, before: Record | None, agent_id: str | None) -> list[Message]:
        return tree.context(view, before)

    def identified(self, view: View) -> Iterable[tuple[Record, str]]:
        return forks.identified(view)

    def copies(self, view: View, held: Container[str]) -> list[Record]:
        return forks.copies(view, held)

    def rewrite(self, record: Record, rewriter: Rewriter) -> bytes:
        entry = object_in(record)
        if entry.get("type") != entries.NAMING:
            return super().rewrite(record, rewriter)
        # Anywhere else, a name is a tool's.
        named = {"title" if field == "name" else field: value for field, value in entry.items()}
        if (new := rewriter.visit(named)) is named:
            return record.body
        return codec.encode({"name" if field == "title" else field: value for field, value in new.items()})

    def mend(self, old: Json, new: Json, replacement: str) -> Json:
        return redaction.mend(old, new, replacement)

    def owner_of(self, holder: Json) -> str:
        """Version 1 has no ids. No entry repeats another, so any name that lasts will do."""
        return text(holder, "timestamp")
