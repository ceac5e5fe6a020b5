import json
import os
import pty
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from click.testing import CliRunner

from benchmarks.transcripts import Transcript
from strands_pond import AmbiguousError, Pond, PondSessionManager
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

    assert '  → fetch {"n":1}\n  ← first (+2 lines) · default:2\n' in cli("show", "tools").stdout
    assert "third" in cli("show", "tools", "--full").stdout


@pytest.mark.parametrize("options", [[], ["--full"]])
def test_every_message_shows_its_id(cli, pond, options):
    calls = [Call("fetch", {"n": 1}), Call("fetch", {"n": 2})]
    agent_on(PondSessionManager("tools", pond), *calls, tools=[returning([{"text": "newt"}])])("Go")

    shown = re.findall(r"· (default:\d+)$", cli("show", "tools", *options).stdout, re.MULTILINE)
    assert shown == [message.id for message in pond.history("tools")] and len(shown) == 6


def test_show_opens_around_a_message_and_reads_on(cli, pond):
    store_lines(pond, {"long": [f"line {number}" for number in range(60)]})
    middle = pond.history("long")[30].id

    def numbers(*options):
        return [int(number) for number in re.findall(r"\nline (\d+)", cli("show", "long", *options).stdout)]

    assert numbers("--around", middle) == list(range(20, 40))
    assert numbers("--around", middle, "-n", 3) == [29, 30, 31]
    assert numbers("--after", middle, "-n", 2) == [31, 32]


def test_url_and_project_work_after_the_command(cli, pond):
    result = CliRunner().invoke(main, ["sessions", "--url", pond.url, "--project", "ann", "--json"])
    assert [session["id"] for session in json.loads(result.stdout)] == ["abc-1"]
    assert "Erased 1 session" in cli("erase", "--all", "--yes", "--project", "bob").stdout


def test_since_takes_an_age_or_a_date(cli, pond):
    cli("import", Path(__file__).parents[2] / "examples" / "codex_rollout.jsonl")

    def found(*arguments):
        return len(json.loads(cli(*arguments, "--json").stdout))

    assert [found("sessions", "--since", since) for since in ("7d", "2026-05-01", "0s")] == [2, 3, 0]
    assert [found("search", "ducks", bound, "7d") > 0 for bound in ("--since", "--until")] == [False, True]


def test_usage_adds_up_tokens_and_dollars(cli, pond):
    rows = json.loads(cli("usage", "--by", "project,source", "--since", "1d", "--json").stdout)
    assert rows == pond.usage(["project", "source"]) and [row["project"] for row in rows] == ["ann", "bob"]

    result = cli("usage", "--by", "project")
    header, *_, total = (line.split() for line in result.stdout.splitlines())
    assert header[:3] == ["PROJECT", "INPUT", "OUTPUT"] and header[-1] == "COST"
    assert total[:2] == ["Total", f"{sum(row['input_tokens'] for row in rows):,}"]
    assert total[-1] == "?" and "price is not known" in result.stderr
    always = cli("usage", "--by", "project", "--since", "0001-01-01T00:00+05:00", "--until", "9999-12-31")
    assert always.stdout == result.stdout


def test_usage_is_a_table_in_80_columns_and_gives_the_cost_that_is_known(pond, tmp_path):
    for seed, model in enumerate(["claude-sonnet-4-5-20250929", "home-made"]):
        (transcript := Transcript(tmp_path / "-home-dev-project", seed)).model = model
        transcript.prompt("Hello")
        transcript.reply("Hello")
        pond.import_path(transcript.save())
    known = f"${pond.usage()[0]['cost_usd']:.2f}"

    _, *rows = in_a_terminal(["usage", "--url", pond.url], NO_COLOR="1").splitlines()
    assert [row.split()[-1] for row in rows] == [known, "?", f"{known}+"]
    assert CliRunner().invoke(main, ["usage", "--by", "day", "--url", pond.url]).stdout.split()[-1] == f"{known}+"
    assert "--by takes" in CliRunner().invoke(main, ["usage", "--by", "week", "--url", pond.url]).stderr


def test_a_client_goes_by_its_usual_name_and_its_subagent_is_not_the_user(cli, pond, tmp_path):
    transcript = Transcript(tmp_path / "-home-dev-project")
    transcript.prompt("Count them")
    transcript.delegate("Look", lambda: None, "Three")
    transcript.reply("There are three.")
    pond.import_path(transcript.save().parent)

    assert [s["id"] for s in json.loads(cli("sessions", "--source", "claude", "--json").stdout)] == [transcript.id]
    speakers = re.findall(r"^(\w+)  \d", cli("show", transcript.id).stdout, re.MULTILINE)
    assert speakers == ["user", "assistant", "task", "subagent", "assistant"]


def test_export_writes_one_session_or_all(cli, tmp_path):
    assert cli("export", "abc", tmp_path / "chat.md").exit_code == cli("export", tmp_path / "all.zip").exit_code == 0
    assert "By the reeds." in (tmp_path / "chat.md").read_text() and zipfile.is_zipfile(tmp_path / "all.zip")
    assert cli("export", "abc", tmp_path / "chat.pdf").exit_code == 1


def test_resume_takes_the_last_session(cli, pond):
    chat(pond, "abc-1", "Another heron?", "ok", project="cat")

    def resumed(*options):
        result = cli("resume", "--last", "--to", "codex", "--json", *options)
        return Path(json.loads(result.stdout)["paths"][0]).read_text()

    assert "Another heron?" in resumed() and "And the otter?" in resumed("--project", "bob")
    assert "And the otter?" in resumed("--source", "strands", "--project", "bob")


def test_errors_name_flags_and_only_in_a_command(cli, pond):
    chat(pond, "abc-1", "Another heron?", "ok", project="cat")

    assert "its --project" in cli("show", "abc-1").stderr
    assert "--project confines" in cli("--project", "bob", "resume", "abd", "--to", "strands", "--into", "x").stderr
    with pytest.raises(AmbiguousError, match="its project"):
        pond.session("abc-1")


@pytest.mark.parametrize(
    "arguments", [["show", "tools"], ["show", "tools", "--full"], ["search", "newt"], ["sessions"]]
)
def test_a_terminal_with_few_characters_loses_none(pond, arguments):
    agent_on(PondSessionManager("tools", pond), Call("fetch", {}), tools=[returning([{"text": "ok"}])])("newt é 鷺")
    environment = {**os.environ, "PYTHONIOENCODING": "cp1252"}
    done = subprocess.run([*COMMAND, "--url", pond.url, *arguments], env=environment, capture_output=True, check=True)

    shown = done.stdout.decode("cp1252")
    assert r"newt é \u9dfa" in shown and ("-> fetch" in shown) == ("show" in arguments)


@pytest.mark.parametrize("url", ["postgresql://ann:s3cr:et@db/chats", "postgresql://db/chats?password=s3cr:et"])
@pytest.mark.parametrize("command", [[], ["import"], ["sessions"], ["show"]])
def test_a_url_in_the_wrong_place_does_not_show_its_password(cli, command, url):
    result = cli(*command, url)
    assert result.exit_code and "db/chats" in result.stderr and "s3cr" not in result.output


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
        ["resume", "abc", "--last", "--to", "codex"],
        ["show", "abc", "--around", "default:0", "--before", "default:1"],
        ["sessions", "--since", "999999w"],
        ["--project", "ann", "erase", "--all", "--yes", "--project", "bob"],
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
