"""Agents with a context manager, an archive or an offloader."""

from asyncio import run

import pytest
from strands.context_manager import Offload
from strands.hooks import BeforeModelCallEvent, MessageAddedEvent
from strands.session import SnapshotSessionManager
from strands.vended_plugins.context_offloader import ContextOffloader

from strands_pond import PondSessionManager, PondStorage
from strands_pond.log import codec
from strands_pond.testing import REDACTED, Call, Redact, ScriptedModel

from ..support.agents import agent_on, repository_manager, returning, said, texts


def archived(agent):
    return run(agent.context_manager.archive.take_snapshot())


def shrinking(method, keep=1):
    messages = getattr(Offload, method)("*").when(context_utilization="0.001%", preserve_recent=keep)
    return {"strategies": [Offload.truncate("tool_results", {"preview_tokens": 20}).when(block_threshold=50), messages]}


@pytest.mark.parametrize("durable", [False, True])
@pytest.mark.parametrize("method", ["drop", "truncate", "summarize"])
def test_every_restart_gives_the_window_and_the_archive(pond, method, durable):
    report, had = "a long report " * 300, ([], {})

    def step(messages):
        return Call("fetch", {}) if texts(messages)[-1].endswith("Fetch.") else "ok"

    for number in range(5):
        agent = agent_on(
            PondSessionManager("chat", pond),
            *[step] * 20,
            tools=[returning([{"text": report}])],
            context_manager=shrinking(method),
            storage=PondStorage(pond) if durable else None,
        )
        assert (agent.messages, archived(agent)) == had
        agent(f"{number}. Fetch.")
        had = agent.messages, archived(agent)

    history = pond.history("chat")
    assert report not in str(agent.messages)
    assert texts(history) == [text for number in range(5) for text in (f"{number}. Fetch.", "", "", "ok")]
    assert {message.parts[0].text for message in history if message.role == "tool"} == {report}


@pytest.mark.parametrize("durable", [False, True])
def test_a_prompt_that_was_merged_into_another_message_is_redacted(pond, sqlite_store, durable):
    storage = PondStorage(pond) if durable else None
    steps = ["a reply " * 50] * 3 + [Redact()]
    agent = agent_on(PondSessionManager("chat", pond), *steps, context_manager=shrinking("drop", 2), storage=storage)
    for number in range(3):
        agent(f"prompt {number} " * 50)
    agent([said("user", "Hello?"), said("user", "my password is swordfish")])

    assert texts(agent.model.requests[-1])[-1] == "Hello?my password is swordfish"
    assert texts(pond.history("chat"))[:6:2] == [f"prompt {number} " * 50 for number in range(3)]
    assert texts(pond.history("chat"))[6:] == [REDACTED, REDACTED, "Blocked."]
    assert b"swordfish" not in sqlite_store.raw()


def test_the_history_has_a_result_as_the_applications_hooks_left_it(pond, sqlite_store):
    scrubbed = [{"text": "scrubbed " * 3000}]

    def scrub(event: MessageAddedEvent):
        if result := event.message["content"][0].get("toolResult"):
            event.message["content"] = [{"toolResult": {**result, "content": scrubbed}}]

    tools = [returning([{"text": "swordfish " * 3000}])]
    agent = agent_on(
        PondSessionManager("chat", pond), Call("fetch", {}), tools=tools, hooks=[scrub], context_manager="auto"
    )
    agent("Go")

    assert len(str(agent.messages)) < 10_000 and pond.history("chat")[2].parts[0].text == scrubbed[0]["text"]
    assert b"swordfish" not in sqlite_store.raw()


def test_a_continuation_keeps_the_whole_of_a_result_that_it_merges_into(pond):
    report = "a long report " * 3000
    tools = [returning([{"text": report}])]
    agent = agent_on(PondSessionManager("chat", pond), Call("fetch", {}), tools=tools, context_manager="auto")
    agent("Go")
    agent.messages.pop()
    run(agent._append_continuation_messages([said("user", "Be brief.")], BeforeModelCallEvent(agent)))

    assert [part.text for part in pond.history("chat")[2].parts] == [report, "Be brief."]
    assert agent_on(PondSessionManager("chat", pond), context_manager="auto").messages == agent.messages


def test_a_turn_encodes_only_what_is_new_in_the_archive(pond, monkeypatch):
    agent = agent_on(PondSessionManager("chat", pond), context_manager="auto")
    agent("the first prompt")
    encoded, encode = [], codec.encode
    monkeypatch.setattr(codec, "encode", lambda value, *a, **k: encoded.append(value) or encode(value, *a, **k))
    agent("the second prompt")

    assert {"text": "the second prompt"} in encoded and {"text": "the first prompt"} not in encoded


def test_the_archive_of_an_id_with_a_slash_is_erased_with_its_session(pond, sqlite_store):
    storage = PondStorage(pond)
    agent_on(PondSessionManager("ann/chat", pond), storage=storage, context_manager="auto")("swordfish")
    agent_on(SnapshotSessionManager("chat", storage=storage.namespace("context/ann")))("another session")

    assert {session.id for session in pond.sessions()} == {"ann/chat", "context/ann/chat"}
    assert len(run(storage.list("context/ann/chat/scopes/agent/"))) == 3
    pond.erase("ann/chat")
    assert b"swordfish" not in sqlite_store.raw() and pond.search("another")


@pytest.mark.parametrize("manager", [repository_manager, PondSessionManager])
def test_a_redacted_tool_result_leaves_the_offloader(pond, sqlite_store, manager):
    storage = PondStorage(pond)
    agent = agent_on(
        manager("chat", pond),
        *[Call("fetch", {}), "Read.", Call("leak", {}), Redact()],
        tools=[returning([{"text": "heron " * 3000}]), returning([{"text": "swordfish " * 3000}], "leak")],
        plugins=[ContextOffloader(storage)],
    )
    agent("Fetch"), agent("Leak")

    assert [b"heron" in run(storage.read(key)) for key in run(storage.list("offloader/"))] == [True]
    assert b"swordfish" not in sqlite_store.raw()


def test_the_tokens_of_a_context_managers_summaries_are_counted(pond):
    summariser = ScriptedModel()
    strategy = Offload.summarize("*", {"model": summariser}).when(context_utilization="0.001%", preserve_recent=1)
    agent = agent_on(PondSessionManager("chat", pond), context_manager={"strategies": [strategy]})
    for _ in range(4):
        agent("heron " * 500)

    assert summariser.requests
    assert pond.sql("SELECT sum(output_tokens) AS n FROM messages") == [{"n": 5 * (4 + len(summariser.requests))}]
