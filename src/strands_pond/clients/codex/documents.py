"""The sessions of Codex's first, TypeScript releases: one JSON document, which holds a header and a list of items."""

from pathlib import Path

from ...errors import InvalidInputError
from ...log import codec
from ..shared.fields import as_object, obj, objects, text
from ..shared.lines import Line, read_whole
from ..shared.stamps import Stamp
from ..shared.transcripts import LineFile


class Document(LineFile):
    """It reads as the rollout that the next releases would have written."""

    def __init__(self, path: Path, stamp: Stamp) -> None:
        document = as_object(read_whole(path))
        self.thread_id = text(obj(document, "session"), "id")
        if not self.thread_id:
            raise InvalidInputError(f"{path}: it is named as a Codex rollout, but has no session id.")
        self.path, self.stamp, self.problems = path, stamp, []
        items = ({"type": "message", **item} for item in objects(document, "items"))
        self.opening = [Line(entry, codec.encode(entry)) for entry in (document["session"], *items)]
        self.lines = iter(self.opening)
