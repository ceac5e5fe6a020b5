"""The Strands adapters, beside Strands' own managers and strands-sql-session-manager."""

import asyncio
import os
import random
import statistics
import uuid
from functools import partial

from strands import Agent
from strands.agent.conversation_manager import NullConversationManager
from strands.session import FileSessionManager, SnapshotSessionManager
from strands.storage import LocalFileStorage
from strands.types.session import SessionAgent
from strands_sql_session_manager import SQLSessionManager

from strands_pond import Pond, PondRepository, PondSessionManager, PondStorage
from strands_pond.testing import ScriptedModel
from tests.support.agents import repository_manager
from tests.support.bulk import store_lines

from . import data
from .measure import at_most, count, faster, medians, seconds, timed

SQL = "SQL manager"
FILE = "`FileSessionManager`"


def whole(manager, **options):
    """An agent with no window."""
    model = ScriptedModel(record=False)
    return Agent(
        model, session_manager=manager, conversation_manager=NullConversationManager(), callback_handler=None, **options
    )


def time_per_append(manager, messages, agent=None):
    agent = agent or whole(manager)
    return seconds(lambda: [manager.append_message(message, agent) for message in messages]) / len(messages)


def run(folder):
    yield from repository(folder)
    yield from growth(folder)
    yield from turns(folder)
    yield from storage(folder)


def repository(folder):
    quick, durable, messages = Pond(folder / "quick.db", fsync=False), Pond(folder / "durable.db"), data.messages(1000)
    sql_engine = SQLSessionManager("setup", url=f"sqlite:///{folder}/sql.db").storage.engine
    managers = [
        lambda name: repository_manager(name, quick),
        lambda name: FileSessionManager(name, storage_dir=str(folder / "files")),
        lambda name: repository_manager(name, durable),
        lambda name: SQLSessionManager(name, engine=sql_engine),
    ]
    ours, file, ours_durable, sql = medians(
        *(lambda make=make: time_per_append(make(uuid.uuid4().hex), messages) for make in managers)
    )
    yield faster("Append, `fsync=False`", ours, FILE, file, 2)
    yield faster("Append", ours_durable, SQL, sql, 4)

    for make in managers:
        time_per_append(make("restored"), messages)
    _, file, ours, sql = timed(*(lambda make=make: whole(make("restored")) for make in managers), rounds=15)
    yield faster("Restore 1,000 messages", ours, FILE, file, 20)
    yield faster("Restore 1,000 messages", ours, SQL, sql, 20)


def growth(folder):
    def windowed(pond):
        manager = repository_manager("chat", pond)
        return manager, Agent(ScriptedModel(), session_manager=manager)

    ponds, lines, messages = [], data.lines(1000), data.messages(200)
    for thousands in (100, 1):
        ponds.append(pond := Pond(folder / f"{thousands}.db", fsync=False))
        for _ in range(thousands):
            store_lines(pond, {"chat": lines})
        window = {"__name__": "SlidingWindowConversationManager", "removed_message_count": thousands * 1000 - 40}
        PondRepository(pond).update_agent("chat", SessionAgent("default", {}, window))

    large, small = timed(*(lambda pond=pond: windowed(pond) for pond in ponds), rounds=31)
    yield at_most("Restore a window of 40, at 100,000 messages", large, "at 1,000", small, 1.5)
    agents = [windowed(pond) for pond in ponds]
    large, small = medians(
        *(lambda pair=pair: time_per_append(pair[0], messages, pair[1]) for pair in agents), rounds=9
    )
    yield at_most("Append, at 100,000 messages", large, "at 1,000", small, 1.5)


def turns(folder):
    pond, prompt = Pond(folder / "turns.db", fsync=False), data.lines(1)[0]
    managers = [
        lambda name: None,
        lambda name: PondSessionManager(name, pond),
        lambda name: FileSessionManager(name, storage_dir=str(folder / "turns")),
        lambda name: SnapshotSessionManager(
            name, storage=LocalFileStorage(str(folder / "snapshots")), save_latest_on="message"
        ),
    ]
    added = [[] for _ in managers]
    for _ in range(30):
        agents = [whole(make(uuid.uuid4().hex), messages=data.messages(500)) for make in managers]
        for agent in agents:
            agent(prompt)
        for _ in range(15):
            # In a new order each time, since each leaves the processor's caches in a different state.
            times = {
                agent: seconds(partial(agent, prompt), collect=False) for agent in random.sample(agents, len(agents))
            }
            for column, agent in zip(added, agents, strict=True):
                column.append(times[agent] - times[agents[0]])
    _, ours, file, snapshots = map(statistics.median, added)
    yield faster("`PondSessionManager`'s share of a turn, at 500 messages", ours, "snapshots", snapshots, 10)
    yield faster("`PondSessionManager`'s share of a turn, at 500 messages", ours, FILE, file, 1)

    image = {"image": {"format": "png", "source": {"bytes": os.urandom(2**20)}}}
    for name, make in {
        "PondSessionManager": lambda url: PondSessionManager("chat", url),
        "PondStorage": lambda url: SnapshotSessionManager("chat", storage=PondStorage(url), save_latest_on="message"),
    }.items():
        with Pond(folder / f"{name}.db") as own:
            agent = whole(make(own))
            for turn in ([image, {"text": "Look"}], *[prompt] * 15):
                agent(turn)
        yield count(f"A 1 MB image and 15 turns, `{name}`", os.path.getsize(own.url) / 1e6, "MB", 2)


def storage(folder):
    storages = PondStorage(Pond(folder / "values.db", fsync=False)), LocalFileStorage(str(folder / "values"))

    async def fill():
        for number, line in enumerate(data.lines(10_000)):
            for each in storages:
                await each.write(f"memory/notes/{number}.md", line.encode())

    asyncio.run(fill())
    query = " ".join(data.WORDS[rank] for rank in (700, 3000, 9000))
    ours, theirs = timed(*(lambda each=each: asyncio.run(each.search(query)) for each in storages), rounds=3)
    yield faster("`PondStorage.search` of 10,000 values", ours, "`LocalFileStorage`", theirs, 100)
