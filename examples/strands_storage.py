"""`PondStorage`: Strands' own snapshots, with a history that can be searched."""

import asyncio
import tempfile

from strands import Agent
from strands.session import SnapshotSessionManager

from strands_pond import Pond, PondStorage
from strands_pond.testing import ScriptedModel

with tempfile.TemporaryDirectory() as folder, Pond(f"{folder}/pond.db") as pond:
    manager = SnapshotSessionManager("chat-1", storage=PondStorage(pond))
    agent = Agent(ScriptedModel(), session_manager=manager, callback_handler=None)
    agent("Plan a trip.")
    checkpoint = asyncio.run(manager.save_snapshot(agent, is_latest=False))
    agent("Make it Lisbon.")
    asyncio.run(manager.restore_snapshot(agent, snapshot_id=checkpoint))

    print(f"Back at {len(agent.messages)} messages, and still found: {pond.search('lisbon')[0].text}")
