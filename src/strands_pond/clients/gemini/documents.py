"""The sessions of older releases, and exports: one JSON document, which is the header with a list of messages."""

from pathlib import Path

from ...errors import InvalidInputError
from ...log import codec
from ..shared.fields import Json, as_object, items, text
from ..shared.lines import Line, read_whole
from ..shared.stamps import Stamp
from ..shared.transcripts import LineFile
from .lines import PATCH, id_of, is_header
from .stored import Growing


class Document(LineFile):
    """It reads as the file that Gemini CLI makes of it, when it carries the session on."""

    def __init__(self, path: Path, stamp: Stamp) -> None:
        self.header, self.messages = header_and_messages(path)
        self.path, self.stamp, self.problems = path, stamp, []
        self.opening = [Line(entry, codec.encode(entry)) for entry in (self.header, *self.messages)]
        self.lines = iter(self.opening)

    def is_outdated(self, session: Growing) -> bool:
        return text(self.header, "lastUpdated") < session.replay.last_updated

    def removal(self, session: Growing) -> Json | None:
        """A line that takes back what a rewind has deleted from the document, or from a later copy of it."""
        if self.is_outdated(session):
            gone = session.new_ids
        else:
            # An older release goes on in another file after a compaction. What the earlier one has was not deleted.
            started, present = text(self.header, "startTime"), set(map(id_of, self.messages))
            live = session.replay.live.items()
            gone = [name for name, message in live if name not in present and text(message, "timestamp") >= started]
        return {PATCH: {"removeIds": gone}} if gone else None


def header_and_messages(path: Path) -> tuple[Json, list[Json]]:
    document = as_object(read_whole(path))
    if not is_header(document):
        raise InvalidInputError(f"{path}: it looks like a Gemini CLI session, but has no sessionId.")
    messages = [item if isinstance(item, dict) else {"content": item} for item in items(document, "messages")]
    return {field: value for field, value in document.items() if field != "messages"}, messages
