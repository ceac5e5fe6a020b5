"""What `PondSessionManager` does beyond the repository."""

import asyncio
import os
import subprocess
import sys
import threading
from copy import deepcopy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from strands import ToolContext, tool
from strands.agent.conversation_manager import (
    NullConversationManager,
    SlidingWindowConversationManager,
    SummarizingConversationManager,
)
from strands.bidi import BidiAgent
from strands.bidi.models.model import BidiModel
from strands.hooks import MessageAddedEvent

from strands_pond import InvalidInputError, PondSessionManager
from strands_pond.testing import REDACTED, Call, Redact

from ..support.agents import agent_on, repository_manager, returning, said, texts


@pytest.fixture
def start(pond):
    return lambda *steps, **options: agent_on(PondSessionManager("chat", pond), *steps, **options)


@pytest.mark.parametrize(
    "manager",
    [
        NullConversationManager,
        lambda: SlidingWindowConversationManager(4),
        lambda: SlidingWindowConversationManager(4, pin_first=2),
        lambda: SlidingWindowConversationManager(6, per_turn=True),
    ],
    ids=["all", "window", "pinned", "per turn"],
)
def test_every_restart_gives_the_window_that_the_agent_had(start, pond, manager):
    had = []
    for number in range(6):
        agent = start(Call("fetch", {}), tools=[returning([{"text": "found"}])], conversation_manager=manager())
        assert agent.messages == had
        agent(f"prompt {number}")
        had = agent.messages

    assert len(pond.history("chat")) == 24


def test_a_summary_is_restored_but_is_not_something_that_was_said(start, pond):
    def manager():
        return SummarizingConversationManager(summary_ratio=0.5, preserve_recent_messages=2)

    agent = start("a", "b", "c", "They spoke of herons.", conversation_manager=manager())
    for prompt in "123":
        agent(prompt)
    agent.conversation_manager.reduce_context(agent)
    agent("4")

    assert "herons" in texts(agent.messages)[0]
    assert start(conversation_manager=manager()).messages == agent.messages
    assert agent_on(repository_manager("chat", pond), conversation_manager=manager()).messages == agent.messages
    assert texts(pond.history("chat")) == ["1", "a", "2", "b", "3", "c", "4", "ok"]


def test_the_history_has_a_tool_result_as_it_was_before_truncation(start, pond):
    output = "line\n" * 1000
    agent = start(Call("fetch", {}), tools=[returning([{"text": output}])])
    agent("Go")
    agent.conversation_manager.reduce_context(agent, e=RuntimeError("too long"))
    agent("More")

    assert len(str(agent.messages[2])) < 1000
    assert start().messages == agent.messages
    assert pond.history("chat")[2].parts[0].text == output


EDITS = {
    "clear": lambda messages, n: messages.clear(),
    "append": lambda messages, n: messages.append(said("user", f"added {n % 2}")),
    "insert": lambda messages, n: messages.insert(0, said("user", f"first {n}")),
    "drop": lambda messages, n: messages and messages.pop(n % len(messages)),
    "change": lambda messages, n: messages and messages[n % len(messages)]["content"].append({"text": str(n)}),
    "repeat": lambda messages, n: messages and messages.append(messages[n % len(messages)]),
    "reverse": lambda messages, n: messages.reverse(),
    "copy": lambda messages, n: messages.__setitem__(slice(None), deepcopy(messages)),
}


def test_any_edits_by_the_application_are_restored(pond):
    names = iter(range(10_000))

    @given(st.lists(st.tuples(st.sampled_from([*EDITS, "turn", "restart"]), st.integers(0, 5)), max_size=12))
    @settings(max_examples=60)
    def check(steps):
        session_id = f"chat-{next(names)}"
        agent, prompts = agent_on(manager := PondSessionManager(session_id, pond)), ["opening"]
        agent("opening")
        for name, number in steps:
            if name == "turn":
                prompts.append(f"prompt {len(prompts)}")
                agent(prompts[-1])
            elif name == "restart":
                manager.sync_agent(agent)
                had, agent = agent.messages, agent_on(manager := PondSessionManager(session_id, pond))
                assert agent.messages == had
            else:
                EDITS[name](agent.messages, number)
        manager.sync_agent(agent)

        assert agent_on(PondSessionManager(session_id, pond)).messages == agent.messages
        assert set(prompts) <= set(texts(pond.history(session_id)))

    check()


def test_an_interrupt_survives_a_restart(start):
    @tool(context=True)
    def deploy(tool_context: ToolContext) -> str:
        """Deploy, once approved."""
        return f"approved by {tool_context.interrupt('approval')}"

    [interrupt] = start(Call("deploy", {}), tools=[deploy])("Deploy").interrupts
    agent = start("Deployed.", tools=[deploy])
    agent([{"interruptResponse": {"interruptId": interrupt.id, "response": "ann"}}])

    assert agent.messages[2]["content"][0]["toolResult"]["content"] == [{"text": "approved by ann"}]
    assert start().messages == agent.messages


def test_a_context_managers_archive_is_restored_and_redacted(start, sqlite_store):
    def archived(agent):
        return asyncio.run(agent.context_manager.archive.take_snapshot())

    tools = [returning([{"text": "a long report " * 3000}])]
    agent = start(Call("fetch", {}), "Read.", Redact(), tools=tools, context_manager="auto")
    agent("Go")
    agent("my password is swordfish")

    restored = start(context_manager="auto")
    assert restored.messages == agent.messages
    assert "a long report" in str(archived(restored)) and archived(restored) == archived(agent)
    assert b"swordfish" not in sqlite_store.raw()


