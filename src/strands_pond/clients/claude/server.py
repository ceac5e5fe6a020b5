"""Claude Code on a pond server, where each subagent is a child session."""

from collections import defaultdict

from ...log import MAIN, Record, codec
from ..server import Imported, ServerLayout, own_id
from ..shared.fields import object_in
from ..shared.ids import PLAIN
from .kinds import METADATA
from .layout import SUBAGENTS


class ClaudeOnServer(ServerLayout):
    keeps_raw_records = True

    def session_id(self, published_as: str, stream: str) -> str:
        if stream == MAIN:
            return published_as
        name = stream.removeprefix(f"{SUBAGENTS}/")
        is_usual = stream != name and all(map(PLAIN.fullmatch, name.split("/")))
        return f"{published_as}/{name if is_usual else codec.digest(stream)}"

    def message_id(self, session_id: str, record: Record) -> str:
        return own_id(object_in(record), "uuid", session_id, record)

    def records(self, imported: Imported, session_id: str) -> list[Record]:
        def stream_of(pond_id: str) -> str:
            return MAIN if pond_id == session_id else SUBAGENTS + pond_id.removeprefix(session_id)

        streams: defaultdict[str, dict[int, bytes]] = defaultdict(dict)
        for raw in imported.raw_records(session_id):
            streams[stream_of(raw.session_id)][raw.line - 1] = raw.body
        for pond_id, body in imported.options(session_id, "subagent.meta").items() if streams.keys() - {MAIN} else ():
            if metadata := codec.decode(body):
                lines = streams[stream_of(pond_id)]
                lines[max(lines, default=-1) + 1] = codec.encode({**metadata, "type": METADATA})
        return [Record(stream, *line) for stream in sorted(streams) for line in sorted(streams[stream].items())]
