"""The stores under the real Claude program."""

import asyncio
import json
import shutil

import pytest
from claude_agent_sdk import InMemorySessionStore, fork_session_via_store

from examples.model_server import Call, ModelServer
from strands_pond.claude import PondSessionStore, TeeSessionStore

from ..support.agents import texts
from ..support.clients import Claude
from .transcripts import found, tokens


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


@pytest.fixture(params=["store", "tee"])
def sessions(request, pond):
    return PondSessionStore(pond) if request.param == "store" else TeeSessionStore(InMemorySessionStore(), pond)


def settle(sessions):
    if isinstance(sessions, TeeSessionStore):
        asyncio.run(sessions.flush())


def fork_of(claude, sessions, session_id, way):
    if way == "fork_session":
        return claude.ask("And the voles?", sessions, resume=session_id, fork_session=True).session_id
    fork_id = asyncio.run(fork_session_via_store(sessions, session_id, str(claude.cwd))).session_id
    return claude.ask("And the voles?", sessions, resume=fork_id).session_id


@pytest.mark.parametrize("way", ["fork_session", "fork_session_via_store"])
def test_a_fork_through_the_store_inherits_its_copy(claude, pond, sessions, way):
    session_id = claude.ask("Count the otters", sessions).session_id
    fork_id = fork_of(claude, sessions, session_id, way)
    settle(sessions)

    assert pond.session(fork_id).parent == session_id
    assert (found(pond, "otters"), found(pond, "voles")) == ([session_id], [fork_id])
    assert list(tokens(pond).values()) == [(20, 10)]


@pytest.mark.parametrize("way", ["fork_session", "fork_session_via_store"])
def test_a_fork_in_the_primary_does_not_bring_an_erased_session_back(claude, sqlite_store, pond, way):
    tee = TeeSessionStore(InMemorySessionStore(), pond)
    session_id = claude.ask("Count the otters", tee).session_id
    settle(tee)
    pond.erase(session_id)

    fork_id = fork_of(claude, tee, session_id, way)
    settle(tee)

    assert texts(pond.history(fork_id)) == ["And the voles?", "ok"]
    assert b"otters" not in sqlite_store.raw()


def enter_worktree(claude, sessions, **options):
    claude.run("git", "init", "--quiet")
    claude.run("git", "-c", "user.name=dev", "-c", "user.email=dev@example.com", "commit", "--allow-empty", "-m", "1")
    enter = [Call("EnterWorktree", {"name": "side"})]
    claude.model.reply = lambda sent: "Moved." if any(item.kind == "result" for item in sent) else enter
    session_id = claude.ask("Use a worktree", sessions, allowed_tools=["EnterWorktree"], **options).session_id
    settle(sessions)
    return session_id


def test_a_session_that_enters_a_worktree_stays_one(claude, pond, sessions):
    session_id = enter_worktree(claude, sessions)

    claude.ask("Where now?", PondSessionStore(pond), resume=session_id, cwd=pond.session(session_id).cwd)

    assert {"Use a worktree", "Moved."} <= set(last_sent(claude))
    # Older releases resume from the first folder, and enter the worktree again by themselves.
    stored = asyncio.run(
        PondSessionStore(pond).load({"project_key": pond.session(session_id).project, "session_id": session_id})
    )
    has_moved = any(entry["type"] == "relocated" for entry in stored)
    folder = claude.cwd / ".claude" / "worktrees" / "side" if has_moved else claude.cwd
    assert [session.cwd for session in pond.sessions()] == [str(folder)]
    assert [text for text in texts(pond.history(session_id)) if text][-2:] == ["Where now?", "Moved."]


def test_an_erased_session_that_enters_a_worktree_stays_erased(claude, pond):
    tee = TeeSessionStore(InMemorySessionStore(), pond)
    session_id = claude.ask("Count the otters", tee).session_id
    settle(tee)
    pond.erase(session_id)

    enter_worktree(claude, tee, resume=session_id)

    assert pond.sql("SELECT * FROM sessions") == []
