"""`import --watch`: how soon a turn can be searched, and what that costs beside a short session."""

import json
import statistics
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager
from datetime import datetime, timezone
from pathlib import Path

from strands_pond import Pond
from tests.importing import opencode_databases

from .measure import Row, at_most, count, duration

LONG, SHORT, TURNS = 50_000, 100, 10
OUTPUT = "x" * 1700
"""With it, a long session takes 100 MB."""


class Transcript:
    name = "Claude transcript"

    def __init__(self, folder):
        self.id, self.last = str(uuid.uuid4()), None
        self.path = folder / "projects" / "-work" / f"{self.id}.jsonl"
        self.path.parent.mkdir(parents=True)

    def add(self, prompts):
        with self.path.open("a") as file:
            for prompt in prompts:
                content = [{"type": "tool_result", "tool_use_id": "call", "content": OUTPUT}]
                message = {"role": "user", "content": [*content, {"type": "text", "text": prompt}]}
                entry = {"parentUuid": self.last, "type": "user", "message": message, "uuid": str(uuid.uuid4())}
                at, self.last = datetime.now(timezone.utc).isoformat(), entry["uuid"]
                print(json.dumps({**entry, "timestamp": at, "cwd": "/work", "sessionId": self.id}), file=file)


class Database:
    name = "opencode database"

    def __init__(self, folder):
        self.path, self.export, self.count = folder / "opencode.db", opencode_databases.sample_export(), 0
        self.database = opencode_databases.create(self.path)
        self.database.execute(
            "CREATE INDEX by_time ON message (session_id, time_created, id);"
            "CREATE INDEX by_message ON part (message_id, id); CREATE INDEX by_session ON part (session_id)"
        )

    def add(self, prompts):
        messages = []
        for prompt in prompts:
            self.count += 1
            info = {"id": f"msg_{self.count:06}", "role": "assistant", "time": {"created": self.count}}
            tool = {"type": "tool", "tool": "bash", "state": {"status": "completed", "output": OUTPUT}}
            parts = [{"type": "text", "text": prompt}, tool]
            parts = [{**part, "id": f"prt_{self.count:06}_{number}"} for number, part in enumerate(parts)]
            messages.append({"info": info, "parts": parts})
        opencode_databases.save(self.database, {**self.export, "messages": messages})


def run(folder):
    for kind in (Transcript, Database):
        (_, short, _), (wait, long, idle) = (follow(kind, folder / uuid.uuid4().hex, size) for size in (SHORT, LONG))
        case = f"A turn in a 100 MB {kind.name}"
        yield Row(f"{case} is found, at the latest", duration(wait), target="≤ 2 s", met=wait <= 2)
        yield at_most("The watcher's CPU time for it", long, "in a short one", short, 2)
    yield count("The watcher's CPU time in 3 idle seconds", idle * 1000, "ms", 1)


def follow(kind, folder, size):
    """The longest wait for a turn, and the watcher's CPU time for a turn and when idle."""
    source = kind(folder / "source")
    source.add(f"earlier prompt {number}" for number in range(size))
    with Pond(folder / "pond.db") as pond, watcher(pond.url, folder / "source") as process:
        pond.search("earlier")
        waits, costs = [], []
        for number in range(TURNS):
            started, before = time.perf_counter(), cpu_time(process)
            source.add([word := f"heron{number}"])
            while not pond.search(word):
                time.sleep(0.01)
            waits.append(time.perf_counter() - started)
            time.sleep(1)
            costs.append(cpu_time(process) - before)
        before = cpu_time(process)
        time.sleep(3 if size == LONG else 0)
        return max(waits), statistics.mean(costs), cpu_time(process) - before


@contextmanager
def watcher(url, folder):
    command = [sys.executable, "-m", "strands_pond", "--url", url, "import", "--watch", folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            process.stdout.readline()
            yield process
        finally:
            process.terminate()


def cpu_time(process):
    """From Linux's scheduler, which counts in nanoseconds."""
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{process.pid}/task").glob("*/schedstat")) / 1e9
