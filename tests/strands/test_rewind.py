"""Edit and regenerate, in the same chat."""

import asyncio
import shutil

import pytest
from strands import Agent, tool
from strands.agent.conversation_manager import SlidingWindowConversationManager, SummarizingConversationManager
from strands.multiagent import GraphBuilder
from strands.session import FileSessionManager, SnapshotSessionManager
from strands.storage import LocalFileStorage

from strands_pond import (
    ConflictError,
    NotFoundError,
    Pond,
    PondMemoryStore,
    PondRepository,
    PondSessionManager,
    PondStorage,
)
from strands_pond.testing import Call, ScriptedModel

from ..support.agents import agent_on, chat, repository_manager, returning, snapshot_manager, texts
from .test_context import archived, shrinking
from .test_team_history import chain, member, swarm

TURNS = ["herons?", "trees", "otters?", "holts", "voles?", "banks"]


@pytest.fixture(params=[PondSessionManager, repository_manager, snapshot_manager])
def manager(request):
    return request.param


@tool(context=True)
def pay(tool_context) -> str:
    """Pay."""
    return tool_context.interrupt("approve")


def talk(agent, turns=TURNS):
    for prompt in turns[::2]:
        agent(prompt)
    return agent


def test_an_edited_prompt_takes_the_place_of_the_old_one(store, manager):
    pond, other = store.open(), store.open()
    talk(agent_on(manager("c", pond), *TURNS[1::2]))
    assert texts(pond.search("otters")) == ["otters?"]

    assert texts(other.rewind("c", "default:2")) == TURNS[2:]
    agent = agent_on(manager("c", pond), "setts")
    assert texts(agent.messages) == TURNS[:2]
    agent("badgers?")

    now = [*TURNS[:2], "badgers?", "setts"]
    assert texts(agent_on(manager("c", other)).messages) == texts(pond.history("c")) == now
    assert [session.id for session in pond.sessions()] == ["c"]
    assert pond.search("otters") == pond.search("otters", session_id="c") == []
    assert texts(pond.search("badgers")) == ["badgers?"]
    everything = pond.history("c", rewound=True)
    assert [(m.text, m.rewound) for m in everything] == [(text, text in TURNS[2:]) for text in TURNS + now[2:]]


def test_a_reply_is_regenerated_again_and_again(pond, manager):
    agent_on(manager("c", pond), "first")("herons?")
    for reply in ("second", "third"):
        pond.rewind("c", pond.history("c")[-1])
        agent_on(manager("c", pond), reply)()
        assert texts(agent_on(manager("c", pond)).messages) == texts(pond.history("c")) == ["herons?", reply]


def test_the_same_message_may_be_sent_again(pond, manager):
    agent = talk(agent_on(manager("c", pond), "trees"), TURNS[:2])
    pond.rewind("c", "default:0")
    agent_on(manager("c", pond), "reeds")([agent.messages[0]])
    assert texts(agent_on(manager("c", pond)).messages) == texts(pond.history("c")) == ["herons?", "reeds"]


def test_the_title_follows_the_first_prompt(pond, manager):
    talk(agent_on(manager("c", pond), *TURNS[1::2]))
    pond.rewind("c", "default:0")
    assert (pond.history("c"), pond.session("c").title) == ([], None)
    agent_on(manager("c", pond), "setts")("badgers?")
    assert pond.session("c").title == "badgers?"
    assert texts(agent_on(manager("c", pond)).messages) == ["badgers?", "setts"]


def test_a_given_title_stays_and_finds_only_what_is_left(pond):
    chat(pond, "c", *TURNS)
    pond.update("c", title="Wildlife")
    assert texts(pond.search("wildlife")) == ["herons?"]
    pond.rewind("c", "default:0")
    assert pond.search("wildlife") == []
    chat(pond, "c", "badgers?", "setts")
    assert texts(pond.search("wildlife")) == ["badgers?"]


