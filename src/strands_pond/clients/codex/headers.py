"""What the opening lines of a rollout say of its thread."""

import re

from ...log import Info
from ..shared.fields import obj, objects, text
from .copies import copied_header_id
from .lines import META, Line

OPENING_LINES = 30

_FOLDER = re.compile(r"\A<environment_context>.*?(?:<cwd>(.+?)</cwd>|^Current working directory: (.+?)$)", re.S | re.M)


def header_in(opening: list[Line]) -> Line:
    """An empty one if the first line is lost. Any later header may be a copy of another thread's."""
    return next((line for line in opening if line.kind == META), Line(META, {}, {}))


def described(info: Info, opening: list[Line]) -> Info:
    header = header_in(opening)
    meta, source = header.payload, obj(header.payload, "source")
    spawner = text(meta, "parent_thread_id") or text(obj(obj(source, "subagent"), "thread_spawn"), "parent_thread_id")
    origin = spawner or text(meta, "forked_from_id") or copied_header_id(header, opening)
    return info.but(
        cwd=info.cwd or next(filter(None, map(_folder_in, opening)), None),
        origin=origin or info.origin,
        subagent=bool(spawner) or "subagent" in source,
    )


def _folder_in(line: Line) -> str:
    """The first releases name it only to the model."""
    told = (_FOLDER.match(text(block, "text")) for block in objects(line.payload, "content"))
    return text(line.payload, "cwd") or next((match[1] or match[2] for match in told if match), "")
