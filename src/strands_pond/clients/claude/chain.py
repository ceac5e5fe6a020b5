"""Finding the live conversation in a transcript, which also holds abandoned branches and compacted history."""

from collections import defaultdict
from itertools import pairwise

from ...log import MAIN, Record, View
from ...model import Message
from ..shared.fields import Json, obj, object_in, objects, text, texts
from ..shared.turns import as_said
from .entries import to_message


def context(view: View, stream: str, before: Record | None) -> list[Message]:
    return [message for entry in live_entries(view, stream, before) if (message := _message(entry))]


def live_entries(view: View, stream: str, before: Record | None) -> list[Json]:
    """The entries that lead to the end of the conversation, or to that record."""
    records = view.entries(stream, stop=before.position + 1) if before else view.entries(stream)
    entries: dict[str, Json] = {}
    parents: dict[str, str | None] = {}
    leaf = previous = None
    for record in records:
        entry = object_in(record)
        if not (entry_id := text(entry, "uuid")) or (stream == MAIN and entry.get("isSidechain")):
            continue
        is_first_copy = entry_id not in entries
        # A later copy of an entry may have its content blanked, but has the current link.
        entries.setdefault(entry_id, entry)
        parent = entry.get("parentUuid", "")
        # Where the parent was never written, the entry before stands in for it.
        parents[entry_id] = parent if parent is None or text(entry, "parentUuid") in entries else previous
        if (is_first_copy and entry.get("type") in ("user", "assistant")) or record.slot == (before and before.slot):
            leaf = entry_id
        previous = entry_id

    _link_preserved(entries, parents)
    if leaf and entries[leaf].get("isCompactSummary") and not before:
        leaf = _last_preserved(entries, parents, leaf)
    chain: dict[str, None] = {}
    while leaf and leaf not in chain:
        chain[leaf] = None
        leaf = parents[leaf]
    live = list(reversed(chain))
    if before and live:
        del entries[live.pop()]
    return _with_parallel_calls(entries, live)


def _preserved(boundary: Json, entries: dict[str, Json], parents: dict[str, str | None]) -> tuple[str, list[str]]:
    """The summary that a compaction wrote, and the entries that it kept as they were."""
    metadata = obj(boundary, "compactMetadata")
    if listed := obj(metadata, "preservedMessages"):
        return text(listed, "anchorUuid"), [kept for kept in texts(listed, "uuids") if kept in entries]
    segment = obj(metadata, "preservedSegment")
    kept: dict[str, None] = {}
    current: str | None = text(segment, "tailUuid")
    while current and current in entries and current not in kept:
        kept[current] = None
        if current == segment.get("headUuid"):
            return text(segment, "anchorUuid"), list(reversed(kept))
        current = parents[current]
    return "", []


def _link_preserved(entries: dict[str, Json], parents: dict[str, str | None]) -> None:
    """Move the entries that the last compaction kept to just after its summary."""
    boundaries = [entry for entry in entries.values() if entry.get("subtype") == "compact_boundary"]
    anchor, kept = _preserved(boundaries[-1], entries, parents) if boundaries else ("", [])
    if anchor not in entries or not kept:
        return
    for child, parent in parents.items():
        if parent == anchor:
            parents[child] = kept[-1]
    parents.update((child, parent) for parent, child in pairwise([anchor, *kept]))


def _last_preserved(entries: dict[str, Json], parents: dict[str, str | None], summary: str) -> str:
    """The end of a transcript that stops at a summary: the last of the entries kept with it."""
    anchor, kept = _preserved(entries.get(parents[summary] or "", {}), entries, parents)
    return kept[-1] if anchor == summary and kept else summary


def _with_parallel_calls(entries: dict[str, Json], live: list[str]) -> list[Json]:
    """Parallel calls and their results branch off the chain. This puts them back, after the response they belong to."""
    by_response, by_call = defaultdict(list), defaultdict(list)
    for entry_id, entry in entries.items():
        body = obj(entry, "message")
        if entry.get("type") == "assistant" and text(body, "id"):
            by_response[body["id"]].append(entry_id)
        for block in objects(body, "content"):
            if block.get("type") == "tool_result":
                by_call[text(block, "tool_use_id")].append(entry_id)

    on_chain = set(live)
    ordered: dict[str, None] = {}
    for entry_id in live:
        response = by_response.pop(text(obj(entries[entry_id], "message"), "id"), [entry_id])
        blocks = [block for member in response for block in objects(obj(entries[member], "message"), "content")]
        results = [by_call.pop(text(block, "id"), []) for block in blocks if block.get("type") == "tool_use"]
        ordered.update(dict.fromkeys([*response, *(ids[0] for ids in results if ids and on_chain.isdisjoint(ids))]))
    return [entries[entry_id] for entry_id in ordered]


def _message(entry: Json) -> Message | None:
    message = to_message(entry)
    carries_work = entry.get("isCompactSummary") or obj(entry, "origin").get("kind") == "task-notification"
    return as_said(message) if message and carries_work else message
