"""What searches, erasures and bulk writes cost another tenant, whose process appends a message every 20 ms."""

import multiprocessing
import random
import statistics
import time
from contextlib import contextmanager
from datetime import timedelta

from strands_pond import Pond, PondSessionManager
from tests.support.agents import agent_on
from tests.support.bulk import store_lines

from . import data
from .measure import at_most, count, medians, seconds

LONGEST_MS = 250


def _append(url, project, pipe):
    pond, line, waits = Pond(url), data.lines(1), []
    pipe.send("ready")
    while not waits or not pipe.poll(0.02):
        waits.append(seconds(lambda: store_lines(pond, {"live": line}, project), collect=False))
    pipe.send(waits)


@contextmanager
def appending(url, project="neighbour"):
    """When it ends, the list has the time that each append took."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    writer, waits = context.Process(target=_append, args=(url, project, theirs)), []
    writer.start()
    ours.recv()
    try:
        yield waits
    finally:
        ours.send("stop")
        waits += ours.recv()
        writer.join()


def beside(url, work):
    """How long the work took, and each append meanwhile."""
    with appending(url) as waits:
        took = seconds(work, collect=False)
    return took, waits


def typical_write(case, url, work, target):
    alone = beside(url, lambda: time.sleep(2))[1]
    waits = beside(url, work)[1]
    return at_most(f"Median write during {case}", statistics.median(waits), "alone", statistics.median(alone), target)


def longest_write(case, waits):
    return count(f"Longest write during {case}", max(waits) * 1000, "ms", LONGEST_MS)


def run(folder):
    for kind, fill in {"words": data.store_words, "code": data.store_code}.items():
        yield from cases(folder / kind, kind, fill)
    yield from one_large_message(Pond(folder / "message.db"))
    yield from one_busy_session(Pond(folder / "busy.db"))


def one_large_message(pond):
    manager = PondSessionManager("chat", pond)
    agent = agent_on(manager)
    video = {"video": {"format": "mp4", "source": {"bytes": random.Random(0).randbytes(100_000_000)}}}
    calls = {
        "a turn with a 100 MB file": lambda: agent([{"text": "My key is halibut"}, video]),
        "a scrub of that message": lambda: pond.scrub("halibut"),
        "its erasure": lambda: pond.erase("chat"),
    }
    for case, call in calls.items():
        yield longest_write(case, beside(pond.url, call)[1])


def one_busy_session(pond):
    data.store_words(pond, "ann", "live", 40_000_000, seed=0)
    ann = pond.project("ann")
    calls = {
        "a scrub of about 900 messages in a session that is being written": lambda: ann.scrub(data.WORDS[500]),
        "a rewind of its 40,000 messages": lambda: ann.rewind("live", "default:0"),
    }
    with appending(pond.url, "ann"):
        for case, call in calls.items():
            yield longest_write(case, beside(pond.url, call)[1])


def cases(folder, kind, fill):
    def filled(name, sessions, size, project="ann"):
        pond = Pond(folder / f"{name}.db")
        for number in range(sessions):
            fill(pond, project, f"chat-{number}", size, seed=number)
        return pond.project(project)

    def search(pond):
        return pond.search("anything", tools=kind == "code")

    pond = filled("first", 80, 100_000)
    yield typical_write(f"a first search of 8 MB ({kind})", pond.url, lambda: search(pond), 2)

    pond = filled("retention", 400, 100_000)
    indexing, retention = seconds(lambda: search(pond)), []
    yield typical_write(
        f"retention over 400 indexed sessions ({kind})",
        pond.url,
        lambda: retention.append(seconds(lambda: pond.erase_all(timedelta(0)), collect=False)),
        3,
    )
    yield at_most(f"That retention ({kind})", retention[0], "indexing", indexing, 2)

    pond, copy = filled("large", 1, 110_000_000), Pond(folder / "copy.db")
    yield longest_write(f"a copy of a 110 MB session ({kind})", beside(copy.url, lambda: pond.copy_to(copy))[1])
    fill(pond, "ann", "chat-0", 40_000_000, seed=-1)
    yield longest_write(f"a copy of 40 MB more of it ({kind})", beside(copy.url, lambda: pond.copy_to(copy))[1])
    indexing, waits = beside(pond.url, lambda: search(pond))
    yield longest_write(f"the first search of those 150 MB ({kind})", waits)
    erasing, waits = beside(pond.url, lambda: pond.erase("chat-0"))
    yield longest_write(f"their erasure ({kind})", waits)
    yield at_most(f"That erasure ({kind})", erasing, "indexing", indexing, 2)

    def first_search(tenants):
        for number in range(tenants):
            pond = filled(f"{tenants}-tenants", 10, 100_000, f"user-{number}")

        def once():
            for path in folder.glob(f"{tenants}-tenants.db-index*"):
                path.unlink()
            return seconds(lambda: search(pond))

        return once

    large, small = medians(first_search(100), first_search(10))
    yield at_most(f"One tenant's first search, among 100 ({kind})", large, "among 10", small, 2)
