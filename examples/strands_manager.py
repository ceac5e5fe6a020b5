"""`PondSessionManager`: the agent gets its window back, and the pond keeps every message."""

import tempfile

from strands import Agent

from strands_pond import Pond, PondSessionManager
from strands_pond.testing import ScriptedModel

with tempfile.TemporaryDirectory() as folder, Pond(f"{folder}/pond.db") as pond:
    for number in range(30):
        # A new agent for each request, as a web server would make.
        manager = PondSessionManager("chat-1", pond, project="ann")
        agent = Agent(ScriptedModel(), session_manager=manager, callback_handler=None)
        agent(f"This is prompt {number}.")

    print(f"The agent has {len(agent.messages)} messages, and the history has {len(pond.history('chat-1'))}.")
