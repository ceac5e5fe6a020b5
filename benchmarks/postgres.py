"""A pond in PostgreSQL, beside strands-postgresql-session-manager, on a server with its default settings."""

import multiprocessing
import statistics
import time
import uuid
from contextlib import closing
from functools import partial

from sqlmodel import SQLModel, create_engine
from strands import Agent
from strands.agent.conversation_manager import NullConversationManager
from strands_postgresql_session_manager import PostgresSessionManager

from strands_pond import Pond, PondSessionManager
from strands_pond.testing import ScriptedModel
from tests.support.agents import repository_manager
from tests.support.bulk import store_lines
from tests.support.postgres import Relay, Server, url_at

from . import data
from .measure import Row, at_most, count, faster, medians, seconds, timed

PEER = "PostgreSQL manager"
PROCESSES, TURNS = 8, 150
PROJECT_MESSAGES = 10_000


def run(folder):
    with Server(settings=()) as server:
        SQLModel.metadata.create_all(engine := peer_engine(server.url))
        with Pond(server.url) as pond:
            yield from appends_and_restores(pond, engine)
        engine.dispose()
        yield from round_trips(server)
        yield from crowds(server.url)
        yield from search(server.url)


def peer_engine(url):
    return create_engine(url.replace("postgresql:", "postgresql+psycopg2:"))


def agent_on(manager, **options):
    return Agent(ScriptedModel(record=False), session_manager=manager, callback_handler=None, **options)


def whole(manager):
    return agent_on(manager, conversation_manager=NullConversationManager())


def time_per_append(manager, messages):
    agent = whole(manager)

    def append(some):
        for message in some:
            agent.messages.append(message)
            manager.append_message(message, agent)

    # Some managers create the session with the agent, and others with its first message.
    append(messages[:1])
    return seconds(partial(append, messages[1:])) / (len(messages) - 1)


def appends_and_restores(pond, engine):
    managers = {
        "`PondRepository`": partial(repository_manager, pond=pond),
        "`PondSessionManager`": partial(PondSessionManager, pond=pond),
        PEER: partial(PostgresSessionManager, engine=engine),
    }
    runs = (lambda make=make: time_per_append(make(uuid.uuid4().hex), data.messages(100)) for make in managers.values())
    *ours, theirs = medians(*runs, rounds=21)
    for name, each in zip(managers, ours, strict=False):
        yield faster(f"Append to PostgreSQL, {name}", each, PEER, theirs, 2)

    for name, make in managers.items():
        time_per_append(make(name), data.messages(1000))
        assert len(whole(make(name)).messages) == 1000
    *ours, theirs = timed(*(lambda name=name: whole(managers[name](name)) for name in managers), rounds=15)
    for name, each in zip(managers, ours, strict=False):
        yield faster(f"Restore 1,000 messages from PostgreSQL, {name}", each, PEER, theirs, 10)


def round_trips(server):
    with closing(Relay(server.port)) as relay, Pond(url := url_at(relay.port)) as pond:
        engine, costs = peer_engine(url), []
        for make in (partial(PondSessionManager, pond=pond), partial(PostgresSessionManager, engine=engine)):
            # With its window full, a turn also has to save what that drops.
            earlier = agent_on(make("counted"))
            for prompt in data.lines(25):
                earlier(prompt)
            agent = agent_on(manager := make("counted"))
            turn = relay.cost_of(partial(agent, "Again"))[0]
            agent.messages.append(message := data.messages(1)[0])
            costs.append((relay.cost_of(partial(manager.append_message, message, agent))[0], turn))
        engine.dispose()
    cases = ("An append to PostgreSQL", "A turn on PostgreSQL, on a restored agent")
    for case, ours, theirs, target in zip(cases, *costs, (1, 3), strict=True):
        yield count(case, ours, "round trip" + "s" * (ours > 1), target, beside=f"{PEER}: {theirs}")


def take_turns(manager_for, restores, start, ends):
    make, name, prompts = manager_for(), uuid.uuid4().hex, data.lines(TURNS)
    agent = agent_on(make(name))
    agent("Hello")
    start.wait()
    for prompt in prompts:
        (agent_on(make(name)) if restores else agent)(prompt)
    ends.put(time.monotonic())


def turns_a_second(manager_for, restores):
    fork = multiprocessing.get_context("fork")
    start, ends = fork.Barrier(PROCESSES + 1), fork.Queue()
    processes = [fork.Process(target=take_turns, args=(manager_for, restores, start, ends)) for _ in range(PROCESSES)]
    for process in processes:
        process.start()
    start.wait()
    started = time.monotonic()
    ended = max(ends.get() for _ in processes)
    for process in processes:
        process.join()
    return PROCESSES * TURNS / (ended - started)


def crowds(url):
    managers = (
        lambda: partial(PondSessionManager, pond=Pond(url)),
        lambda: partial(PostgresSessionManager, engine=peer_engine(url)),
    )
    for restores, how in ((False, "each with one agent"), (True, "restoring for each turn")):
        ours, theirs = medians(*(partial(turns_a_second, manager, restores) for manager in managers), rounds=3)
        case = f"Turns a second on PostgreSQL, {PROCESSES} processes, {how}"
        yield Row(case, f"{ours:,.0f}", f"{PEER}: {theirs:,.0f}", f"{ours / theirs:.1f}x", "2x", ours >= 2 * theirs)
    bare = medians(partial(turns_a_second, lambda: lambda name: None, restores=False), rounds=3)[0]
    yield Row(f"Turns a second with no manager at all, {PROCESSES} processes", f"{bare:,.0f}")


def filled(url, messages):
    """Projects of one size, all of them indexed. The messages are short, or a million would take many minutes."""
    pond = Pond(f"{url}?schema=pond_of_{messages}", fsync=False)
    chats = {f"chat-{n}": data.lines(100, seed=n, words=15) for n in range(PROJECT_MESSAGES // 100)}
    for project in range(messages // PROJECT_MESSAGES):
        store_lines(pond, chats, f"user-{project}")
    pond.search("anything")
    return pond


def search(url, sizes=(1_000_000, 100_000)):
    ponds = [filled(url, messages) for messages in sizes]
    kinds = {"a word": data.WORDS[1000:1100], "a question": data.lines(100, seed=-1, words=8)}
    for kind, queries in kinds.items():
        times = {pond: [] for pond in ponds}
        for number, query in enumerate(queries):
            # Each goes first in turn, since that one stems the words for both.
            for pond in ponds[:: (-1) ** number]:
                times[pond].append(seconds(partial(pond.search, query, project="user-3"), collect=False))
        large, small = map(statistics.median, times.values())
        case = f"Search one project in PostgreSQL for {kind}, among {sizes[0]:,} messages"
        yield at_most(case, large, f"among {sizes[1]:,}", small, 2)
    for pond in ponds:
        pond.close()
