import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from strands_pond import Pond, PondSessionManager
from strands_pond.cli import main
from strands_pond.clients.shared.projects import project_key
from strands_pond.testing import Call

from ..support.agents import agent_on, chat, returning
from ..support.bulk import store_lines

HOSTILE = "heron [bold red]x[/] :duck: \x1b[2J\x1b]0;title\x07 \x9b31m \r \u202e \ud83d"
COMMAND = [sys.executable, "-m", "strands_pond"]


@pytest.fixture
def cli(pond):
    chat(pond, "abc-1", "Where is the heron?", "By the reeds.", project="ann")
    chat(pond, "abd-2", "And the otter?", "In the river.", project="bob")
    return lambda *arguments, **options: CliRunner().invoke(main, ["--url", pond.url, *map(str, arguments)], **options)


def in_a_terminal(arguments, **settings):
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "80", **settings}
    process = subprocess.Popen([*COMMAND, *arguments], stdout=theirs, stderr=subprocess.DEVNULL, env=environment)
    os.close(theirs)
    process.wait()
    return os.read(ours, 100_000).decode()


def test_sessions_show_search_and_sql(cli):
    assert [line.split()[0] for line in cli("sessions").stdout.splitlines()] == ["ID", "abd-2", "abc-1"]
    assert "abc-1" in cli("sessions", "--before", "abd").stdout and "more" in cli("sessions", "-n", 1).stderr
    assert "By the reeds." in cli("show", "abc").stdout
    assert cli("search", "the", "heron").stdout.count("abc-1 · strands · project ann") == 1
    assert cli("--project", "bob", "search", "heron").stdout == ""
    assert cli("sql", "SELECT count(*) AS n FROM messages WHERE project = ?", "ann").stdout.split() == ["n", "2"]


def test_every_command_prints_json(cli, tmp_path):
    def parsed(*arguments):
        result = cli(*arguments, "--json")
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    assert [session["id"] for session in parsed("sessions")] == ["abd-2", "abc-1"]
    assert [message["text"] for message in parsed("show", "abc")] == ["Where is the heron?", "By the reeds."]
    assert parsed("search", "otter", "--role", "user", "--since", "2020-01-01")[0]["session_id"] == "abd-2"
    assert parsed("sql", "SELECT 1 AS one") == [{"one": 1}]
    assert parsed("copy", tmp_path / "backup.db")["sessions"] == parsed("status")["sessions"] == 2
    resumed = parsed("resume", "abc", "--to", "codex")
    assert resumed["next"].endswith(f"codex resume {resumed['session_id']}")
    assert parsed("import", resumed["paths"][0])["unchanged"] == 1
    assert len(parsed("erase", "abc-1", "--yes")["sessions"]) == 2


def test_tool_calls_are_folded(cli, pond):
    agent_on(
        PondSessionManager("tools", pond),
        Call("fetch", {"n": 1}),
        tools=[returning([{"text": "first\nsecond\nthird"}])],
    )("Go")

    assert '  → fetch {"n":1}\n  ← first (+2 lines)\n' in cli("show", "tools").stdout
    assert "third" in cli("show", "tools", "--full").stdout


def test_erase_asks_first_and_wants_the_whole_id(cli, pond):
    assert cli("erase", "abc", "--yes").exit_code == cli("erase", "abc-1", input="n\n").exit_code == 1
    assert cli("erase", "abc-1").exit_code == cli("erase", "--all", "--yes").exit_code == 1
    assert "Would erase 2 sessions" in cli("erase", "--older-than", "0s", "--dry-run").stdout
    assert cli("erase", "abc-1", "--all").exit_code == cli("erase", "--older-than", "soon").exit_code == 2
    assert len(pond.sessions()) == 2

    assert "Erased 1 session" in cli("erase", "abc-1", input="y\n").stdout
    assert "Erased 1 session" in cli("--project", "bob", "erase", "--all", "--yes").stdout


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        (["show", "ab"], "'abc-1' in project 'ann', 'abd-2' in project 'bob'"),
        (["show", "zz"], "strands-pond sessions"),
        (["sql", "SELECT nothing_here"], "The views are"),
        (["import", "/no/such/place"], "Check the path"),
    ],
)
def test_an_error_is_one_line_with_the_next_thing_to_try(cli, arguments, hint):
    result = cli(*arguments)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (1, "", 1) and hint in result.stderr


@pytest.mark.parametrize(
    "arguments", [["sessions"], ["show", "x"], ["search", "x"], ["sql", "SELECT 1"], ["status"], ["erase", "x"]]
)
def test_a_command_that_adds_nothing_creates_no_store(home, arguments):
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 1 and "no pond" in result.stderr and list(home.iterdir()) == []


def test_a_dot_is_this_folders_project(cli, pond, tmp_path, monkeypatch):
    chat(pond, "here", "Hello", "ok", project=project_key(str(tmp_path)))
    monkeypatch.chdir(tmp_path)
    assert [session["id"] for session in json.loads(cli("--project", ".", "sessions", "--json").stdout)] == ["here"]


