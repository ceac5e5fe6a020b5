"""Where session stores fail. Each test runs a real agent, through each class that promises it, on each backend."""

import asyncio
import math
import os
import subprocess
import sys
import uuid
from datetime import datetime, timezone
from decimal import Decimal

import pytest
from strands import tool
from strands.agent.conversation_manager import SlidingWindowConversationManager
from strands.hooks import BeforeModelCallEvent
from strands.types.exceptions import SessionException

from strands_pond import ConflictError, ErasedError, InvalidInputError, PondSessionManager
from strands_pond.testing import REDACTED, Call, Redact

from ..support.agents import agent_on, repository_manager, returning, said, texts


@pytest.fixture(params=[repository_manager, PondSessionManager], ids=["repository", "manager"])
def start(request, store):
    """Starts an agent as a new process would."""

    def start(*steps, session_id="chat", **options):
        return agent_on(request.param(session_id, store.open()), *steps, **options)

    start.manager = request.param
    return start


def test_a_restart_gives_the_same_messages_and_state(start):
    agent = start(Call("fetch", {}), "Done.", tools=[returning([{"text": "found"}])], state={"n": {1: [None]}})
    agent("Fetch it")
    agent.state.set("later", True)
    agent("And again")

    restored = start()
    assert restored.messages == agent.messages
    assert restored.state.get() == {"n": {1: [None]}, "later": True}


def test_an_empty_window_overwrites_nothing(start, store):
    for prompt in ("one", "two", "three"):
        start(f"reply {prompt}", conversation_manager=SlidingWindowConversationManager(window_size=0))(prompt)

    assert texts(store.open().history("chat")) == ["one", "reply one", "two", "reply two", "three", "reply three"]


def test_messages_that_the_application_appends_overwrite_nothing(start, store):
    agent = start("a", conversation_manager=SlidingWindowConversationManager(window_size=2))
    agent.messages += [said("user", "x"), said("assistant", "y")] * 2
    agent("one")
    start("b", conversation_manager=SlidingWindowConversationManager(window_size=2))("two")

    assert texts(store.open().history("chat"))[-4:] == ["one", "a", "two", "b"]


def test_two_managers_for_a_new_session(start, store):
    slow, quick = (start.manager("chat", store.open()) for _ in range(2))
    # The repository's manager has decided by now that the session is new. Ours decides when its agent is made.
    late = agent_on(slow) if start.manager is PondSessionManager else None
    agent_on(quick, "first reply")("first")

    with pytest.raises(ConflictError) as error:
        (late or agent_on(slow))("second")
    assert isinstance(error.value, SessionException)
    assert texts(store.open().history("chat")) == ["first", "first reply"]


def test_the_loser_of_a_race_writes_nothing_until_it_is_loaded_again(start, store):
    start()("opening")
    winner, loser = start("won"), start()
    winner.state.set("by", "winner")
    winner("mine")

    for _ in range(4):
        loser.state.set("by", "loser")
        with pytest.raises(ConflictError, match="Reload"):
            loser("no, mine")
    winner("still mine")

    reloaded = start()
    assert reloaded.state.get("by") == "winner"
    reloaded("after all")
    assert texts(store.open().history("chat"))[::2] == ["opening", "mine", "still mine", "after all"]


def test_agents_of_one_session_do_not_conflict(start, store):
    first, second = start("1", "3", agent_id="first"), start("2", agent_id="second")
    first("a"), second("b"), first("c")

    history = store.open().history("chat")
    assert [message.id for message in history] == ["first:0", "first:1", "second:0", "second:1", "first:2", "first:3"]


def test_the_history_outlives_the_window(start, store):
    tools = [returning([{"text": "found"}])]
    agent = start(*[Call("fetch", {})] * 5, tools=tools, conversation_manager=SlidingWindowConversationManager(4))
    for prompt in ("Go", "again", "once more"):
        agent(prompt)

    history = store.open().history("chat")
    assert (len(history), history[0].text) == (16, "Go")
    assert start(conversation_manager=SlidingWindowConversationManager(4)).messages == agent.messages


KILLED_IN_A_TOOL = """
import os, sys
from strands import tool
from strands_pond.testing import Call
from tests.support import agents

@tool
def crash() -> str:
    "Kill the process."
    os.kill(os.getpid(), 9)

agents.agent_on(getattr(agents, sys.argv[1])("chat", sys.argv[2]), Call("crash", {}), tools=[crash])("Go")
"""


def test_a_process_killed_inside_a_tool(start, store):
    killed = subprocess.run([sys.executable, "-c", KILLED_IN_A_TOOL, start.manager.__name__, store.url], env=os.environ)
    assert killed.returncode == -9

    agent = start("Back.")
    agent("Are you there?")

    assert [next(iter(message["content"][0])) for message in start().messages] == [
        "text",
        "toolUse",
        "toolResult",
        "text",
        "text",
    ]


def test_a_redacted_prompt_is_nowhere(start, store):
    start("Hello.")("Good morning")
    agent = start(Redact(), session_id="secret")
    agent("my password is swordfish")
    agent("carry on")

    pond = store.open()
    assert texts(start(session_id="secret").messages) == [REDACTED, "Blocked.", "carry on", "ok"]
    assert pond.search("swordfish") == []
    assert "swordfish" not in repr(
        [pond.history("secret"), pond.sessions(), pond.sql("SELECT search_text FROM messages")]
    )
    assert b"swordfish" not in store.raw()


