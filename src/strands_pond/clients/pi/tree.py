"""The branch of a session's tree that pi carries on, and what it sends its model from that."""

from typing import NamedTuple

from ...log import MAIN, Record, View, stream_forwards
from ...model import Message
from ..shared.fields import Json, count, obj, object_in, text
from ..shared.turns import as_said
from .entries import COMPACTION, EDIT, is_header, read


class Node(NamedTuple):
    record: Record
    """The first that had its id."""
    entry: Json
    body: bytes


def nodes_of(view: View) -> list[Node]:
    """The entries after the header. One that was changed in its file since an earlier import is as it is now."""
    by_id: dict[str | int, Node] = {}
    for record in stream_forwards(view, MAIN):
        if not is_header(entry := object_in(record)):
            name = text(entry, "id") or record.position
            by_id[name] = Node(by_id[name].record if name in by_id else record, entry, record.body)
    return list(by_id.values())


def path_to(nodes: list[Node], before: Record | None) -> list[Node]:
    """From the root to the last entry, or to the parent of that one."""
    places = {text(node.entry, "id"): place for place, node in enumerate(nodes)}
    places.pop("", None)

    def parent_of(place: int) -> int:
        entry = nodes[place].entry
        if entry.get("parentId", "") is None:
            return -1
        # Version 1 has no links, and a parent may be on a line that went bad. Either way it is the entry above.
        return min(places.get(text(entry, "parentId"), place - 1), place - 1)

    place = len(nodes) - 1
    if before:
        place = sum(node.record.position <= before.position for node in nodes) - 1
        place = parent_of(place) if place >= 0 else place
    path = []
    while place >= 0:
        path.append(nodes[place])
        place = parent_of(place)
    return path[::-1]


def context(view: View, before: Record | None) -> list[Message]:
    live = _since_compaction(path_to(nodes_of(view), before))
    edits = {text(node.entry, "targetId"): node.entry for node in live if node.entry.get("type") == EDIT}
    edits.pop("", None)
    messages = []
    for record, entry, _ in live:
        edit = edits.get(text(entry, "id"))
        if _is_sent(entry, edit) and (message := read(_edited(entry, edit) if edit else entry)):
            message.id = record.message_id
            # A summary, an attached file or a command's output was not typed, but the next model must have it.
            messages.append(as_said(message) if message.role == "user" else message)
    return messages


def _since_compaction(path: list[Node]) -> list[Node]:
    """The last summary, the entries that it was to leave as they are, and those that follow."""
    summaries = [place for place, node in enumerate(path) if node.entry.get("type") == COMPACTION]
    if not summaries:
        return path
    last, summary = summaries[-1], path[summaries[-1]].entry

    def is_first_kept(node: Node) -> bool:
        if "firstKeptEntryIndex" in summary:
            return node.record.position >= count(summary, "firstKeptEntryIndex")
        return text(node.entry, "id") == summary.get("firstKeptEntryId")

    start = next((place for place in range(last) if is_first_kept(path[place])), last)
    return [path[last], *(node for node in path[start:] if node.entry.get("type") != COMPACTION)]


def _is_sent(entry: Json, edit: Json | None) -> bool:
    message = obj(entry, "message")
    is_hidden = edit is not None and not obj(edit, "replacement")
    return not (is_hidden or message.get("excludeFromContext") or message.get("stopReason") in ("aborted", "error"))


def _edited(entry: Json, edit: Json) -> Json:
    content = {"content": obj(edit, "replacement").get("content")}
    return {**entry, "message": obj(entry, "message") | content} if "message" in entry else entry | content