def test_a_replacement_that_is_not_the_agents_own_message_redacts_too(pond, sqlite_store):
    agent = agent_on(manager := PondSessionManager("chat", pond))
    agent("swordfish")
    manager.redact_latest_message(said("user", REDACTED), agent)

    assert texts(agent.messages) == texts(pond.history("chat")) == [REDACTED, "ok"]
    assert b"swordfish" not in sqlite_store.raw()


def test_it_takes_over_from_the_repository_and_hands_back(start, pond):
    def window():
        return SlidingWindowConversationManager(4)

    had = []
    for number in range(8):
        manager = (repository_manager if number % 4 < 2 else PondSessionManager)("chat", pond)
        agent = agent_on(manager, conversation_manager=window())
        assert (agent.messages, agent.state.get("turns")) == (had, number or None)
        agent.state.set("turns", number + 1)
        agent(f"prompt {number}")
        had = agent.messages

    assert len(pond.history("chat")) == 16
    assert start(conversation_manager=NullConversationManager()).messages == had


def test_it_mends_a_pair_that_the_repository_left_broken(start, pond):
    call = {"role": "assistant", "content": [{"toolUse": {"toolUseId": "1", "name": "fetch", "input": {}}}]}
    stray = {"role": "user", "content": [{"toolResult": {"toolUseId": "0", "status": "success", "content": []}}]}
    agent_on(repository_manager("chat", pond), messages=[stray, said("user", "Go"), call, said("user", "Well?")])

    agent = start()
    assert [next(iter(message["content"][0])) for message in agent.messages] == [
        "text",
        "toolUse",
        "toolResult",
        "text",
    ]
    agent("Next")
    assert start().messages == agent.messages


class Silent(BidiModel):
    async def start(self, *args, **kwargs):
        self.stopped = asyncio.Event()

    async def stop(self):
        self.stopped.set()

    async def send(self, content):
        self.sent = content

    async def receive(self):
        await self.stopped.wait()
        return
        yield

    def get_config(self):
        return {"model_id": "silent"}

    def update_config(self, **config):
        raise NotImplementedError


def test_a_bidi_agent(pond):
    async def talk():
        agent = BidiAgent(Silent(), session_manager=PondSessionManager("call", pond))
        await agent.start()
        await agent.send("Hello there")
        await agent._append_messages(said("assistant", "", tracking_id="reply"))
        await agent._update_message(said("assistant", "Good morning", tracking_id="reply"))
        agent.state.set("mood", "bright")
        await agent.stop()
        return agent

    agent = asyncio.run(talk())
    restored = BidiAgent(Silent(), session_manager=PondSessionManager("call", pond))
    assert (restored.messages, restored.state.get()) == (agent.messages, {"mood": "bright"})
    assert texts(pond.history("call")) == ["Hello there", "Good morning"]


def test_a_save_that_waits_does_not_block_the_event_loop(start, pond):
    agent, locked, release = start(), threading.Event(), threading.Event()

    def hold_the_store():
        with pond._scope.store.database.writing():
            locked.set()
            assert release.wait(60)

    async def turn():
        task = asyncio.create_task(agent.invoke_async("Hello"))
        await asyncio.sleep(0.2)
        assert not task.done()
        release.set()
        await task

    holder = threading.Thread(target=hold_the_store)
    holder.start()
    locked.wait()
    asyncio.run(turn())
    holder.join()
    assert texts(pond.history("chat")) == ["Hello", "ok"]


def test_an_image_is_stored_once(start, pond, sqlite_store):
    agent = start()
    agent([{"text": "Look"}, {"image": {"format": "png", "source": {"bytes": os.urandom(2**20)}}}])
    for number in range(15):
        agent(f"turn {number}")
    pond.close()

    assert len(sqlite_store.raw()) < 1_300_000


def test_one_manager_takes_each_agent_id_once(pond):
    agent_on(manager := PondSessionManager("chat", pond))
    with pytest.raises(InvalidInputError, match="agent_id"):
        agent_on(manager)


def test_it_imports_nothing_deprecated():
    code = "import sys, strands_pond.strands.manager; assert 'strands_pond.strands.repository' not in sys.modules"
    assert subprocess.run([sys.executable, "-W", "error:::strands_pond", "-c", code]).returncode == 0


def test_a_message_that_a_hook_replaces_by_a_copy_is_saved_once(start, pond, sqlite_store):
    def scrub(event: MessageAddedEvent):
        if event.message["role"] == "user":
            event.agent.messages[-1] = {**event.message, "content": [{"text": "scrubbed"}]}

    start(hooks=[scrub])("swordfish")

    assert texts(pond.history("chat")) == ["scrubbed", "ok"]
    assert b"swordfish" not in sqlite_store.raw()


def test_messages_that_a_snapshot_brings_back_are_not_said_again(start, pond):
    agent = start("a", "b", "c", "d")
    agent("1")
    early = agent.take_snapshot(preset="session")
    agent("2")
    late = agent.take_snapshot(preset="session")
    agent.load_snapshot(early)
    agent("3")
    agent.load_snapshot(late)
    agent("4")

    assert texts(agent.messages) == ["1", "a", "2", "b", "4", "d"] and start().messages == agent.messages
    assert texts(pond.history("chat")) == ["1", "a", "2", "b", "3", "c", "4", "d"]


def test_losing_a_race_does_not_undo_a_redaction(start, pond, sqlite_store):
    def overtaken(messages):
        start("theirs", context_manager="auto")("another tab")
        return Redact()

    with pytest.raises(Exception, match="Another writer"):
        start(overtaken, context_manager="auto")("my password is swordfish")

    assert texts(pond.history("chat")) == [REDACTED, "another tab", "theirs"]
    assert b"swordfish" not in sqlite_store.raw()
