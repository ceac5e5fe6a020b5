import json
import os
from asyncio import run

import pytest
from strands.session import SnapshotSessionManager
from strands.storage import InMemoryStorage
from strands.types.exceptions import StorageError

from strands_pond import ErasedError, InvalidInputError, PondSessionManager, PondStorage
from strands_pond.testing import REDACTED, Call, Redact

from ..support.agents import agent_on, returning, said, texts

LATEST = "session/chat/scopes/agent/default/snapshots/snapshot_latest.json"
KEYS = [
    "memory/notes/otters.md",
    "memory/notes2/a.md",
    "offloader/call_1_0",
    "context/chat/scopes/agent/default/x_0",
    "ann/context/chat/scopes/agent/default/x_0",
    "ann/chat/scopes/agent/a/snapshots/snapshot_latest.json",
    "chat/scopes/agent/a/snapshots/snapshot_latest.json",
    "session/chat/scopes/multiAgent/g/snapshots/snapshot_latest.json",
    "session/chat10/scopes/agent/a/snapshots/snapshot_latest.json",
    "session/a/b/scopes/agent/a/snapshots/snapshot_latest.json",
    "session/Chat%_",
]


class Witness(PondStorage):
    """Remembers what it was given."""

    def __init__(self, pond):
        super().__init__(pond)
        self.given = {}

    async def write(self, key, data):
        self.given[key] = data
        await super().write(key, data)

    def assert_exact(self, pond):
        assert {key: run(PondStorage(pond).read(key)) for key in self.given} == self.given


def snapshot_agent(storage, *steps, tools=(), **options):
    return agent_on(SnapshotSessionManager("chat", storage=storage, **options), *steps, tools=list(tools))


def test_bytes_come_back_and_lists_match_the_sdks(store):
    ours, theirs = PondStorage(store.open()), InMemoryStorage()
    for key in KEYS:
        for storage in (ours, theirs):
            run(storage.write(key, b"\xff\0" + key.encode()))
    run(ours.write("empty", b"")), run(ours.delete("never written"))

    assert [run(ours.read(key)) for key in KEYS] == [run(theirs.read(key)) for key in KEYS]
    assert (run(ours.read("empty")), run(ours.read("missing"))) == (b"", None)
    run(ours.delete("empty"))
    step = 1 if store.kind == "sqlite" else 13
    for prefix in {key[:length] for key in KEYS for length in range(0, len(key), step)}:
        assert run(ours.list(prefix)) == run(theirs.list(prefix)), prefix


@pytest.mark.parametrize("call", [lambda s: s.write("", b"x"), lambda s: s.write("a", "text"), lambda s: s.read(None)])
def test_bad_input_is_a_storage_error(pond, call):
    with pytest.raises(StorageError) as error:
        run(call(PondStorage(pond)))
    assert isinstance(error.value, InvalidInputError)


def test_search_finds_keys_and_text_through_a_namespace(store):
    storage = PondStorage(store.open())
    for number in range(12):
        run(storage.write(f"bob/note-{number}.md", b"otters otters swim"))
    for key, data in {"ann/a.md": b"An otter swims", "ann/otters.md": b"by the bank", "ann/c.md": b"herons"}.items():
        run(storage.write(key, data))

    found = run(storage.namespace("ann").search("where do the otters swim"))
    assert [(result.key, result.data) for result in found] == [
        ("a.md", b"An otter swims"),
        ("otters.md", b"by the bank"),
    ]
    assert run(storage.search("the")) == run(storage.search("md")) == []


def test_messages_outlive_the_window_and_are_found(store):
    pond, turns = store.open(), 30 if store.kind == "sqlite" else 22
    agent = snapshot_agent(storage := Witness(pond))
    for number in range(turns):
        agent("the heron came first" if number == 0 else f"prompt {number}")

    assert snapshot_agent(PondStorage(store.open())).messages == agent.messages
    assert agent_on(PondSessionManager("chat", store.open())).messages == agent.messages
    assert (len(agent.messages), len(pond.history("chat"))) == (40, 2 * turns)
    assert [hit.message_id for hit in pond.search("heron")] == ["default:0"]
    storage.assert_exact(store.open())
    if store.kind != "server":
        assert [result.key for result in run(storage.search("heron"))] == [LATEST]


def test_a_redaction_reaches_an_immutable_snapshot(pond, sqlite_store):
    manager = SnapshotSessionManager("chat", storage=(storage := PondStorage(pond)))
    agent = agent_on(manager, "Noted.", Redact())
    agent("my password is swordfish")
    kept = run(manager.save_snapshot(agent, is_latest=False))
    agent()

    assert b"swordfish" not in sqlite_store.raw() and run(storage.search("swordfish")) == []
    run(manager.restore_snapshot(agent, snapshot_id=kept))
    assert texts(agent.messages) == [REDACTED, "Noted."]
    agent("back in time")
    assert texts(pond.history("chat")) == [REDACTED, "Noted.", "Blocked.", "back in time", "ok"]


