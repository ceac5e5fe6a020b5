"""Taking text out of a session that says most things several times over."""

import re
from collections.abc import Iterator

from ...log import Record, View, codec
from ..shared.fields import Json, as_object, obj, object_in, objects, text
from ..shared.rewriting import Rewriter
from .lines import call_id, id_of, listed_in, parts_of, responses_in, results_in, updates_in
from .stored import Stored

_THOUGHT = re.compile(r"\*\*(.*?)\*\* (.*)", re.DOTALL)
_SHORTENED = re.compile(rb"<tool_output_masked>|Output too large\.|\[Tool output (truncated|collapsed) ")


def rewritten(body: bytes, rewriter: Rewriter) -> bytes:
    """A redaction knows a text again only if it is the same to the letter.

    Gemini CLI repeats a thought with its subject joined on, and a reply with the space around it that it first left
    off. So those pieces are gone through once more.
    """
    edits = len(rewriter.edits)
    line = rewriter.visit(codec.decode(body))
    for part in (part for message in _messages_in(as_object(line)) for part in objects(message, "content")):
        said = text(part, "text")
        if part.get("thought") and (thought := _THOUGHT.fullmatch(said)):
            part["text"] = "**{}** {}".format(*(rewriter.visit(piece, "text") for piece in thought.groups()))
        elif (core := said.strip()) not in (said, ""):
            part["text"] = said.replace(core, rewriter.visit(core, "text"), 1)
    return body if len(rewriter.edits) == edits else codec.encode(line)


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


def shortens_redacted_output(view: View, record: Record) -> bool:
    """Whether it repeats the start and end of a redacted result, in which a redaction would not know the text again."""
    if not _SHORTENED.search(record.body):
        return False
    responses = _responses_in(object_in(record))
    shortened = {call_id(response) for response in responses if _SHORTENED.search(codec.encode(response))}
    redacted = (line for stored, line in Stored.of(view).lines if stored.is_replacement) if shortened else ()
    return any(call_id(response) in shortened for line in redacted for response in _responses_in(line))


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
