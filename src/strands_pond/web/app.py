"""The viewer's routes."""

from collections.abc import Callable
from pathlib import Path

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from ..errors import ErasedError, InvalidInputError, NotFoundError, PondError
from ..pond import Pond
from .guard import Guard
from .links import Links, Query
from .pages import Pages

_ASSETS = {"viewer.js": "text/javascript", "icon.svg": "image/svg+xml"}
_STATUSES = {NotFoundError: 404, ErasedError: 404, InvalidInputError: 400}


def make_app(pond: Pond, token: str, is_usual_store: bool) -> ASGIApp:
    """`is_usual_store` says whether a command finds the pond without `--url`."""
    pages = Pages(pond, Links(token), is_usual_store)

    def route(path: str, page: Callable[[Query], Response]) -> Route:
        return Route(path, lambda request: page(Query.of(request.scope["query_string"].decode("latin-1"))))

    def asset(name: str, media_type: str, content: str) -> Route:
        # Its address has the token, and so changes with each run.
        return route(f"/{name}", lambda _: Response(content, 200, {"Cache-Control": "max-age=86400"}, media_type))

    def explain(_: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            return pages.error("There is no such page. The viewer only reads.", error.status_code)
        return pages.error(str(error), next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 503))

    static = Path(__file__).with_name("static")
    routes = [
        route("/", pages.sessions),
        route("/session", pages.session),
        route("/children", pages.children),
        route("/search", pages.search),
        route("/usage", pages.usage),
        route("/file", pages.file),
        route("/text", pages.text),
        asset("viewer.css", "text/css", pages.style()),
        *(asset(name, media_type, (static / name).read_text("utf-8")) for name, media_type in _ASSETS.items()),
    ]
    return Guard(Starlette(routes=routes, exception_handlers={PondError: explain, HTTPException: explain}), token)
