"""Carry on in Claude what was begun in Codex, with its tool calls intact."""

import asyncio
from pathlib import Path

from claude_offline import ask, offline
from model_server import ModelServer

from strands_pond import Pond
from strands_pond.claude import PondSessionStore

ROLLOUTS = Path(__file__).parent / "codex_rollout.jsonl"  # yours are in ~/.codex/sessions


async def main(home):
    with Pond(home / "pond.db") as pond:
        pond.import_path(ROLLOUTS)
        hit = pond.search("ducks", source="codex-cli")[0]
        print("Found in Codex:", hit.title)

        resumed = pond.resume(hit.session_id, to="claude", cwd=home)
        store = PondSessionStore(pond)
        answer = await ask("What did you find?", cwd=home, session_store=store, resume=resumed.session_id)
        print("Claude:", answer.result)


def reply(conversation):
    """It knows only what it is sent."""
    call, result = (item for item in conversation if item.kind in ("call", "result"))
    return f"I ran `{call.input['cmd']}`, which printed: {result.text}"


if __name__ == "__main__":
    with ModelServer(reply) as model, offline(model.url) as home:
        asyncio.run(main(home))
