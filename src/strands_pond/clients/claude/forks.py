"""Recognising a fork, and the entries that it copied.

Each way of forking leaves other signs:

| `/branch`                          | The same uuids, and `forkedFrom` on each entry.                    |
| The SDK's `fork_session`           | New uuids, and `forkedFrom` on each entry.                         |
| `--fork-session`, lately           | The same uuids, and `requestSessionId` on each response.           |
| `--fork-session`, in 2.0           | The same uuids. Some entries keep the old `sessionId`.             |
| `--fork-session`, in between       | The same uuids. The lines ahead of the copy date the fork.         |
| Every `--resume`, before version 2 | New times, and at first new uuids. Only a response keeps its id.   |
"""

import re
from collections.abc import Container, Iterable, Iterator
from itertools import dropwhile, takewhile
from typing import TypeVar

from ...log import Info, Record, codec
from ..shared.fields import Json, obj, objects, text
from ..shared.ids import UUID
from ..shared.stamps import micros
from .entries import response_id

_Item = TypeVar("_Item")

_RANDOM_ID_LENGTH = 16
_PADDING = re.compile(r"(\w)\1{5}")
_MARKS = frozenset({"forkedFrom", "requestSessionId"})
_TRANSCRIPT_POINTER = re.compile(rf"read the full transcript at: .{{0,4096}}?({UUID.pattern})\.jsonl")
"""A summary ends with the path of the transcript in which it was made."""


def identified(transcript: Iterable[tuple[_Item, Json]]) -> Iterator[tuple[_Item, str]]:
    """Each entry of the main chain with its identities. A copy shares at least one with its original."""
    unanswered: list[tuple[_Item, Json]] = []
    for item, entry in transcript:
        if not is_linked(entry):
            continue
        for entry_id in filter(None, (text(entry, "uuid"), text(obj(entry, "forkedFrom"), "messageUuid"))):
            yield item, _name(entry_id, entry)
        # For a copy with new uuids, an entry is known by its content and the response that came next.
        if entry.get("type") in ("user", "assistant"):
            unanswered.append((item, entry))
        if _is_random(response := response_id(entry)):
            yield from ((waiting, codec.digest(response, _gist(said))) for waiting, said in unanswered)
            unanswered.clear()


def copies(transcript: Iterable[tuple[Record, Json]], held: Container[str]) -> list[Record]:
    """Numbered entries may match by chance, so a copy of those ends at the first that differs."""
    labelled = (((record, _is_random(text(entry, "uuid"))), entry) for record, entry in transcript)
    numbered, found = set[int](), dict[int, Record]()
    for (record, is_random), identity in identified(labelled):
        if not is_random:
            numbered.add(record.position)
        if identity in held:
            found[record.position] = record
    by_chance = set(dropwhile(lambda position: position in found, sorted(numbered)))
    return [record for position, record in found.items() if position not in by_chance]


def with_family(info: Info, session_id: str, entries: list[Json]) -> Info:
    """The session's info, with what these entries say of its relatives."""
    ancestors = filter(None, (summarised_in(entry, session_id) for entry in entries if "isCompactSummary" in entry))
    roots = list(dict.fromkeys([*info.roots, *_roots_in(entries), *ancestors]))
    return info.but(origin=origin_in(entries, session_id) or info.origin, roots=roots or ())


def _roots_in(entries: Iterable[Json]) -> Iterator[str]:
    """Names for each start of a chain. A fork that is made after a compaction has only the last chain."""
    is_unanswered = False
    for entry in entries:
        if entry.get("parentUuid", "") is None and is_linked(entry):
            is_unanswered = entry.get("type") == "user"
            # Sessions that number their entries may also begin with the same words. A copy keeps their time too.
            name = entry["uuid"]
            yield name if _is_random(name) else codec.digest(_name(name, entry), text(entry, "timestamp"))
        elif is_unanswered and is_linked(entry) and (response := response_id(entry)):
            is_unanswered = False
            if _is_random(response):
                yield response


