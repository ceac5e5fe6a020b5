"""Makes a sample store in each format: `python -m tests.package.samples NAME [KIND...]`."""

import base64
import json
import os
import shutil
import sys
import tempfile
from asyncio import run
from contextlib import closing, suppress
from pathlib import Path
from unittest.mock import patch

from strands.session import SnapshotSessionManager

from strands_pond import Pond, PondSessionManager, PondStorage, UnsupportedError
from strands_pond.claude import PondSessionStore
from strands_pond.log import codec
from strands_pond.stores.sqlite import pieces, writing
from strands_pond.testing import Call, Redact

from ..support import postgres, programs
from ..support.agents import agent_on, chat, repository_manager, returning
from ..support.stores import BucketStore
from ..support.wires import HttpWire

SAMPLES = Path(__file__).parents[1] / "data" / "stores"
ROLLOUT = Path(__file__).parents[2] / "examples" / "codex_rollout.jsonl"
CLAUDE = {"project_key": "-p", "session_id": "00000000-0000-4000-8000-000000000000"}


def fill(pond):
    image = {"image": {"format": "png", "source": {"bytes": b"\x89PNG"}}}
    tools = [returning([{"json": {"big": 2**70, "odd": "\ud83d\0"}}, image])]
    for session_id, manager in {"manager": PondSessionManager, "repository": repository_manager}.items():
        agent = agent_on(
            manager(session_id, pond), Call("fetch", {}), "A heron.", Redact(), tools=tools, state={"n": 1}
        )
        for prompt in ("What is it?", "swordfish", *"abcdef"):
            agent(prompt)
    agent_on(SnapshotSessionManager("snapshots", storage=PondStorage(pond)))("Hello")
    run(PondStorage(pond).write("memory/note.md", b"noted \xff"))
    for key in (CLAUDE, {**CLAUDE, "subpath": "subagents/agent-1"}):
        run(PondSessionStore(pond).append(key, [{"type": "user", "uuid": "1", "message": {"content": "An otter"}}]))
    pond.update("manager", title="Titled", metadata={"pinned": True})
    pond.resume("manager", "strands", before="default:4")
    # A session keeps the path that it came from.
    pond.import_path(shutil.copy(ROLLOUT, Path.home()))
    chat(pond, "edited", "My key is halibut", "ok", "Go to Lisbn", "ok")
    pond.annotate("edited", "default:1", rating=1)
    pond.rewind("edited", "default:2")
    fill_with_large_records(pond)
    chat(pond, "erased", "marlin", "ok")
    with suppress(UnsupportedError):
        pond.erase("erased")
        pond.scrub("halibut")


def fill_with_large_records(pond):
    """On S3 these stay in the objects that first had them, and later packs refer to those."""
    storage = PondStorage(pond)
    run(storage.write("memory/large", b"egret " * 12_000))
    for number in range(13):
        run(storage.write(f"memory/{number}", b"x"))
    image = {"image": {"format": "png", "source": {"bytes": bytes(6000)}}}
    tools = [returning([{"text": "otter " * 1000}])]
    agent_on(PondSessionManager("large", pond), Call("fetch", {}), tools=tools)([{"text": "Look"}, image])


def contents(pond):
    """All that a user can get from a sample, as JSON."""
    storage, claude = PondStorage(pond), PondSessionStore(pond)
    agents = [agent_on(PondSessionManager(name, pond)) for name in ("manager", "repository", "snapshots")]
    found = {
        "sessions": [
            [s.id, s.project, s.source, s.title, s.metadata, s.cwd, s.parent, str(s.created_at)]
            + [[m.id, m.role, m.text, m.tool_text, m.inherited, str(m.created_at)] for m in pond.history(s.id)]
            for s in sorted(pond.sessions(), key=lambda session: session.id)
        ],
        "agents": [ascii([agent.messages, agent.state.get()]) for agent in agents],
        "values": {key: ascii(run(storage.read(key))) for key in run(storage.list())},
        "claude": [
            run(claude.load({**CLAUDE, "subpath": subpath})) for subpath in [None, *run(claude.list_subkeys(CLAUDE))]
        ],
        "hits": sorted([hit.session_id, hit.message_id] for hit in pond.search("heron")),
    }
    marked = [
        [m.id, m.text, m.rewound, m.annotations]
        for session in pond.sessions()
        for m in pond.history(session.id, rewound=True)
        if m.rewound or m.annotations
    ]
    return codec.portable(found | ({"marked": marked} if marked else {}))


def sqlite_sample(folder, home):
    with Pond(folder / "pond.db") as pond:
        # So that a small file has a body in pieces.
        with (
            patch.multiple(pieces, LARGE_BODY=50_000, _PIECE_BYTES=20_000),
            patch.object(writing, "LARGE_BODY", 50_000),
        ):
            fill(pond)
        yield pond, None
    (folder / "pond.db-index").unlink()


def postgres_sample(folder, home):
    with postgres.Server() as server, closing(postgres.SchemaStore(server, home)) as store:
        fill(pond := store.open())
        # Hosts share the index, so it is part of the format.
        pond.search("heron", tools=True)
        yield pond, store.dump()


def s3_sample(folder, home):
    with programs.moto(home) as endpoint:
        os.environ["AWS_ENDPOINT_URL"] = endpoint
        bucket = BucketStore(home, versioned=False)
        fill(bucket.open()), bucket.close()
        bucket.open().update("large", title="From another host"), bucket.close()
        bodies = {
            v["Key"]: bucket.client.get_object(Bucket=bucket.bucket, Key=v["Key"])["Body"].read()
            for v in bucket.versions()
        }
        yield bucket.open(), {key: base64.b64encode(body).decode() for key, body in bodies.items()}


def server_sample(folder, home):
    with programs.PondProgram(home / "server").serve() as url:
        fill(pond := Pond(url, transport=(wire := HttpWire())))
        yield pond, [json.loads(r.content) for r in wire.requests if r.url.path.endswith("ingest")]


KINDS = {"sqlite": sqlite_sample, "postgres": postgres_sample, "s3": s3_sample, "server": server_sample}


def main(name, *kinds):
    folder = SAMPLES / name
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as temporary:
        settings = programs.isolated_settings(home := Path(temporary))
        os.environ.clear()
        os.environ.update(settings)
        for kind in kinds or KINDS:
            for pond, stored in KINDS[kind](folder, home):
                (folder / f"{kind}.json").write_text(json.dumps({"stored": stored, "contents": contents(pond)}) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
