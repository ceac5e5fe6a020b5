"""Where Strands keeps more than one copy of a message, and how to take text out of each."""

from collections.abc import Iterator
from typing import Any

from ...errors import InvalidInputError
from ...log import MAIN, REMOVED, Record, View, codec, value_of
from ..shared.fields import Json, as_object, obj, objects, text
from ..shared.rewriting import Rewriter
from . import agent, interrupts, slots, snapshots, teams
from .messages import UNSENT

_MEDIA = ("image", "video", "audio", "document")
_GAP = b"[[[[[[[[[[[[]]]]]]]]]]]]"
"""Stands for a snapshot's piece that is stored apart. It is JSON with nothing in it to edit."""


def rewrite(record: Record, rewriter: Rewriter) -> bytes:
    old, name = codec.decode(record.body), record.slot
    if isinstance(name, int):
        entry = slots.Entry(*old)
        message = rewriter.visit(entry.message)
        return record.body if message is entry.message else entry._replace(message=message).encode()
    if name == slots.INTERNALS or name.startswith(slots.MULTI_AGENT):
        new = interrupts.with_reasons_edited(rewriter.visit(old), lambda reason: rewriter.visit(reason, is_free=True))
        new = _with_task_edited(new, rewriter)
    elif name.startswith(slots.STORAGE) and isinstance(old, dict):
        new = _rewrite_snapshot(old, rewriter)
    elif name.startswith(slots.BLOB) or (name.startswith(slots.STORAGE) and _is_the_sdks(name)):
        new = _rewrite_json(old, rewriter, is_free=name.startswith(slots.BLOB) and not old.startswith(b'{"role"'))
    else:
        new = rewriter.visit(old, is_free=name == slots.STATE or name.startswith(slots.STORAGE))
    return record.body if new is old else codec.encode(new)


def mend(old: Json, new: Json, replacement: str) -> Json:
    source, earlier = _source_of(new), _source_of(old)
    if source.get("location") != earlier.get("location"):
        # No file is at what is left of its address.
        return {"text": text(obj(source, "location"), "uri") or replacement}
    data = source.get("bytes")
    is_emptied = "bytes" in source and not (data.get("data") if isinstance(data, dict) else data)
    if is_emptied or source.get("text") == replacement or new.get("json") == {"redacted": replacement}:
        return {"text": replacement}
    if not slots.is_message(new):
        return new
    stale = [block for block in new["content"] if block not in old["content"] and _is_signed(block)]
    if not stale:
        return new
    unsent = [{"reasoningContent": {"reasoningText": {"text": _thought(block) or replacement}}} for block in stale]
    metadata = {**obj(new, "metadata"), UNSENT: objects(obj(new, "metadata"), UNSENT) + unsent}
    content = [block for block in new["content"] if block not in stale] or [{"text": replacement}]
    return {**new, "content": content, "metadata": metadata}


def attached(view: View, entry: Record) -> Iterator[Record]:
    """Its other entries, and what the window, the archive and snapshots have of them."""
    message = slots.message_in(entry)
    copies = agent.copies_of(view, entry.stream, [entry.position], message)
    yield from copies.values()
    yield from teams.of_same_task(view, entry)
    names = [(entry.stream, f"{slots.EDIT}{position}") for position in copies]
    names += archived(view, entry.stream, owners_in(message))
    for key in snapshots.keys(view, entry.stream):
        pieces = snapshots.references(value_of(view, MAIN, slots.STORAGE + key))
        names += [(MAIN, slots.BLOB + piece.digest) for piece in pieces if piece.position in copies]
    yield from (Record(stream, name, REMOVED) for stream, name in names if view.get(stream, name))


def quoting(view: View, entry: Record) -> Iterator[Record]:
    """Saved state has the call that waits for an answer, and each node's reply. Later nodes' prompts quote that too."""
    message = slots.message_in(entry)
    if tracking_id := text(message, "tracking_id"):
        yield from (state for state in interrupts.saved_states(view) if codec.encode(tracking_id) in state.body)
    if message.get("role") == "assistant":
        yield from teams.prompts_after(view, entry)


def archived(view: View, stream: str, owners: set[str]) -> list[tuple[str, str]]:
    """The streams and slots in which a context manager's archive has blocks under these ids."""
    names = [(stream, name) for name in view.names(stream, slots.ARCHIVE)]
    names += [(MAIN, name) for name in view.names(MAIN, slots.STORAGE) if _is_the_sdks(name)]
    return [(stream, name) for stream, name in names if owner_of(name) in owners]


def is_outdated(view: View, record: Record) -> bool:
    """An agent that still has the original may cut it down, and would then save a part of it as its own version."""
    if not (isinstance(record.slot, str) and record.slot.startswith(slots.EDIT)):
        return False
    entry = view.get(record.stream, int(record.slot.removeprefix(slots.EDIT)))
    return entry is not None and entry.is_redaction


def _source_of(block: Json) -> Json:
    return next((obj(obj(block, kind), "source") for kind in _MEDIA if kind in block), {})


def _with_task_edited(state: Any, rewriter: Rewriter) -> Any:
    """A team's state repeats its task as a title does: whole, so that it counts however short it is."""
    task = as_object(state).get("current_task")
    if isinstance(task, list):
        blocks = ((block, text(as_object(block), "text")) for block in task)
        edited = [{**block, "text": rewriter.visit(words, "title")} if words else block for block, words in blocks]
    else:
        edited = rewriter.visit(task, "title")
    return state if edited == task else {**state, "current_task": edited}


def _is_the_sdks(name: str) -> bool:
    """Whether a `Storage` value is one that Strands keeps for a session, which is JSON."""
    return snapshots.route(name.removeprefix(slots.STORAGE)) is not None


def _rewrite_snapshot(stored: Json, rewriter: Rewriter) -> Json:
    pieces = stored["pieces"]
    skeleton = b"".join(piece if isinstance(piece, bytes) else _GAP for piece in pieces)
    if (edited := _rewrite_json(skeleton, rewriter, is_free=False)) is skeleton:
        return stored
    *runs, last = edited.split(_GAP)
    references = [piece for piece in pieces if not isinstance(piece, bytes)]
    return {**stored, "pieces": [*(piece for pair in zip(runs, references, strict=True) for piece in pair), last]}


def _rewrite_json(data: bytes, rewriter: Rewriter, is_free: bool) -> Any:
    try:
        old = codec.parse_input(data)
    except InvalidInputError:
        return rewriter.visit(data, is_free=True)
    return data if (new := rewriter.visit(old, is_free=is_free)) is old else snapshots.as_written(new)


def owners_in(message: Json) -> set[str]:
    """The archive keeps a block under its result's id, or else under its message's."""
    results = (text(obj(block, "toolResult"), "toolUseId") for block in objects(message, "content"))
    return {text(message, "tracking_id"), *results} - {""}


def owner_of(name: str) -> str:
    return name.rpartition("/")[2].rpartition("_")[0]


def _is_signed(block: Any) -> bool:
    reasoning = obj(block, "reasoningContent") if isinstance(block, dict) else {}
    return "redactedContent" in reasoning or bool(obj(reasoning, "reasoningText").get("signature"))


def _thought(block: Json) -> str:
    return text(obj(obj(block, "reasoningContent"), "reasoningText"), "text")
