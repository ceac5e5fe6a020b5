"""The subagents that a client keeps as sessions of their own. A page has a fold for each, which loads when opened."""

from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import NamedTuple

from cachetools import LRUCache, cached

from ..errors import NotFoundError
from ..model import Message, Part, Session
from ..pond import Pond
from ..rendering.turns import Work, among
from ..system import forks
from .paging import Page


class _Start(NamedTuple):
    at: datetime
    project: str
    session_id: str


def begun_on(page: Page, pond: Pond, parent: Session, latest_children: list[Session]) -> list[Session]:
    """Those that began from the page's first message on, and before the next page's."""
    if not (page.messages and latest_children and (starts := _starts(pond, parent, latest_children))):
        return []
    history = partial(pond.project(parent.project).history, parent.id, files=False)
    following = history(1, after=page.messages[-1]) if page.has_later else []
    since = page.messages[0].created_at if page.has_earlier else None
    until = following[0].created_at if following else None
    found = []
    for at, project, session_id in starts:
        if (not since or since <= at) and (not until or at < until):
            # It may have been erased since its start was noted.
            with suppress(NotFoundError):
                found.append(pond.project(project).session(session_id))
    return found


def with_folds(messages: list[Message], subagents: list[Session]) -> list[Message]:
    """Each subagent's title stands in for its work."""

    def task(subagent: Session) -> Message:
        return Message("user", [Part("text", text=subagent.title or "")], stream=subagent.id, subagent=True)

    return list(among(messages, [Work(subagent.created_at, [task(subagent)]) for subagent in subagents]))


def _family(pond: Pond, parent: Session, latest_children: list[Session]) -> tuple[object, ...]:
    return (
        pond.url,
        pond.confined_to,
        parent.project,
        parent.id,
        *((child.id, child.created_at) for child in latest_children),
    )


@cached(LRUCache(64), key=_family, lock=forks.new_lock())
def _starts(pond: Pond, parent: Session, latest_children: list[Session]) -> list[_Start]:
    """This reads every child, and each page needs it. So it is kept until the session has a new child."""
    return sorted(
        _Start(child.created_at, child.project, child.id) for child in pond.children(parent) if child.subagent
    )
