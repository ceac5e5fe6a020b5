"""What is particular to a pond server, against the real one and its own command."""

import json
import os
import threading
from asyncio import run
from concurrent.futures import ThreadPoolExecutor

import pytest
from strands.types.session import SessionAgent

from strands_pond import ConflictError, InvalidInputError, PondRepository, PondSessionManager, UnsupportedError
from strands_pond.claude import PondSessionStore
from strands_pond.stores.server.api import Events, event
from strands_pond.testing import Call, Redact

from ..claude.test_store import KEY, prompt
from ..support.agents import agent_on, chat, repository_manager, returning, texts
from ..support.bulk import store_lines
from ..support.stores import TRANSCRIPTS
from ..support.wires import HttpWire

CLAUDE = "e64484fa-777b-49fc-a66a-5b44a45e748e"
CODEX = "01a2d384-3735-7413-8d5b-a995671ad65e"
PROJECT = "-home-dev-project"


def published_text(pond):
    rows = pond.sql("SELECT search_text, content FROM messages") + pond.sql("SELECT variant_data FROM parts")
    return repr(rows)


def test_ponds_own_commands_work_on_a_strands_session(server_store, pond_program, tmp_path):
    pond = server_store.open()
    tools = [returning([{"text": "three of them"}])]
    agent_on(PondSessionManager("chat/1", pond), Call("fetch", {}), "Three herons.", tools=tools)("Count the herons")
    [row] = pond.sql("SELECT session_id FROM sessions")

    assert row["session_id"] in pond_program.run("search", "herons")
    transcript = pond_program.run("get-session", row["session_id"])
    assert transcript.index("Count the herons") < transcript.index("Three herons.")
    pond_program.run("resume", row["session_id"], "--to", "claude-code", "--out-dir", tmp_path / "out")
    [file] = (tmp_path / "out").rglob(f"{row['session_id']}.jsonl")
    assert all(text in file.read_text() for text in ("Count the herons", "tool_use", "three of them"))


@pytest.mark.parametrize("manager", [repository_manager, PondSessionManager])
def test_a_prompt_is_published_only_with_its_reply(server_store, manager):
    def crash(messages):
        raise KeyboardInterrupt

    pond = server_store.open()
    agent_on(manager("chat", pond), Redact())("swordfish")
    with pytest.raises(KeyboardInterrupt):
        agent_on(manager("chat", pond), crash)("unanswered heron")
    assert "heron" not in published_text(pond)

    agent_on(manager("chat", server_store.open()))("are you there")
    assert "heron" in published_text(pond) and "swordfish" not in published_text(pond)


def test_one_write_is_one_ingest_and_no_change_is_none(server_store):
    manager = PondSessionManager("chat", server_store.open(transport=(wire := HttpWire())))
    agent = agent_on(manager)
    agent("one")
    wire.requests.clear()

    agent("two")
    manager.sync_agent(agent), manager.pond.update("chat", title="")
    assert wire.paths().count("ingest") == 2


def test_a_repository_restores_in_two_queries(server_store):
    agent_on(repository_manager("chat", server_store.open()))("Hello")
    pond = server_store.open(transport=(wire := HttpWire()))

    assert texts(agent_on(repository_manager("chat", pond)).messages) == ["Hello", "ok"]
    assert len(wire.requests) == 2


def test_a_restore_reads_only_the_last_state(server_store):
    pond = server_store.open()
    agent_on(repository_manager("chat", pond))("Hello")
    repository = PondRepository(pond)
    manager_state = repository.read_agent("chat", "default").conversation_manager_state
    for number in range(12):
        state = {"number": number, "filler": os.urandom(300_000).hex()}
        repository.update_agent("chat", SessionAgent("default", state, manager_state))

    agent = agent_on(PondSessionManager("chat", server_store.open(transport=(wire := HttpWire()))))
    assert (agent.state.get("number"), wire.paths()) == (11, ["x/sql"])


def test_of_racing_agents_just_one_is_acknowledged(server_store):
    chat(server_store.open(), "chat", "opening", "ok")
    for round_number in range(3):
        agents = [agent_on(PondSessionManager("chat", server_store.open())) for _ in range(4)]
        barrier = threading.Barrier(4)

        def take_turn(number, agents=agents, barrier=barrier, round_number=round_number):
            barrier.wait()
            try:
                agents[number](f"{round_number} {number}")
            except ConflictError:
                return None
            return f"{round_number} {number}"

        with ThreadPoolExecutor(4) as pool:
            [won] = filter(None, pool.map(take_turn, range(4)))
        assert texts(server_store.open().history("chat"))[2 + 2 * round_number :] == [won, "ok"]


