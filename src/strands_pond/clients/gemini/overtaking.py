"""Importing a session's own file after an export of it.

An export has only the messages that stood at the time. The file has those too, among all that led up to them, and what
a compaction wrote again can be told only with its lines in their order. So the session starts over from the file.
"""

from ...log import MAIN, View, codec, stream_forwards
from ..shared.fields import Json, object_in, text
from ..shared.lines import Line
from .lines import PATCH, id_of, is_header, listed_in
from .replay import Replay
from .stored import Stored


def is_overtaken(view: View, header: Json) -> bool:
    """Whether the store has only had exports of the file with this header. Theirs have a later time in them."""

    def is_later(other: Json) -> bool:
        is_same_start = text(other, "startTime") == text(header, "startTime")
        return is_same_start and text(other, "lastUpdated") > text(header, "lastUpdated")

    return all(map(is_later, filter(is_header, map(object_in, stream_forwards(view, MAIN)))))


def starting_over(view: View, lines: list[Line]) -> list[Line]:
    """All of the file, in place of what stands."""
    live = Stored.of(view).replay.live
    present = {id_of(message) for line in lines for message in (line.entry, *listed_in(line.entry))}
    # The export may be later than this copy of the file.
    later = [message for name, message in live.items() if name not in present]
    if later and (gone := [name for name in Replay(line.entry for line in lines).live if name not in live]):
        later.append({PATCH: {"removeIds": gone}})
    return [_line({PATCH: {"removeIds": list(live)}}), *lines, *map(_line, later)]


def _line(entry: Json) -> Line:
    return Line(entry, codec.encode(entry))
