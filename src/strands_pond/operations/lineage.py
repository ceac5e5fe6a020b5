"""Which sessions were made from which."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from .. import codec, formats
from ..backends.base import Backend
from ..journal import Journal
from ..log import INHERITED, REDACTED, Change, Head, Key, Record, View, all_records, backwards

_TEXT_FIELDS = ("text", "content", "message", "output", "error", "title")
"""Where the formats keep what a user or a tool said."""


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


def carry_redaction(journal: Journal, parent: Head, replacements: dict[str, str]) -> None:
    """Replace redacted texts in what other sessions inherited from this one, whatever their format."""
    redaction = _Redaction(replacements)

    def plan(view: View | None) -> Change | None:
        if view is None:
            return None
        records = []
        for record in all_records(view):
            if record.marks & INHERITED and (new := redaction.applied(old := codec.decode(record.body))) != old:
                records.append(Record(record.stream, record.slot, codec.encode(new), record.marks | REDACTED))
                # This format may read a text as several, and those are what the next conversion copied.
                was, now = (_texts(view.head.format, version) for version in (record, records[-1]))
                onward.update((text, redaction.replacement) for text in was if text not in now)
        return Change(records, view.head.info.but(summary=None), view.head.updated_at, True) if records else None

    for child, _ in list(children(journal.backend, parent)):
        onward = dict(replacements)
        journal.write(child.key, plan)
        carry_redaction(journal, child, onward)


def _texts(format_name: str, record: Record) -> list[str]:
    message = formats.read(format_name, record)
    return [part.text for part in message.parts if part.text.strip()] if message else []


class _Redaction:
    """Redacted texts, in the shapes that a conversion gives them."""

    def __init__(self, replacements: dict[str, str]) -> None:
        self._whole = {codec.well_formed(old): new for old, new in replacements.items()} | replacements
        self._on_one_line = codec.well_formed(" ".join(" ".join(replacements).split()))
        self.replacement = next(iter(replacements.values()), "")

    def applied(self, value: Any, field: object = None) -> Any:
        if isinstance(value, dict):
            return {name: self.applied(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [self.applied(item, field) for item in value]
        if not isinstance(value, str) or field not in _TEXT_FIELDS:
            return value
        if value in self._whole:
            return self._whole[value]
        # A title is the opening of the first prompt.
        if field == "title" and (opening := value.removesuffix("…")) and self._on_one_line.startswith(opening):
            return self.replacement
        # Codex repeats a turn's texts for display, with line breaks between them.
        if field == "message":
            for old, new in self._whole.items():
                value = f"\n{value}\n".replace(f"\n{old}\n", f"\n{new}\n")[1:-1]
        return value
