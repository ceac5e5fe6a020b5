"""Putting the subagents that a client keeps as sessions of their own into their parent's transcript."""

from msgspec.structs import replace

from ...log import Key
from ...model import Message
from ...rendering.turns import Work
from ..browsing import children
from ..scope import Scope
from .documents import messages_in


def work_for(scope: Scope, parent: Key) -> list[Work]:
    """What its subagents did, and theirs, in order of starting."""
    work, waiting, seen = [], [parent], {parent}
    while waiting:
        project, session_id = waiting.pop()
        for child in children(scope.narrowed(project), session_id, None):
            if child.subagent and (key := Key(child.project, child.id)) not in seen:
                seen.add(key)
                waiting.append(key)
                work.append(Work(child.created_at, _own_messages(scope, key)))
    return sorted(work, key=lambda each: each.started)


def _own_messages(scope: Scope, key: Key) -> list[Message]:
    with scope.store.read(key) as view:
        own = [message for message in messages_in(view) if not message.inherited] if view else []
    name = key.session_id
    return [replace(message, id=f"{name}/{message.id}", stream=name, subagent=True) for message in own]
