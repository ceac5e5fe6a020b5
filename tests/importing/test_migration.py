"""From the SDK's own session managers to a pond."""

import anyio
import pytest
from strands.agent.conversation_manager import SlidingWindowConversationManager, SummarizingConversationManager
from strands.multiagent import GraphBuilder
from strands.session import FileSessionManager, S3SessionManager, SnapshotSessionManager
from strands.storage import LocalFileStorage

from strands_pond import NotFoundError, PondSessionManager, PondStorage
from strands_pond.testing import Call, Redact

from ..support.agents import agent_on, repository_manager, returning, snapshot_manager, texts
from .samples import contents, copied

IMAGE = {"image": {"format": "png", "source": {"bytes": bytes(range(256))}}}
SEAMS = {
    "manager": PondSessionManager,
    "repository": repository_manager,
    "storage": snapshot_manager,
}
ROUTES = [
    ("files", "manager"),
    ("files", "repository"),
    ("bucket", "manager"),
    ("snapshots", "manager"),
    ("snapshots", "repository"),
    ("snapshots", "storage"),
]


class Source:
    """Where one of the SDK's managers keeps its sessions."""

    def __init__(self, kind, request):
        self.kind = kind
        self.path = request.getfixturevalue("tmp_path") / "old"
        if kind == "bucket":
            self.bucket = request.getfixturevalue("s3_store").bucket
            self.path = f"s3://{self.bucket}/old"

    def manager(self, session_id="chat"):
        if self.kind == "bucket":
            return S3SessionManager(session_id, self.bucket, prefix="old")
        if self.kind == "files":
            return FileSessionManager(session_id, str(self.path))
        storage = LocalFileStorage(str(self.path))
        return SnapshotSessionManager(session_id, storage=storage, snapshot_trigger=lambda **_: True)


@pytest.fixture(params=ROUTES, ids="-".join)
def route(request):
    return request.param


@pytest.fixture
def source(route, request):
    return Source(route[0], request)


@pytest.fixture
def resumed(route, pond):
    return lambda *steps, **options: agent_on(SEAMS[route[1]]("chat", pond), *steps, **options)


def turn(agent, prompt, **state):
    for name, value in state.items():
        agent.state.set(name, value)
    agent(prompt)
    return agent


def test_an_agent_resumes_with_its_messages_and_state(pond, source, resumed):
    old = agent_on(source.manager(), Call("fetch", {}), "A duck", tools=[returning([IMAGE])])
    turn(old, [{"text": "What is this?"}, IMAGE], seen=["duck"])

    report = pond.import_path(source.path)

    assert (report.sessions, report.problems) == (1, [])
    new = resumed("Yes")
    assert (new.messages, new.state.get()) == (old.messages, {"seen": ["duck"]})
    new("Sure?")
    assert texts(pond.history("chat")) == ["What is this?", "", "", "A duck", "Sure?", "Yes"]


@pytest.mark.parametrize("kind", ["files", "snapshots"])
def test_migration_reaches_every_backend(store, kind, request):
    source = Source(kind, request)
    old = turn(agent_on(source.manager()), "one", step=1)
    store.open().import_path(source.path)
    turn(old, "two", step=2)
    assert store.open().import_path(source.path).problems == []

    new = agent_on(PondSessionManager("chat", store.open()))
    assert (new.messages, new.state.get()) == (old.messages, {"step": 2})


@pytest.mark.parametrize(
    "window",
    [lambda: SlidingWindowConversationManager(4), lambda: SummarizingConversationManager(0.5, 2)],
    ids=["sliding", "summarizing"],
)
def test_the_window_is_restored_and_the_history_is_whole(pond, source, resumed, window):
    old = agent_on(source.manager(), conversation_manager=window())
    for number in range(4):
        old(f"prompt {number}")
    if isinstance(old.conversation_manager, SummarizingConversationManager):
        old.conversation_manager.reduce_context(old)
    old("prompt 4")
    assert len(old.messages) < 10

    pond.import_path(source.path)

    assert resumed(conversation_manager=window()).messages == old.messages
    assert [text for text in texts(pond.history("chat")) if "prompt" in text] == [f"prompt {n}" for n in range(5)]


def test_what_was_redacted_is_never_stored(pond, sqlite_store, source, resumed):
    old = agent_on(source.manager(), "Hi", Redact())
    turn(turn(old, "Hello"), "my password is swordfish")

    pond.import_path(source.path)

    assert resumed().messages == old.messages
    assert b"swordfish" not in sqlite_store.raw()


@pytest.mark.parametrize("continued", [False, True])
def test_a_later_redaction_follows(pond, sqlite_store, request, continued):
    source = Source("files", request)
    manager = source.manager()
    turn(agent_on(manager), "my password is swordfish")
    pond.import_path(source.path)
    if continued:
        agent_on(PondSessionManager("chat", pond))("More")
    stored = manager.read_message("chat", "default", 0)
    stored.redact_message = {"role": "user", "content": [{"text": "[redacted]"}]}
    manager.update_message("chat", "default", stored)

    pond.import_path(source.path)

    assert texts(pond.history("chat")) == ["[redacted]", "ok", *(["More", "ok"] if continued else [])]
    assert b"swordfish" not in sqlite_store.raw()


