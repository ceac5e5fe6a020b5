"""Real Strands agents with a scripted model."""

from strands import Agent, tool
from strands.session import RepositorySessionManager, SnapshotSessionManager

from strands_pond import PondRepository, PondSessionManager, PondStorage
from strands_pond.testing import ScriptedModel


def repository_manager(session_id, pond, **options):
    return RepositorySessionManager(session_id, session_repository=PondRepository(pond, **options))


def agent_on(manager, *steps, **options):
    return Agent(ScriptedModel(*steps), session_manager=manager, callback_handler=None, **options)


def snapshot_manager(session_id, pond, **options):
    return SnapshotSessionManager(session_id, storage=PondStorage(pond, **options))


def chat(pond, session_id, *turns, **options):
    """Store a conversation, given as prompt, reply, prompt, reply..."""
    agent = agent_on(PondSessionManager(session_id, pond, **options), *turns[1::2])
    for prompt in turns[::2]:
        agent(prompt)
    return agent


def said(role, text, **fields):
    return {"role": role, "content": [{"text": text}], **fields}


def texts(messages):
    """The text of canonical messages or hits, or of Strands messages."""
    return [
        "".join(block.get("text", "") for block in message["content"]) if isinstance(message, dict) else message.text
        for message in messages
    ]


def returning(content, name="fetch"):
    """A tool that gives this content as its result."""

    @tool(name=name)
    def fetch() -> dict:
        """Fetch something."""
        return {"status": "success", "content": list(content)}

    return fetch
