"""Finding one's way around a store: its projects, and what leads on from a session."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

from .. import clients
from ..clients.shared.projects import project_key
from ..log import Head, clock
from ..model import Project, Session
from ..stores.base import Listing
from .reading import head_of
from .scope import Scope


def projects(scope: Scope) -> list[Project]:
    heads = scope.store.heads(Listing(scope.project, for_people=True))
    counts = Counter(head.key.project for head in heads)
    folders = {project_key(cwd): cwd for cwd in {head.info.cwd for head in heads} if cwd}
    latest: dict[str, int] = {}
    for head in sorted(heads, key=lambda head: -head.updated_at):
        latest.setdefault(head.key.project, head.updated_at)
    return [Project(name, folders.get(name), counts[name], clock.to_datetime(at)) for name, at in latest.items()]


def children(scope: Scope, session: Session | str, limit: int | None) -> list[Session]:
    own, session_id = (
        (scope.narrowed(session.project), session.id) if isinstance(session, Session) else (scope, session)
    )
    parent = head_of(own, session_id)
    candidates = _noted(scope, parent) if scope.store.notes_children else scope.store.heads(Listing(scope.project))
    found = (head.session() for head in candidates if head.info.parent == parent.key and not head.info.cleared)
    return list(islice(found, limit))


def _noted(scope: Scope, parent: Head) -> Iterator[Head]:
    for key in reversed(parent.info.children):
        if scope.project in (None, key.project):
            with scope.store.read(key) as view:
                head = view.head if view else None
            if head:
                yield head


def resume_targets(source: str | None) -> list[str]:
    targets = clients.targets()
    programs = [name for name, (_, resumer) in targets.items() if not resumer.is_library]
    own = [name for name, (client, _) in targets.items() if client.source == source]
    return list(dict.fromkeys([*own, *programs, *targets]))
