"""Serving the viewer on loopback."""

import os
import secrets
import socket
from contextlib import suppress

import uvicorn

from ..errors import UnavailableError
from ..pond import Pond
from .app import make_app

_HOST = "127.0.0.1"
_LONGEST_REQUEST = 256 * 1024
"""Enough for an address that has three of the longest ids, with each byte escaped twice."""


class Server:
    """It takes connections from the moment that it is made, and answers them once it runs."""

    def __init__(self, pond: Pond, port: int, is_usual_store: bool) -> None:
        try:
            self._socket = socket.create_server((_HOST, port))
        except OSError as error:
            reason = os.strerror(error.errno or 0)
            raise UnavailableError(f"Cannot listen on port {port}: {reason}. Give another --port.") from error
        # asyncio sets this only on sockets that it makes. Without it, each answer waits 40 ms.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        token = secrets.token_urlsafe(24)
        self.address = f"http://{_HOST}:{self._socket.getsockname()[1]}/?token={token}"
        config = uvicorn.Config(
            make_app(pond, token, is_usual_store),
            # It would have the token in it.
            access_log=False,
            log_level="error",
            http="h11",
            ws="none",
            lifespan="off",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=2,
            h11_max_incomplete_event_size=_LONGEST_REQUEST,
        )
        self._server = uvicorn.Server(config)

    def run(self) -> None:
        with self._socket, suppress(KeyboardInterrupt):
            self._server.run([self._socket])

    def stop(self) -> None:
        self._server.should_exit = True