@pytest.mark.parametrize(
    "arguments",
    [
        ["sessions"],
        ["show", "h"],
        ["search", "heron"],
        ["sql", "SELECT search_text FROM messages"],
        ["show", "h", "--json"],
    ],
)
def test_stored_text_stays_text(pond, arguments):
    chat(pond, "h\x1b[2J", HOSTILE, HOSTILE, project="p\x1b[2J")
    shown = in_a_terminal(["--url", pond.url, *arguments], COLUMNS="300")

    assert "[bold red]x[/] :duck:" in shown
    assert not any(control in shown for control in ("\x1b[2J", "\x1b]", "\x07", "\x9b", "\r ", "\u202e"))


def test_matches_are_highlighted_unless_no_color(cli, pond):
    arguments = ["--url", pond.url, "search", "heron"]
    assert "\x1b[1;33mheron" in in_a_terminal(arguments) and "33m" not in in_a_terminal(arguments, NO_COLOR="1")


@pytest.mark.parametrize("extra", [[], ["--json"]])
def test_a_closed_pipe_is_quiet(pond, extra):
    store_lines(pond, {"long": ["word " * 200] * 500})
    process = subprocess.Popen(
        [*COMMAND, "--url", pond.url, "show", "long", *extra], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    process.stdout.close()

    assert process.stderr.read() == b""
    process.wait()


def test_the_shell_completes_session_ids(cli, pond):
    chat(pond, "abc;$(date)", "Not for a shell", "ok")
    words = {
        "_STRANDS_POND_COMPLETE": "bash_complete",
        "COMP_WORDS": f"strands-pond --url {pond.url} show abc",
        "COMP_CWORD": "4",
    }
    assert CliRunner().invoke(main, prog_name="strands-pond", env=words).stdout.split() == ["plain,abc-1"]


def test_a_check_that_finds_damage_fails(tmp_path):
    with Pond(path := tmp_path / "pond.db") as pond:
        chat(pond, "chat", "Hello", "The answer is 42")
    assert "sound" in CliRunner().invoke(main, ["--url", str(path), "status", "--check"]).stdout
    path.write_bytes(path.read_bytes().replace(b"is 42", b"is 43"))

    result = CliRunner().invoke(main, ["--url", str(path), "status", "--check"])
    assert result.exit_code == 1 and "'default:1' of session 'chat'" in result.stdout


def test_the_demo(home):
    printed = subprocess.run([*COMMAND, "demo"], capture_output=True, text=True, check=True).stdout

    assert len({line for line in printed.splitlines() if line.startswith("process ")}) == 2
    assert all(
        text in printed
        for text in ("restored 4 messages", "Earlier I counted 3 herons.", "claude --resume", "→ count_birds")
    )
    assert list(home.iterdir()) == []


def test_every_command_and_option_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "commands.md").read_text()
    options = {max(option.opts, key=len) for command in (main, *main.commands.values()) for option in command.params}

    assert [name for name in main.commands if f"`{name}" not in page] == []
    assert [option for option in options if option.startswith("--") and option not in page] == []


@pytest.mark.parametrize(
    "arguments",
    [
        ["show"],
        ["serch", "x"],
        ["--nope"],
        ["resume", "abc"],
        ["erase", "--older-than", "6m", "--yes"],
        ["--project", "ann", "erase", "--all", "--cascade", "--yes"],
    ],
)
def test_a_mistake_in_the_command_line_is_one_line_and_does_nothing(cli, pond, arguments):
    result = cli(*arguments)
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1) and "--help" in result.stderr
    assert len(pond.sessions()) == 2


def test_the_question_before_an_erasure_gives_titles_and_counts_the_rest(cli, pond):
    store_lines(pond, {f"s{number}": ["Plans for the pond"] for number in range(25)}, "cat")
    result = cli("--project", "cat", "erase", "--all", input="y\n")

    assert "Plans for the pond" in result.stderr and "and 5 more" in result.stderr
    assert "Erased 25 sessions" in result.stdout and "Plans" not in result.stdout


def test_a_narrow_terminal_loses_no_id_time_or_number(pond):
    session_id, title = "01a2d388-8f2e-7650-889c-888e226aedb2", "Why does the heron stand on one leg all day?"
    chat(pond, session_id, title, "ok", project="-home-dev-project")
    numbers = ", ".join(f"{10**15 + number} AS n{number}" for number in range(8))

    listed, queried = (
        in_a_terminal(["--url", pond.url, *arguments], TERM="dumb")
        for arguments in (["sessions"], ["sql", f"SELECT {numbers}"])
    )
    assert session_id in listed and title in listed and "…" not in listed
    assert all(str(10**15 + number) in queried for number in range(8))
    assert max(map(len, (listed + queried).splitlines())) <= 80


def test_a_pipe_gets_whole_cells(cli):
    assert "0" * 40_000 in cli("sql", "SELECT 1, hex(zeroblob(20000))").stdout


def test_the_tool_role_implies_tool_traffic(cli, pond):
    agent_on(PondSessionManager("tools", pond), Call("fetch", {}), tools=[returning([{"text": "newt"}])])("Go")
    assert "newt" in cli("search", "newt", "--role", "tool").stdout
