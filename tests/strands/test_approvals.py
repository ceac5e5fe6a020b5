"""Interrupts: an answer is taken once, and the sessions that wait for one can be listed."""

import asyncio
import multiprocessing
import os
from functools import partial

import pytest
from strands import Agent, ToolContext, tool
from strands.hooks import BeforeInvocationEvent
from strands.multiagent import GraphBuilder, Swarm

from strands_pond import ConflictError, Interrupt, Pond, PondSessionManager
from strands_pond.log import Key, amend
from strands_pond.testing import Call, ScriptedModel

from ..support.agents import agent_on, repository_manager, texts

pytestmark = pytest.mark.parametrize("manager", [PondSessionManager, repository_manager])

PAY = Call("pay", {})


def paying(pay, reason="Pay 5 euros?"):
    @tool(name="pay", context=True)
    def pay_tool(tool_context: ToolContext) -> str:
        """Pay, once it is approved."""
        tool_context.interrupt("approve", reason=reason)
        pay()
        return "paid"

    return pay_tool


def plain(manager, pay, *steps):
    return agent_on(manager, *steps, tools=[paying(pay)])


def clerk(pay, steps):
    return Agent(ScriptedModel(*steps), name="clerk", tools=[paying(pay)], callback_handler=None)


def graph(manager, pay, *steps):
    builder = GraphBuilder()
    builder.add_node(clerk(pay, steps), "clerk")
    return builder.set_max_node_executions(5).set_session_manager(manager).build()


def swarm(manager, pay, *steps):
    return Swarm([clerk(pay, steps)], session_manager=manager)


def nested(manager, pay, *steps):
    builder = GraphBuilder()
    builder.add_node(swarm(None, pay, *steps), "office")
    builder.add_node(agent_on(None), "bystander")
    return builder.set_max_node_executions(5).set_session_manager(manager).build()


def delegating(manager, pay, *steps):
    calls = [Call("clerk", {"input": "Pay"})] if PAY in steps else []
    return agent_on(manager, *calls, tools=[clerk(pay, steps).as_tool()])


every_kind = pytest.mark.parametrize("make", [plain, graph, swarm, nested, delegating])


def answer(*interrupts):
    return [{"interruptResponse": {"interruptId": item.id, "response": "yes"}} for item in interrupts]


def results(pond):
    return [part.text for message in pond.history("chat") for part in message.parts if part.type == "tool_result"]


def refuses(runner, prompt):
    try:
        runner(prompt)
    except ConflictError:
        return True
    return False


@every_kind
def test_an_answer_that_is_sent_twice_runs_the_tool_once(store, manager, make):
    paid, refused = [], []

    def new(*steps):
        return make(manager("chat", store.open()), pay, *steps)

    def pay():
        paid.append(1)
        if len(paid) == 1:
            refused.extend(refuses(loser, approval) for loser in (before, new()))

    approval = answer(*new(PAY)("Pay").interrupts)
    before, winner = new(), new()
    winner(approval)

    assert refused == [True, True]
    assert refuses(new(), approval) and refuses(winner, approval)
    assert paid == [1]


@every_kind
def test_after_a_crash_the_claim_stands_and_a_new_prompt_carries_on(sqlite_store, manager, make):
    def new(*steps):
        return make(manager("chat", Pond(sqlite_store.url)), lambda: os._exit(0), *steps)

    approval = answer(*new(PAY)("Pay").interrupts)
    process = multiprocessing.get_context("fork").Process(target=lambda: new()(approval))
    process.start()
    process.join()
    pond, survivor = sqlite_store.open(), make(manager("chat", sqlite_store.open()), pytest.fail)

    assert pond.sessions(waiting=True) == []
    assert refuses(survivor, approval)
    survivor("What happened?")
    assert ["outcome unknown" in text.lower() for text in results(pond)] == [True]
    assert texts(pond.history("chat"))[-1] == "ok"


@pytest.mark.parametrize("make", [graph, swarm, nested])
def test_a_new_task_takes_the_place_of_one_that_waits(pond, manager, make):
    approval = answer(*make(manager("chat", pond), pytest.fail, PAY)("Pay").interrupts)
    stale = make(manager("chat", pond), pytest.fail)
    make(manager("chat", pond), pytest.fail)("Never mind")
    prompt = [message.text for message in pond.history("chat") if message.stream.endswith("clerk")][-2]

    assert "Never mind" in prompt
    assert pond.sessions(waiting=True) == []
    assert refuses(stale, approval)


