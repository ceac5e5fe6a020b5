"""The command, over stdio."""

import shutil
import signal
import sys

import pytest
from click.testing import CliRunner

from strands_pond import Pond
from strands_pond.answers import PLACEHOLDER, replaced
from strands_pond.cli import main

from ..claude.transcripts import PROJECT, Transcript
from ..importing.watching import eventually


def test_it_serves_four_read_only_tools_before_there_is_a_store(serve, tmp_path):
    server = serve("--url", url := tmp_path / "store" / "pond.db")
    tools = {tool["name"]: tool for tool in server.request("tools/list")["tools"]}
    assert list(tools) == ["search", "read", "sessions", "sql"]
    assert all(tool["annotations"]["readOnlyHint"] and tool["description"] for tool in tools.values())
    assert tools["search"]["inputSchema"]["required"] == ["query"]
    assert "strands-pond import" in server.call("search", query="heron")
    assert not url.parent.exists()

    with Pond(url) as pond:
        pond.import_path(Transcript().turn("Where do herons nest?").write(tmp_path))
    assert "Where do herons nest?" in server.call("search", query="heron")
    assert "The arguments are query, limit" in server.call("search", fails=True, words="heron")
    assert "The tools are" in server.call("erase", fails=True)
    shutil.rmtree(url.parent)
    assert "no sessions yet" in server.call("search", query="heron")
    assert server.end() == (0, "")


def test_it_imports_every_folder_and_shows_only_its_project(serve, tmp_path, home):
    ours = Transcript().turn("Count the herons")
    ours.write(home / ".claude")
    Transcript("other", cwd="/other").turn("Hide the herons").write(home / ".claude", "-other")
    server = serve("--url", tmp_path / "pond.db", "--project", PROJECT, "--import")

    answers = [server.call("search", query="herons"), server.call("sessions")]
    answers.append(server.call("sql", query="SELECT search_text FROM messages"))
    assert all("Count the" in answer and "Hide" not in answer for answer in answers)
    for project in ("-other", "/other"):
        assert f"such as: {PROJECT}." in server.call("search", fails=True, query="herons", project=project)
    quoting = server.call("sql", fails=True, query="SELECT json_extract('{}', search_text) FROM messages")
    assert "Count the" in quoting and replaced(quoting) == PLACEHOLDER
    assert "no session" in server.call("read", fails=True, session_id=Transcript("other").id)

    ours.turn("And the egrets").write(home / ".claude")
    eventually(lambda: "And the egrets" in server.call("search", query="egrets"))
    assert server.end() == (0, "")
    with Pond(tmp_path / "pond.db") as pond:
        assert {session.project for session in pond.sessions()} == {PROJECT, "-other"}


@pytest.mark.parametrize("signals", [[], [signal.SIGTERM], [signal.SIGINT]])
def test_it_ends_quietly_once_it_has_imported_the_last_turn(serve, tmp_path, home, signals):
    (session := Transcript().turn("Count the herons")).write(home / ".claude")
    server = serve("--url", tmp_path / "pond.db", "--import")
    server.call("sessions")
    session.turn("And the egrets").write(home / ".claude")
    for number in signals:
        server.process.send_signal(number)
        server.process.wait()
    assert server.end() == (0, "")
    with Pond(tmp_path / "pond.db") as pond:
        assert pond.search("egrets")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.delitem(sys.modules, "strands_pond.mcp.server", raising=False)
    monkeypatch.setitem(sys.modules, "mcp.types", None)
    result = CliRunner().invoke(main, ["mcp"])
    assert result.exit_code == 1 and "pip install 'strands-pond[mcp]'" in result.output
