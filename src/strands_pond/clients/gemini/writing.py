"""Another client's conversation, as Gemini CLI's messages."""

from collections.abc import Iterator

from ...log import clock
from ...model import Message, Part
from ..shared.fields import Json, text, to_base64
from ..shared.ids import new_uuid
from .messages import CONTEXTS


def messages(turns: list[Message], session_id: str) -> Iterator[Json]:
    results = {part.call_id: part for turn in turns for part in turn.parts if part.type == "tool_result"}
    for position, turn in enumerate(turns):
        assert turn.created_at is not None
        at = clock.iso(turn.created_at)
        content = [_part(part) for part in turn.parts if part.type in ("text", "file")]
        message = {"id": new_uuid(f"{session_id}/{position}"), "timestamp": at}
        if turn.role == "assistant":
            calls = [_call(part, results[part.call_id], at) for part in turn.parts if part.type == "tool_call"]
            yield {**message, "type": "gemini", "content": content or "", **({"toolCalls": calls} if calls else {})}
        elif content:
            yield {**message, "type": "user", **_prompt(content)}


def is_dropped(prompt: list[Json]) -> bool:
    """Whether Gemini CLI, as it loads a session, takes these parts for a command or for its own instructions."""
    said = "".join(text(part, "text") if part.keys() <= {"text"} else "[other]" for part in prompt)
    said = said.replace("\ufeff", "").strip()
    return not said or said.startswith(("/", "?", *CONTEXTS))


def _prompt(content: list[Json]) -> Json:
    if not is_dropped(content):
        return {"content": content}
    # It does not look at the text of a part that has this field, and the API takes it as if it had none.
    return {"content": [{**content[0], "thought": False}, *content[1:]], "displayContent": content[0]["text"]}


def _part(part: Part) -> Json:
    if part.type == "file":
        return {"inlineData": {"mimeType": part.media_type, "data": to_base64(part)}}
    return {"text": part.text}


def _call(call: Part, result: Part, at: str) -> Json:
    named = {"id": call.call_id, "name": call.name}
    response = {**named, "response": {"error" if result.is_failure else "output": result.text}}
    return {
        **named,
        "args": call.params,
        "result": [{"functionResponse": response}, *map(_part, result.files)],
        "status": "error" if result.is_failure else "success",
        "timestamp": at,
        "resultDisplay": result.text,
    }
