"""The kinds of line in a session's file.

{"sessionId", "projectHash", ...}    the header
{"id", "type", "content", ...}       a message, or a later version of one
{"$set": {...}}                      fields of the header. `messages` among them replaces all history.
{"$patch": {...}}                    `updates` to some messages, `removeIds` and `orderIds`
{"$rewindTo": id}                    takes back that message and all after it
"""

from typing import Any

from ..shared.fields import Json, as_object, items, obj, objects, text

SOURCE = "gemini-cli"

SET, PATCH, REWIND = "$set", "$patch", "$rewindTo"
SPOKEN = ("user", "gemini")
"""The types of message that a model is sent."""


def id_of(line: Json) -> str:
    """Empty unless the line is a message."""
    return "" if PATCH in line or REWIND in line else text(line, "id")


def is_header(line: Json) -> bool:
    return bool(text(line, "sessionId")) and "id" not in line and "type" not in line


def is_made_up(line: Json) -> bool:
    """Whether it is a reply that no model has just given: one from a checkpoint, or a stand-in."""
    return line.get("type") == "gemini" and "model" not in line and line.get("tokens", "") is None


def settings_in(line: Json) -> Json:
    """The fields of the header that the line sets."""
    return line if is_header(line) else obj(line, SET)


def listed_in(line: Json) -> list[Json]:
    """The messages that a line holds as a list."""
    return [message for message in objects(settings_in(line), "messages") if id_of(message)]


def updates_in(line: Json) -> list[Json]:
    patch = obj(line, PATCH)
    return [update for update in (patch, *objects(patch, "updates")) if text(update, "id")]


def reshapes_history(line: Json) -> bool:
    """Whether it may do more than add a message, or change what one says."""
    patch = obj(line, PATCH)
    return (
        REWIND in line or is_header(line) or "messages" in obj(line, SET) or bool({"removeIds", "orderIds"} & {*patch})
    )


def parts_of(holder: Json, name: str = "content") -> list[Json]:
    """Content is a string, a part, or a list of either."""
    return [_part(item) for item in items(holder, name)]


def calls_in(message: Json) -> list[Json]:
    """Gemini CLI keeps a reply's calls beside its content, and copies them into that when it loads the session."""
    in_content = [call for part in parts_of(message) if (call := obj(part, "functionCall"))]
    return in_content or objects(message, "toolCalls")


def responses_in(parts: list[Json]) -> list[Json]:
    return [response for part in parts if (response := obj(part, "functionResponse"))]


def call_id(call_or_response: Json) -> str:
    """The API itself pairs them by name."""
    return text(call_or_response, "id") or text(call_or_response, "name")


def results_in(message: Json) -> dict[str, Any]:
    """The results that a reply keeps with its calls, by their ids."""
    return {call_id(call): call["result"] for call in objects(message, "toolCalls") if call.get("result")}


def _part(item: Any) -> Json:
    return {"text": item} if isinstance(item, str) else as_object(item)