@pytest.mark.parametrize("position", range(1, 6))
@pytest.mark.parametrize(
    "trimmer",
    [lambda: SlidingWindowConversationManager(2), lambda: SummarizingConversationManager(0.4, 2)],
    ids=["sliding", "summarizing"],
)
def test_it_reaches_behind_the_window_and_the_summary(pond, manager, trimmer, position):
    agent = talk(agent_on(manager("c", pond), *TURNS[1::2], "SUMMARY", "dams", conversation_manager=trimmer()))
    is_summarized = isinstance(agent.conversation_manager, SummarizingConversationManager)
    if is_summarized:
        agent.conversation_manager.reduce_context(agent)
    agent("beavers?")

    pond.rewind("c", f"default:{position}")
    agent = agent_on(manager("c", pond), "setts", conversation_manager=trimmer())
    window = texts(agent.messages)
    if is_summarized and "SUMMARY" in window[0]:
        assert position >= 2 and window[1:] == TURNS[2:position]
    else:
        assert window == TURNS[:position]
    agent("badgers?")
    assert texts(agent_on(manager("c", pond), conversation_manager=trimmer()).messages) == texts(agent.messages)
    said = [text for text in texts(pond.history("c")) if "SUMMARY" not in text]
    assert said == [*TURNS[:position], "badgers?", "setts"]


@pytest.mark.parametrize("prompt", ["never mind", None])
def test_a_call_whose_result_was_taken_back_is_answered(pond, manager, prompt):
    agent_on(manager("c", pond), Call("fetch", {}), "done", tools=[returning([{"text": "stale"}])])("go")
    pond.rewind("c", "default:2")
    agent = agent_on(manager("c", pond), "again", tools=[returning([{"text": "fresh"}])])
    agent(prompt)
    results = [block["toolResult"] for m in agent.messages for block in m["content"] if "toolResult" in block]
    assert [result["status"] for result in results] == ["error" if prompt else "success"]
    assert "stale" not in str(agent.messages) and pond.search("stale", tools=True) == []


def test_a_pending_interrupt_goes_with_its_turn(pond, manager):
    agent = agent_on(manager("c", pond), "trees", Call("pay", {}), tools=[pay])
    agent("herons?")
    assert agent("pay up").stop_reason == "interrupt"
    pond.rewind("c", "default:2")
    assert pond.sessions(waiting=True) == []
    agent = agent_on(manager("c", pond), "setts", tools=[pay])
    agent("badgers?")
    assert texts(agent.messages) == ["herons?", "trees", "badgers?", "setts"]


@pytest.mark.parametrize("turn", [1, 3])
@pytest.mark.parametrize("durable", [False, True])
@pytest.mark.parametrize("method", ["drop", "truncate"])
@pytest.mark.parametrize("manager", [PondSessionManager, snapshot_manager])
def test_a_context_manager_keeps_nothing_of_it(pond, manager, method, durable, turn):
    def open_agent():
        storage = PondStorage(pond) if durable else None
        return agent_on(manager("c", pond), *["ok " * 99] * 9, context_manager=shrinking(method, 2), storage=storage)

    talk(open_agent(), [text for number in range(4) for text in (f"turn{number} " * 99, "")])
    pond.rewind("c", f"default:{2 * turn}")
    agent = open_agent()
    agent("next")
    # A group of dropped messages is reached only through the marker that the window has for it.
    reachable = [
        entry
        for key, entry in archived(agent).items()
        if not key.startswith("removed-") or key.rpartition("_")[0] in str(agent.messages)
    ]
    known = str([agent.messages, reachable])
    assert [number for number in range(4) if f"turn{number}" in known] == list(range(turn))


@pytest.mark.parametrize("manager", [PondSessionManager, repository_manager])
def test_a_stateful_model_starts_again_from_the_history(pond, manager):
    class Stateful(ScriptedModel):
        stateful = True

    agent = Agent(Stateful(*TURNS[1::2]), session_manager=manager("c", pond), callback_handler=None)
    agent._model_state["response_id"] = "knows-it-all"
    talk(agent)
    pond.rewind("c", "default:2")
    agent = Agent(Stateful(), session_manager=manager("c", pond))
    assert (texts(agent.messages), agent._model_state) == (TURNS[:2], {})