def test_a_late_redaction_reaches_every_copy_of_the_prompt(start, store):
    prompt = said("user", "my password is swordfish")
    agent = start(conversation_manager=SlidingWindowConversationManager(2))
    agent([prompt]), agent("between"), agent([prompt])
    watcher = store.open()
    assert len(watcher.search("swordfish")) == 2

    start(Redact(), conversation_manager=SlidingWindowConversationManager(2))()

    assert watcher.search("swordfish") == []
    assert texts(watcher.history("chat"))[:5] == [REDACTED, "ok", "between", "ok", REDACTED]
    assert watcher.session("chat").title == REDACTED
    if store.kind != "server":
        assert b"swordfish" not in store.raw()


@pytest.mark.parametrize("allow_reuse", [False, True])
@pytest.mark.parametrize("store", ["sqlite", "s3"], indirect=True)
def test_a_live_agent_cannot_bring_an_erased_session_back(start, store, allow_reuse):
    agent, neighbours = start(session_id="user1"), ["user10", "User1"]
    agent("my password is swordfish")
    for session_id in neighbours:
        start(session_id=session_id)("hello")

    store.open().erase("user1", allow_reuse=allow_reuse)
    if allow_reuse:
        start(session_id="user1")("a new chat")

    with pytest.raises(ErasedError) as error:
        agent("swordfish, I said")
    assert isinstance(error.value, SessionException)
    assert {session.id for session in store.open().sessions()} == {*neighbours, *(["user1"] if allow_reuse else [])}
    assert b"swordfish" not in store.raw()


def test_ids_are_opaque(start):
    ids = ["a", "A", "a*", "a[1]", "a/b", "a:b", "..", "ü", "x" * 300]
    for session_id in ids:
        start(session_id=session_id, agent_id="a:1 ü")(f"I am {session_id}")

    assert [texts(start(session_id=i, agent_id="a:1 ü").messages)[0] for i in ids] == [f"I am {i}" for i in ids]
    for bad in ("", "x" * 5000, None):
        with pytest.raises(InvalidInputError, match="session id"):
            start(session_id=bad)


def test_awkward_values_come_back_the_same(start):
    exact = {
        "text": "bad \udcff name \0 two halves \ud83d\ude00",
        "numbers": [1e22, 2**70, -0.0, math.inf, 1.0],
        "looks encoded": {"__bytes_encoded__": True, "data": "x"},
    }
    converted = [Decimal("1.10"), datetime(2027, 1, 2, tzinfo=timezone.utc), uuid.UUID(int=1), {2, 10}, (1, 2)]
    content = [{"json": {**exact, "nan": math.nan, "converted": converted}}, {"text": exact["text"]}]
    start(Call("fetch", {}), tools=[returning(content)])(exact["text"])

    messages = start().messages
    stored = messages[2]["content"][0]["toolResult"]["content"][0]["json"]
    assert texts(messages)[0] == exact["text"]
    assert math.isnan(stored.pop("nan"))
    assert stored.pop("converted") == ["1.10", "2027-01-02T00:00:00+00:00", str(uuid.UUID(int=1)), [2, 10], [1, 2]]
    assert repr(stored) == repr(exact)


def test_an_object_with_no_json_form_is_refused_by_its_path(start, store):
    agent = start()
    agent("before")
    bad = said("user", "look", metadata={"custom": {"rows": [object()]}})

    with pytest.raises(InvalidInputError, match=r"message\['metadata'\]\['custom'\]\['rows'\]\[0\] is a object"):
        agent([bad])
    agent.messages.remove(bad)
    agent("after")

    assert texts(start().messages) == ["before", "ok", "after", "ok"]


def test_a_large_document(start):
    pdf = {"document": {"format": "pdf", "name": "report", "source": {"bytes": os.urandom(16_500_000)}}}
    start()([{"text": "Read this"}, pdf])

    assert start().messages[0]["content"][1] == pdf


def test_only_what_was_said_is_searchable(start, store):
    start("好的", Call("fetch", {}), tools=[returning([{"text": "hidden"}])])("first line\nheron 我们明天去北京开会")
    pond = store.open()

    assert pond.search("role") == pond.search("content") == pond.search("hidden") == []
    assert [hit.message_id for hit in pond.search("heron")] == ["default:0"]
    if store.kind != "server":
        assert [hit.message_id for hit in pond.search("北京")] == ["default:0"]


def test_a_continuation_supersedes_the_message_that_it_merges_into(start, store):
    @tool
    async def slow() -> str:
        """Finish in the background, while the turn goes on."""
        await asyncio.sleep(0.05)
        return "finished"

    agent = start(Call("slow", {}), "Started.", "Noted.", tools=[slow], background_tasks={"always": ["slow"]})
    agent("Go")
    asyncio.run(agent._append_messages(said("user", "first half")))
    asyncio.run(agent._append_continuation_messages([said("user", "second half")], BeforeModelCallEvent(agent)))
    agent()

    assert "first halfsecond half" in texts(agent.messages)
    assert start().messages == agent.messages
    assert len(store.open().history("chat")) == len(agent.messages)
