"""Counting each response's tokens once.

Codex reports a response in a `token_usage_record`, in a `token_count` event, or in both. It also repeats its last
event whenever it has other news, such as of rate limits.
"""

from ...model import Usage
from ..shared.fields import Json, count, obj, text
from .lines import EVENT, ITEM, META, Line

_RECORD = "token_usage_record"
_ANSWERS = ("reasoning", "_call")


class Meter:
    """Is given lines in order."""

    def __init__(self) -> None:
        self._total: Json = {}
        self._is_unanswered = False
        """In a rollout that goes on from another, any event before the first answer is a repeat."""
        self._unpaired: tuple[str, Usage] | None = None
        """The last report that was counted, and its kind of line, until the other kind repeats it."""

    def read(self, line: Line) -> Usage | None:
        """The tokens of a response that this line is the first to report."""
        if line.kind == _RECORD:
            return self._once(line, obj(line.payload, "usage"))
        if line.event == "token_count":
            info = obj(line.payload, "info")
            before, self._total = self._total, _nonzero(obj(info, "total_token_usage"))
            is_repeat = self._is_unanswered or (before and before == self._total)
            return None if is_repeat else self._once(line, obj(info, "last_token_usage") or _rise(before, self._total))
        if line.kind == META:
            self._begin_rollout(line)
        elif line.kind == "turn_context" and self._unpaired and self._unpaired[0] == EVENT:
            self._unpaired = None
        elif line.kind == ITEM and (line.payload.get("role") == "assistant" or line.type.endswith(_ANSWERS)):
            self._is_unanswered = False
        return None

    def _begin_rollout(self, header: Line) -> None:
        """A header that is numbered otherwise is a copy, or a correction, in the middle of one."""
        if header.ordinal == header.start or (header.start and header.ordinal is None):
            self._total, self._is_unanswered = {}, header.start > 0

    def _once(self, line: Line, tokens: Json) -> Usage | None:
        cached, written = count(tokens, "cached_input_tokens"), count(tokens, "cache_write_input_tokens")
        fresh = max(count(tokens, "input_tokens") - cached - written, 0)
        usage = Usage(fresh, count(tokens, "output_tokens"), cached, written)
        if usage == Usage():
            return None
        if self._unpaired and self._unpaired[0] != line.kind and self._unpaired[1] == usage:
            self._unpaired = None
            return None
        self._unpaired = line.kind, usage
        return Usage(fresh, usage.output_tokens, cached, written, text(line.payload, "response_id"))


def _rise(before: Json, total: Json) -> Json:
    """What a running total has gained. One that has fallen was started again."""
    gained = {name: count(total, name) - count(before, name) for name in total}
    return total if gained.get("input_tokens", 0) < 0 else gained


def _nonzero(tokens: Json) -> Json:
    """Releases differ in which counts they write when those are zero."""
    return {name: number for name, number in tokens.items() if number}


def reports_usage(line: Line) -> bool:
    return line.kind == _RECORD or line.event == "token_count"
