"""Keyword search beside a pond server's, erasure, and the command's start-up."""

import random
import statistics
import subprocess
import sys
import zlib

import httpx
import numpy as np
from strands.storage.embeddings.embedder import Embedder

from strands_pond import Pond
from tests.support.programs import PondProgram

from . import data
from .measure import Row, at_most, duration, faster, medians, seconds, timed


def queries(seed):
    """None is ever asked twice, since that would time a cache."""
    rng = random.Random(seed)

    def words(*ranges):
        return " ".join(data.WORDS[rng.randrange(*ranks)] for ranks in ranges)

    question = [(0, 5), (0, 10), (10, 30), (30, 100), (100, 1000), (100, 1000), (1000, 5000), (5000, 20_000)]
    return {
        "a rare word": rng.sample(data.WORDS[20_000:], 90),
        "a question": [words(*question) for _ in range(90)],
    }


def typical(search, asked):
    return statistics.median(seconds(lambda query=query: search(query), collect=False) for query in asked)


def each_once(search, asked):
    waiting = iter(asked)
    return lambda: seconds(lambda: search(next(waiting)), collect=False)


class Seeded(Embedder):
    """Vectors of the default model's size, made at once, so that what is timed is the search."""

    async def embed(self, text):
        return np.random.default_rng(zlib.crc32(text.encode())).standard_normal(384).tolist()


def hybrid(url):
    with Pond(url, embedder=Seeded()) as pond:
        pond.search("anything", mode="hybrid")
        took = typical(lambda query: pond.search(query, mode="hybrid"), queries(3)["a question"])
    return Row("Hybrid search of 100,000 messages, with their vectors made", duration(took))


def beside_a_server(pond, folder, size):
    program = PondProgram(folder / f"server-{size}")
    with program.serve() as url:
        pond.copy_to(url)
    program.run("optimize")
    with program.serve() as url, httpx.Client() as http:

        def theirs(query):
            http.post(f"{url}/v1/search", json={"protocol_version": 1, "query": query, "limit": 10}).raise_for_status()

        for kind, asked in queries(size).items():
            ours, server = medians(each_once(pond.search, asked), each_once(theirs, asked), rounds=len(asked))
            yield faster(f"Search {size:,} messages for {kind}", ours, "pond server", server, 2)


def run(folder):
    pond = data.filled(folder / "pond.db", 1000)
    yield Row("Index 100,000 messages, at the first search", duration(seconds(lambda: pond.search("anything"))))
    yield from beside_a_server(pond, folder, 100_000)
    # The most for which ranking takes its widest candidates.
    small = data.filled(folder / "10000.db", 100)
    small.search("anything")
    yield from beside_a_server(small, folder, 10_000)

    yield hybrid(pond.url)

    listing, strands = timed(
        lambda: subprocess.run(
            [sys.executable, "-m", "strands_pond", "--url", pond.url, "sessions"], capture_output=True, check=True
        ),
        lambda: subprocess.run([sys.executable, "-c", "import strands"], check=True),
        rounds=9,
    )
    yield at_most("`strands-pond sessions`", listing, "`import strands`", strands, 0.4)

    large = data.filled(folder / "large.db", 10_000, projects=1000)
    large.search("anything")
    for kind, asked in queries(2).items():
        yield Row(f"Search 1,000,000 messages for {kind}", duration(typical(large.search, asked)))
        yield Row("The same, in one project of 1,000", duration(typical(large.project("user-500").search, asked)))

    small = data.filled(folder / "small.db", 100, projects=10)
    small.search("anything")
    numbers = iter(range(100))
    ours, baseline = timed(*(lambda pond=pond: pond.erase(f"chat-{next(numbers)}") for pond in (large, small)))
    yield at_most("Erase 100 messages of 1,000,000", ours, "of 10,000", baseline, 10)
