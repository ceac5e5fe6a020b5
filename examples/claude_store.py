"""Keep Claude's sessions in a pond, and resume one on a machine that has never seen it."""

import asyncio
import shutil

from claude_offline import ask, offline
from model_server import ModelServer

from strands_pond import Pond
from strands_pond.claude import PondSessionStore


async def main(home):
    with Pond(home / "pond.db") as pond:
        store = PondSessionStore(pond)
        first = await ask("Pick a word.", cwd=home, session_store=store)
        print("Claude:", first.result)

        shutil.rmtree(home / ".claude" / "projects")
        print("The local transcript is deleted.")

        second = await ask("Which word was it?", cwd=home, session_store=store, resume=first.session_id)
        print("Claude:", second.result)


def reply(conversation):
    """It can repeat its word only if it is sent its earlier answer."""
    earlier = [item.text for item in conversation if item.kind == "assistant"]
    return f"I said: {earlier[0]}" if earlier else "Heron."


if __name__ == "__main__":
    with ModelServer(reply) as model, offline(model.url) as home:
        asyncio.run(main(home))
