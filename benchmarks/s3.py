"""S3, beside `S3SessionManager`: MinIO on loopback, with 20 ms added to each request."""

import os
import time
from collections import Counter

import boto3
from botocore.config import Config
from strands.session import S3SessionManager

from strands_pond import Pond, PondSessionManager
from strands_pond.stores.s3.catalog import LEASE_SECONDS
from tests.support import programs
from tests.support.agents import agent_on, repository_manager

from . import data
from .measure import Row, count, duration, faster, seconds
from .strands import time_per_append, whole

PEER = "`S3SessionManager`"


class Host:
    """A boto3 session whose requests are slowed and counted."""

    def __init__(self, url, cache):
        self.requests = []
        self.session = boto3.Session()
        self.session.events.register("before-send.s3", self._delay)
        self.pond = Pond(url, boto_session=self.session, cache_dir=cache)

    def _delay(self, request, event_name, **_):
        self.requests.append(event_name.rpartition(".")[2])
        time.sleep(0.02)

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
