"""Writers killed at random points of append, redaction, import, compaction and erasure."""

import multiprocessing
import os
import random
import time
from collections import Counter

import pytest

from strands_pond import NotFoundError, Pond

from ..support.postgres import SchemaStore
from ..support.rounds import ROUNDS
from ..support.stores import TRANSCRIPTS, BucketStore, Store
from .worker import work

STEPS = ("append", "append", "redact", "search", "erase", "import")


def kill_a_writer(store, name, seed):
    """Kill it somewhere in a chosen kind of step, and return the steps that it started and those that it finished."""
    rng, (theirs_out, theirs_in) = random.Random(seed), os.pipe()
    arguments = (store.url, store.folder / "cache", TRANSCRIPTS, name, seed, theirs_in)
    writer = multiprocessing.get_context("fork").Process(target=work, args=arguments)
    writer.start()
    os.close(theirs_in)
    kind, lines = rng.choice(STEPS), []
    countdown = rng.randint(1, 30) if kind == "append" else 1
    with open(theirs_out) as pipe:
        for line in pipe:
            lines.append(line.split())
            if lines[-1][:2] == ["start", kind] and (countdown := countdown - 1) == 0:
                time.sleep(rng.random() ** 3 * {"sqlite": 0.02, "postgres": 0.05}.get(store.kind, 0.2))
                writer.kill()
    writer.join()
    assert writer.exitcode == -9
    return [{tuple(line[1:]) for line in lines if line[0] == word} for word in ("start", "done")]


def check(store, name, started, done, imported):
    with Pond(store.url, cache_dir=store.folder / "cache") as whole:
        pond = whole.project(name)
        if store.kind == "postgres":
            store.server.wait_until_idle()
        status = pond.status(check=True)
        assert (status.problems, status.repairs, status.unfinished_erasures) == ([], [], 0)
        raw = store.raw()
        for session in {session for kind, session, _ in done if kind == "append"}:
            try:
                history = {message.id: message.text for message in pond.history(session)}
            except NotFoundError:
                assert ("erase", session, "-") in started and f"<{name} {session} ".encode() not in raw
                continue
            assert ("erase", session, "-") not in done
            for _, _, position in (step for step in done if step[:2] == ("append", session)):
                original, text = f"<{name} {session} {position}>", history[f"a:{position}"]
                if text == "redacted":
                    assert ("redact", session, position) in started and original.encode() not in raw
                else:
                    assert text.startswith(original) and ("redact", session, position) not in done
        if ("import", "-", "-") in started:
            pond.import_path(TRANSCRIPTS)
            assert coding_messages(pond) == imported


def another_like(store, folder):
    if store.kind == "postgres":
        return SchemaStore(store.server, folder)
    return Store("sqlite", folder / "pond.db", folder) if store.kind == "sqlite" else BucketStore(folder)


def coding_messages(pond):
    sessions = (session for session in pond.sessions() if session.source != "strands")
    return Counter((session.id, message.id) for session in sessions for message in pond.history(session.id))


@pytest.mark.timeout(600 * ROUNDS)
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(("kind", "kills"), [("sqlite", 45), ("postgres", 10), ("minio", 5)])
def test_no_acknowledged_write_is_lost(request, pond, tmp_path, kind, kills):
    store = request.getfixturevalue(f"{kind}_store")
    pond.import_path(TRANSCRIPTS)
    imported = coding_messages(pond)

    for seed in range(kills * ROUNDS):
        # A few kills share each store, so that writers also start on what a killed one left.
        if seed % 5 == 0:
            store = another_like(store, tmp_path / str(seed))
        check(store, f"p{seed}", *kill_a_writer(store, f"p{seed}", seed), imported)
