"""Which sessions were made from which."""

from collections.abc import Iterator
from pathlib import Path

from .. import clients
from ..log import INHERITED, Change, Head, Key, View, amend, backwards
from ..stores.base import Store
from .writer import Writer


def link(writer: Writer, parent: Key, child: Key) -> None:
    """Note a child on its parent, so that erasing the parent finds it without a scan of the store."""

    def plan(view: View | None) -> Change | None:
        if view is None or child in view.head.info.children:
            return None
        return Change(info=view.head.info.but(children=[*view.head.info.children, child]), at=view.head.updated_at)

    writer.write(parent, plan)


def note_files(writer: Writer, key: Key, paths: list[Path]) -> None:
    def plan(view: View | None) -> Change | None:
        if view is None or not (new := [str(path) for path in paths if str(path) not in view.head.info.files]):
            return None
        return Change(info=view.head.info.but(files=[*view.head.info.files, *new]), at=view.head.updated_at)

    writer.write(key, plan)


def is_continued(view: View) -> bool:
    """Whether anything was said in a session beyond what it inherited. In an unknown format, any record may say it."""
    own = (record for record in backwards(view) if not record.marks & INHERITED)
    return any(not clients.is_known(view.head.format) or clients.read(view.head.format, record) for record in own)


def children(store: Store, parent: Head) -> Iterator[tuple[Head, bool]]:
    """Each child that still exists, and whether it was continued. A subagent's work is part of its parent's."""
    for key in parent.info.children:
        with store.read(key) as view:
            is_child = view is not None and view.head.info.parent == parent.key
            child = (view.head, not view.head.info.subagent and is_continued(view)) if view and is_child else None
        if child:
            yield child


def reparent(writer: Writer, going: list[Head]) -> None:
    """Hand the children that stay to their nearest ancestor that stays, so that erasing that one still finds them."""
    parents = {head.key: head.info.parent for head in going}

    for head in going:
        ancestor, passed = parents[head.key], {head.key}
        while ancestor and ancestor in parents and ancestor not in passed:
            passed.add(ancestor)
            ancestor = parents[ancestor]
        if ancestor is None or ancestor in parents:
            continue
        for child, _ in list(children(writer.store, head)):
            if child.key not in parents:
                link(writer, ancestor, child.key)
                writer.write(child.key, amend(parent=ancestor))
