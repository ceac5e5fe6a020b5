"""Which of a session's messages make a page. No page costs more for being in a long session."""

from typing import NamedTuple

from ..model import Message
from ..pond import Pond
from ..rendering.turns import can_part
from .links import Query

_OPENING = 30
"""A screen or two. The browser then asks for more as the reader nears the edge."""
_TOP = 12
"""A session that needs a second page anyway opens with no more than this, so that its start is on screen sooner."""
_FURTHER = 100


class Page(NamedTuple):
    messages: list[Message]
    has_earlier: bool
    has_later: bool


def page_of(pond: Pond, session_id: str, query: Query) -> Page:
    """Each read takes one message more than it shows, to find out whether there are more."""
    if around := query.get("around"):
        return _around(pond, session_id, around)
    if "before" in query or "end" in query:
        size = _FURTHER if "before" in query else _OPENING
        messages = pond.history(session_id, size + 1, query.get("before"), files=False)
        start = _first_break(messages) if len(messages) > size else 0
        return Page(messages[start:], start > 0, "before" in query)
    size = _FURTHER if "after" in query else _OPENING
    messages = pond.history(
        session_id, size + 1, after=query.get("after"), from_start="after" not in query, files=False
    )
    if len(messages) <= size:
        return Page(messages, "after" in query, False)
    return Page(messages[: _last_break(messages if "after" in query else messages[: _TOP + 1])], "after" in query, True)


def _around(pond: Pond, session_id: str, message_id: str) -> Page:
    messages = pond.history(session_id, _OPENING + 1, around=message_id, files=False)
    centre = next((index for index, message in enumerate(messages) if message.id == message_id), None)
    if centre is None:
        # It is not one that is shown, having been rewound or injected.
        return Page(messages, len(messages) > _OPENING, len(messages) > _OPENING)
    # A side is shorter than half only where the session ends.
    half = _OPENING // 2 if len(messages) > _OPENING else _OPENING
    start = _first_break(messages[: centre + 1]) if centre >= half else 0
    stop = centre + _last_break(messages[centre:]) if len(messages) - centre > half else len(messages)
    return Page(messages[start:stop], start > 0, stop < len(messages))


def _first_break(messages: list[Message]) -> int:
    return min(_breaks(messages), default=1)


def _last_break(messages: list[Message]) -> int:
    return max(_breaks(messages), default=len(messages) - 1)


def _breaks(messages: list[Message]) -> list[int]:
    return [index for index in range(1, len(messages)) if can_part(messages[index - 1], messages[index])]
