"""Codex on a pond server, where a message's id is the number of its line."""

import re

from ...log import MAIN, Record, codec
from ..server import Imported, ServerLayout
from ..shared.fields import as_object, obj, object_in, text
from .lines import parse
from .threads import Thread

_TURNS = (
    "message",
    "reasoning",
    "function_call",
    "function_call_output",
    "custom_tool_call",
    "custom_tool_call_output",
)
_LINE_NUMBER = re.compile(r":(\d{6,9})(:raw)?$")
_DEEPEST_FORK = 100


class CodexOnServer(ServerLayout):
    keeps_raw_records = True

    def message_id(self, session_id: str, record: Record) -> str:
        if record.stream != MAIN:
            return super().message_id(session_id, record)
        is_turn = obj(object_in(record), "payload").get("type") in _TURNS
        return f"{session_id}:{record.position + 1:06}{'' if is_turn else ':raw'}"

    def is_header(self, record: Record) -> bool:
        return record.stream == MAIN and record.slot == 0

    def records(self, imported: Imported, session_id: str, forks_left: int = _DEEPEST_FORK) -> list[Record]:
        header = imported.options(session_id, "source.raw_record").get(session_id)
        lines = {0: header} if header else {}
        for raw in imported.raw_records(session_id):
            if raw.session_id == session_id and (number := _LINE_NUMBER.search(raw.message_id)):
                lines[int(number[1]) - 1] = raw.body
        own = [Record(MAIN, *line) for line in sorted(lines.items())]

        first = parse(as_object(codec.decode(header or b"{}")))
        if first.base_id in ("", session_id) or not forks_left:
            return own
        parent_id = text(first.payload, "forked_from_id") or first.base_id
        return Thread(parent_id, self.records(imported, parent_id, forks_left - 1)).shared_with(first) + own
