"""Every public method and command on every backend, in a store and in one ten times its size."""

import asyncio
import os
import subprocess
import sys
import uuid
from collections import defaultdict
from contextlib import ExitStack, suppress
from datetime import timedelta
from functools import partial

import boto3

from strands_pond import PondMemoryStore, PondSessionManager, PondStorage, UnsupportedError
from strands_pond.claude import PondSessionStore
from tests.support import postgres, programs
from tests.support.agents import agent_on, repository_manager

from . import data
from .measure import Row, duration, medians, seconds

SIZES = (50, 500)
"""In sessions of 20 messages. Each project has 10."""
ROUNDS = 3
MOST_GROWTH = 12


def calls(pond, url, folder):
    """Each takes the round's number, and so gets a session or a question that it has not had."""
    mine, other, doomed = (pond.project(f"user-{number}") for number in (1, 2, 3))
    claude, storage, memory = PondSessionStore(mine), PondStorage(mine), PondMemoryStore(mine)
    key = {"project_key": "any", "session_id": str(uuid.uuid4())}
    questions = iter(data.lines(100, seed=-1, words=8))
    transcripts = [data.write_transcript(folder / f"-{n}", 20, "/p", seed=n) for n in range(2 * ROUNDS)]

    def command(*arguments, typed=None):
        done = subprocess.run(
            [sys.executable, "-m", "strands_pond", *map(str, arguments)],
            env={**os.environ, "STRANDS_POND_URL": url},
            input=typed,
            capture_output=True,
            text=True,
        )
        if "A pond server cannot" in done.stderr:
            raise UnsupportedError
        assert done.returncode == 0, done.stderr

    return {
        "sessions(limit=20)": lambda n: pond.sessions(limit=20),
        "project.sessions": lambda n: mine.sessions(),
        "sessions(waiting=True)": lambda n: pond.sessions(waiting=True),
        "projects": lambda n: pond.projects(),
        "session": lambda n: pond.session(f"chat-{n}"),
        "children": lambda n: pond.children(f"chat-{n + 3}"),
        "history": lambda n: pond.history(f"chat-{n + 6}"),
        "project.history": lambda n: mine.history(f"chat-1{n}"),
        "update": lambda n: mine.update(f"chat-1{n}", title=uuid.uuid4().hex),
        "annotate": lambda n: mine.annotate(f"chat-1{n}", "default:1", rating=n),
        "rewind": lambda n: mine.rewind(f"chat-1{n}", "default:18"),
        "search": lambda n: pond.search(next(questions)),
        "project.search": lambda n: mine.search(next(questions)),
        "sql, over all messages": lambda n: pond.sql(f"SELECT role, count(*) AS n{n} FROM messages GROUP BY role"),
        "a turn, manager": lambda n: agent_on(PondSessionManager(f"chat-1{n + 3}", mine))("Hello"),
        "a turn, repository": lambda n: agent_on(repository_manager(f"chat-1{n + 6}", mine))("Hello"),
        "Storage.write": lambda n: asyncio.run(storage.write(f"memory/{n}", b"a note")),
        "Storage.read": lambda n: asyncio.run(storage.read(f"memory/{n}")),
        "Storage.list": lambda n: asyncio.run(storage.list("memory/")),
        "MemoryStore.search": lambda n: asyncio.run(memory.search(next(questions))),
        "SessionStore.append": lambda n: asyncio.run(
            claude.append(key, data.claude_entries(2, key["session_id"], "/"))
        ),
        "SessionStore.load": lambda n: asyncio.run(claude.load(key)),
        "SessionStore.list_sessions": lambda n: asyncio.run(claude.list_sessions("any")),
        "import_path, one file": lambda n: pond.import_path(transcripts[n]),
        "usage": lambda n: pond.usage(),
        "resume": lambda n: other.resume(f"chat-2{n}", "claude", cwd=folder),
        "export, one session": lambda n: other.export(folder / "chat.html", f"chat-2{n}"),
        "project.export": lambda n: pond.project(f"user-{n}").export(folder / "all.zip"),
        "redact": lambda n: other.redact(f"chat-2{n + 3}", "default:2"),
        "scrub": lambda n: pond.scrub(data.lines(20, seed=26 + n)[3][:40]),
        "erase": lambda n: doomed.erase(f"chat-3{n}"),
        "erase_all, nothing due": lambda n: pond.erase_all(timedelta(days=3650)),
        "copy_to, nothing new": lambda n: pond.copy_to(folder / "backup.db"),
        "status": lambda n: pond.status(),
        "command: sessions": lambda n: command("sessions"),
        "command: show": lambda n: command("show", f"chat-4{n}"),
        "command: search": lambda n: command("search", next(questions)),
        "command: sql": lambda n: command("sql", f"SELECT count(*) AS n{n} FROM sessions"),
        "command: usage": lambda n: command("usage"),
        "command: import": lambda n: command("import", transcripts[ROUNDS + n]),
        "command: resume": lambda n: command("resume", f"chat-4{n}", "--to", "codex"),
        "command: export": lambda n: command("export", f"chat-4{n}", folder / "chat.html"),
        "command: redact": lambda n: command("redact", f"chat-4{n + 3}", "default:2"),
        "command: scrub": lambda n: command("scrub", typed=data.lines(20, seed=46 + n)[3][:40]),
        "command: erase": lambda n: command("erase", f"chat-3{n + 3}", "--yes"),
        "command: copy": lambda n: command("copy", folder / "backup.db"),
        "command: status": lambda n: command("status"),
    }


def sweep(name, urls, folder, tidy=lambda: None):
    """Each call's time in the larger store, and how many times that of the smaller it is."""
    with ExitStack() as stack:
        ponds = [
            stack.enter_context(data.filled(url, size, per_session=20, projects=size // 10))
            for url, size in zip(urls, SIZES, strict=True)
        ]
        tidy()
        tables = [
            calls(pond, url, folder / f"{name}-{n}") for n, (pond, url) in enumerate(zip(ponds, urls, strict=True))
        ]
        for case in tables[0]:
            with suppress(UnsupportedError):
                small, large = medians(*(in_rounds(table[case]) for table in tables), rounds=ROUNDS)
                yield case, large, large / small


def in_rounds(call):
    numbers = iter(range(ROUNDS))
    return lambda: seconds(partial(call, next(numbers)))


def backends(folder):
    yield "File", sweep("file", [str(folder / f"{size}.db") for size in SIZES], folder)
    with postgres.Server(settings=()) as server:
        yield "PostgreSQL", sweep("postgres", [f"{server.url}?schema=of_{size}" for size in SIZES], folder)
    with programs.minio(folder / "minio") as endpoint:
        os.environ["AWS_ENDPOINT_URL"] = endpoint
        boto3.client("s3").create_bucket(Bucket="bench")
        yield "S3", sweep("s3", [f"s3://bench/{size}" for size in SIZES], folder)
    servers = [programs.PondProgram(folder / f"server-{size}") for size in SIZES]
    with servers[0].serve() as small, servers[1].serve() as large:
        yield "Server", sweep("server", [small, large], folder, lambda: [each.run("optimize") for each in servers])


def run(folder):
    """A table of its own, with a column for each backend."""
    cells = defaultdict(dict)
    for backend, results in backends(folder):
        for case, took, growth in results:
            missed = ", **missed**" if growth > MOST_GROWTH else ""
            cells[case][backend] = f"{duration(took)} ({growth:.1f}x{missed})"
    columns = ("File", "PostgreSQL", "S3", "Server")
    yield Row("Call", *columns)
    for case, row in cells.items():
        yield Row(case, *(row.get(backend, "") for backend in columns))
