"""Names as a model is shown them, and finding what it means by one."""

import os
import re
from contextlib import suppress

from xxhash import xxh32_hexdigest

from .. import clients
from ..answers import SHORTENED
from ..errors import InvalidInputError, NotFoundError
from ..model import Project, Session
from ..pond import Pond

_LONGEST = 90
_CHOICES = 8
_PLAIN_START = re.compile(r"[^\x00-\x20\x7f\"\\\ud800-\udfff]*")


def shown(name: str) -> str:
    """An id may be any string. One that is long, or hard to copy, is given as its start and a checksum."""
    plain = _PLAIN_START.findall(name)[0]
    if plain == name and len(name.encode()) <= _LONGEST:
        return name
    start = plain.encode()[: _LONGEST // 2].decode(errors="ignore")
    return f"{start}~{xxh32_hexdigest(name.encode(errors='surrogatepass'))}"


def find_session(pond: Pond, given: str, project: str) -> Session:
    """By its id, as it is or as it was shown, or by the start of that."""
    pond = in_project(pond, project)
    # On S3, finding an id by its start takes the head of every session.
    with suppress(NotFoundError, InvalidInputError):
        return pond.session(given)
    start = match[1] if (match := SHORTENED.fullmatch(given)) else given
    found = pond.sessions(prefix=start or None, subagents=True)
    found = [s for s in found if _is(s.id, given)] or [s for s in found if s.id.startswith(given)]
    if not found:
        where = f" in project {project!r}" if project else ""
        raise NotFoundError(f"There is no session {given!r}{where}. Take a session_id from `search` or `sessions`.")
    if len(found) > 1:
        choices = "; ".join(f'session_id="{shown(s.id)}", project="{shown(s.project)}"' for s in found[:_CHOICES])
        raise InvalidInputError(f"{given!r} fits {len(found)} sessions. Give both arguments, as in: {choices}.")
    return found[0]


def in_project(pond: Pond, given: str) -> Pond:
    """By its name, or by its folder. A wrong guess is an error, or it would pass for a project with nothing to say."""
    if not given:
        return pond
    if pond.confined_to in (None, given) and pond.project(given).sessions(limit=1, subagents=True):
        return pond.project(given)
    projects = pond.projects()
    if len(found := [project for project in projects if _means(given, project)]) == 1:
        return pond.project(found[0].name)
    choices = ", ".join(shown(project.name) for project in (found or projects)[:_CHOICES]) or "none so far"
    raise NotFoundError(f"{given!r} is not the name of one project. Leave project out, or take one such as: {choices}.")


def find_source(pond: Pond, given: str) -> str | None:
    """By its name, or by the start of that, such as `claude`."""
    sources = [client.source for client in clients.CLIENTS]
    if not given or given in sources or pond.sessions(given, limit=1):
        return given or None
    if found := [source for source in sources if source.startswith(given.lower().replace(" ", "-"))]:
        return found[0]
    raise NotFoundError(f"There is no source {given!r}. Leave it out, or take one of {', '.join(sources)}.")


def _means(given: str, project: Project) -> bool:
    if _is(project.name, given):
        return True
    folder = os.path.realpath(os.path.expanduser(given))
    return project.cwd is not None and (project.cwd in (given, folder) or os.path.basename(project.cwd) == given)


def _is(name: str, given: str) -> bool:
    return given in (name, shown(name))