@pytest.mark.parametrize(
    "on_files",
    [FileSessionManager, lambda name, folder: SnapshotSessionManager(name, storage=LocalFileStorage(folder))],
)
def test_an_import_of_the_same_files_does_not_bring_it_back(pond, tmp_path, on_files):
    talk(agent_on(on_files("c", str(tmp_path / "files")), *TURNS[1::2]))
    pond.import_path(tmp_path / "files")
    pond.rewind("c", "default:2")
    pond.import_path(shutil.copytree(tmp_path / "files", tmp_path / "again"))
    assert texts(agent_on(PondSessionManager("c", pond)).messages) == texts(pond.history("c")) == TURNS[:2]


@pytest.mark.parametrize("manager", [PondSessionManager, repository_manager])
@pytest.mark.parametrize("team", [chain, swarm])
@pytest.mark.parametrize("skipped", [0, 2], ids=["task", "reply"])
def test_a_team_starts_its_next_task_afresh(pond, manager, team, skipped):
    def open_team(*steps):
        reader = Agent(ScriptedModel(*steps), name="reader", tools=[pay], callback_handler=None)
        return team(manager("c", pond), reader, member("writer", "Written"))

    open_team("trees")("herons?")
    known = len(pond.history("c"))
    open_team(Call("pay", {}))("pay up")
    assert pond.sessions(waiting=True)
    stale, [asked] = open_team("paid"), pond.session("c").interrupts
    pond.rewind("c", pond.history("c")[known + skipped])
    assert pond.sessions(waiting=True) == []
    with pytest.raises(ConflictError):
        stale([{"interruptResponse": {"interruptId": asked.id, "response": "yes"}}])

    open_team("setts")("badgers?")
    later = texts(pond.history("c"))[known + skipped :]
    assert later[0] == "badgers?" and later[2] == "setts" and "pay up" not in str(later)


def test_another_teams_wait_goes_on(pond):
    def run(team_id, step):
        builder = GraphBuilder().set_graph_id(team_id).set_session_manager(PondSessionManager("c", pond))
        builder.add_node(Agent(ScriptedModel(step), tools=[pay], callback_handler=None), "clerk")
        builder.set_max_node_executions(1).build()("go")

    run("first", Call("pay", {}))
    run("second", "done")
    pond.rewind("c", "second:0")
    assert [interrupt.name for interrupt in pond.session("c").interrupts] == ["approve"]


def test_it_ends_an_invocation_that_holds_a_lease(pond):
    def rewind_first(messages):
        pond.rewind("c", "default:0")
        return "late"

    with pytest.raises(ConflictError):
        agent_on(PondSessionManager("c", pond, lease=30), rewind_first)("herons?")
    agent_on(PondSessionManager("c", pond, lease=30), "holts")("otters?")
    assert texts(pond.history("c")) == ["otters?", "holts"]


def test_an_agent_from_before_gets_a_conflict(store, manager):
    pond = store.open()
    stale = talk(agent_on(manager("c", pond), *TURNS[1::2], "late"))
    store.open().rewind("c", "default:2")
    with pytest.raises(ConflictError):
        stale("more")
    assert texts(agent_on(manager("c", pond)).messages) == texts(pond.history("c")) == TURNS[:2]


def test_a_running_agent_adds_nothing_after_it(pond, manager):
    @tool
    def slow() -> str:
        """Take a while."""
        pond.rewind("c", "default:0")
        return "late"

    agent = agent_on(manager("c", pond), "trees", Call("slow", {}), "later", tools=[slow])
    agent("herons?")
    with pytest.raises(Exception, match="creating the agent again"):
        agent("otters?")
    assert agent_on(manager("c", pond)).messages == pond.history("c") == []


def test_every_agent_goes_back_to_that_moment(pond, manager):
    def open_agent(name, *steps):
        return agent_on(manager("c", pond), *steps, agent_id=name)

    agents = {name: open_agent(name, f"{name} 1", f"{name} 2") for name in ("idle", "ann", "bob")}
    for name in ("idle", "ann", "bob", "ann", "bob"):
        agents[name]("go")
    pond.rewind("c", "ann:2")
    assert texts(pond.history("c")) == ["go", "idle 1", "go", "ann 1", "go", "bob 1"]
    for name, stale in agents.items():
        with pytest.raises(ConflictError):
            stale("more")
        assert texts(open_agent(name).messages) == ["go", f"{name} 1"]


