"""The conversations of Graphs and Swarms."""

import asyncio

import pytest
from strands import Agent, ToolContext, tool
from strands.multiagent import GraphBuilder, Swarm
from strands.session import FileSessionManager

from strands_pond import BusyError, PondSessionManager
from strands_pond.testing import Call, Redact, ScriptedModel

from ..support.agents import agent_on, repository_manager, texts

pytestmark = pytest.mark.parametrize("manager", [PondSessionManager, repository_manager])

HANDOFF = Call("handoff_to_agent", {"agent_name": "writer", "message": "Yours"})


def member(name, *steps):
    return Agent(ScriptedModel(*steps), name=name, callback_handler=None)


def graph(manager, *edges, **nodes):
    builder = GraphBuilder().set_max_node_executions(10)
    for node_id, node in nodes.items():
        builder.add_node(node, node_id)
    for edge in edges:
        builder.add_edge(*edge)
    return (builder.set_session_manager(manager) if manager else builder).build()


def chain(manager, reader, writer):
    return graph(manager, ("reader", "writer"), reader=reader, writer=writer)


def swarm(manager, reader, writer):
    return Swarm([reader, writer], session_manager=manager)


def replies(pond, session_id="job"):
    return [(m.stream, m.text) for m in pond.history(session_id) if m.role == "assistant" and m.text]


def test_each_task_and_each_nodes_messages_are_kept(store, manager):
    for task in ("Count the herons", "Count the egrets"):
        chain(manager("job", store.open()), member("reader", "Read"), member("writer", "Written"))(task)
    pond = store.open()
    history = pond.history("job")

    assert [message.stream for message in history] == ["default_graph", "reader", "reader", "writer", "writer"] * 2
    assert texts(history)[::5] == ["Count the herons", "Count the egrets"]
    assert pond.session("job").title == "Count the herons"
    assert {hit.session_id for hit in pond.search("egrets")} == {"job"}
    assert [(m.model, m.usage.output_tokens) for m in history if m.usage] == [("scripted", 5)] * 4


def test_parallel_and_nested_teams_with_a_handoff(pond, manager):
    inner = swarm(None, member("reader", HANDOFF, "Passed"), member("writer", "Written"))
    shared = member("shared", "First", "Second")
    nodes = {"crew": inner, "left": graph(None, only=shared), "right": graph(None, only=shared)}
    graph(manager("job", pond), ("left", "right"), **nodes)("Go")

    assert dict(replies(pond)) == {
        "crew/reader": "Passed",
        "crew/writer": "Written",
        "left/only": "First",
        "right/only": "Second",
    }
    assert pond.sql("SELECT sum(output_tokens) AS n FROM messages") == [{"n": 25}]


def test_a_nested_team_with_its_own_manager_is_recorded_once(pond, manager):
    inner = swarm(manager("job", pond), member("reader", "Read"), member("writer"))
    graph(manager("job", pond), crew=inner)("Go")

    assert replies(pond) == [("crew/reader", "Read")]


def test_a_reused_agent_writes_only_to_the_session_that_is_running_it(pond, manager):
    shared = member("shared", "For Ann", "For Bob", "Alone", "Unstored", "Ann again")
    ann, bob = (graph(manager(name, pond), node=shared) for name in ("ann", "bob"))
    for runner in (ann, bob, shared, graph(None, node=shared), ann):
        runner("Go")

    assert replies(pond, "ann") == [("node", "For Ann"), ("node", "Ann again")]
    assert replies(pond, "bob") == [("node", "For Bob")]


def test_a_stream_may_be_read_from_many_tasks(pond, manager):
    async def read():
        events = swarm(manager("job", pond), member("reader", "Read"), member("writer")).stream_async("Go")

        async def step():
            return await anext(events, None)

        while await asyncio.create_task(step()):
            pass

    asyncio.run(read())
    assert replies(pond) == [("reader", "Read")]


