"""The stores under the real Claude program."""

import asyncio
import json
import shutil

import pytest
from claude_agent_sdk import InMemorySessionStore

from examples.model_server import Call, ModelServer
from strands_pond.claude import PondSessionStore, TeeSessionStore

from ..support.agents import texts
from ..support.clients import Claude


@pytest.fixture
def claude(home, tmp_path):
    (tmp_path / "work").mkdir()
    with ModelServer() as model:
        yield Claude(model, home, tmp_path / "work")
        assert not model.refusals


def last_sent(claude):
    return [item.text for item in claude.model.conversations[-1]]


def test_a_session_resumes_after_its_local_transcript_is_deleted(claude, own_store):
    session_id = claude.ask("Remember the heron", PondSessionStore(own_store.open())).session_id
    shutil.rmtree(claude.sessions)

    claude.ask("Which bird?", PondSessionStore(own_store.open()), resume=session_id)

    assert "Remember the heron" in last_sent(claude)
    assert texts(own_store.open().history(session_id)) == ["Remember the heron", "ok", "Which bird?", "ok"]


def test_with_a_project_a_session_resumes_from_any_folder(claude, pond, tmp_path):
    store = PondSessionStore(pond, project="acme")
    session_id = claude.ask("Remember the heron", store).session_id

    claude.ask("Which bird?", store, resume=session_id, cwd=tmp_path)

    assert "Remember the heron" in last_sent(claude)
    assert [(session.project, session.id) for session in pond.sessions()] == [("acme", session_id)]


def test_the_store_holds_what_claude_wrote_so_an_import_adds_nothing(claude, pond):
    (claude.cwd / "notes.txt").write_text("3 ducks")
    read = Call("Read", {"file_path": str(claude.cwd / "notes.txt")})
    claude.model.reply = lambda sent: "Three." if any(item.kind == "result" for item in sent) else [read, read]
    store = PondSessionStore(pond)
    session_id = claude.ask("Count the ducks", store).session_id
    (transcript,) = claude.sessions.rglob("*.jsonl")
    written = [json.loads(line) for line in transcript.read_bytes().splitlines()]
    history = pond.history(session_id)

    assert [entry for entry in claude.entries(store, session_id) if "uuid" in entry] == [
        entry for entry in written if "uuid" in entry
    ]
    pond.import_path(claude.sessions)
    assert pond.history(session_id) == history
    assert [message.role for message in history].count("tool") == 2


def test_a_fork_is_a_session_of_its_own(claude, pond):
    store = PondSessionStore(pond)
    original = claude.ask("Remember the heron", store).session_id

    fork = claude.ask("Which bird?", store, resume=original, fork_session=True).session_id

    assert texts(pond.history(original)) == ["Remember the heron", "ok"]
    assert texts(pond.history(fork)) == ["Remember the heron", "ok", "Which bird?", "ok"]


def test_the_tee_gives_the_pond_what_the_primary_has(claude, pond):
    primary = InMemorySessionStore()
    tee = TeeSessionStore(primary, pond)
    session_id = claude.ask("Remember the heron", tee).session_id
    claude.ask("Which bird?", tee, resume=session_id)
    asyncio.run(tee.flush())

    assert "Remember the heron" in last_sent(claude)
    assert claude.entries(PondSessionStore(pond), session_id) == claude.entries(primary, session_id)
