"""Codex on a pond server, where a message's id is the number of its line."""

import re
from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

from ...log import MAIN, Info, Record, codec
from ..server import Imported, ServerLayout
from ..shared.fields import Json, text
from .headers import described
from .lines import META, Line, line_in, parse_body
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
_FILE_SPAN = 10**9
"""Each file of a thread that pond imported gets this many positions, so that one still tells its line's number."""


class CodexOnServer(ServerLayout):
    keeps_raw_records = True
    family_fields = ("payload.source", "payload.parent_thread_id", "payload.forked_from_id")

    def message_id(self, session_id: str, record: Record) -> str:
        if record.stream != MAIN:
            return super().message_id(session_id, record)
        is_turn = line_in(record).type in _TURNS
        return f"{session_id}:{record.position % _FILE_SPAN + 1:06}{'' if is_turn else ':raw'}"

    def is_header(self, record: Record) -> bool:
        return record.stream == MAIN and record.slot == 0

    def with_family(self, info: Info, fields: Json) -> Info:
        meta = {path.removeprefix("payload."): value for path, value in fields.items()}
        return described(info, [Line(META, meta, {})])

    def records(self, imported: Imported, session_id: str, forks_left: int = _DEEPEST_FORK) -> list[Record]:
        header = imported.options(session_id, "source.raw_record").get(session_id)
        rows = [_Row(0, header, parse_body(header))] if header else []
        for raw in imported.raw_records(session_id):
            if raw.session_id == session_id and (number := _LINE_NUMBER.search(raw.message_id)):
                rows.append(_Row(int(number[1]) - 1, raw.body, parse_body(raw.body)))
        own = list(_by_file(session_id, sorted(rows, key=attrgetter("index_in_file"))))

        first = parse_body(header or b"{}")
        if first.base_id in ("", session_id) or not forks_left:
            return own
        parent_id = text(first.payload, "forked_from_id") or first.base_id
        return Thread(parent_id, self.records(imported, parent_id, forks_left - 1)).shared_with(first) + own


class _Row(NamedTuple):
    index_in_file: int
    body: bytes
    line: Line

    @property
    def start(self) -> int | None:
        """The ordinal of its file's header."""
        return None if self.line.ordinal is None else self.line.ordinal - self.index_in_file


def _by_file(session_id: str, rows: list[_Row]) -> Iterator[Record]:
    """pond mixes a thread's files, and keeps the first header only. Of two lines with one id, it loses the later."""
    if len({row.start for row in rows}) < 2 and len({row.index_in_file for row in rows}) == len(rows):
        yield from (Record(MAIN, row.index_in_file, row.body) for row in rows)
        return
    migrated_until = max((row.line.timestamp for row in rows if row.start is None), default="")
    rows = [row for row in rows if row.start is None or row.line.timestamp > migrated_until]
    offset, previous = 0, None
    for row in sorted(rows, key=lambda row: row.line.timestamp):
        if previous and (row.start != previous.start or row.index_in_file <= previous.index_in_file):
            offset += _FILE_SPAN
            if row.start is not None and previous.start is not None:
                yield Record(MAIN, offset, _lost_header(session_id, row))
        yield Record(MAIN, offset + row.index_in_file, row.body)
        previous = row


def _lost_header(session_id: str, first: _Row) -> bytes:
    at = first.line.timestamp
    meta = {"id": session_id, "timestamp": at, "history_base": {"end_ordinal_exclusive": first.start}}
    return codec.encode({"timestamp": at, "ordinal": first.start, "type": META, "payload": meta})