def origin_in(entries: list[Json], session_id: str) -> str | None:
    """The session that the entries say they were copied from. In a copy of a copy, the last that is named."""
    last = next((entry for entry in reversed(entries) if copied_from(entry, session_id)), None)
    if last is None:
        return None
    if "requestSessionId" not in last and "forkedFrom" in last and is_dated_copy(entries):
        # `--fork-session` has copied the marks of an earlier fork.
        return None
    # A transcript that has none but another session's entries has been renamed, or was written by another program.
    is_renamed = not any(entry.get("sessionId") == session_id for entry in entries) and "forkedFrom" not in last
    return None if is_renamed else copied_from(last, session_id)


def copied_from(entry: Json, session_id: str) -> str:
    """The other session that the entry names as its own, if it does."""
    if entry.keys().isdisjoint(_MARKS) and entry.get("sessionId") == session_id:
        return ""
    names = (
        text(obj(entry, "forkedFrom"), "sessionId"),
        text(entry, "requestSessionId"),
        text(entry, "sessionId"),
    )
    return next((name for name in names if name and name != session_id), "") if is_linked(entry) else ""


def summarised_in(entry: Json, session_id: str) -> str:
    """The other session in which the entry was made, if it is a summary. That may be any ancestor."""
    pointer = _TRANSCRIPT_POINTER.search(_gist(entry)) if entry.get("isCompactSummary") else None
    return pointer[1] if pointer and pointer[1] != session_id else ""


def opened_at(entries: Iterable[Json]) -> int:
    """When the first prompt was queued, if that is noted ahead of the conversation. In a terminal it is not."""
    for entry in entries:
        if is_linked(entry):
            break
        if entry.get("type") == "queue-operation":
            return micros(entry, "timestamp")
    return 0


def opening_prompt(entries: Iterable[Json]) -> str:
    """The uuid of the prompt that made Claude start this file, in a terminal. Its checkpoint is written first."""
    leading = takewhile(lambda entry: not is_linked(entry), entries)
    return next(reversed([text(e, "messageId") for e in leading if e.get("type") == "file-history-snapshot"]), "")


def forked_at(entries: list[Json]) -> int:
    """The time of that prompt, if a response comes before it."""
    opening, has_response = opening_prompt(entries), False
    for entry in entries if opening else ():
        if entry.get("uuid") == opening:
            return micros(entry, "timestamp") if has_response else 0
        has_response = has_response or bool(response_id(entry))
    return 0


def is_still_copying(entries: list[Json]) -> bool:
    """Whether the conversation has begun, and that prompt is yet to come."""
    opening, uuids = opening_prompt(entries), {entry["uuid"] for entry in entries if is_linked(entry)}
    return bool(opening and uuids) and opening not in uuids


def is_dated_copy(entries: list[Json]) -> bool:
    """Whether the transcript has a response, or a summary, from before it was opened."""
    answers = (entry for entry in entries if response_id(entry) or entry.get("isCompactSummary"))
    return 0 < micros(next(answers, {}), "timestamp") < opened_at(entries)


def is_linked(entry: Json) -> bool:
    """Whether the entry is part of the main agent's chain, which is all that a fork copies."""
    return "parentUuid" in entry and bool(text(entry, "uuid")) and not entry.get("isSidechain")


def _name(entry_id: str, entry: Json) -> str:
    """Claude's ids are random. Other programs number their entries, so those are told apart by their content."""
    return entry_id if _is_random(entry_id) else codec.digest(entry_id, _gist(entry))


def _is_random(name: str) -> bool:
    """A counter is short, or is padded to look like an id."""
    return len(name) >= _RANDOM_ID_LENGTH and not _PADDING.search(name)


def _gist(entry: Json) -> str:
    """The content, less what copying changes: text becomes a block, and old tool output may be cleared."""
    body = obj(entry, "message")
    blocks = objects(body, "content")
    return text(body, "content") or "".join(text(b, "text") or text(b, "id") or text(b, "tool_use_id") for b in blocks)