def test_a_repeat_does_no_harm(pond):
    chat(pond, "c", *TURNS)
    pond.rewind("c", "default:2")
    agent = agent_on(PondSessionManager("c", pond), "setts")
    assert pond.rewind("c", "default:2") == []
    agent("badgers?")
    with pytest.raises(ConflictError, match="already been taken back"):
        pond.rewind("c", "default:2")
    assert texts(pond.rewind("c", "default:1")) == ["trees", "badgers?", "setts"]


@pytest.mark.parametrize("before", ["default:6", "other:0", "", None, 3])
def test_an_unknown_message_changes_nothing(pond, before):
    chat(pond, "c", *TURNS)
    with pytest.raises(NotFoundError):
        pond.rewind("c", before)
    with pytest.raises(NotFoundError):
        pond.project("bob").rewind("c", "default:0")
    assert texts(pond.history("c")) == TURNS


def test_its_tokens_still_count(own_store):
    pond = own_store.open()
    chat(pond, "c", *TURNS)
    query = "SELECT sum(output_tokens) AS tokens, sum(CAST(rewound AS integer)) AS rewound FROM messages"
    [spent] = pond.sql(query)
    pond.rewind("c", "default:2")
    assert spent["tokens"] and pond.sql(query) == [{"tokens": spent["tokens"], "rewound": 4}]


def test_recall_does_not_bring_it_back(pond):
    chat(pond, "c", *TURNS)
    pond.rewind("c", "default:2")
    chat(pond, "c", "badgers?", "setts")
    memory = PondMemoryStore(pond, project="default")
    assert asyncio.run(memory.search("otters")) == []
    [entry] = asyncio.run(memory.search("badgers"))
    assert entry.content.splitlines()[1:] == ["assistant: trees", "user: badgers?", "assistant: setts"]
    [read_on] = memory.get_tools()
    assert "otters" not in asyncio.run(read_on("c", "default:0"))
    with pytest.raises(NotFoundError):
        asyncio.run(read_on("c", "default:2"))


def test_branches_conversions_and_copies_leave_it_out(store, tmp_path):
    pond = Pond(tmp_path / "source.db")
    chat(pond, "c", *TURNS)
    target = store.open()
    pond.copy_to(target)
    assert target.search("otters")
    pond.rewind("c", "default:2")
    chat(pond, "c", "badgers?", "setts")
    pond.copy_to(target)
    assert target.history("c", rewound=True) == pond.history("c", rewound=True)
    assert target.search("otters") == []

    branch = pond.resume("c", "strands", before="default:7").session_id
    assert texts(agent_on(PondSessionManager(branch, pond)).messages) == ["herons?", "trees", "badgers?"]
    converted = pond.resume("c", "claude").session_id
    assert texts(pond.history(converted)) == ["herons?", "trees", "badgers?", "setts"]


def test_it_can_still_be_redacted(own_store, manager):
    pond = own_store.open()
    talk(agent_on(manager("c", pond), "trees", "noted swordfish"), ["herons?", "", "my pin is hunter2", ""])
    pond.rewind("c", "default:2")
    pond.redact("c", "default:2")
    pond.scrub("swordfish")
    assert texts(pond.history("c", rewound=True))[2:] == ["[redacted]", "noted [redacted]"]
    assert texts(agent_on(manager("c", pond)).messages) == texts(pond.history("c")) == TURNS[:2]
    assert b"hunter2" not in own_store.raw() and b"swordfish" not in own_store.raw()


def test_a_repository_counts_only_what_is_left(pond):
    talk(agent_on(repository_manager("c", pond), *TURNS[1::2]))
    pond.rewind("c", "default:2")
    agent_on(repository_manager("c", pond), "setts")("badgers?")
    repository = PondRepository(pond)
    assert [m.message_id for m in repository.list_messages("c", "default", limit=2, offset=1)] == [1, 6]
    assert repository.read_message("c", "default", 2) is None
