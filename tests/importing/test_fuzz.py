"""Damaged files raise nothing but the package's own errors, when imported or in any use afterwards."""

import json
import random
from contextlib import closing, suppress

import pytest
from strands.session import FileSessionManager, SnapshotSessionManager
from strands.storage import LocalFileStorage

from strands_pond import PondError, clients
from strands_pond.testing import Call

from ..gemini.samples import HOME as GEMINI_HOME
from ..gemini.samples import Session as GeminiSession
from ..pi.samples import REAL as PI
from ..pi.samples import SECOND
from ..pi.samples import Session as PiSession
from ..support.agents import agent_on, returning
from ..support.rounds import ROUNDS
from .opencode_databases import COLUMNS, create, sample_export
from .samples import CLAUDE, COMPACTED, COMPRESSED, DELEGATING, EXPORT, FORK, PARENT, PLAIN, contents, entries_in, jsonl

SEEDS = 12 * ROUNDS
SCALARS = [None, True, 0, -1, 2**63 - 1, 1e308, float("inf"), "", "\0", "../x", "x" * 3000, "9999-12-31T23:59:59-23:00"]
VALUES = [*SCALARS, 2**70, float("nan"), "\ud800", "0001-01-01T00:00:00Z", [], {}, [None], [{}], {"type": "text"}]


def places(value):
    for step in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, step
        yield from places(value[step])


def with_odd_values(document, chance):
    found = list(places(document))
    donors = [json.dumps(holder[step]) for holder, step in chance.choices(found, k=5)]
    for holder, step in chance.sample(found, 1 + len(found) // chance.choice([8, 30, 200])):
        if isinstance(holder, dict) and chance.random() < 0.2:
            del holder[step]
        else:
            holder[step] = json.loads(chance.choice([*map(json.dumps, VALUES), *donors]))
    return document


def with_odd_bytes(data, chance):
    for _ in range(chance.randint(1, 6)):
        at, other = chance.randrange(len(data)), chance.randrange(len(data))
        data = data[:at] + chance.choice([chance.randbytes(2), b"\n", data[other : other + 500]]) + data[at + 2 :]
    return data[: chance.choice([len(data), chance.randrange(len(data))])]


def damage(path, chance):
    if path.suffix == ".zst" or chance.random() < 0.2:
        path.write_bytes(with_odd_bytes(path.read_bytes(), chance))
    elif path.suffix == ".jsonl":
        path.write_bytes(jsonl(with_odd_values(entries_in(path), chance)))
    else:
        path.write_text(json.dumps(with_odd_values(json.loads(path.read_bytes()), chance)))


def use(pond, source, folder):
    for _ in range(2):
        pond.import_path(source)
    pond.search("ducks", tools=True)
    for view in ("sessions", "messages", "parts"):
        pond.sql(f"SELECT * FROM {view}")
    for session in pond.sessions():
        messages = pond.history(session.id, injected=True)
        for to in clients.targets():
            for before in (None, *messages[-1:]):
                with suppress(PondError):
                    pond.resume(session.id, to, folder, before, folder=folder, write_files=True)


def strands_files(manager_in):
    def write(folder):
        picture = {"image": {"format": "png", "source": {"bytes": b"png"}}}
        agent_on(manager_in(str(folder)), Call("fetch", {}), tools=[returning([picture])])("Count the ducks")

    return written_by(write)


def files_of(*paths, under=None):
    return lambda _: {path.relative_to(under or path.parent): path.read_bytes() for path in paths}


def written_by(write):
    def files(folder):
        write(folder)
        return {path.relative_to(folder): data for path, data in sorted(contents(folder).items())}

    return files


def pi_family(folder):
    session = PiSession(folder)
    kept = session.turn("Count the ducks", "Three")
    session.add("context_edit", targetId=kept, replacement={"content": "Count"})
    session.add("compaction", summary="Counted", firstKeptEntryId=kept, usage={"input": 1})
    session.message("bashExecution", command="ls", output="", exitCode=1)
    session.fork(SECOND).add("branch_summary", summary="Geese")


def gemini_family(folder):
    session = GeminiSession(folder / "chats")
    asked, _ = session.turn("Count the ducks", "Three")
    list(session.command({"command": "ls"}, "ducks"))
    session.save_as_document(folder / "chats")
    session.load()
    session.compact("Counted", kept=2)
    session.fork().add({"$rewindTo": asked["id"]})
    session.add({"$set": {"messages": list(session.live.values()), "summary": "Ducks"}})


SAMPLES = {
    "claude": files_of(CLAUDE / f"{DELEGATING}.jsonl", *sorted(contents(CLAUDE / DELEGATING)), under=CLAUDE),
    "claude compacted": files_of(CLAUDE / f"{COMPACTED}.jsonl"),
    "codex": files_of(PLAIN),
    "codex fork": files_of(PARENT, FORK, COMPRESSED),
    "opencode": files_of(EXPORT),
    "pi": files_of(PI),
    "pi tree": written_by(pi_family),
    "gemini": files_of(*sorted(GEMINI_HOME.rglob("*.json*")), under=GEMINI_HOME),
    "gemini compacted": written_by(gemini_family),
    "strands files": strands_files(lambda folder: FileSessionManager("chat", folder)),
    "strands snapshots": strands_files(lambda folder: SnapshotSessionManager("chat", storage=LocalFileStorage(folder))),
}


@pytest.mark.parametrize("sample", SAMPLES)
def test_damaged_files(pond, tmp_path, sample):
    files = {name: data for name, data in SAMPLES[sample](tmp_path / "clean").items() if data}
    for seed in range(SEEDS):
        chance, folder = random.Random(seed), tmp_path / f"seed-{seed}"
        for name, data in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)
        damage(folder / chance.choice(list(files)), chance)
        use(pond.project(f"seed {seed}"), folder, tmp_path / f"out-{seed}")

    assert pond.sessions()
    assert pond.status(check=True).problems == []


def test_damaged_databases(pond, tmp_path):
    for seed in range(SEEDS):
        chance, path = random.Random(seed), tmp_path / f"seed-{seed}" / "opencode.db"
        with closing(create(path, sample_export())) as database:
            for table in chance.choices(list(COLUMNS), k=4):
                column = chance.choice(COLUMNS[table].split(",")).split()[0]
                value = chance.choice([*SCALARS, b"\xff"])
                database.execute(f"UPDATE OR IGNORE {table} SET {column} = ? WHERE rowid % 3 = 1", (value,))
        if chance.random() < 0.3:
            path.write_bytes(with_odd_bytes(path.read_bytes(), chance))
        use(pond.project(f"seed {seed}"), path.parent, tmp_path / f"out-{seed}")

    assert pond.sessions()
    assert pond.status(check=True).problems == []
