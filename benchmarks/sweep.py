"""Every public method and command on every backend, in a store and in one ten times its size."""

import asyncio
import os
import subprocess
import sys
import uuid
from datetime import timedelta

import boto3

from strands_pond import Pond, PondMemoryStore, PondSessionManager, PondStorage, UnsupportedError
from strands_pond.claude import PondSessionStore
from tests.support import programs
from tests.support.agents import agent_on, repository_manager

from . import data
from .measure import Row, duration, timed

SIZES = (50, 500)
"""In sessions of 20 messages. Each project has 10."""


def calls(pond, folder):
    mine, claude = pond.project("user-1"), PondSessionStore(pond, project="user-1")
    storage, memory = PondStorage(mine), PondMemoryStore(mine)
    question = " ".join(data.WORDS[rank] for rank in (3, 40, 900, 4000))
    key, doomed = {"project_key": "any", "session_id": str(uuid.uuid4())}, iter(range(20, 30))

    def command(*arguments):
        return lambda: subprocess.run(
            [sys.executable, "-m", "strands_pond", "--url", pond.url, *arguments], capture_output=True, check=True
        )

    return {
        "sessions(limit=20)": lambda: pond.sessions(limit=20),
        "project.sessions": mine.sessions,
        "history": lambda: pond.history("chat-10"),
        "project.history": lambda: mine.history("chat-10"),
        "update": lambda: mine.update("chat-10", title=uuid.uuid4().hex),
        "search": lambda: pond.search(question),
        "project.search": lambda: mine.search(question),
        "sql, over all messages": lambda: pond.sql("SELECT role, count(*) AS n FROM messages GROUP BY role"),
        "a turn, manager": lambda: agent_on(PondSessionManager("chat-11", mine))("Hello"),
        "a turn, repository": lambda: agent_on(repository_manager("chat-12", mine))("Hello"),
        "Storage.write": lambda: asyncio.run(storage.write(f"memory/{uuid.uuid4().hex}", b"a note")),
        "Storage.list": lambda: asyncio.run(storage.list("memory/")),
        "MemoryStore.search": lambda: asyncio.run(memory.search(question)),
        "SessionStore.append": lambda: asyncio.run(claude.append(key, data.claude_entries(2, key["session_id"], "/p"))),
        "SessionStore.list_sessions": lambda: asyncio.run(claude.list_sessions("any")),
        "import_path, one file": lambda: pond.import_path(data.write_transcript(folder / "-p", 20, "/p")),
        "resume": lambda: mine.resume("chat-13", "claude", cwd=folder / uuid.uuid4().hex),
        "erase": lambda: pond.project("user-2").erase(f"chat-{next(doomed)}"),
        "erase_all, nothing due": lambda: pond.erase_all(timedelta(days=3650)),
        "copy_to, nothing new": lambda: pond.copy_to(folder / "backup.db"),
        "status": pond.status,
        "command: sessions": command("sessions"),
        "command: show": command("show", "chat-10"),
        "command: search": command("search", question),
        "command: sql": command("sql", "SELECT count(*) AS n FROM sessions"),
        "command: status": command("status"),
    }


def sweep(name, ponds, folder):
    tables = [calls(pond, folder / f"{name}-{size}") for pond, size in zip(ponds, SIZES, strict=True)]
    for case in tables[0]:
        try:
            small, large = timed(*(table[case] for table in tables), rounds=3)
        except UnsupportedError:
            continue
        yield Row(
            f"{name}: {case}",
            duration(large),
            f"a tenth the size: {duration(small)}",
            f"{large / small:.1f}x",
            "≤ 12x",
            large < 12 * small,
        )


def run(folder):
    def fill(urls):
        return [
            data.filled(url, size, per_session=20, projects=size // 10) for url, size in zip(urls, SIZES, strict=True)
        ]

    yield from sweep("file", fill(folder / f"{size}.db" for size in SIZES), folder)
    with programs.minio(folder / "minio") as endpoint:
        os.environ["AWS_ENDPOINT_URL"] = endpoint
        boto3.client("s3").create_bucket(Bucket="bench")
        ponds = fill(f"s3://bench/{size}" for size in SIZES)
        yield from sweep("S3", ponds, folder)
        for pond in ponds:
            pond.close()
    servers = [programs.PondProgram(folder / f"server-{size}") for size in SIZES]
    with servers[0].serve() as small, servers[1].serve() as large:
        fill([small, large])
        for server in servers:
            server.run("optimize")
        yield from sweep("server", [Pond(small), Pond(large)], folder)
