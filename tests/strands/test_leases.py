"""One invocation at a time, and turns that are cancelled."""

import asyncio
import multiprocessing
import os
import threading
from contextlib import suppress

import pytest
from strands import tool
from strands.agent.conversation_manager import SlidingWindowConversationManager
from strands.hooks import AfterInvocationEvent, BeforeModelCallEvent

from strands_pond import BusyError, ConflictError, InvalidInputError, Pond, PondSessionManager
from strands_pond.log import clock
from strands_pond.strands.lease import Lease
from strands_pond.testing import Call

from ..support.agents import agent_on, repository_manager, texts

both_managers = pytest.mark.parametrize("manager", [PondSessionManager, repository_manager])


def doing(work):
    @tool(name="work")
    def work_tool() -> str:
        """Do the work."""
        work()
        return "done"

    return work_tool


def error_of(agent, prompt):
    try:
        agent(prompt)
    except ConflictError as error:
        return error


def move_clock(monkeypatch, seconds):
    now = clock.now
    monkeypatch.setattr(clock, "now", lambda: now() + int(seconds * 1_000_000))


@both_managers
def test_a_second_invocation_is_busy_and_leaves_no_trace(store, manager):
    agent_on(manager("chat", store.open(), lease=60), "Hello")("Hi")
    rivals, errors = [agent_on(manager("chat", store.open(), lease=60))], []

    def compete():
        rivals.extend(agent_on(manager("chat", store.open(), lease=lease)) for lease in (60, None))
        errors.extend(error_of(rival, "Me too") for rival in [*rivals, first])

    first = agent_on(manager("chat", store.open(), lease=60), Call("work", {}), "Done", tools=[doing(compete)])
    first("Work")
    agent_on(manager("chat", store.open(), lease=60), "Bye")("Next")

    assert [isinstance(error, BusyError) for error in errors] == [True] * 4
    assert [rival.model.requests for rival in rivals] == [[]] * 3
    assert texts(store.open().history("chat")) == ["Hi", "Hello", "Work", "", "", "Done", "Next", "Bye"]


@both_managers
def test_a_lease_lapses_after_its_holder_is_killed(sqlite_store, manager, monkeypatch):
    def die():
        holder = manager("chat", Pond(sqlite_store.url), lease=60)
        agent_on(holder, Call("work", {}), tools=[doing(lambda: os._exit(0))])("Work")

    process = multiprocessing.get_context("fork").Process(target=die)
    process.start()
    process.join()
    agent = agent_on(manager("chat", sqlite_store.open(), lease=60), "Back")

    move_clock(monkeypatch, 20)
    assert isinstance(error_of(agent, "Hello?"), BusyError)
    move_clock(monkeypatch, 41)
    assert str(agent("Hello?")).strip() == "Back"


def test_a_lease_is_renewed_through_a_long_tool(store, monkeypatch):
    renewals, errors, update = threading.Semaphore(0), [], Lease._set
    now = [clock.now()]
    monkeypatch.setattr(clock, "now", lambda: now[0])
    monkeypatch.setattr(Lease, "_set", lambda *args: (update(*args), renewals.release())[0])

    def outlast():
        now[0] += 3600 * 1_000_000
        while renewals.acquire(blocking=False):
            pass
        assert renewals.acquire(timeout=60) and renewals.acquire(timeout=60)
        errors.append(error_of(agent_on(PondSessionManager("chat", store.open(), lease=1)), "Me too"))

    agent = agent_on(PondSessionManager("chat", store.open(), lease=1), Call("work", {}), tools=[doing(outlast)])
    agent("Work")

    assert isinstance(errors[0], BusyError)