def test_a_second_run_adds_only_what_is_new(pond, source, resumed):
    old = turn(agent_on(source.manager()), "one", step=1)
    pond.import_path(source.path)
    again = pond.import_path(source.path)
    assert (again.records, again.unchanged) == (0, 1)
    assert resumed().state.get("step") == 1

    turn(old, "two", step=2)
    assert pond.import_path(source.path).problems == []

    new = resumed()
    assert (new.messages, new.state.get("step")) == (old.messages, 2)
    assert texts(pond.history("chat")) == ["one", "ok", "two", "ok"]


@pytest.mark.parametrize("source_turns", [0, 1, 2])
def test_work_done_in_the_pond_is_never_clobbered(pond, source, resumed, source_turns):
    old = turn(agent_on(source.manager()), "one", side="old")
    pond.import_path(source.path)
    mine = turn(resumed(), "in the pond", side="pond")
    for number in range(source_turns):
        turn(old, "in the source", side=number)

    problems = pond.import_path(source.path).problems

    assert bool(problems) == bool(source_turns)
    new = resumed()
    assert (new.messages, new.state.get("side")) == (mine.messages, "pond")
    assert texts(pond.history("chat")) == ["one", "ok", "in the pond", "ok"]


def test_state_saved_in_the_source_does_not_replace_the_ponds(pond, request):
    source = Source("files", request)
    old = turn(agent_on(manager := source.manager()), "one", side="old")
    pond.import_path(source.path)
    turn(agent_on(PondSessionManager("chat", pond)), "two", side="pond")
    old.state.set("side", "old again")
    manager.sync_agent(old)

    assert len(pond.import_path(source.path).problems) == 1
    assert agent_on(PondSessionManager("chat", pond)).state.get("side") == "pond"


@pytest.mark.parametrize("kind", ["files", "snapshots"])
def test_an_older_backup_changes_nothing(pond, kind, request, tmp_path):
    source = Source(kind, request)
    old = turn(agent_on(source.manager()), "one", step=1)
    backup = copied(source.path, tmp_path / "backup")
    turn(old, "two", step=2)
    before = contents(source.path)
    pond.import_path(source.path)

    report = pond.import_path(backup)

    assert (report.records, report.problems, contents(source.path)) == (0, [], before)
    assert agent_on(PondSessionManager("chat", pond)).state.get("step") == 2


def test_an_erased_session_stays_erased(pond, source):
    turn(agent_on(source.manager()), "one")
    pond.import_path(source.path)
    pond.erase("chat")
    assert (pond.import_path(source.path).erased, pond.sessions()) == (1, [])


def test_a_graph_carries_on_from_where_it_failed(pond, source, route):
    def graph(manager, second):
        builder = GraphBuilder()
        nodes = agent_on(None, "First done"), agent_on(None, second)
        builder.add_edge(builder.add_node(nodes[0], "first"), builder.add_node(nodes[1], "second"))
        builder.set_max_node_executions(5)
        builder.set_session_manager(manager)
        return builder.build(), nodes

    def crash(_):
        raise RuntimeError("The model is down.")

    with pytest.raises(RuntimeError):
        graph(source.manager(), crash)[0]("Go")
    assert pond.import_path(source.path).problems == []

    outcomes = []
    for manager in (SEAMS[route[1]]("chat", pond), source.manager()):
        team, nodes = graph(manager, "Second done")
        outcomes.append((team("Go").status, [len(node.model.requests) for node in nodes]))
    assert outcomes[0] == outcomes[1]
    assert outcomes[0][1] == [0, 1]


@pytest.mark.parametrize("namespace", ["", "users/ann"])
def test_a_storage_is_copied_byte_for_byte(pond, tmp_path, namespace):
    local, folder = LocalFileStorage(str(tmp_path / "old")), tmp_path / "old"
    storage = local.namespace(namespace) if namespace else local
    old = agent_on(SnapshotSessionManager("chat", storage=storage, snapshot_trigger=lambda **_: True))
    turn(turn(old, "one"), "two")
    for name in ("offloader/call_1_0", "memory/notes/ducks.md"):
        anyio.run(local.write, name, b"\xff three ducks")
    files = {path.relative_to(folder).as_posix(): data for path, data in contents(folder).items()}

    assert pond.import_path(folder).problems == []

    copy = PondStorage(pond)
    assert {name: anyio.run(copy.read, name) for name in anyio.run(copy.list, "")} == files
    anyio.run(copy.write, "memory/notes/ducks.md", b"four ducks")
    assert pond.import_path(folder).problems == []
    assert anyio.run(copy.read, "memory/notes/ducks.md") == b"four ducks"


def test_a_session_with_a_damaged_message_is_left_out_whole(pond, request):
    source = Source("files", request)
    for session_id in ("chat", "other"):
        turn(agent_on(source.manager(session_id)), "one")
    damaged = next((source.path / "session_chat").rglob("message_0.json"))
    damaged.write_text("{")

    (problem,) = pond.import_path(source.path).problems

    assert problem.startswith(str(damaged))
    assert [session.id for session in pond.sessions()] == ["other"]


def test_a_prefix_with_no_sessions_is_an_error(pond, s3_store):
    with pytest.raises(NotFoundError, match="no sessions"):
        pond.import_path(f"s3://{s3_store.bucket}/elsewhere")
