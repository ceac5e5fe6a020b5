"""Bringing a stored session up to date with an export, which is that session at one moment."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from ...log import MAIN, REDACTED, REPEAT, Record, View, codec
from ..shared.fields import Json, as_object, obj, objects, text
from .entries import DELETED, created, deleted_in, fields_of, id_of, version_of
from .writing import is_written_here

_Name = tuple[int, str] | bytes


class Merge:
    """`is_current` says that the export is the latest. An older one adds what the store lacks, as deleted since.

    With `first`, the export has only the messages from that position on.
    """

    def __init__(self, view: View | None, is_current: bool, first: int = 0) -> None:
        self._is_current = is_current
        self._start = self._end = view.end(MAIN) if view else 0
        self._was_deleted = deleted_in(view)
        self._deleted = dict(self._was_deleted)
        self._stored = {name: (record, stored) for name, record, stored in _named(view, first)}
        self._times = {(version_of(stored), created(stored)) for _, stored in self._stored.values()}
        self._versions = {version for version, _ in self._times}

    def records(self, messages: list[tuple[Any, bytes]], is_whole: bool) -> list[Record]:
        """`is_whole` says that all of the export could be read, so that what it lacks was deleted."""
        records: list[Record] = []
        given = {_name(message): (as_object(message), body) for message, body in messages}
        for name, (message, body) in given.items():
            if name not in self._stored:
                records += self._added(message, body)
            elif self._is_current:
                records += self._updated(*self._stored[name], message, body, is_whole)
        if self._is_current and is_whole:
            for name, (record, _) in self._stored.items():
                self._note(str(record.slot), is_deleted=name not in given)
        if self._deleted != self._was_deleted:
            records.append(Record(MAIN, DELETED, codec.encode(self._deleted)))
        return records

    def _added(self, message: Json, body: bytes) -> Iterator[Record]:
        is_repeat = self._is_from_other_version(message)
        if self._is_current or not is_repeat:
            self._note(str(self._end), is_deleted=not self._is_current)
            yield Record(MAIN, self._end, body, REPEAT if is_repeat else 0)
            self._end += 1

    def _is_from_other_version(self, message: Json) -> bool:
        """Whether it is a stored message as opencode's upgrade, or `resume`, rewrote it."""
        other = 3 - version_of(message)
        return other in self._versions and ((other, created(message)) in self._times or is_written_here(message))

    def _updated(self, record: Record, stored: Json, message: Json, body: bytes, is_whole: bool) -> Iterator[Record]:
        """opencode fills a message in as it goes, so one that was imported half done is superseded."""
        if record.marks & REDACTED or (_is_complete(stored) and not _is_complete(message)):
            return
        # An undo can also start in the middle of a message.
        old, new = _parts_by_id(stored), _parts_by_id(message)
        for part_id in old if is_whole else ():
            self._note(part_id, is_deleted=part_id not in new)
        if old.keys() - new.keys():
            message = {**message, "parts": [part for _, part in sorted((old | new).items())]}
            body = codec.encode(message, "A message")
        if body != record.body and codec.fingerprint(stored) != codec.fingerprint(message):
            yield replace(record, body=body)

    def _note(self, name: str, is_deleted: bool) -> None:
        if is_deleted:
            self._deleted.setdefault(name, self._start)
        else:
            self._deleted.pop(name, None)


def doubles(view: View) -> list[Record]:
    """Records that set aside each entry that a later one repeats, as where two imports of a session were joined."""
    named = list(_named(view))
    latest = {name: record.slot for name, record, _ in named}
    earlier = [replace(record, marks=record.marks | REPEAT) for name, record, _ in named if latest[name] != record.slot]
    deleted = deleted_in(view) | {str(record.slot): 0 for record in earlier}
    return [*earlier, Record(MAIN, DELETED, codec.encode(deleted))] if earlier else []


def _named(view: View | None, first: int = 0) -> Iterator[tuple[_Name, Record, Json]]:
    for record in view.entries(MAIN, first) if view else ():
        stored = codec.decode(record.body)
        yield _name(stored), record, as_object(stored)


def _name(message: Any) -> _Name:
    """An upgrade keeps a message's id, and rewrites the rest."""
    message_id = id_of(as_object(message))
    return (version_of(message), message_id) if message_id else codec.fingerprint(message)


def _parts_by_id(message: Json) -> dict[str, Json]:
    return {part["id"]: part for part in objects(message, "parts") if text(part, "id").startswith("prt")}


def _is_complete(message: Json) -> bool:
    return "completed" in obj(fields_of(message), "time")
