"""A writer for `test_kills` to kill. It announces each step before it starts, and again once it has returned."""

import os
import random

from strands.types.session import Session, SessionAgent, SessionMessage, SessionType

from strands_pond import Pond, PondRepository

from ..support.agents import said


def work(url, cache, transcripts, name, seed, pipe):
    rng = random.Random(seed)

    def step(words, action, *arguments):
        os.write(pipe, f"start {words}\n".encode())
        action(*arguments)
        os.write(pipe, f"done {words}\n".encode())

    pond = Pond(url, cache_dir=cache, fsync=seed % 2 == 0).project(name)
    repository = PondRepository(pond)
    for number in range(1000):
        session = f"s{number}"
        repository.create_session(Session(session, SessionType.AGENT))
        repository.create_agent(session, SessionAgent("a", {}, {}))
        for position in range(rng.choice([2, 15])):
            message = SessionMessage(
                said("user", f"<{name} {session} {position}>" + " word" * rng.choice([1, 2000])), position
            )
            step(f"append {session} {position}", repository.create_message, session, "a", message)
            if rng.random() < 0.1:
                message.redact_message = said("user", "redacted")
                step(f"redact {session} {position}", repository.update_message, session, "a", message)
        step(f"search {session} -", pond.search, "word")
        if rng.random() < 0.5:
            step(f"erase {session} -", pond.erase, session)
        if number == 1:
            step("import - -", pond.import_path, transcripts)
