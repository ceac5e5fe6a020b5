"""Telling a fork's copy from its own turns.

opencode gives each copied message a new id and leaves its time, so the copy is what is older than the session. Only
version 2 says which session was forked. Otherwise the relatives are those that begin with the same prompt.
"""

import re
from collections.abc import Container, Iterable, Iterator
from typing import Any

from ...log import MAIN, REPEAT, Info, Record, View, codec
from ..shared.fields import Json, as_object, obj, object_in, text
from .entries import created, id_of, read

_FORK_TITLE = re.compile(r" \(fork #\d+\)$")


def with_family(info: Info, session: Json, messages: Iterable[Json]) -> Info:
    """Nothing is taken away: an undo can delete the first prompt, and opencode's import forgets the origin."""
    parent = text(session, "parentID")
    origin = info.origin or parent or text(obj(session, "fork"), "sessionID") or None
    roots = list(dict.fromkeys([*info.roots, *_root(messages)]))
    return info.but(origin=origin, roots=roots, subagent=info.subagent or bool(parent))


def identified(view: View) -> Iterator[tuple[Record, str]]:
    return ((record, _identity(object_in(record))) for record in view.entries(MAIN))


def copies(view: View, held: Container[str]) -> list[Record]:
    """All up to the last that is held, since an upgrade may have reworded some of them."""
    older, end = [], 0
    for record in view.entries(MAIN):
        if not record.marks & REPEAT and _is_copy(message := object_in(record), view.head.info):
            older.append(record)
            end = len(older) if _identity(message) in held else end
    return older[:end]


def without_erased(session: Json, messages: list[Any], info: Info, held: Container[str]) -> tuple[Json, list[Any]]:
    """A relative of an erased session, less what it copied that the store no longer has."""
    is_kept = [not _is_copy(message, info) or _identity(message) in held for message in map(as_object, messages)]
    if all(is_kept):
        return session, messages
    kept = [message for message, keep in zip(messages, is_kept, strict=True) if keep]
    session = dict(session)
    if _FORK_TITLE.search(text(session, "title")):
        del session["title"]
    # An undo that reaches back into the copy covers all of the fork's own turns.
    undone = text(obj(session, "revert"), "messageID")
    if undone and undone not in map(id_of, map(as_object, kept)):
        own = (id_of(message) for message in map(as_object, kept) if not _is_copy(message, info))
        session["revert"] = {"messageID": next(own, undone)}
    return session, kept


def _is_copy(message: Json, info: Info) -> bool:
    return 0 < created(message) < info.created_at // 1000


def _identity(stored: Json) -> str:
    """It leaves out tool results, which opencode prunes in one session and not in another."""
    message = read(stored)
    said = [message.role, message.text, *(part.call_id for part in message.parts if part.call_id)] if message else []
    return codec.digest(str(created(stored)), *said)


def _root(messages: Iterable[Json]) -> list[str]:
    """A tombstone keeps it, so it has the first prompt's length and not its words."""
    for stored in messages:
        if created(stored) and (message := read(stored)) and message.role == "user":
            return [codec.digest(str(created(stored)), str(len(message.text)))]
    return []