def test_a_bulk_copy_uses_full_batches(server_store, pond):
    store_lines(pond, {f"chat {number}": ["hello", "there"] * 5 for number in range(100)})
    pond.copy_to(server_store.open(transport=(wire := HttpWire())))

    sizes = [
        len(json.loads(request.content)["events"]) for request in wire.requests if request.url.path.endswith("ingest")
    ]
    assert len(sizes) == 3 and min(sizes[:-1]) > 990 and len(wire.requests) < 20


@pytest.mark.parametrize(("adapter", "folder"), [("claude-code", "claude/projects"), ("codex-cli", "codex/sessions")])
def test_pond_sync_of_the_same_files_doubles_nothing(server_store, pond_program, adapter, folder):
    pond = server_store.open()
    pond.import_path(TRANSCRIPTS / folder)
    said = "SELECT session_id, message_id FROM messages WHERE search_text IS NOT NULL ORDER BY 1, 2"
    before = pond.sessions(), pond.sql(said), pond.sql("SELECT session_id FROM sessions ORDER BY 1")

    pond_program.run("sync", adapter, "--path", TRANSCRIPTS / folder, "--verify")

    after = pond.sessions(), pond.sql(said), pond.sql("SELECT session_id FROM sessions ORDER BY 1")
    assert after == before and before[1]


@pytest.fixture
def synced(server_store, pond_program):
    pond_program.run("sync", "claude-code", "--path", TRANSCRIPTS / "claude/projects")
    pond_program.run("sync", "codex-cli", "--path", TRANSCRIPTS / "codex/sessions")
    return server_store.open()


def test_sessions_that_pond_imported_read_as_our_own_import_does(synced, pond, tmp_path):
    pond.import_path(TRANSCRIPTS / "claude"), pond.import_path(TRANSCRIPTS / "codex")
    listed = synced.project(PROJECT).sessions()

    assert len(listed) == 5 and synced.project("-home-dev").sessions() == []
    assert synced.session(CODEX).title == "Count the ducks" and synced.session(CODEX).cwd == "/home/dev/project"
    for session_id in (CLAUDE, CODEX, "01a2d384-3c51-7a83-abb2-e6dc97e605c9"):
        assert [(m.id, m.text) for m in synced.history(session_id)] == [
            (m.id, m.text) for m in pond.history(session_id)
        ]
    hits = synced.search("ducks", session_id=CODEX)
    assert {hit.message_id for hit in hits} == {hit.message_id for hit in pond.search("ducks", session_id=CODEX)}

    resumed = synced.resume(CODEX, "strands")
    assert "Count the ducks" in str(agent_on(PondSessionManager(resumed.session_id, synced, project=PROJECT)).messages)
    assert synced.update(CODEX, title="Ducks").title == synced.session(CODEX).title == "Ducks"
    assert synced.copy_to(tmp_path / "export.db").sessions == 6


