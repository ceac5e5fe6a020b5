"""S3, beside `S3SessionManager`: MinIO on loopback, with 20 ms added to each request."""

import asyncio
import os
import tempfile
import time
from collections import Counter

import boto3
from botocore.config import Config
from strands.agent.conversation_manager import SlidingWindowConversationManager
from strands.session import S3SessionManager

from strands_pond import Pond, PondSessionManager, PondStorage
from strands_pond.stores.s3.heads import LEASE_SECONDS
from tests.support import programs
from tests.support.agents import agent_on, chat, repository_manager
from tests.support.bulk import store_lines

from . import data
from .measure import Row, count, duration, faster, seconds
from .strands import time_per_append, whole

PEER = "`S3SessionManager`"


class Host:
    """A boto3 session whose requests are slowed and counted."""

    def __init__(self, url, cache):
        self.requests, self.sizes = [], []
        self.session = boto3.Session()
        self.session.events.register("before-send.s3", self._delay)
        self.session.events.register("after-call.s3", self._weigh)
        self.pond = Pond(url, boto_session=self.session, cache_dir=cache)

    def _delay(self, request, event_name, **_):
        self.requests.append(event_name.rpartition(".")[2])
        time.sleep(0.02)

    def _weigh(self, http_response, parsed, **_):
        self.sizes.append(parsed["ContentLength"] if "Body" in parsed else len(http_response.content))

    def cost(self, work):
        self.requests.clear()
        return seconds(work), len(self.requests)

    def kinds(self):
        names = {"PutObject": "PUT", "GetObject": "GET", "DeleteObjects": "DELETE"}
        return ", ".join(
            f"{n} {kind}" for kind, n in Counter(names.get(name, "LIST") for name in self.requests).items()
        )

    def theirs(self):
        return S3SessionManager(
            "chat", "bench", "theirs", boto_session=self.session, boto_client_config=Config(max_pool_connections=64)
        )


def run(folder):
    with programs.minio(folder / "minio") as endpoint:
        os.environ["AWS_ENDPOINT_URL"] = endpoint
        boto3.client("s3").create_bucket(Bucket="bench")
        yield from one_session(folder)
        yield from downloads(folder)
        yield from many_sessions(folder)


def one_session(folder):
    messages, figures = data.messages(1000), {}
    for name, make in {"ours": lambda host: repository_manager("chat", host.pond), "theirs": Host.theirs}.items():
        writer, reader = Host("s3://bench/ours", folder), Host("s3://bench/ours", folder)
        agent = whole(manager := make(writer))
        _, appends = writer.cost(lambda manager=manager, agent=agent: time_per_append(manager, messages, agent))
        writer.pond.close()
        figures[name] = appends / 1000, *reader.cost(lambda make=make, reader=reader: whole(make(reader)))
    ours, theirs = figures.values()
    yield count("S3: requests to append a message", ours[0], "", 1.3, f"{PEER}: {theirs[0]:g}")
    yield count("S3: requests to restore 1,000 messages", ours[2], "", 20, f"{PEER}: {theirs[2]:,}")
    yield faster("S3: restore 1,000 messages on a new host", ours[1], PEER, theirs[1], 10)

    host = Host("s3://bench/turns", folder)
    agent = agent_on(PondSessionManager("chat", host.pond))
    agent("first")
    for case, pause in (("in quick succession", 0), ("after a pause", LEASE_SECONDS)):
        time.sleep(pause)
        taken, _ = host.cost(lambda: agent("next"))
        yield Row(f"S3: a turn {case}", duration(taken), result=host.kinds())
    host.pond.close()


def image(size):
    return {"role": "user", "content": [{"image": {"format": "png", "source": {"bytes": os.urandom(size)}}}]}


def tool_result(size):
    block = {"toolUseId": "call", "status": "success", "content": [{"text": os.urandom(size // 2).hex()}]}
    return {"role": "user", "content": [{"toolResult": block}]}


def downloads(folder):
    """Each call is made by a new host, on sessions of 30 MB."""

    def downloaded(case, url, work, target=1000):
        host = Host(url, tempfile.mkdtemp(dir=folder))
        work(host.pond.project("default"))
        return count(f"S3, downloaded: {case}", sum(host.sizes) / 1000, "KB", target, f"{len(host.requests)} requests")

    def store_session(pond, name, writes):
        for lines in writes:
            store_lines(pond, {name: lines})
        # The manager's first turn notes the window.
        agent = agent_on(PondSessionManager(name, pond), conversation_manager=SlidingWindowConversationManager(4))
        for number in range(3):
            agent(f"Where do herons nest? {number}")

    def append_twice(pond):
        for name in [*map(str, range(10))] * 2:
            store_lines(pond, {name: ["One line"]})

    shapes = {
        "ten 3 MB images": lambda: [["Hello"], *([image(3_000_000)] for _ in range(10))],
        "300 tool results": lambda: [["Hello"], *([tool_result(100_000) for _ in range(10)] for _ in range(30))],
        "30,000 messages": lambda: [data.messages(30_000)],
    }
    for number, (shape, writes) in enumerate(shapes.items()):
        with Pond(url := f"s3://bench/large-{number}") as pond:
            store_session(pond, "0", writes())
        yield downloaded(f"{shape}, a restore", url, lambda pond: agent_on(PondSessionManager("0", pond)))
        yield downloaded(f"{shape}, the last 2 messages", url, lambda pond: pond.history("0", limit=2))
        # A first search reads all that was said.
        target = None if "messages" in shape else 1000
        yield downloaded(f"{shape}, a first search", url, lambda pond: pond.search("herons"), target)

    with Pond(url := "s3://bench/live") as pond:
        for name in map(str, range(10)):
            store_session(pond, name, shapes["ten 3 MB images"]())
        for number in range(10):
            asyncio.run(PondStorage(pond).write(f"files/{number}", os.urandom(3_000_000)))
        asyncio.run(PondStorage(pond).write("note", b"One line"))
        chat(pond, "small", "Hello", "ok")
    yield downloaded("20 appends to ten such sessions", url, append_twice)
    yield downloaded("one `Storage` key of 30 MB in all", url, lambda pond: asyncio.run(PondStorage(pond).read("note")))
    yield downloaded("erasing a small chat beside those", url, lambda pond: pond.erase("small"))


def many_sessions(folder):
    data.filled("s3://bench/many", 9990, per_session=2, projects=333, cache_dir=folder / "writer").close()
    host = Host("s3://bench/many", folder / "reader")
    project = host.pond.project("user-100")
    for case, work in {
        "a new host lists one project's 30 chats": project.sessions,
        "its first search of that project": lambda: project.search(data.WORDS[0]),
        "another, with nothing changed": lambda: project.search(data.WORDS[1]),
        "its first search of every project": lambda: host.pond.search(data.WORDS[0]),
        "another of every project": lambda: host.pond.search(data.WORDS[1]),
    }.items():
        taken, _ = host.cost(work)
        yield Row(f"S3, 10,000 sessions: {case}", duration(taken), result=host.kinds())
