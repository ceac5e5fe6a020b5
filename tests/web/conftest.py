import threading
from contextlib import ExitStack

import pytest

from strands_pond.web.server import Server

from .visitor import Visitor


@pytest.fixture
def view():
    """Serves a pond, and gives a visitor who has the printed address."""
    with ExitStack() as stack:

        def start(pond):
            server = Server(pond, 0, is_usual_store=False)
            (thread := threading.Thread(target=server.run)).start()
            stack.callback(thread.join)
            stack.callback(server.stop)
            return stack.enter_context(Visitor(server.address))

        yield start
