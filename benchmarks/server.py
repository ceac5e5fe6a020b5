"""What the client adds to the requests that it makes of a pond server."""

import time
from collections import Counter

import httpx

from strands_pond import Pond, PondSessionManager
from tests.support.agents import agent_on, repository_manager
from tests.support.programs import PondProgram

from . import data
from .measure import Row, at_most, seconds
from .strands import time_per_append, whole


class Stopwatch(httpx.HTTPTransport):
    def __init__(self):
        super().__init__()
        self.reset()

    def reset(self):
        self.seconds, self.paths = 0.0, Counter()

    def handle_request(self, request):
        started = time.perf_counter()
        response = super().handle_request(request)
        response.read()
        self.seconds += time.perf_counter() - started
        self.paths[request.url.path.rpartition("/")[2]] += 1
        return response

    def kinds(self):
        return ", ".join(f"{number} {path}" for path, number in sorted(self.paths.items()))


def run(folder):
    with PondProgram(folder / "server").serve() as url:
        pond = Pond(url, transport=(watch := Stopwatch()))
        agent, messages = whole(manager := repository_manager("chat", pond)), data.messages(100)
        watch.reset()
        taken = time_per_append(manager, messages, agent)
        yield at_most("Server: append", taken, "its requests alone", watch.seconds / len(messages), 1.2)

        total = bare = 0
        for _ in range(10):
            pond = Pond(url, transport=(watch := Stopwatch()))
            total += seconds(
                lambda pond=pond: repository_manager("chat", pond).session_repository.list_messages("chat", "default")
            )
            bare += watch.seconds
        yield at_most("Server: read 100 messages", total / 10, "its requests alone", bare / 10, 1.2)

        for name, make in {"PondSessionManager": PondSessionManager, "PondRepository": repository_manager}.items():
            agent_on(make(name, url))("first")
            pond = Pond(url, transport=(watch := Stopwatch()))
            agent = agent_on(make(name, pond))
            yield Row(f"Server: requests for a restore, `{name}`", watch.kinds())
            watch.reset()
            agent("second")
            yield Row(f"Server: requests for a turn, `{name}`", watch.kinds())
