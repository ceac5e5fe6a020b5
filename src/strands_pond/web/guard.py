"""Who is answered, and what a browser may do with the answer.

The token is in every address, and never in a cookie: a browser sends a host's cookies to each of its ports, and so to
any other program that serves on this machine.
"""

import re
import secrets

from starlette.datastructures import Headers, MutableHeaders, QueryParams
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Any other name could be a site's own, made to point here. The port may differ, as it does through an SSH tunnel.
_OWN_HOST = re.compile(r"(?:127\.0\.0\.1|localhost|\[::1\])(?::\d+)?", re.IGNORECASE)

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    # What is erased must not live on in a browser's cache.
    "Cache-Control": "no-store",
}


class Guard:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        refusal = PlainTextResponse("Open the whole address that `strands-pond ui` printed when it last started.", 403)
        await (self._app if self._admits(scope) else refusal)(scope, receive, send_guarded)

    def _admits(self, scope: Scope) -> bool:
        token = QueryParams(scope["query_string"]).get("token", "")
        is_own_host = bool(_OWN_HOST.fullmatch(Headers(scope=scope).get("host", "")))
        return is_own_host and secrets.compare_digest(token.encode(), self._token.encode())
