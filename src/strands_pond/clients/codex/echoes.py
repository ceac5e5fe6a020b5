"""Which message a copy in a rollout is of. Codex shows each again in an event, and keeps prompts in a compaction."""

from ...model import Role
from ..base import Echo
from ..shared.fields import Json, obj, text
from .lines import Line

_ROLES: dict[str, Role] = {
    "user_message": "user",
    "UserMessage": "user",
    "agent_message": "assistant",
    "AgentMessage": "assistant",
    "task_complete": "assistant",
    "turn_complete": "assistant",
}


def echo_in(line: Line) -> Echo | None:
    role = _ROLES.get(text(obj(line.payload, "item"), "type") or line.event)
    return Echo([role] if role else ["user", "assistant", "tool"]) if line.event else None


def owner_of(holder: Json) -> str:
    return text(holder, "id") if holder.get("type") == "message" and "role" in holder else ""