@both_managers
def test_a_lease_ends_however_the_invocation_does(pond, manager):
    def fail(event: AfterInvocationEvent):
        raise RuntimeError("A hook failed")

    async def stop_at_the_result():
        events = agent_on(manager("chat", pond, lease=60)).stream_async("Two")
        while "result" not in await anext(events):
            pass
        await agent_on(manager("chat", pond, lease=60)).invoke_async("Three")
        await events.aclose()

    with pytest.raises(RuntimeError):
        agent_on(manager("chat", pond, lease=60), hooks=[fail])("One")
    asyncio.run(stop_at_the_result())

    assert texts(pond.history("chat"))[::2] == ["One", "Two", "Three"]


@both_managers
def test_a_lease_costs_two_writes(pond, manager, monkeypatch):
    store, writes = type(pond._scope.store), []
    write = store.write
    monkeypatch.setattr(
        store, "write", lambda self, key, plan: (writes.append(key.session_id), write(self, key, plan))[1]
    )
    for session_id, lease in (("plain", None), ("leased", 60)):
        agent_on(manager(session_id, pond, lease=lease))("Hi")

    assert writes.count("leased") == writes.count("plain") + 2


@pytest.mark.parametrize("lease", [0, -1, True, "30", float("nan"), float("inf")])
@both_managers
def test_a_lease_is_a_positive_number(pond, manager, lease):
    with pytest.raises(InvalidInputError):
        manager("chat", pond, lease=lease)


@both_managers
def test_a_turn_that_outlives_its_cancellation_is_stored(pond, manager):
    async def shrug_it_off(event: BeforeModelCallEvent):
        asyncio.current_task().cancel()
        agent_on(manager("chat", pond, lease=60))
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(0)

    asyncio.run(agent_on(manager("chat", pond, lease=60), "Hello", hooks=[shrug_it_off]).invoke_async("Hi"))

    assert texts(pond.history("chat")) == ["Hi", "Hello"]


@both_managers
def test_an_agent_made_just_after_a_stream_is_dropped_has_no_conflict(pond, manager):
    def agent():
        window = SlidingWindowConversationManager(window_size=2)
        return agent_on(manager("chat", pond, lease=60), conversation_manager=window)

    async def disconnect():
        await agent().invoke_async("One")
        async for event in agent().stream_async("Two"):
            if "data" in event:
                break
        await agent().invoke_async("Three")

    asyncio.run(disconnect())

    assert texts(pond.history("chat")) == ["One", "ok", "Two", "Three", "ok"]


@pytest.mark.parametrize("lease", [None, 60])
@pytest.mark.parametrize("is_awaited", [False, True])
@both_managers
def test_an_agent_made_just_after_a_cancellation_has_no_conflict(pond, manager, lease, is_awaited):
    @tool
    async def work() -> str:
        """Do the work."""
        for _ in range(3):
            await asyncio.sleep(0)
        return "done"

    def agent(session_id, *steps):
        window = SlidingWindowConversationManager(window_size=4)
        return agent_on(manager(session_id, pond, lease=lease), *steps, tools=[work], conversation_manager=window)

    class Steps:
        """Runs a coroutine, and calls back when it has awaited so many times."""

        def __init__(self, coroutine, count, callback):
            self.steps, self.count, self.callback = coroutine.__await__(), count, callback

        def __await__(self):
            return self

        def __next__(self):
            awaited = next(self.steps)
            self.count -= 1
            if not self.count:
                self.callback()
            return awaited

        def throw(self, *error):
            return self.steps.throw(*error)

    async def cancel_at(step):
        session_id, reached = f"chat-{step}", asyncio.Event()
        await agent(session_id).invoke_async("One")

        async def turn():
            await Steps(agent(session_id, Call("work", {})).invoke_async("Two"), step, reached.set)
            reached.set()

        task = asyncio.create_task(turn())
        await reached.wait()
        was_running = task.cancel()
        if is_awaited:
            await asyncio.wait([task])
        await agent(session_id, "Fine").invoke_async("Three")
        with suppress(asyncio.CancelledError):
            await task
        assert texts(pond.history(session_id))[-2:] == ["Three", "Fine"]
        return was_running

    step = 1
    while asyncio.run(cancel_at(step)):
        step += 1
    assert step > 1