def test_a_stale_agents_snapshot_does_not_undo_a_redaction(pond, sqlite_store):
    agent = agent_on(SnapshotSessionManager("chat", storage=PondStorage(pond)), "Noted.", Redact())
    agent("my password is swordfish")
    stale = agent_on(SnapshotSessionManager("chat", storage=PondStorage(pond)))
    agent()
    stale("more")

    assert b"swordfish" not in sqlite_store.raw()
    assert texts(agent_on(SnapshotSessionManager("chat", storage=PondStorage(pond))).messages)[0] == REDACTED


def test_a_redaction_removes_the_bytes_when_no_snapshot_needs_them(own_store):
    snapshot_agent(PondStorage(own_store.open()), Redact(), save_latest_on="message")("my password is swordfish")

    assert texts(own_store.open().history("chat")) == [REDACTED, "Blocked."]
    assert b"swordfish" not in own_store.raw()


def test_unchanged_content_is_stored_once(pond, sqlite_store):
    agent = snapshot_agent(storage := Witness(pond), save_latest_on="message", snapshot_trigger=lambda **_: True)
    agent.state.set("large", "x" * 100_000)
    agent([{"text": "Look"}, {"image": {"format": "png", "source": {"bytes": os.urandom(2**20)}}}])
    for number in range(15):
        agent(f"turn {number}")

    storage.assert_exact(pond)
    pond.close()
    assert len(sqlite_store.raw()) < 1_500_000


def test_an_archive_inside_snapshots_is_stored_once(pond, sqlite_store):
    manager = SnapshotSessionManager("chat", storage=(storage := Witness(pond)), snapshot_trigger=lambda **_: True)
    agent = agent_on(manager, context_manager="auto")
    agent([{"text": "Look"}, {"image": {"format": "png", "source": {"bytes": os.urandom(2**18)}}}])
    for number in range(10):
        agent(f"turn {number}")

    storage.assert_exact(pond)
    pond.close()
    assert len(sqlite_store.raw()) < 1_000_000


@pytest.mark.parametrize(
    "data",
    [
        json.dumps({"data": {"messages": [said("user", "héron")]}}, indent=2).encode(),
        json.dumps(
            {"data": {"state": {"x": float("nan")}, "messages": [said("user", "héron")]}}, ensure_ascii=False
        ).encode(),
        b'{"data":{"messages":[7,{"role":"user","content":[{"text":"h\\u00e9ron"}]}]}}',
    ],
)
def test_a_snapshot_written_another_way_still_comes_back_exactly(pond, data):
    run(PondStorage(pond).write(LATEST, data))

    assert run(PondStorage(pond).read(LATEST)) == data
    assert texts(pond.history("chat")) == ["héron"]


def test_namespaces_never_merge_sessions(pond):
    for name in ("ann", "bob"):
        snapshot_agent(PondStorage(pond).namespace(name))(f"I am {name}")

    assert {session.id: session.title for session in pond.sessions()} == {
        "ann/chat": "I am ann",
        "bob/chat": "I am bob",
    }


def test_deleting_the_last_key_takes_the_history_and_frees_the_id(store):
    pond = store.open()
    manager = SnapshotSessionManager("chat", storage=PondStorage(pond), snapshot_trigger=lambda **_: True)
    agent_on(manager)("my password is swordfish")
    run(manager.delete_session())

    assert pond.search("swordfish") == pond.sessions() == run(PondStorage(pond).list()) == []
    assert store.kind == "server" or b"swordfish" not in store.raw()
    snapshot_agent(PondStorage(pond))("afresh")
    assert texts(pond.history("chat")) == ["afresh", "ok"]


def test_deleting_an_archive_key_leaves_a_managers_session(pond):
    storage = PondStorage(pond)
    agent_on(PondSessionManager("chat", pond), storage=storage, context_manager="auto")("Hello")
    for key in (keys := run(storage.list("context/chat/"))):
        run(storage.delete(key))

    assert keys and texts(pond.history("chat")) == ["Hello", "ok"]


def test_erasing_a_session_takes_its_offloaded_results(own_store):
    pond = own_store.open()
    storage = PondStorage(pond)
    agent = snapshot_agent(storage, Call("fetch", {}), tools=[returning([{"text": "see the file"}])])
    agent("Go")
    call_id = agent.messages[1]["content"][0]["toolUse"]["toolUseId"]
    run(storage.write(f"offloader/{call_id}_0", b"swordfish")), run(storage.write("offloader/other_0", b"stays"))

    pond.erase("chat")

    assert run(storage.list()) == ["offloader/other_0"] and b"swordfish" not in own_store.raw()
    with pytest.raises(ErasedError) as error:
        agent("Again")
    assert isinstance(error.value, StorageError)


def test_a_redaction_reaches_a_retried_prompt_and_a_branch(pond, sqlite_store):
    prompt = said("user", "my password is swordfish")
    agent = snapshot_agent(PondStorage(pond), "a", "b", "c", Redact())
    agent([prompt]), agent([prompt])
    branch = pond.resume("chat", to="strands", before="default:3")
    del agent.messages[:2]
    agent()
    agent()

    assert texts(pond.history("chat"))[:4] == [REDACTED, "a", REDACTED, "b"]
    assert texts(pond.history(branch.session_id))[::2] == [REDACTED, REDACTED]
    assert b"swordfish" not in sqlite_store.raw()
