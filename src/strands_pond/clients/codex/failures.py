"""Telling which calls failed, where only an event says so.

The model may run commands from a script. The script completes, and its output is whatever it chose to print.
"""

from ...log import codec
from ..shared.fields import Json, obj, text, texts
from .lines import ITEM, Line

_ENDINGS = ("exec_command_end", "patch_apply_end", "mcp_tool_call_end", "dynamic_tool_call_response")
_SCRIPT_TOOLS = ("exec", "wait")


class Failures:
    """Is given lines in order."""

    def __init__(self) -> None:
        self._turn_id = ""
        self._running: dict[str, Json] = {}
        self._failed: set[str] = set()

    def read(self, line: Line) -> bool:
        """Whether this line is the output of a call in which something failed."""
        payload, call_id = line.payload, text(line.payload, "call_id")
        if line.kind == ITEM and line.type.endswith("_output"):
            self._running.pop(call_id, None)
            has_failed = call_id in self._failed
            self._failed.discard(call_id)
            return has_failed
        if line.kind == ITEM and call_id:
            self._running[call_id] = payload
        elif line.event == "task_started":
            self._turn_id, self._running = text(payload, "turn_id"), {}
        elif line.kind == "turn_context":
            self._turn_id = text(payload, "turn_id")
        elif self._running and (line.event == "item_completed" or line.event in _ENDINGS):
            # A command that an earlier turn left running may end in this one.
            is_of_this_turn = not self._turn_id or text(payload, "turn_id") in ("", self._turn_id)
            if is_of_this_turn and _has_failed(work := obj(payload, "item") or payload):
                self._failed.update(self._callers(work)[:1])
        return False

    def _callers(self, work: Json) -> list[str]:
        """The calls that may have started it, the likeliest first. An event does not name its script."""
        if (call_id := text(work, "call_id") or text(work, "id")) in self._running:
            return [call_id]
        command = "".join(texts(work, "command")[-1:])
        spellings = (command, codec.to_json(command)[1:-1])
        scripts = {key: text(call, "input") for key, call in self._running.items() if call.get("name") in _SCRIPT_TOOLS}
        return sorted(scripts, key=lambda key: not any(spelling in scripts[key] for spelling in spellings))


def _has_failed(work: Json) -> bool:
    result = obj(work, "result")
    return work.get("source") != "user_shell" and (
        work.get("status") in ("failed", "declined")
        or work.get("exit_code") not in (None, 0)
        or work.get("success") is False
        or "Err" in result
        or obj(result, "Ok").get("isError") is True
    )
