"""What the messages of opencode 1 say. Each is `{info, parts}`."""

from collections.abc import Iterator

from ...log import clock
from ...model import Message, Part, Usage
from ..shared.fields import Json, as_object, count, items, kind_of, obj, objects, text, tool_result, url_file
from ..shared.turns import as_said
from .common import has_failed, is_instruction, usage_of, with_results_last

CLEARED = "(This old result was cleared to save room.)"

_BOOKKEEPING = ("step-start", "step-finish", "snapshot", "patch", "retry", "agent", "compaction")
_READ_ALOUD = ("text/plain", "application/x-directory")
"""Attachments whose contents opencode puts in synthetic text, beside the file's own part."""


def read(stored: Json) -> Message | None:
    info = obj(stored, "info")
    if (role := info.get("role")) not in ("user", "assistant"):
        return Message("system", [], unknown=[kind_of(info, "role")])
    message = Message(role, [], clock.parse(obj(info, "time").get("created")), text(info, "modelID") or None)
    for given in map(as_object, items(stored, "parts")):
        if (parts := _parts(given)) is None:
            message.unknown.append(kind_of(given))
        else:
            message.parts += parts
    for part in message.parts if info.get("summary") is True else ():
        part.injected = True
    message.usage = _usage(stored)
    return message if message.parts or message.usage or message.unknown else None


def context(messages: list[Json]) -> Iterator[tuple[int, Message]]:
    """What the model is sent, each with the number of the message that it comes from."""
    for number in _since_compaction(messages):
        stored = messages[number]
        for step in _steps(stored) if _is_sent(stored) else ():
            if message := read({**stored, "parts": step}):
                yield number, as_said(message) if _is_summary(stored) else with_results_last(message)


def _parts(part: Json) -> list[Part] | None:
    match part.get("type"):
        case "text":
            return [Part("text", text(part, "text"), injected=bool(part.get("synthetic") or part.get("ignored")))]
        case "subtask":
            # A slash command that hands its text to a subagent.
            return [Part("text", text(part, "prompt"))]
        case "reasoning":
            return [Part("reasoning", text(part, "text"))]
        case "file":
            return [_file(part)]
        case "tool":
            return list(_tool(part))
        case kind:
            return [] if kind in _BOOKKEEPING else None


def _file(part: Json) -> Part:
    return url_file(text(part, "url"), text(part, "filename"), text(part, "mime"))


def _tool(part: Json) -> Iterator[Part]:
    state, call_id = obj(part, "state"), text(part, "callID")
    yield Part("tool_call", call_id=call_id, name=text(part, "tool"), params=state.get("input"))
    metadata = obj(state, "metadata")
    if state.get("status") == "completed":
        content = [Part("text", text(state, "output")), *map(_file, objects(state, "attachments"))]
        yield tool_result(call_id, content, has_failed(metadata))
    elif state.get("status") == "error":
        so_far = text(metadata, "output") if metadata.get("interrupted") else ""
        yield tool_result(call_id, [Part("text", so_far or text(state, "error"))], True)


def _usage(stored: Json) -> Usage | None:
    """Old releases put several responses in one message, whose own count is that of the last."""
    info = obj(stored, "info")
    steps = [obj(part, "tokens") for part in objects(stored, "parts") if part.get("type") == "step-finish"]
    responses = steps if len(steps) > 1 else [obj(info, "tokens")]
    counted = [_without_repeats(tokens, text(info, "modelID")) for tokens in responses if tokens]
    return usage_of(*counted) if counted else None


def _without_repeats(tokens: Json, model: str) -> Json:
    """Older releases count reasoning in `output` too, as every provider but Google reports it."""
    reasoning = count(tokens, "reasoning")
    if not 0 < reasoning <= count(tokens, "output"):
        return tokens
    if total := count(tokens, "total"):
        usage = usage_of(tokens)
        is_repeated = total + reasoning == (
            usage.input_tokens + usage.output_tokens + usage.cache_read_tokens + usage.cache_write_tokens
        )
    else:
        is_repeated = "gemini" not in model
    return {**tokens, "reasoning": 0} if is_repeated else tokens


def _since_compaction(messages: list[Json]) -> list[int]:
    """The last summary, the messages that it was to leave as they are, and those that follow."""
    summaries = [number for number, stored in enumerate(messages) if _is_summary(stored)]
    if not summaries:
        return list(range(len(messages)))
    last = summaries[-1]
    places = {text(obj(stored, "info"), "id"): number for number, stored in enumerate(messages[:last])}
    places.pop("", None)
    asked = places.get(text(obj(messages[last], "info"), "parentID"), last)
    orders = [part for part in objects(messages[asked], "parts") if part.get("type") == "compaction"]
    start = places.get(text(orders[0], "tail_start_id"), asked) if orders else last
    return [last, *range(start, last), *range(last + 1, len(messages))]


def _is_summary(stored: Json) -> bool:
    info = obj(stored, "info")
    is_finished = bool(info.get("finish")) or "completed" in obj(info, "time")
    return info.get("summary") is True and is_finished and not info.get("error")


def _is_sent(stored: Json) -> bool:
    """A reply that failed is not, though one that the user cut short is."""
    error = obj(obj(stored, "info"), "error")
    return not error or error.get("name") == "MessageAbortedError"


def _parts_sent(stored: Json) -> Iterator[Json]:
    for part in map(as_object, items(stored, "parts")):
        state = obj(part, "state")
        if obj(state, "time").get("compacted"):
            yield {**part, "state": {**state, "output": CLEARED, "attachments": []}}
        elif part.get("synthetic") and not is_instruction(text(part, "text")):
            yield {**part, "synthetic": False}
        elif part.get("type") != "file" or part.get("mime") not in _READ_ALOUD:
            yield part


def _steps(stored: Json) -> list[list[Json]]:
    """The parts of each response in a message."""
    steps: list[list[Json]] = [[]]
    for part in _parts_sent(stored):
        if part.get("type") == "step-start":
            steps.append([])
        steps[-1].append(part)
    return steps
