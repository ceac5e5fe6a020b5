"""`PondMemoryStore`: an agent recalls the same user's earlier conversations."""

import re
import tempfile

from strands import Agent
from strands.memory import MemoryManager

from strands_pond import Pond, PondMemoryStore, PondSessionManager
from strands_pond.testing import Call, ScriptedModel


def from_what_was_recalled(messages):
    return re.search(r"the \w+ House", str(messages[-1]))[0]


with tempfile.TemporaryDirectory() as folder, Pond(f"{folder}/pond.db") as pond:
    ann = pond.project("ann")
    monday = Agent(ScriptedModel(), session_manager=PondSessionManager("monday", ann), callback_handler=None)
    monday("My hotel is the Heron House.")

    friday = Agent(
        ScriptedModel(Call("search_memory", {"query": "hotel"}), from_what_was_recalled),
        session_manager=PondSessionManager("friday", ann),
        memory_manager=MemoryManager(stores=[PondMemoryStore(ann, exclude_session="friday")]),
        callback_handler=None,
    )
    print("You are staying at", friday("Where am I staying?"))
