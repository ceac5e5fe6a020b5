"""Finding the live conversation in a transcript, which also holds abandoned branches and compacted history."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from ..shared.fields import Json, obj, objects, text, texts


def live_entries(transcript: list[Json], before_last: bool = False) -> list[Json]:
    """The entries that lead to the end of the conversation, or to the transcript's last entry."""
    entries: dict[str, Json] = {}
    parents: dict[str, str | None] = {}
    leaf = previous = None
    for entry in transcript:
        if is_rewind(entry) and (entry["leafUuid"] is None or text(entry, "leafUuid") in entries):
            leaf = entry["leafUuid"]
        if not (entry_id := text(entry, "uuid")) or entry.get("isSidechain"):
            continue
        is_first_copy = entry_id not in entries
        # A later copy of an entry may have its content blanked, but has the current link.
        entries.setdefault(entry_id, entry)
        parent = entry.get("parentUuid", "")
        # Where the parent was never written, the entry before stands in for it.
        parents[entry_id] = parent if parent is None or text(entry, "parentUuid") in entries else previous
        carries_on = entry.get("type") in ("user", "assistant") or (leaf and parent == leaf)
        if (is_first_copy and carries_on) or (before_last and entry is transcript[-1]):
            leaf = entry_id
        previous = entry_id

    _link_preserved(entries, parents)
    if leaf and entries[leaf].get("isCompactSummary") and not before_last:
        leaf = _last_preserved(entries, parents, leaf)
    chain: dict[str, None] = {}
    while leaf and leaf not in chain:
        chain[leaf] = None
        leaf = parents[leaf]
    live = list(reversed(chain))
    if before_last and live:
        del entries[live.pop()]
    return _with_parallel_calls(entries, live)


def is_rewind(entry: Json) -> bool:
    """Whether the entry moves the end of the conversation back, to its `leafUuid`. None is the very start."""
    return entry.get("type") == "last-prompt" and entry.get("explicit") is True and "leafUuid" in entry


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
    on_chain = set(live)
    by_response, by_call, companions = defaultdict(list), defaultdict(list), {}
    for entry_id, entry in entries.items():
        body = obj(entry, "message")
        if entry.get("type") == "assistant" and text(body, "id"):
            by_response[body["id"]].append(entry_id)
        if entry_id not in on_chain and (entry.get("isMeta") or entry.get("type") == "attachment"):
            companions[text(entry, "parentUuid")] = entry_id
        for block in objects(body, "content"):
            if block.get("type") == "tool_result":
                by_call[text(block, "tool_use_id")].append(entry_id)

    def with_companions(entry_id: str | None) -> Iterator[str]:
        """A result, and what came with it, such as the text of a skill."""
        while entry_id:
            yield entry_id
            entry_id = companions.pop(entry_id, None)

    ordered: dict[str, None] = {}
    for entry_id in live:
        response = by_response.pop(text(obj(entries[entry_id], "message"), "id"), [entry_id])
        blocks = [block for member in response for block in objects(obj(entries[member], "message"), "content")]
        ordered.update(dict.fromkeys(response))
        for results in (by_call.pop(text(block, "id"), []) for block in blocks if block.get("type") == "tool_use"):
            if results and on_chain.isdisjoint(results):
                ordered.update(dict.fromkeys(with_companions(results[0])))
    return [entries[entry_id] for entry_id in ordered]
