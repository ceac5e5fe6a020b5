"""Eight processes and 32 threads on one store, with searches and erasures among the writes."""

import multiprocessing
import random
from concurrent.futures import ThreadPoolExecutor, as_completed

import pytest

from strands_pond import Pond

from ..support.agents import texts
from ..support.bulk import store_lines
from ..support.rounds import ROUNDS


def busy_process(url, cache, number, writes, counts):
    pond = Pond(url, cache_dir=cache).project("crowd")

    def busy_thread(thread):
        name, rng, written = f"{number}-{thread}", random.Random(number * 4 + thread), 0
        # Each goes on until all have done their share, so one that is starved would keep the test from ending.
        while min(counts) < writes:
            store_lines(pond, {rng.choice([name, "shared"]): [f"w{number}t{thread}n{written}"]}, "crowd")
            if rng.random() < 0.1 and not url.startswith("s3:"):
                assert pond.search(f"w{number}t{thread}n{written}")
            elif rng.random() < 0.05:
                store_lines(pond, {f"{name}-{written}": ["swordfish"]}, "crowd")
                pond.search("swordfish"), pond.erase(f"{name}-{written}")
            written += 1
            counts[number * 4 + thread] = written

    with ThreadPoolExecutor(4) as pool:
        for thread in as_completed(pool.submit(busy_thread, thread) for thread in range(4)):
            if thread.exception():
                counts[:] = [writes] * len(counts)
                thread.result()
    pond.close()


@pytest.mark.timeout(600 * ROUNDS)
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(("kind", "writes"), [("sqlite", 30), ("postgres", 8), ("pgbouncer", 4), ("minio", 2)])
def test_no_lock_error_and_no_starvation(request, kind, writes):
    store, fork = request.getfixturevalue(f"{kind}_store"), multiprocessing.get_context("fork")
    counts = fork.Array("i", 32, lock=False)
    arguments = [(store.url, store.folder / "cache", number, writes * ROUNDS, counts) for number in range(8)]
    processes = [fork.Process(target=busy_process, args=each) for each in arguments]
    for process in processes:
        process.start()
    for process in processes:
        process.join()

    pond = store.open()
    stored = sorted(text for session in pond.sessions() for text in texts(pond.history(session.id)))
    assert [process.exitcode for process in processes] == [0] * 8
    assert stored == sorted(
        f"w{index // 4}t{index % 4}n{n}" for index, count in enumerate(counts) for n in range(count)
    )
    assert b"swordfish" not in store.raw()
