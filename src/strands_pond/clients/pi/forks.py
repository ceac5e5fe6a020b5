"""Telling a fork's copy from its own turns.

A fork's header names the file that it came from. The entries are copied with their times, so the copy is what is no
later than the header.
"""

import re
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

from ...log import MAIN, Record, View, codec, stream_forwards
from ..shared.fields import Json, obj, object_in, text
from ..shared.lines import Line
from ..shared.stamps import micros
from .entries import SUMMARIES, header_of, is_header

ORIGIN_FIELDS = ("parentSession", "branchedFrom")

_FILE_NAME = re.compile(r"(?:\A|[/\\])(\d{4}-[\dT-]+Z)[^_/\\]*_([^/\\]+)\.jsonl\Z")
_LINKS = ("id", "parentId", "firstKeptEntryId", "firstKeptEntryIndex")


class Named(NamedTuple):
    session_id: str
    started: str


def named_by(path: str) -> Named | None:
    """What the name of one of pi's files says of its session."""
    return Named(found[2], found[1]) if (found := _FILE_NAME.search(path)) else None


def origin_file(header: Json) -> str:
    return next(filter(None, (text(header, field) for field in ORIGIN_FIELDS)), "")


def roots_in(entries: Iterable[Json]) -> list[str]:
    """A name that a session shares with its forks, and theirs: when its first prompt was typed and written."""
    for entry in entries:
        if (message := obj(entry, "message")).get("role") == "user" and (written := micros(entry, "timestamp")):
            return [codec.digest(str(written), str(micros(message, "timestamp")))]
    return []


def identified(view: View) -> Iterator[tuple[Record, str]]:
    for record in stream_forwards(view, MAIN):
        if not is_header(entry := object_in(record)):
            yield record, _identity(entry)


def copies(view: View, held: Container[str]) -> list[Record]:
    if not origin_file(header_of(view)):
        return []
    return [record for record, identity in identified(view) if identity in held]


def without_erased(lines: Iterable[Line], header: Json, held: Container[str]) -> Iterator[Line]:
    """A relative of an erased session, less what it copied that the store no longer has, and any summary of that."""
    forked_at, has_lost = micros(header, "timestamp"), False
    heirs: dict[str, str | None] = {}
    """For each entry that was left out, the nearest one above it in the tree that was not."""
    for line in lines:
        entry, parent = line.entry, text(line.entry, "parentId")
        is_copy = not forked_at or micros(entry, "timestamp") <= forked_at
        may_retell = has_lost and entry.get("type") in SUMMARIES
        if not is_header(entry) and (is_copy or may_retell) and _identity(entry) not in held:
            has_lost = True
            heirs[text(entry, "id")] = heirs.get(parent, parent or None)
        elif parent and parent in heirs:
            # pi would lose all that is above a parent that it cannot find.
            relinked = {**entry, "parentId": heirs[parent]}
            yield Line(relinked, codec.encode(relinked))
        else:
            yield line


def _identity(entry: Json) -> str:
    """It leaves out what pi changes when it forks a session, or brings an old one up to date."""
    lasting = {field: value for field, value in entry.items() if field not in _LINKS}
    if obj(entry, "message").get("role") == "hookMessage":
        lasting["message"] = {**entry["message"], "role": "custom"}
    return codec.fingerprint(lasting).hex()