def test_of_many_processes_that_answer_at_once_one_runs_the_tool(sqlite_store, manager):
    context = multiprocessing.get_context("fork")
    start, outcomes = context.Barrier(4), context.SimpleQueue()

    def approve():
        agent = plain(manager("chat", Pond(sqlite_store.url)), lambda: outcomes.put("paid"))
        start.wait()
        outcomes.put("refused" if refuses(agent, approval) else "won")

    approval = answer(*plain(manager("chat", sqlite_store.open()), None, PAY)("Pay").interrupts)
    processes = [context.Process(target=approve) for _ in range(4)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    outcomes.put(None)

    assert sorted(iter(outcomes.get, None)) == ["paid", "refused", "refused", "refused", "won"]


def test_parallel_nodes_are_approved_one_at_a_time(pond, manager):
    paid = []

    def new(*steps):
        builder = GraphBuilder().set_max_node_executions(9).set_session_manager(manager("chat", pond))
        for name in ("left", "right"):
            builder.add_node(clerk(partial(paid.append, name), steps), name)
        return builder.build()

    first, second = (answer(item) for item in new(PAY)("Pay").interrupts)
    new()(first)

    assert answer(*pond.session("chat").interrupts) == second
    assert refuses(new(), first)
    new()(second)
    assert sorted(paid) == ["left", "right"]
    assert results(pond) == ["paid", "paid"]


def test_a_claim_outlasts_a_cancellation(pond, manager):
    async def cancel_inside_the_tool():
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        agent = plain(manager("chat", pond), lambda: loop.call_soon_threadsafe(task.cancel))
        with pytest.raises(asyncio.CancelledError):
            await agent.invoke_async(approval)

    approval = answer(*plain(manager("chat", pond), None, PAY)("Pay").interrupts)
    asyncio.run(cancel_inside_the_tool())
    agent = plain(manager("chat", pond), pytest.fail)

    assert refuses(agent, approval)
    agent("Carry on")
    assert len(results(pond)) == 1


def test_an_answer_that_is_refused_is_not_used_up(pond, manager):
    def deny(event: BeforeInvocationEvent):
        event.cancel = "Not yours to approve"

    paid = []
    approval = answer(*plain(manager("chat", pond), None, PAY)("Pay").interrupts)
    agent_on(manager("chat", pond), hooks=[deny])(approval)
    agent = plain(manager("chat", pond), lambda: paid.append(1))
    with pytest.raises(KeyError):
        agent([*approval, *answer(Interrupt("wrong", "", None, ""))])
    with pytest.raises(TypeError):
        agent("This is no answer")
    agent(approval)

    assert paid == [1]


def test_two_questions_of_one_tool_are_answered_in_turn(pond, manager):
    @tool(context=True)
    def pay(tool_context: ToolContext) -> str:
        """Pay, once two people approve."""
        return f"{tool_context.interrupt('first')} {tool_context.interrupt('second')}"

    def new(*steps):
        return agent_on(manager("chat", pond), *steps, tools=[pay])

    first = answer(*new(PAY)("Pay").interrupts)
    second = answer(*new()(first).interrupts)

    assert [item.name for item in pond.session("chat").interrupts] == ["second"]
    assert refuses(new(), first)
    new()(first + second)
    assert results(pond) == ["yes yes"]


@every_kind
def test_sessions_that_wait_are_listed_with_their_interrupts(store, manager, make):
    def new(*steps):
        return make(manager("chat", store.open()), lambda: None, *steps)

    [asked] = new(PAY)("Pay").interrupts
    agent_on(manager("other", store.open()))("Hi")
    [session] = store.open().sessions(waiting=True, limit=1)

    assert [(item.id, item.name, item.reason) for item in session.interrupts] == [(asked.id, "approve", "Pay 5 euros?")]
    assert store.open().project("someone else").sessions(waiting=True) == []
    new()(answer(*session.interrupts))
    assert store.open().sessions(waiting=True) == []


def test_a_reason_is_copied_and_scrubbed(own_store, manager, tmp_path):
    pond = own_store.open()
    agent_on(manager("chat", pond), PAY, tools=[paying(None, reason="hunter2hunter2")])("Pay")
    with Pond(tmp_path / "copy.db") as copy:
        pond.copy_to(copy)
        assert copy.session("chat").interrupts == pond.session("chat").interrupts

    assert "hunter2" not in repr(pond.scrub("hunter2hunter2"))
    assert [item.reason for item in pond.session("chat").interrupts] == ["[redacted]"]
    assert b"hunter2" not in own_store.raw()


@pytest.mark.parametrize("make", [plain, graph, swarm, nested])
def test_redacting_a_call_that_waits_takes_its_input_out_of_the_saved_state(sqlite_store, manager, make):
    pond = sqlite_store.open()
    make(manager("chat", pond), lambda: None, Call("pay", {"pin": "zyzzyva"}))("Pay")
    pond.redact("chat", next(message for message in pond.history("chat") if message.tool_text))

    assert b"zyzzyva" not in sqlite_store.raw()
    make(manager("chat", pond), lambda: None)(answer(*pond.session("chat").interrupts))
    assert results(pond) == ["paid"]


@every_kind
def test_a_session_that_was_waiting_before_heads_said_so_is_listed(store, manager, make):
    pond = store.open()
    for session_id, steps in [("chat", [PAY]), ("idle", [])]:
        make(manager(session_id, pond), lambda: None, *steps)("Pay")
    expected = pond.session("chat").interrupts
    for session_id in ("chat", "idle"):
        pond._scope.store.write(Key("default", session_id), amend(interrupts=(), notes_interrupts=False))

    assert [(s.id, s.interrupts) for s in pond.sessions(waiting=True, limit=1)] == [("chat", expected)]
    assert [session.id for session in pond.sessions(waiting=False)] == ["idle"]
    assert pond.session("chat").interrupts == expected != []
    make(manager("chat", pond), lambda: None)(answer(*expected))
    assert pond.sessions(waiting=True) == []
