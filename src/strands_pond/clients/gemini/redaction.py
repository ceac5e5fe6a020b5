"""Taking text out of a session that says most things several times over."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from ...log import MAIN, REPEAT, Record, View, codec
from ...model import leaves
from ..shared.fields import Json, as_object, obj, object_in, objects, text
from ..shared.rewriting import Rewriter
from . import outputs
from .lines import id_of, listed_in, parts_of, responses_in, results_in, updates_in
from .stored import Stored

_THOUGHT = re.compile(r"\*\*(.*?)\*\* (.*)", re.DOTALL)
_SHORTENED = re.compile(r"<tool_output_masked>|Output too large\.|\[Tool output (truncated|collapsed) ")


def rewritten(record: Record, rewriter: Rewriter) -> bytes:
    """A redaction knows a text again only if it is the same to the letter, and Gemini CLI's repeats often are not."""
    old, edits = codec.decode(record.body), len(rewriter.edits)
    if isinstance(record.slot, str):
        new = _output(record.slot, old, rewriter.visit(old, "output"), rewriter)
    else:
        new = rewriter.visit(old)
        # A fresh copy of the old one too, so that the ledger knows the pieces of what it took out.
        for message in _messages_in(as_object(new)) + ([] if new is old else _messages_in(object_in(record))):
            _rewrite_joined_parts(message, rewriter)
        for before, after in zip(_responses_in(as_object(old)), _responses_in(as_object(new)), strict=False):
            _rewrite_shortened(before, after, rewriter)
    return record.body if len(rewriter.edits) == edits else codec.encode(new)


def _rewrite_joined_parts(message: Json, rewriter: Rewriter) -> None:
    """It repeats a thought with its subject joined on, and a reply with the space around it that it first left off."""

    def edited(piece: str) -> Any:
        return rewriter.visit(piece, "text", owner=text(message, "id"))

    for part in objects(message, "content"):
        said = text(part, "text")
        if part.get("thought") and (thought := _THOUGHT.fullmatch(said)):
            part["text"] = "**{}** {}".format(*map(edited, thought.groups()))
        elif (core := said.strip()) not in (said, ""):
            part["text"] = said.replace(core, edited(core), 1)


def _rewrite_shortened(before: Json, after: Json, rewriter: Rewriter) -> None:
    """It cuts old results down to their start and end, here or in a fork. Those are known by their call."""
    old, new = before.get("response"), after.get("response")
    if text(before, "id") and (new is not old or any(map(_SHORTENED.search, leaves(new)))):
        kept = _output(outputs.name_of(before["id"]), old, new, rewriter)
        after["response"] = kept if kept is new else {"output": kept}


def _output(name: str, old: Any, new: Any, rewriter: Rewriter) -> Any:
    """An output in which nothing was recognised goes whole, if something was taken from another form of it."""
    if new is not old:
        rewriter.remember(name, rewriter.edits[-1][1].replacement)
        return new
    replacement = rewriter.recall(name)
    if replacement is None or (replacement and any(replacement in leaf for leaf in leaves(new))):
        return new
    rewriter.remember(name, replacement)
    return replacement


def mend(old: Json, new: Json, replacement: str) -> Json:
    if obj(new, "inlineData").get("data") == "" or obj(new, "fileData") != obj(old, "fileData"):
        return {"text": replacement}
    if "response" in new and "parts" in new:
        # Beside a result there can only be files.
        return {**new, "parts": [part for part in objects(new, "parts") if "text" not in part]}
    if obj(new, "resultDisplay").keys() == {"redacted"}:
        # Its screen takes any object here for one of a few that it knows.
        return {**new, "resultDisplay": replacement}
    return new


def repeats_of(stored: Stored, entry: Record) -> list[Record]:
    ids = _ids_of(stored, entry)
    return [record for record, line in stored.lines if id_of(line) in ids and record.slot != entry.slot]


def changes_to(stored: Stored, entry: Record) -> list[Record]:
    ids = _ids_of(stored, entry)
    changes = ((record, (*updates_in(line), *listed_in(line))) for record, line in stored.lines)
    return [record for record, messages in changes if any(message["id"] in ids for message in messages)]


def copies_of_redacted(view: View, new: Sequence[Record]) -> list[str]:
    entries = [record for record in new if isinstance(record.slot, int)]
    if not any(record.marks & REPEAT for record in entries):
        return []
    by_slot = {record.position: record for record in (*view.entries(MAIN), *entries)}
    replay = Stored(record for _, record in sorted(by_slot.items())).replay
    # After an export, it is the original that comes later.
    hit = {
        original
        for copy, original in replay.originals.items()
        if copy in replay.redacted or original in replay.redacted
    }
    return [name for copy, original in replay.originals.items() if original in hit for name in (copy, original)]


def _ids_of(stored: Stored, entry: Record) -> set[str]:
    """Those that a message goes by: its own, and those of its copies."""
    own = id_of(object_in(entry))
    return {own, *(copy for copy, original in stored.replay.originals.items() if original == own)} - {""}


def _messages_in(line: Json) -> list[Json]:
    return [line, *updates_in(line), *listed_in(line)]


def _responses_in(line: Json) -> Iterator[Json]:
    for message in _messages_in(line):
        yield from responses_in(parts_of(message))
        for result in results_in(message).values():
            yield from responses_in(parts_of({"content": result}))
