"""What the tools answer."""

import json
import re
from datetime import datetime, timezone

import pytest

from strands_pond import PondError, PondSessionManager
from strands_pond.answers import sealed
from strands_pond.mcp.tools import TOOLS

from ..claude.transcripts import CWD, Transcript
from ..support.agents import agent_on


@pytest.fixture
def ask(pond):
    def ask(tool, **arguments):
        answer = sealed(TOOLS[tool].parse(arguments).answer(pond))
        assert len(json.dumps(answer, ensure_ascii=False).encode()) <= 11_700 and answer.count("\n") < 2000
        return answer

    return ask


def chat(pond, project, session_id, prompt):
    agent_on(PondSessionManager(session_id, pond, project=project))(prompt)


def pages(ask, tool, onwards, **arguments):
    """Every answer, following what each says to do next."""
    yield (answer := ask(tool, **arguments))
    while found := re.search(onwards, answer):
        yield (answer := ask(tool, **arguments | found.groupdict()))


def test_ten_hits_take_6000_characters_at_most_and_each_can_be_read(pond, ask):
    for number in range(12):
        chat(pond, f"tenant {number} " * 100, f"{'x' * 2000}\n{number}", f"heron{'-long' * 900} heron bird{number}")
    answer = ask("search", query="heron")
    sessions = re.findall(r"^session (\S+)", answer, re.MULTILINE)
    assert len(answer) <= 6000 and len(set(sessions)) == 10 and "offset=10" in answer
    assert len({re.search(r"bird\d+", ask("read", session_id=name, around="default:0"))[0] for name in sessions}) == 10


def test_a_hit_in_an_agent_with_a_long_name_can_be_read_as_the_answer_says(pond, ask):
    for number in range(10):
        manager = PondSessionManager(f"{number}{'s' * 88}", pond, project="p" * 90)
        agent_on(manager, agent_id="a" * 150)("heron " + "C:\\nabcdefgh" * 200)
    answer = ask("search", query="heron")
    session_id, around = re.search(r'read\(session_id="(.*)", around="(.*)"', answer).groups()
    assert len(answer) <= 5900 and "heron" in ask("read", session_id=session_id, around=f"[{around}]")


def test_a_project_or_a_client_may_be_named_as_a_model_would(pond, ask, tmp_path):
    Transcript().turn("Count the herons").write(tmp_path)
    Transcript("other", cwd="/other").turn("Hide the herons").write(tmp_path, "-other")
    pond.import_path(tmp_path / "projects")
    for project, source in ((CWD, "claude"), (f"{CWD}/", "Claude Code"), ("garden", "claude-code")):
        named = {"project": project, "source": source}
        for answer in (ask("search", query="herons", **named), ask("sessions", **named)):
            assert "Count the" in answer and "Hide" not in answer


def test_search_pages_and_filters(pond, ask, tmp_path):
    session = Transcript()
    for number in range(70):
        session.turn(f"heron number{number} {'鷺' * 300}")
    pond.import_path(session.call("c").result("c", "an egret").write(tmp_path))
    found = "".join(pages(ask, "search", r"offset=(?P<offset>\d+)", query="heron", limit=1000))
    assert len(re.findall(r"\] user ", found)) == 70 == len(set(re.findall(r"\[(\d+)\] user", found)))
    assert "tools=true" in ask("search", query="egret", source=None)
    assert "an egret" in ask("search", query="egret", tools="true", session_id=session.id[:8], until="2026-06-01")
    assert "No hits" in ask("search", query="heron", since="1h")


def test_the_question_that_is_being_asked_comes_last(pond, ask, tmp_path):
    question = "How was the upload bug fixed?"
    Transcript("earlier").turn("The upload fails", "Fixed it with a lock").write(tmp_path)
    asking = Transcript("asking", timestamp=datetime.now(timezone.utc).isoformat()).user(question).call("c")
    asking.write(tmp_path)
    pond.import_path(tmp_path / "projects")
    assert pond.search(question)[0].session_id == asking.id
    assert re.findall(r"^session (\S+)", ask("search", query=question), re.MULTILINE)[1:] == [asking.id]


