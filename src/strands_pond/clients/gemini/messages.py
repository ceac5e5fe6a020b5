"""What each of Gemini CLI's messages says."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from ...log import Record, clock, codec
from ...model import Message, Part, Role, Usage
from ..shared.fields import Json, base64_file, count, kind_of, obj, object_in, objects, text, tool_result
from .lines import PATCH, REWIND, SET, call_id, calls_in, is_header, parts_of

CONTEXTS = ("<session_context>", "<hook_context>")
ACKNOWLEDGEMENT = "Got it. Thanks for the additional context!"
"""What Gemini CLI has the model answer to a summary."""

_INSTRUCTIONS = (
    *CONTEXTS,
    "Here is the user's editor context as a JSON object",
    "Here is a summary of changes in the user's editor context",
    "System: Potential loop detected",
    "User has manually exited Plan Mode",
    "You have stopped calling tools without finishing",
)
_STAND_INS = (
    ACKNOWLEDGEMENT,
    "[The previous response was interrupted before it completed.]",
    "Binary content received. Proceeding with analysis.",
)
_HOOK_CONTEXT = re.compile(r"<hook_context>.*?</hook_context>\s*", re.DOTALL)
_OWN_COMMAND = "I ran the following shell command:\n```sh\n"
_ATTACHED = "\n--- Content from referenced files ---"
_PATCH_FIELDS = {"id", "content", "toolCalls", "updates", "removeIds", "orderIds"}
_FAILED_COMMAND = re.compile(
    r"\A(<untrusted_context[^>\n]*>\n)?Command was (automatically )?cancelled"
    r"|\n(Exit Code: -?[1-9]\d*|Signal: \w+)(\n(Signal|Background PIDs|Process Group PGID): .*){,3}"
    r"(\n</untrusted_context>|\s*\Z)"
)
"""To Gemini CLI, a command that fails is a call that succeeded."""


def read_record(record: Record) -> Message | None:
    return read(object_in(record)) if isinstance(record.slot, int) else None


def read(line: Json, as_sent: bool = False) -> Message | None:
    """With `as_sent`, what is part of the work is not marked as injected, though no one typed it."""
    if PATCH in line or REWIND in line or SET in line or is_header(line):
        unknown = [f"{PATCH}.{field}" for field in obj(line, PATCH) if field not in _PATCH_FIELDS]
        return Message("system", [], unknown=unknown) if unknown else None
    match line.get("type"):
        case "user":
            message = _prompt(line, as_sent)
        case "gemini":
            message = _reply(line)
        case "error" | "warning":
            message = _content("system", parts_of(line))
        case "info":
            return None
        case _:
            message = Message("system", [], unknown=[text(line, "type") or next(iter(line), "") or kind_of(line)])
    message.created_at = clock.parse(line.get("timestamp"))
    return message if message.parts or message.usage or message.unknown else None


def is_instruction(part: Json) -> bool:
    return 0 < len(_instruction_in(part)) == len(text(part, "text"))


def _instruction_in(part: Json) -> str:
    """All of the text, or its start: what a hook adds to a session may be joined to the first prompt."""
    said = text(part, "text")
    if "thought" in part or not said.lstrip().startswith(_INSTRUCTIONS):
        return ""
    return hooked[0] if (hooked := _HOOK_CONTEXT.match(said)) else said


def _prompt(line: Json, as_sent: bool) -> Message:
    given = parts_of(line)
    message = _content("user", given)
    if message.parts and all(part.type == "tool_result" for part in message.parts):
        message.role = "tool"
    instructions = {text(part, "text"): _instruction_in(part) for part in given}
    # What a command of the user's expands to is its content, and the command itself is only shown.
    command = "".join(text(part, "text") for part in parts_of(line, "displayContent"))
    is_supplied = command.startswith("/") and not message.text.startswith(command.strip())
    parts = [Part("text", command)] if is_supplied else []
    for part in message.parts:
        if part.type != "text":
            parts.append(part)
            continue
        instruction = instructions.get(part.text, "")
        rest = part.text[len(instruction) :]
        is_supplied |= rest.startswith(_OWN_COMMAND)
        typed, mark, files = ("", "", rest) if is_supplied else rest.partition(_ATTACHED)
        is_supplied |= bool(mark)
        pieces = ((instruction, True), (typed, False), (mark + files, not as_sent))
        parts += [Part("text", said, injected) for said, injected in pieces if said]
    return replace(message, parts=parts)


def _reply(line: Json) -> Message:
    given = parts_of(line)
    message = _content("assistant", [part for part in given if not obj(part, "functionCall")])
    if not any(part.get("thought") for part in given):
        message.parts[:0] = [Part("reasoning", _thought(thought)) for thought in objects(line, "thoughts")]
    message.model = text(line, "model") or None
    for part in message.parts:
        part.injected = not message.model and part.text in _STAND_INS
    message.parts += [
        Part("tool_call", call_id=call_id(call), name=text(call, "name"), params=call.get("args"))
        for call in calls_in(line)
    ]
    message.parts += [result for call in objects(line, "toolCalls") for result in _result_of(call)]
    message.usage = _usage(obj(line, "tokens"))
    return message


def _thought(thought: Json) -> str:
    subject, description = text(thought, "subject"), text(thought, "description")
    return f"**{subject}** {description}" if subject else description


def _result_of(call: Json) -> Iterator[Part]:
    """Loading a session gives each call the results of its whole turn."""
    if parts := _content("tool", parts_of(call, "result")).parts:
        results = [part for part in parts if part.type == "tool_result"] or [tool_result("", parts, False)]
        own = next((result for result in results if result.call_id == call_id(call)), results[0])
        has_failed = own.is_failure or call.get("status") in ("error", "cancelled")
        yield replace(own, call_id=call_id(call), is_failure=has_failed)


def _content(role: Role, given: list[Json]) -> Message:
    message = Message(role, [])
    for item in given:
        part = _part(item)
        if part is None:
            message.unknown.append(next(iter(item), "") or "empty part")
        elif part.type == "file" and message.parts and message.parts[-1].type == "tool_result":
            # Older models take a result's files only beside it.
            message.parts[-1].files.append(part)
        elif part.text or part.type not in ("text", "reasoning"):
            message.parts.append(part)
    return message


def _part(item: Json) -> Part | None:
    if response := obj(item, "functionResponse"):
        return _response(response)
    if file := obj(item, "inlineData"):
        return base64_file(text(file, "mimeType"), text(file, "data"))
    if file := obj(item, "fileData"):
        return Part("file", media_type=text(file, "mimeType"), name=text(file, "fileUri"))
    if isinstance(item.get("text"), str) or item.keys() == {"thoughtSignature"}:
        return Part("reasoning" if item.get("thought") else "text", text(item, "text"))
    return None


def _response(given: Json) -> Part:
    response = obj(given, "response")
    said = [response[name] for name in ("output", "error") if response.get(name)]
    if not said and response.keys() - {"output"}:
        said = [response]
    content = [Part("text", value if isinstance(value, str) else codec.to_json(value)) for value in said]
    content += filter(None, (_part(item) for item in objects(given, "parts") if "functionResponse" not in item))
    is_command = given.get("name") == "run_shell_command"
    has_failed = bool(response.get("error") or (is_command and _FAILED_COMMAND.search(text(response, "output"))))
    return tool_result(call_id(given), content, has_failed)


def _usage(tokens: Json) -> Usage | None:
    if not tokens:
        return None
    cached = count(tokens, "cached")
    sent = max(count(tokens, "input") - cached, 0) + count(tokens, "tool")
    return Usage(sent, count(tokens, "output") + count(tokens, "thoughts"), cached)
