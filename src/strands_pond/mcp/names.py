"""Ids as a model is shown them, and finding what it means by one."""

import re

from xxhash import xxh32_hexdigest

from ..errors import InvalidInputError, NotFoundError
from ..model import Session
from ..pond import Pond

_LONGEST = 90
_PLAIN_START = re.compile(r"[^\x00-\x20\x7f\"\\\ud800-\udfff]*")
_SHORTENED = re.compile(r"(.*)~[0-9a-f]{8}")


def shown(name: str) -> str:
    """An id may be any string. One that is long, or hard to copy, is given as its start and a checksum."""
    plain = _PLAIN_START.findall(name)[0]
    if plain == name and len(name.encode()) <= _LONGEST:
        return name
    start = plain.encode()[: _LONGEST // 2].decode(errors="ignore")
    return f"{start}~{xxh32_hexdigest(name.encode(errors='surrogatepass'))}"


def find_session(pond: Pond, given: str, project: str) -> Session:
    """By its id, as it is or as it was shown, or by the start of that."""
    start = match[1] if (match := _SHORTENED.fullmatch(given)) else given
    found = [s for s in pond.sessions(prefix=start or None, subagents=True) if not project or _is(s.project, project)]
    found = [s for s in found if _is(s.id, given)] or [s for s in found if s.id.startswith(given)]
    if not found:
        where = f" in project {project!r}" if project else ""
        raise NotFoundError(f"There is no session {given!r}{where}. Take a session_id from `search` or `sessions`.")
    if len(found) > 1:
        choices = "; ".join(f'session_id="{shown(s.id)}", project="{shown(s.project)}"' for s in found[:8])
        raise InvalidInputError(f"{given!r} fits {len(found)} sessions. Give both arguments, as in: {choices}.")
    return found[0]


def in_project(pond: Pond, given: str) -> Pond:
    if _SHORTENED.fullmatch(given):
        given = next((s.project for s in pond.sessions(subagents=True) if _is(s.project, given)), given)
    return pond.project(given) if given else pond


def _is(name: str, given: str) -> bool:
    return given in (name, shown(name))
