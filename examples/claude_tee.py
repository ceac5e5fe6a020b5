"""Keep the session store that you have, and copy everything into a pond, where it can be searched."""

import asyncio

from claude_agent_sdk import InMemorySessionStore
from claude_offline import ask, offline
from model_server import ModelServer

from strands_pond import Pond
from strands_pond.claude import TeeSessionStore


async def main(home):
    with Pond(home / "pond.db") as pond:
        primary = InMemorySessionStore()  # or your Redis, Postgres or S3 store
        store = TeeSessionStore(primary, pond)
        await ask("Where do herons nest?", cwd=home, session_store=store)
        await store.flush()

        for hit in pond.search("herons"):
            print(f"{hit.role}: {hit.text}")


if __name__ == "__main__":
    with ModelServer(lambda conversation: "Herons nest in tall trees.") as model, offline(model.url) as home:
        asyncio.run(main(home))
