"""Results from FastAPI's routes, and OpenTelemetry's spans."""

import base64
import json
import subprocess
import sys

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from strands_pond import EraseReport, Hit, Message, PondSessionManager, RedactReport, Resumed, Session, Status
from strands_pond.testing import Call

from ..support.agents import agent_on

PHOTO = b"\x89PNG\xff\xfe"
ODD = {"half": "\ud83d", "nan": float("nan"), "raw": b"\xff"}


@pytest.mark.parametrize("is_annotated", [False, True])
def test_every_result_can_be_returned_from_a_route(pond, tmp_path, is_annotated):
    agent = agent_on(PondSessionManager("chat", pond), Call("fetch", {"nan": float("nan")}))
    agent([{"text": "A heron \ud83d"}, {"image": {"format": "png", "source": {"bytes": PHOTO}}}])
    pond.update("chat", metadata=ODD)
    results = {
        "history": (list[Message], pond.history("chat")),
        "sessions": (list[Session], pond.sessions()),
        "search": (list[Hit], pond.search("heron")),
        "usage": (list[dict], pond.usage()),
        "status": (Status, pond.status()),
        "resume": (Resumed, pond.resume("chat", "codex", tmp_path, folder=tmp_path)),
        "scrub": (RedactReport, pond.scrub("heron", dry_run=True)),
        "erase": (EraseReport, pond.erase("chat", dry_run=True)),
    }
    app = FastAPI()
    for name, (kind, result) in results.items():
        app.get(f"/{name}", response_model=kind if is_annotated else None)((lambda found: lambda: found)(result))

    got = {name: TestClient(app).get(f"/{name}").json() for name in [*results, "openapi.json"]}

    first = got["history"][0]
    assert (first["text"], base64.b64decode(first["parts"][1]["data"])) == ("A heron \ufffd", PHOTO)
    assert got["sessions"][0]["metadata"] == {"half": "\ufffd", "nan": None, "raw": "/w=="}
    assert got["search"][0]["message_id"] == "default:0" and got["erase"]["sessions"][-1] == got["sessions"][0]
    assert len(got["openapi.json"]["paths"]) == len(results)


TRACED = """
import asyncio, json, sys
from contextlib import suppress
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from strands_pond import Pond, PondError, PondSessionManager
from tests.support.agents import agent_on, repository_manager

trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
pond = Pond(sys.argv[1])
for name, manager in {"one": PondSessionManager, "two": repository_manager}.items():
    agent_on(manager(name, pond))("swordfish")
    asyncio.run(agent_on(manager(name, pond)).invoke_async("swordfish"))
pond.search("swordfish"), pond.scrub("swordfish")
with suppress(PondError):
    pond.redact("one", "swordfish")
pond.erase("one")
spans = {span.context.span_id: span for span in exporter.get_finished_spans()}
print(json.dumps([
    [span.name, span.parent and spans[span.parent.span_id].name, span.to_json()]
    for span in spans.values() if span.name.startswith("pond.")
]))
"""


def test_spans_are_under_strands_own_and_hold_no_text(tmp_path):
    done = subprocess.run([sys.executable, "-c", TRACED, tmp_path / "pond.db"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    spans = json.loads(done.stdout)

    assert {name for name, _, _ in spans} == {f"pond.{n}" for n in ("restore", "write", "search", "redact", "erase")}
    assert (
        sum(name == "pond.write" and str(parent).startswith(("invoke_agent", "execute_")) for name, parent, _ in spans)
        >= 8
    )
    assert "swordfish" not in done.stdout and "NotFoundError" in done.stdout