def test_a_node_keeps_out_of_an_agent_of_the_same_name(pond, manager):
    agent_on(manager("job", pond), "Hello", agent_id="reader")("Hi")
    graph(manager("job", pond), reader=member("reader", "Read"))("Go")

    assert texts(agent_on(manager("job", pond), agent_id="reader").messages) == ["Hi", "Hello"]
    assert replies(pond)[-1] == ("default_graph/reader", "Read")


@pytest.mark.parametrize("secret", ["My card is 4111 1111 1111 1111", "zyzzyva"])
@pytest.mark.parametrize(
    ("team", "first", "second"),
    [(chain, [Redact()], []), (chain, [], [Redact()]), (swarm, [Redact()], []), (swarm, [HANDOFF], [Redact()])],
)
def test_a_nodes_guardrail_reaches_the_task(store, manager, team, first, second, secret):
    pond = store.open()
    runner = team(manager("job", pond), member("reader", *first), member("writer", *second))
    runner(secret)
    runner("A harmless task")

    assert secret not in repr(pond.history("job"))
    assert pond.session("job").title == "[redacted]"
    assert "A harmless task" in texts(pond.history("job"))
    assert pond.search(secret.split()[-1]) == []
    assert store.kind == "server" or secret.encode() not in store.raw()


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_redacted_task_stays_out_of_an_interrupted_nodes_state(sqlite_store, manager, is_nested):
    @tool(context=True)
    def ask(tool_context: ToolContext) -> str:
        """Ask first."""
        return tool_context.interrupt("approve")

    writer = agent_on(None, Call("ask", {}), tools=[ask])
    node = graph(None, only=writer) if is_nested else writer

    assert chain(manager("job", sqlite_store.open()), member("reader", Redact()), node)("zyzzyva").interrupts
    assert b"zyzzyva" not in sqlite_store.raw()


def test_redacting_a_task_reaches_the_nodes_prompts(sqlite_store, manager):
    pond = sqlite_store.open()
    chain(manager("job", pond), member("reader"), member("writer"))("zyzzyva")
    pond.redact("job", pond.history("job")[0].id)

    assert b"zyzzyva" not in sqlite_store.raw()


@pytest.mark.parametrize("reply", ["The card is 4111 1111 1111 1111", "zyzzyva"])
def test_redacting_a_nodes_reply_reaches_the_prompts_that_quote_it(sqlite_store, manager, reply):
    pond = sqlite_store.open()
    chain(manager("job", pond), member("reader", reply), member("writer", "Written"))("Find the card")
    pond.redact("job", "reader:1")

    assert reply.encode() not in sqlite_store.raw()
    *before, prompt, last = texts(pond.history("job"))
    assert (before, last) == (["Find the card", "Find the card", "[redacted]"], "Written")
    assert "Find the card" in prompt and prompt.endswith(": [redacted]\n")


@pytest.mark.parametrize("team", [chain, swarm])
def test_a_task_that_only_the_saved_state_has_is_not_overwritten(pond, manager, team, tmp_path):
    team(FileSessionManager("job", storage_dir=str(tmp_path / "files")), member("reader"), member("writer"))("First")
    pond.import_path(tmp_path / "files")
    runner = team(manager("job", pond), member("reader"), member("writer"))
    runner("Second")
    runner("Third")

    assert [message.text for message in pond.history("job") if message.stream == runner.id] == [
        "First",
        "Second",
        "Third",
    ]


def test_a_team_holds_a_lease(pond, manager):
    def compete(_):
        with pytest.raises(BusyError):
            graph(manager("job", pond, lease=60), node=member("node"))("Me too")
        return "Done"

    graph(manager("job", pond, lease=60), node=member("node", compete))("Go")
    graph(manager("job", pond, lease=60), node=member("node"))("Next")

    assert texts(pond.history("job")) == ["Go", "Go", "Done", "Next", "Next", "ok"]
