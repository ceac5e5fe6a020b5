"""What opencode's messages say."""

from itertools import takewhile

from ...log import MAIN, Record, View, clock, value_of
from ...model import Message, Part, Usage
from ..shared.fields import (
    Json,
    as_object,
    count,
    obj,
    object_in,
    objects,
    text,
    tool_result,
    url_file,
)
from ..shared.turns import as_said

SOURCE = "opencode"

INFO = "info"
"""The value that holds the session's own `info`."""

CLEARED = "(This old result was cleared to save room.)"


def read(record: Record) -> Message | None:
    return _message(object_in(record)) if isinstance(record.slot, int) else None


def context(view: View, before: Record | None) -> list[Message]:
    live: dict[str, Message] = {}
    tail_start = ""
    for number, stored in enumerate(standing(view, before)):
        for part in objects(stored, "parts"):
            if part.get("type") == "compaction":
                tail_start = text(part, "tail_start_id")
            if obj(obj(part, "state"), "time").get("compacted"):
                part["state"].update(output=CLEARED, attachments=[])
        info, message = obj(stored, "info"), _message(stored)
        message_id = text(info, "id") or str(number)
        if message and info.get("summary") is True and message.parts and not info.get("error"):
            kept = list(live)[list(live).index(tail_start) :] if tail_start in live else []
            live = {message_id: as_said(message), **{earlier: live[earlier] for earlier in kept}}
        elif message:
            # A message is one response, so its calls were made together and answered after it.
            message.parts.sort(key=lambda part: part.type == "tool_result")
            live[message_id] = message
    return list(live.values())


def standing(view: View, before: Record | None) -> list[Json]:
    """The messages before that record, or else all that were not undone. opencode deletes those at the next prompt."""
    records = view.entries(MAIN, stop=before.position) if before else view.entries(MAIN)
    messages = [object_in(record) for record in records]
    undone = "" if before else text(obj(as_object(value_of(view, MAIN, INFO)), "revert"), "messageID")
    return list(takewhile(lambda message: not undone or obj(message, "info").get("id") != undone, messages))


def _message(stored: Json) -> Message | None:
    info = obj(stored, "info")
    parts = [part for given in objects(stored, "parts") for part in _parts(given)]
    for part in parts if info.get("summary") is True else ():
        part.injected = True
    tokens, cache = obj(info, "tokens"), obj(obj(info, "tokens"), "cache")
    if not parts and not tokens:
        return None
    output = count(tokens, "output") + count(tokens, "reasoning")
    return Message(
        "assistant" if info.get("role") == "assistant" else "user",
        parts,
        clock.parse(obj(info, "time").get("created")),
        text(info, "modelID") or None,
        Usage(count(tokens, "input"), output, count(cache, "read"), count(cache, "write")) if tokens else None,
    )


def _parts(part: Json) -> list[Part]:
    match part.get("type"):
        case "text":
            return [Part("text", text(part, "text"), injected=bool(part.get("synthetic") or part.get("ignored")))]
        case "reasoning":
            return [Part("reasoning", text(part, "text"))]
        case "file":
            return [url_file(text(part, "url"), text(part, "filename"), text(part, "mime"))]
        case "tool":
            state, call_id = obj(part, "state"), text(part, "callID")
            call = Part("tool_call", call_id=call_id, name=text(part, "tool"), params=state.get("input"))
            if state.get("status") not in ("completed", "error"):
                return [call]
            failed = state["status"] == "error"
            files = [url_file(text(file, "url"), text(file, "filename")) for file in objects(state, "attachments")]
            return [
                call,
                tool_result(call_id, [Part("text", text(state, "error" if failed else "output")), *files], failed),
            ]
    return []
