"""What each of the viewer's addresses answers."""

import time
from contextlib import suppress
from datetime import date, datetime, timedelta, timezone
from functools import partial
from pathlib import Path
from typing import Any

from starlette.responses import HTMLResponse, PlainTextResponse, Response

from ..errors import InvalidInputError, NotFoundError
from ..model import Part, Project, Session, well_formed
from ..pond import Pond
from ..rendering.amounts import compact, dollars
from ..rendering.calls import input_of
from ..rendering.display import local_time
from ..rendering.files import is_image, safe_type
from ..rendering.templating import environment, project_label, source_colour
from . import searching, subagents, usage
from .commands import resume_commands
from .display import PageDisplay
from .links import Links, Query, encode
from .paging import page_of

_SESSIONS = 50
_CHILDREN = 8
_HITS = 30


class Pages:
    def __init__(self, pond: Pond, links: Links, is_usual_store: bool) -> None:
        self._pond, self._links, self._is_usual_store = pond, links, is_usual_store
        self._projects, self._projects_expire = dict[str, Project](), 0.0
        self._templates = environment(Path(__file__).with_name("templates"))
        self._templates.globals.update(
            links=links, encode=encode, label=self._label, pieces=searching.pieces, confined_to=pond.confined_to
        )
        self._templates.filters.update(
            time=local_time, day=_day, colour=source_colour, dollars=dollars, compact=compact
        )

    def sessions(self, query: Query) -> Response:
        before = (_time(query["at"]), query["before"]) if "before" in query else None
        found = self._within(query).sessions(limit=_SESSIONS + 1, before=before)
        return self._page(
            "sessions.html",
            query,
            sessions=found[:_SESSIONS],
            has_more=len(found) > _SESSIONS,
            projects=self._listed_projects(),
        )

    def session(self, query: Query) -> Response:
        pond = self._within(query)
        session = pond.session(query["id"])
        children = self._pond.children(session, _CHILDREN + 1)
        page = page_of(pond, session.id, query)
        folded = subagents.begun_on(page, self._pond, session, children)
        return self._page(
            "session.html",
            query,
            session=session,
            page=page,
            messages=subagents.with_folds(page.messages, folded),
            parent=self._parent(session),
            children=children[:_CHILDREN],
            has_more_children=len(children) > _CHILDREN,
            commands=resume_commands(self._pond, session, self._is_usual_store),
            display=PageDisplay(session, self._links, query.get("around"), folded),
        )

    def children(self, query: Query) -> Response:
        session = self._within(query).session(query["id"])
        return self._page("children.html", query, session=session, sessions=self._pond.children(session))

    def search(self, query: Query) -> Response:
        # A form would change some characters of an id, so it passes them on still encoded.
        scope, words, limit = Query.of(query.get("in", "")), query.get("q", ""), query.number("limit", _HITS)
        search = partial(self._within(scope).search, limit=limit, session_id=scope.get("id"), tools="tools" in query)
        groups = searching.as_typed(search, words, limit) if words.strip() else []
        return self._page("search.html", Query(query | scope), groups=groups, limit=limit)

    def usage(self, query: Query) -> Response:
        days, today = query.number("days"), datetime.now(timezone.utc).date()
        since = today - timedelta(days - 1) if days else None
        report = usage.Report(self._within(query).usage(["day", "model"], since), since, today if days else None)
        return self._page("usage.html", query, report=report, days=days, projects=self._listed_projects())

    def file(self, query: Query) -> Response:
        part = self._part(query, files=True)
        file = _nth([part, *part.files], query.number("file"))
        headers = {"Content-Disposition": "inline" if is_image(file) else "attachment"}
        return Response(file.data, headers=headers, media_type=safe_type(file))

    def text(self, query: Query) -> Response:
        part = self._part(query, files=False)
        blocks = [f"{name}:\n{text}" if name else text for name, text in input_of(part.params)]
        return PlainTextResponse(well_formed("\n\n".join(blocks) or part.text))

    def error(self, message: str, status: int) -> Response:
        return self._page("error.html", Query(), status, message=message)

    def style(self) -> str:
        return self._templates.get_template("viewer.css").render()

    def _page(self, template: str, query: Query, status: int = 200, **values: Any) -> Response:
        return HTMLResponse(well_formed(self._templates.get_template(template).render(values, query=query)), status)

    def _within(self, query: Query) -> Pond:
        if (project := query.get("project")) is None:
            return self._pond
        if self._pond.confined_to not in (None, project):
            raise NotFoundError("This viewer was started with --project, and shows no other.")
        return self._pond.project(project)

    def _parent(self, session: Session) -> Session | None:
        """None too if it has been erased, or is in a project out of reach."""
        with suppress(NotFoundError):
            if session.parent and session.parent_project:
                return self._within(Query(project=session.parent_project)).session(session.parent)
        return None

    def _part(self, query: Query, files: bool) -> Part:
        messages = self._within(query).history(query["id"], 1, around=query["message"], files=files)
        parts = [part for message in messages if message.id == query["message"] for part in message.parts]
        return _nth(parts, query.number("part"))

    def _listed_projects(self) -> list[Project]:
        """Listing them reads every session's head. The longer that took, the longer the list is used again."""
        if (started := time.monotonic()) >= self._projects_expire:
            self._projects = {project.name: project for project in self._pond.projects()}
            took = time.monotonic() - started
            self._projects_expire = started + 100 * took if took > 0.2 else 0
        return list(self._projects.values())

    def _label(self, project: str, cwd: str | None = None) -> str:
        known = self._projects.get(project)
        return project_label(project, known.cwd if known else cwd)


def _nth(parts: list[Part], number: int) -> Part:
    if number >= len(parts):
        raise NotFoundError("The message has no such part.")
    return parts[number]


def _time(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        raise InvalidInputError(f"{text!r} is not a time.") from None


def _day(moment: datetime) -> str:
    if not (local := local_time(moment)):
        return "Undated"
    day = date.fromisoformat(local[:10])
    return {0: "Today", 1: "Yesterday"}.get((date.today() - day).days, f"{day:%A}, {day.day} {day:%B %Y}")
