"""Telling whose short text a piece of bookkeeping has. An "ok" is no copy of every other "ok" in its session."""

from collections.abc import Callable

from ... import clients
from ...clients.shared.rewriting import DISTINCTIVE, Edit, Rewriter
from ...log import Record

_FARTHEST = 200


def is_of_another(
    format_name: str,
    echo: Record,
    rewriter: Rewriter,
    at: Callable[[int], Record | None],
    is_gone: Callable[[Record], bool],
) -> bool:
    """Whether what the rewriter would take from this record is short, and repeats a message that stays.

    An echo names no message, so it is taken for that of the nearest which has its text, or has lost one. `at` gives the
    entry at a position of its stream. Since the text stays in that message, sparing its echo gives nothing away.
    """
    of = clients.of(format_name).echo_in(echo)
    if not of or not all(_is_short(value, edit) for value, edit in rewriter.edits):
        return False
    texts = [_as_lines(value) for value, _ in rewriter.edits]
    for distance in range(1, _FARTHEST):
        nearest = filter(None, (at(echo.position + distance * direction) for direction in of.directions))
        said = [(record, clients.read(format_name, record)) for record in nearest]
        theirs = [
            (record, message) for record, message in said if message and message.is_said and message.role in of.roles
        ]
        if any(is_gone(record) for record, _ in theirs):
            return False
        parts = [_as_lines(part.text) for _, message in theirs for part in message.parts]
        if all(any(text in part for part in parts) for text in texts):
            return True
    return False


def _is_short(value: object, edit: Edit) -> bool:
    if not isinstance(value, str):
        return False
    return max((span.stop - span.start for span in edit.spans or ()), default=len(value)) < DISTINCTIVE


def _as_lines(text: str) -> str:
    return f"\n{text.strip()}\n"
