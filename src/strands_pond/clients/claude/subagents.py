"""Telling a subagent's own work from its copy of the main conversation, and from Claude's housekeeping."""

import re
from collections.abc import Iterator

from ...log import INJECTED, MAIN, REPEAT, View, stream_forwards
from ..shared.fields import Json, obj, object_in, objects, text
from .entries import to_message

_HOUSEKEEPING = re.compile(
    r"\bagent-a(compact|prompt_suggestion|session_memory|extract_memories|auto_dream|agent_summary|magic_docs)\b"
)
_ASIDE = re.compile(r"\bagent-aside_question\b")
_OPENING = 2


def sees_the_conversation(stream: str) -> bool:
    """Whether it is one that Claude starts from the main conversation, and not with a task."""
    return bool(_HOUSEKEEPING.search(stream) or _ASIDE.search(stream))


def marks_for(view: View | None, stream: str, entries: list[Json]) -> list[int]:
    """The marks of entries that are added to a stream, or of all those that it has."""
    if stream == MAIN:
        return list(_inline_marks(entries))
    stored = [object_in(record) for record in view.entries(stream, stop=_OPENING)] if view else []
    opening = stored + entries[:_OPENING]
    is_housekeeping = _HOUSEKEEPING.search(stream) or _is_warmup(opening[0]) or _is_bare_warmup(opening[0], entries)

    copied = set[str]()
    if view and (sees_the_conversation(stream) or text(opening[0], "uuid") in view.head.info.roots):
        copied = {text(object_in(record), "uuid") for record in stream_forwards(view, MAIN)} - {""}
    # A subagent that is forked from its parent begins with the response that called it.
    is_fork = opening[0].get("type") == "fork-context-ref"

    def is_copy(entry: Json) -> bool:
        is_first_response = entry.get("type") == "assistant" and entry.get("parentUuid") is None
        return text(entry, "uuid") in copied or (is_fork and is_first_response)

    return [REPEAT if is_copy(entry) else INJECTED if is_housekeeping else 0 for entry in entries]


def _inline_marks(entries: list[Json]) -> Iterator[int]:
    """Early releases wrote their subagents into the main transcript."""
    warmups = set()
    for entry in entries:
        is_warmup = entry.get("isSidechain") and (text(entry, "parentUuid") in warmups or _is_warmup(entry))
        if is_warmup and text(entry, "uuid"):
            warmups.add(entry["uuid"])
        yield INJECTED if is_warmup else 0


def _is_warmup(entry: Json) -> bool:
    """Version 2.0 starts subagents only to fill the prompt cache."""
    message = to_message(entry) if entry.get("type") == "user" and entry.get("parentUuid") is None else None
    return message is not None and message.text == "Warmup"


def _is_bare_warmup(first: Json, entries: list[Json]) -> bool:
    """Some releases record no subagent's prompt. One that did no work left only an answer, which its parent has too."""
    blocks = (block for entry in entries for block in objects(obj(entry, "message"), "content"))
    is_bare = first.get("type") == "assistant" and text(first, "version").startswith("2.0.") and first in entries[:1]
    return is_bare and all(block.get("type") != "tool_use" for block in blocks)
