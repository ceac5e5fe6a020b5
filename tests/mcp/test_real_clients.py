"""The real clients, set up by the very lines of the manual, with a scripted model."""

import json
import os
import re
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import claude_agent_sdk
import pytest

from examples.model_server import Call, ModelServer
from strands_pond import Pond
from strands_pond.answers import MARK, PLACEHOLDER

from ..claude.transcripts import Transcript
from ..codex.rollouts import Rollout, turn
from ..importing.samples import contents
from ..importing.watching import eventually
from ..support import clients

DOCS = Path(__file__).parents[2] / "docs"
QUESTION, FIX = "How was the upload bug fixed?", "The upload bug is fixed: it takes the zanzibar lock first."


class Setup(NamedTuple):
    client: type
    title: str
    """Its name in the manual."""
    options: str
    """What starts a session with the prompt that follows."""
    call: Callable
    """Makes the model's call of a tool."""


def named(prefix):
    return lambda tool, arguments: Call(prefix + tool, arguments)


def in_namespace(tool, arguments):
    return Call(tool, arguments, namespace="mcp__pond")


def from_script(tool, arguments):
    call = f"const answer = await tools.mcp__pond__{tool}({json.dumps(arguments)})"
    return Call("exec", f"{call}; text(answer); text(answer.content[0].text.split('\\n').slice(2, 5))")


SETUPS = {
    "claude": Setup(clients.ClaudeCode, "Claude Code", "-p", named("mcp__pond__")),
    "codex": Setup(clients.Codex, "Codex", "exec --skip-git-repo-check -m gpt-5.5", in_namespace),
    "codex-script": Setup(clients.Codex, "Codex", "exec --skip-git-repo-check -m gpt-6.3-astra", from_script),
    "opencode": Setup(clients.Opencode, "opencode", "run", named("pond_")),
    "pi": Setup(clients.Pi, "pi", "-p", named("mcp__pond__")),
    "gemini": Setup(clients.Gemini, "Gemini CLI", "-p", named("mcp_pond_")),
}


@pytest.fixture
def model():
    with ModelServer() as server:
        yield server


@pytest.fixture
def setup(request):
    return SETUPS[request.param]


@pytest.fixture
def client(setup, model, home, tmp_path):
    (cwd := tmp_path / "work").mkdir()
    client = setup.client(model, home, cwd)
    if not hasattr(client, "program"):
        client.program = Path(claude_agent_sdk.__file__).parent / "_bundled" / "claude"
    client.environment["PATH"] += os.pathsep + os.path.dirname(sys.executable)
    return client


def register(client):
    manual = (DOCS / "mcp.md").read_text()
    client.run(client.program, *shlex.split(re.search(rf"^{client.name} (mcp add .*)", manual, re.MULTILINE)[1]))
    if client.name == "claude":
        add_to(client.home / ".claude/settings.json", re.search(r'^\{"permissions".*', manual, re.MULTILINE)[0])
    elif client.name == "codex":
        add_to(client.home / ".codex/config.toml", re.search(r"^mcp_optional.*\n", manual, re.MULTILINE)[0])


def add_to(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    old = path.read_text() if path.exists() else ""
    path.write_text(json.dumps(json.loads(old) | json.loads(text)) if old and path.suffix == ".json" else text + old)


def another_clients_session(client):
    """It is longer than an answer can be."""
    report = "The upload fails. " + 'Its "log" says: zanzibar\n' * 3000
    if client.name == "claude":
        return Rollout(client.home / ".codex", 0, turn(report, FIX)).id
    (session := Transcript().turn(report, FIX)).write(client.home / ".claude")
    return session.id


@pytest.mark.parametrize("setup", SETUPS, indirect=True)
def test_a_model_learns_from_another_clients_session_and_no_copy_is_kept(setup, client, model):
    results = []

    def reply(conversation):
        if "title generator" in conversation[0].text:
            return "A title"
        results[:] = [item.text for item in conversation if item.kind == "result"]
        if not results:
            return [setup.call("search", {"query": "upload bug fixed"})]
        if len(results) == 1:
            session_id = re.search(r"session (\S+)", results[0])[1]
            message_id = re.search(r"\[(\d+)\] user", results[0])[1]
            return [setup.call("read", {"session_id": session_id, "message_id": message_id})]
        return "It takes a lock."

    fixing, model.reply = another_clients_session(client), reply
    register(client)
    assert "It takes a lock." in client.run(client.program, *setup.options.split(), QUESTION)
    assert FIX in results[0] and results[1].count("zanzibar") > 200 and "truncated" not in results[1]

    client.run("strands-pond", "import")
    assert "Imported 0 records" in client.run("strands-pond", "import")
    with Pond() as pond:
        assert {hit.session_id for hit in pond.search("zanzibar", tools=True)} == {fixing}
        [asking] = [session for session in pond.sessions() if session.id != fixing]
        pond.erase(fixing)
        stored = b"".join(contents(Path(pond.url).parent).values())
        assert b"zanzibar" not in stored and MARK.encode() not in stored

        # From the client's own files, and then from the store alone.
        model.reply = lambda _: "ok"
        assert client.resume(pond, asking.id).session_id == asking.id
        (elsewhere := client.home / "elsewhere").mkdir()
        twin = setup.client(model, elsewhere, client.cwd)
        resumed = twin.resume(pond, asking.id)
        twin.carry_on(pond, resumed)
        sent = [item.text for conversation in model.conversations for item in conversation if item.kind == "result"]
        assert resumed.fidelity == "native" and sent and all(PLACEHOLDER in text for text in sent)


# opencode loads a plugin only once it has downloaded a package for that.
@pytest.mark.parametrize("setup", sorted(SETUPS.keys() - {"codex-script", "opencode"}), indirect=True)
def test_the_hook_imports_each_turn(setup, client, model):
    pattern = rf"^\*\*{setup.title}\*\*.*?`~/(.+?)`:\n\n```\w+\n(.*?)```"
    path, text = re.search(pattern, (DOCS / "watch.md").read_text(), re.MULTILINE | re.DOTALL).groups()
    add_to(client.home / path, text)
    model.reply = lambda _: FIX
    client.run(client.program, *setup.options.split(), QUESTION)
    with Pond() as pond:
        eventually(lambda: pond.search("zanzibar", role="assistant"))
