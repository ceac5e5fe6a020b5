"""pi on a pond server, where a message's id is its entry's."""

from ...log import MAIN, Info, Record
from ..server import Imported, ServerLayout, own_id
from ..shared.fields import Json, object_in
from . import forks
from .entries import is_header


class PiOnServer(ServerLayout):
    keeps_raw_records = True
    family_fields = forks.ORIGIN_FIELDS

    def message_id(self, session_id: str, record: Record) -> str:
        return own_id(object_in(record), "id", session_id, record)

    def is_header(self, record: Record) -> bool:
        return record.slot == 0 and is_header(object_in(record))

    def with_family(self, info: Info, fields: Json) -> Info:
        named = forks.named_by(forks.origin_file(fields))
        return info.but(origin=named.session_id) if named else info

    def records(self, imported: Imported, session_id: str) -> list[Record]:
        own = (raw for raw in imported.raw_records(session_id) if raw.session_id == session_id)
        lines = {max(raw.line - 1, 1): raw.body for raw in own}
        if header := imported.options(session_id, "source.raw_record").get(session_id):
            lines[0] = header
        return [Record(MAIN, position, body) for position, body in sorted(lines.items())]
