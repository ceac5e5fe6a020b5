"""Taking in a fork of an erased session: its own turns are kept, and its copy of that session is left out."""

from collections.abc import Callable, Container, Iterable, Iterator
from itertools import takewhile
from typing import NamedTuple

from ...log import MAIN, View, codec, stream_forwards
from ..importer import ErasedRelatives
from ..shared.fields import Json, obj, object_in, text
from ..shared.lines import Line
from ..shared.stamps import micros
from . import forks, kinds
from .entries import is_prompt, response_id

_REPEATS_THE_COPY = kinds.REQUEST_LOG | {"content-replacement", "summary"}
_TITLES = ("customTitle", "aiTitle", "agentName")


class _Outline(NamedTuple):
    """What tells whether a line is part of the copy. A whole transcript of these fits in memory."""

    uuid: str
    """Empty unless it is on the main chain."""
    at: int
    is_marked: bool
    is_marked_response: bool
    is_response: bool
    is_prompt: bool
    is_opening_prompt: bool
    is_plain_text: bool
    is_version_1: bool
    title: str


def without_copy(
    read: Callable[[], Iterable[Line]], session_id: str, relatives: ErasedRelatives, stored: Container[str] | None
) -> Iterator[Line]:
    """`read` gives the transcript, and is called several times. `stored` has the session's uuids, if it is stored."""
    opening = forks.opening_prompt(line.entry for line in read())
    lines = [_outline(line.entry, session_id, opening) for line in read()]
    end = _end_of_copy(lines, forks.opened_at(line.entry for line in read()), relatives, stored)
    identities = forks.identified(enumerate(line.entry for line in read())) if end else ()
    held = {number for number, identity in identities if identity in relatives.still_held}
    left_out = {number for number in range(end) if lines[number].uuid and number not in held}
    # A fork is at first named after its origin's title, or first prompt.
    titles = {line.title for line in lines[: _first_response(lines, end)] if line.title}

    def is_inherited(entry: Json) -> bool:
        """A copy of the whole file, as a branch is, also has the other session's bookkeeping."""
        is_foreign = text(entry, "sessionId") not in ("", session_id) and not forks.is_linked(entry)
        return is_foreign or title_in(entry) in titles

    for number, line in enumerate(read()):
        if not left_out:
            yield line
        elif number not in left_out and not is_inherited(line.entry) and (kept := without_echo(line)):
            yield kept


def stored_uuids(view: View | None) -> set[str] | None:
    """None if the store has none of the session's main transcript."""
    uuids = {text(object_in(record), "uuid") for record in stream_forwards(view, MAIN)} if view else set()
    return uuids - {""} or None


def without_echo(line: Line) -> Line | None:
    """A line of the fork's own, less what it repeats of the copy."""
    if text(line.entry, "type") in _REPEATS_THE_COPY:
        return None
    if "lastPrompt" not in line.entry:
        return line
    entry = {name: value for name, value in line.entry.items() if name != "lastPrompt"}
    return Line(entry, codec.encode(entry))


def _outline(entry: Json, session_id: str, opening: str) -> _Outline:
    is_linked = forks.is_linked(entry)
    is_marked = bool(forks.copied_from(entry, session_id) or forks.summarised_in(entry, session_id))
    return _Outline(
        uuid=entry["uuid"] if is_linked else "",
        at=micros(entry, "timestamp"),
        is_marked=is_marked,
        is_marked_response=is_marked and "requestSessionId" in entry,
        is_response=is_linked and bool(response_id(entry)),
        is_prompt=is_linked and is_prompt(entry),
        is_opening_prompt=is_linked and entry["uuid"] == opening,
        is_plain_text=is_linked and entry.get("type") == "user" and bool(text(obj(entry, "message"), "content")),
        is_version_1=text(entry, "version").startswith("1."),
        title=title_in(entry),
    )


def title_in(entry: Json) -> str:
    return "" if "parentUuid" in entry else next(filter(None, (text(entry, field) for field in _TITLES)), "")


def _end_of_copy(lines: list[_Outline], opened: int, relatives: ErasedRelatives, stored: Container[str] | None) -> int:
    """The number of lines up to the end of the copy. Where the signs leave doubt, it is the larger."""
    start = next((number for number, line in enumerate(lines) if line.uuid), None)
    if start is None:
        return 0
    marked = _after_last(number for number, line in enumerate(lines) if line.is_marked)
    if lines[start].is_version_1:
        # The copy has new times, but the text of each of its prompts has become a block.
        return max(marked, next((number for number, line in enumerate(lines) if line.is_plain_text), len(lines)))
    # A copy is written in one go, with no bookkeeping among its entries.
    run = list(takewhile(lambda number: lines[number].uuid, range(start, len(lines))))
    if opened:
        return max(marked, _after_last(number for number in run if lines[number].at < opened))
    # The fork's first prompt is written with the copy. If it is not the last one here, its checkpoint came late.
    last_prompt = max((number for number in run if lines[number].is_prompt), default=start)
    if lines[last_prompt].is_opening_prompt:
        return max(marked, last_prompt if last_prompt > start else 0)
    if stored is not None:
        # What the store lacks ahead of an entry that it has was left out before.
        return max(marked, _after_last(number for number, line in enumerate(lines) if line.uuid in stored))
    if relatives.is_origin_alone and _is_marked_throughout(lines[:marked]):
        return marked
    if marked and lines[marked - 1].is_marked_response:
        own = _first_own_prompt(lines, marked)
        run = [number for number in run if number < own]
    last_active = relatives.last_active
    return max(marked, _after_last(number for number in run if not last_active or lines[number].at <= last_active))


def _is_marked_throughout(copy: list[_Outline]) -> bool:
    """Some ways of forking mark only prompts, or only responses."""
    linked = [line for line in copy if line.uuid]
    return all(line.is_marked for line in linked) and {line.is_response for line in linked} == {True, False}


def _first_own_prompt(lines: list[_Outline], marked: int) -> int:
    """Where each copied response is marked, the first that is not answers a prompt of the fork's own."""
    answer = _first_response(lines, marked)
    prompts = [number for number in range(marked, answer) if lines[number].is_prompt]
    return prompts[-1] if prompts and answer < len(lines) else answer


def _first_response(lines: list[_Outline], start: int) -> int:
    return next((number for number in range(start, len(lines)) if lines[number].is_response), len(lines))


def _after_last(numbers: Iterable[int]) -> int:
    return max(numbers, default=-1) + 1