def test_read_goes_around_a_hit_and_on_in_both_directions(pond, ask, tmp_path):
    session = Transcript()
    for number in range(30):
        session.turn(f"question{number} {'padding ' * 300}", f"reply{number}")
    pond.import_path(session.write(tmp_path))
    answer = ask("read", session_id=session.id, around=30)
    assert all(word in answer for word in ("reply14", "question15", "reply15")) and "question2 " not in answer

    later = "".join(pages(ask, "read", r'after="(?P<after>\d+)"', session_id=session.id))
    earlier = "".join(pages(ask, "read", r'before="(?P<before>\d+)"', session_id=session.id, before="59"))
    replies = [f"reply{number}" for number in range(30)]
    assert re.findall(r"reply\d+", later) == replies and "(end of session)" in later
    assert sorted(re.findall(r"reply\d+", earlier)) == sorted(replies[:-1]) and "(start of session)" in earlier


@pytest.mark.parametrize("filler", ["words ", "\n", "鷺", '"\\', "🦆"])
def test_a_long_message_can_be_read_whole(pond, ask, tmp_path, filler):
    text = "".join(f"<{number}>{filler * 40}" for number in range(500))
    pond.import_path((session := Transcript().turn("Go", text)).write(tmp_path))
    assert 'more characters: message_id="1"' in ask("read", session_id=session.id, around="1")
    answers = pages(ask, "read", r"offset=(?P<offset>\d+)", session_id=session.id, message_id="1")
    assert "".join("\n".join(answer.split("\n")[3:-2]) for answer in answers) == text


def test_sessions_and_rows_are_paged(pond, ask, tmp_path):
    for number in range(130):
        Transcript(f"s{number}").turn(f"title{number} {'long ' * 2000}").write(tmp_path)
    pond.import_path(tmp_path / "projects")
    onwards, query = r"offset=(?P<offset>\d+)", "SELECT search_text, NULL, x'00' FROM messages WHERE role = 'user'"
    for answers in (pages(ask, "sessions", onwards, limit=500), pages(ask, "sql", onwards, query=query)):
        assert sorted(re.findall(r"title\d+", "".join(answers))) == sorted(f"title{number}" for number in range(130))
    assert "n\n130\n" in ask("sql", query="SELECT count(*) AS n FROM sessions")
    assert "substr" in ask("sql", query=f"SELECT {', '.join(['search_text'] * 1500)} FROM messages LIMIT 3")


def test_on_postgresql_its_own_types_are_shown_and_its_dialect_is_named(postgres_store):
    pond = postgres_store.open()
    chat(pond, "ann", "chat", "Hello")
    query = "SELECT 1.5::numeric AS n, DATE '2027-01-31' AS day FROM sessions"
    assert all(value in TOOLS["sql"](query).answer(pond) for value in ("1.5", "2027-01-31"))
    with pytest.raises(PondError, match="PostgreSQL's"):
        TOOLS["sql"]("SELECT strftime('%Y', 'now')").answer(pond)
    with pytest.raises(PondError, match="no column"):
        TOOLS["sql"]("SELECT FROM sessions").answer(pond)


@pytest.mark.parametrize(
    ("tool", "arguments", "lesson"),
    [
        ("search", {}, "The arguments are query"),
        ("search", {"query": "x", "since": "lately"}, "such as 2027-01-31"),
        ("search", {"query": "x", "limit": 0}, "limit"),
        ("search", {"query": "x", "role": "human"}, "assistant or"),
        ("search", {"query": "x", "project": "cy"}, "such as: bob, ann"),
        ("sessions", {"source": "cursor"}, "codex-cli"),
        ("read", {"session_id": "gone"}, "from `search` or `sessions`"),
        ("read", {"session_id": "chat"}, 'session_id="chat", project="ann"'),
        ("read", {"session_id": "chat", "project": "ann", "around": "9"}, "start with read"),
        ("read", {"session_id": "chat", "around": "1", "after": "1"}, "only one of"),
        ("sql", {"query": "DELETE FROM messages"}, "sessions, messages and parts"),
    ],
)
def test_errors_teach_the_next_call(pond, ask, tool, arguments, lesson):
    for project in ("ann", "bob"):
        chat(pond, project, "chat", "Hello")
    with pytest.raises(PondError, match=lesson):
        ask(tool, **arguments)
