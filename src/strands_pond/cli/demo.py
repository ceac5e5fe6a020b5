"""`strands-pond demo`: a real Strands agent with a scripted model, in a temporary store."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import click
from strands import Agent, ToolContext, tool
from strands.types.content import Messages

from ..pond import Pond
from ..strands.manager import PondSessionManager
from ..testing import Call, ScriptedModel
from .chat import print_chat, print_hits
from .moving import describe

SESSION = "chat-1"


@tool(context=True)
def count_birds(species: str, tool_context: ToolContext) -> str:
    """Count the birds of one species on the pond."""
    tool_context.agent.state.set("counted", species)
    return f"3 {species}"


def tour() -> None:
    with tempfile.TemporaryDirectory(prefix="pond-demo-") as folder, Pond(Path(folder, "pond.db")) as pond:
        _heading("1. An agent holds a conversation, with a tool call, and stops.")
        model = ScriptedModel(Call("count_birds", {"species": "herons"}), "Three herons are on the pond.")
        _ask(_agent(pond, model), "How many herons are there?")

        _heading("2. A new process picks it up, with its messages and state.")
        subprocess.run([sys.executable, "-m", __name__, pond.url], check=True)

        _heading('3. Search finds it: "where was the heron?"')
        print_hits(pond.search("where was the heron?", limit=2))

        _heading("4. It is converted for Claude Code, tool call and all.")
        resumed = pond.resume(SESSION, to="claude", cwd=folder, folder=Path(folder, "claude"), write_files=True)
        click.echo(describe(resumed, "claude") + "\n")
        print_chat(pond.session(resumed.session_id), pond.history(resumed.session_id), unfold=False)
    click.echo("\nThe store and that file were temporary, and are gone.")


def _come_back(url: str) -> None:
    def from_memory(messages: Messages) -> str:
        [result] = [
            block["toolResult"] for message in messages for block in message["content"] if "toolResult" in block
        ]
        return f"Earlier I counted {result['content'][0]['text']}."

    with Pond(url) as pond:
        agent = _agent(pond, ScriptedModel(from_memory))
        click.echo(f"restored {len(agent.messages)} messages and the state {agent.state.get()}")
        _ask(agent, "What did you count?")


def _agent(pond: Pond, model: ScriptedModel) -> Agent:
    click.secho(f"process {os.getpid()}", dim=True)
    return Agent(model, tools=[count_birds], session_manager=PondSessionManager(SESSION, pond), callback_handler=None)


def _ask(agent: Agent, prompt: str) -> None:
    click.echo(f"user: {prompt}\nassistant: {str(agent(prompt)).strip()}")


def _heading(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


if __name__ == "__main__":
    _come_back(sys.argv[1])
