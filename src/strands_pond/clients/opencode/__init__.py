"""opencode. A session is kept in the shape of its export: its `info`, and one entry a message."""

from collections.abc import Container, Iterable

from ...log import MAIN, Info, Record, View
from ...model import Message
from ..base import Client
from ..importer import Importer
from ..shared.fields import Json, object_in
from . import entries, forks, merging, redaction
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

    def mend(self, old: Json, new: Json, replacement: str) -> Json:
        return redaction.mend(new, replacement)

    def owner_of(self, holder: Json) -> str:
        return redaction.owner_of(holder)
