"""`PondRepository`: for code that uses `RepositorySessionManager`. A guardrail's redaction reaches the store."""

import tempfile

from strands import Agent
from strands.session import RepositorySessionManager

from strands_pond import Pond, PondRepository
from strands_pond.testing import Redact, ScriptedModel

with tempfile.TemporaryDirectory() as folder, Pond(f"{folder}/pond.db") as pond:
    manager = RepositorySessionManager("chat-1", session_repository=PondRepository(pond))
    Agent(ScriptedModel(Redact()), session_manager=manager, callback_handler=None)("My password is swordfish.")

    print("Stored:", [message.text for message in pond.history("chat-1")], "Hits:", pond.search("swordfish"))
