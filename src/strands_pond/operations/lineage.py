"""Which sessions were made from which."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from .. import formats
from ..backends.base import Backend
from ..journal import Journal
from ..log import INHERITED, Change, Head, Key, View, backwards


def link(journal: Journal, parent: Key, child: Key) -> None:
    """Note a child on its parent, so that erasing the parent finds it without a scan of the store."""

    def plan(view: View | None) -> Change | None:
        if view is None or list(child) in map(list, view.head.info.children):
            return None
        return Change(info=view.head.info.but(children=[*view.head.info.children, child]), at=view.head.updated_at)

    journal.write(parent, plan)


def note_files(journal: Journal, key: Key, paths: list[Path]) -> None:
    def plan(view: View | None) -> Change | None:
        if view is None or not (new := [str(path) for path in paths if str(path) not in view.head.info.files]):
            return None
        return Change(info=view.head.info.but(files=[*view.head.info.files, *new]), at=view.head.updated_at)

    journal.write(key, plan)


def is_continued(view: View) -> bool:
    """Whether anything was said in a session beyond what it inherited."""
    own = (record for record in backwards(view) if not record.marks & INHERITED)
    return any(formats.read(view.head.format, record) for record in own)


def children(backend: Backend, parent: Head) -> Iterator[tuple[Head, bool]]:
    """Each child that still exists, and whether it was continued. A subagent's work is part of its parent's."""
    for project, session_id in parent.info.children:
        with backend.read(Key(project, session_id)) as view:
            is_child = view is not None and tuple(view.head.info.parent or ()) == parent.key
            child = (view.head, not view.head.info.subagent and is_continued(view)) if view and is_child else None
        if child:
            yield child


def bridge(journal: Journal, going: list[Head]) -> None:
    """Hand the children that stay to their nearest ancestor that stays, so that erasing that one still finds them."""
    parents = {head.key: Key(*head.info.parent) if head.info.parent else None for head in going}

    def adopt(ancestor: Key, view: View | None) -> Change | None:
        return Change(info=view.head.info.but(parent=ancestor), at=view.head.updated_at) if view else None

    for head in going:
        ancestor, passed = parents[head.key], {head.key}
        while ancestor and ancestor in parents and ancestor not in passed:
            passed.add(ancestor)
            ancestor = parents[ancestor]
        if ancestor is None or ancestor in parents:
            continue
        for child, _ in list(children(journal.backend, head)):
            if child.key not in parents:
                link(journal, ancestor, child.key)
                journal.write(child.key, partial(adopt, ancestor))
