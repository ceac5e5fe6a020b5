"""Putting the subagents that a client keeps as sessions of their own into their parent's transcript."""

from collections import deque
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from ...log import Key
from ...model import Message
from ..browsing import children
from ..scope import Scope
from .documents import messages_in


class Work(NamedTuple):
    started: datetime
    messages: list[Message]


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


def among(messages: Iterable[Message], work: list[Work]) -> Iterator[Message]:
    waiting = deque(work)
    for number, message in enumerate(messages):
        while number and waiting and message.created_at and waiting[0].started < message.created_at:
            yield from waiting.popleft().messages
        yield message
    yield from (message for each in waiting for message in each.messages)


def _own_messages(scope: Scope, key: Key) -> list[Message]:
    with scope.store.read(key) as view:
        own = [message for message in messages_in(view) if not message.inherited] if view else []
    name = key.session_id
    return [replace(message, id=f"{name}/{message.id}", stream=name, subagent=True) for message in own]
