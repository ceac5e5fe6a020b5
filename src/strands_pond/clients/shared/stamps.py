"""What an import notes on a session, so that the next can tell what has changed since, on either side."""

import os
from typing import NamedTuple

from ...log import Head, Info, clock, codec
from .fields import Json

_LEFT_AT = "left-at"


class Stamp(NamedTuple):
    """A source's name, and numbers that change when it does."""

    name: str
    numbers: list[int]


def stamp_of(source: object, *numbers: int) -> Stamp:
    return Stamp(codec.digest(str(source)), list(numbers))


def file_stamp(path: os.PathLike[str]) -> Stamp:
    status = os.stat(path)
    return stamp_of(path, status.st_size, status.st_mtime_ns)


def micros(holder: Json, name: str) -> int:
    """A time in a source's field, or 0 if it has none."""
    moment = clock.parse(holder.get(name))
    return clock.to_micros(moment) if moment else 0


def stamped(info: Info, stamp: Stamp | None) -> Info:
    return info.but(imported={**info.imported, stamp.name: stamp.numbers}) if stamp else info


def left_at(info: Info, updated_at: int) -> Info:
    """Note the time that an import gives a session. Any agent that then writes to it gives it another."""
    return stamped(info, Stamp(_LEFT_AT, [updated_at]))


def last_left_at(head: Head) -> int:
    return head.info.imported.get(_LEFT_AT, [0])[0]


def is_worked_on(head: Head) -> bool:
    return head.updated_at != last_left_at(head)