def test_an_annotated_session_still_follows_what_pond_imports(server_store, pond_program, tmp_path):
    lines = (TRANSCRIPTS / f"claude/projects/{PROJECT}/{CLAUDE}.jsonl").read_bytes().splitlines(keepends=True)
    file = tmp_path / "projects" / PROJECT / f"{CLAUDE}.jsonl"
    file.parent.mkdir(parents=True)
    pond, lengths = server_store.open(), []
    for name, count in (("first", len(lines) // 2), ("second", len(lines))):
        file.write_bytes(b"".join(lines[:count]))
        pond_program.run("sync", "claude-code", "--path", tmp_path / "projects")
        history = pond.history(CLAUDE)
        pond.annotate(CLAUDE, history[0], **{name: 1})
        lengths.append(len(history))

    assert lengths[0] < lengths[1]
    assert server_store.open().history(CLAUDE)[0].annotations == {"first": 1, "second": 1}


def test_a_session_that_pond_imported_can_be_carried_on(synced, server_store):
    store, key = PondSessionStore(synced), {"project_key": PROJECT, "session_id": CLAUDE}
    original = [
        json.loads(line)
        for line in (TRANSCRIPTS / f"claude/projects/{PROJECT}/{CLAUDE}.jsonl").read_bytes().splitlines()
    ]
    entry = {"type": "user", "uuid": "new", "message": {"role": "user", "content": "kingfisher"}}
    assert len(run(store.list_session_summaries(PROJECT))) == 2 and len(run(store.list_subkeys(key))) == 1

    run(store.append(key, [entry]))
    run(PondSessionStore(synced, project="bob").append(key, [{**entry, "message": {"content": "kingfisher of bob"}}]))

    assert run(PondSessionStore(server_store.open()).load(key)) == [*original, entry]
    assert texts(synced.project(PROJECT).search("kingfisher")) == ["kingfisher"]
    assert texts(synced.project("bob").search("kingfisher ducks")) == ["kingfisher of bob"]


def test_a_session_of_any_other_client_is_read_from_its_parts(server_store, tmp_path):
    pond, at = server_store.open(), "2027-01-01T00:00:00Z"
    session = event("session", id="s1", source_agent="pi", project="/work/x", created_at=at)
    part = {"session_id": "s1", "message_id": "m1", "ordinal": 0, "provenance": "conversational"}
    message = [
        event("message", id="m1", session_id="s1", role="user", timestamp=at),
        event("part", id="p", type="text", text="heron", **part),
    ]
    pond._scope.store._api.ingest([Events(session, [message])])

    assert [(s.id, s.source, s.project) for s in pond.sessions()] == [("s1", "pi", "-work-x")]
    assert texts(pond.history("s1")) == texts(pond.search("heron")) == ["heron"]
    assert texts(pond.history(pond.resume("s1", "claude", cwd=tmp_path).session_id)) == ["heron"]


def test_sql_and_what_a_server_cannot_do(server_store):
    pond, text = server_store.open(), "it's options::text ? :x"
    chat(pond, "chat", text, "ok")

    assert pond.sql("SELECT role, content, '?' AS mark FROM messages WHERE search_text = ?", [text]) == [
        {"role": "user", "content": None, "mark": "?"}
    ]
    assert pond.sql("WITH s AS (SELECT * FROM sessions) SELECT count(*) + :n AS n FROM s", {"n": -1}) == [{"n": 0}]
    assert (pond.status(check=True).sessions, pond.status().messages) == (1, 2)
    for query in ("DELETE FROM messages", "SELECT ?", "SELECT * FROM generate_series(1, 2000)"):
        with pytest.raises(InvalidInputError):
            pond.sql(query)
    for call in (
        lambda: pond.project("ann").sql("SELECT 1"),
        lambda: pond.search("x", mode="semantic"),
        lambda: pond.search("x", tools=True),
    ):
        with pytest.raises(UnsupportedError):
            call()


def test_values_that_ponds_json_refuses_do_not_fail_a_write(server_store):
    def calling(uuid, params):
        call = {"type": "tool_use", "id": "call", "name": "sum", "input": {"n": params}}
        return {"type": "assistant", "uuid": uuid, "message": {"role": "assistant", "content": [call]}}

    entries = [
        calling("huge", 10**400),
        calling("deep", json.loads("[" * 150 + "]" * 150)),
        prompt("half \ud83d", "one"),
        prompt("half \ud83e", "two"),
        prompt("many", [{"type": "text", "text": "\0" * 900}] * 1200),
        prompt("early", "three", timestamp="0001-01-01T00:00:00Z"),
        prompt("late", "", timestamp="9999-12-31T23:59:59Z"),
    ]
    run(PondSessionStore(server_store.open()).append(KEY, entries))

    assert run(PondSessionStore(server_store.open()).load(KEY)) == entries
    assert texts(server_store.open().search("three")) == ["three"]


@pytest.mark.parametrize("how", ["copied together", "loaded first"])
def test_projects_with_the_same_claude_id_stay_apart(server_store, pond, how):
    server = server_store.open()
    stores = {
        name: PondSessionStore(pond if how == "copied together" else server, project=name) for name in ("a-b", "a_b")
    }
    assert [run(store.load(KEY)) for store in stores.values()] == [None, None]
    for store, word in zip(stores.values(), ("heron", "otter"), strict=True):
        run(store.append(KEY, [prompt("1", word)]))
    pond.copy_to(server)

    assert [texts(server.project(name).search("heron otter")) for name in stores] == [["heron"], ["otter"]]
    assert [server.project(name).status().messages for name in stores] == [1, 1]


def test_an_append_follows_what_pond_imported_since_the_last_read(server_store, pond_program):
    store, key = PondSessionStore(server_store.open()), {"project_key": PROJECT, "session_id": CLAUDE}
    assert run(store.load(key)) is None
    pond_program.run("sync", "claude-code", "--path", TRANSCRIPTS / "claude/projects")
    imported = run(PondSessionStore(server_store.open()).load(key))

    run(store.append(key, [prompt("new", "kingfisher")]))
    assert run(store.load(key)) == [*imported, prompt("new", "kingfisher")]
