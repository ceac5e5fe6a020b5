"""What holds for every coding client: one session for an id, its place in the list, and what is not understood."""

import shutil
import uuid
from datetime import datetime, timezone

import pytest
from click.testing import CliRunner

from strands_pond.cli import main
from strands_pond.log import MAIN, Change, Info, Key, Record, codec

from ..support.agents import chat, texts
from .samples import PROJECT, SESSION, jsonl, said_in, transcript, turns

ELSEWHERE = "-home-dev-project--worktrees-side"


def at(minute, entries, **fields):
    return [
        {**entry, "timestamp": f"2026-01-01T10:{minute:02}:{n:02}.000Z", **fields} for n, entry in enumerate(entries)
    ]


def move(path):
    (folder := path.parent.with_name(ELSEWHERE)).mkdir()
    return shutil.move(path, folder)


def test_a_session_whose_file_moves_stays_one_and_stays_erased(own_store, tmp_path):
    pond, path = own_store.open(), transcript(tmp_path, jsonl(turns("One", "ok")))
    pond.import_path(path)
    path.write_bytes(jsonl(turns("One", "ok", "Two", "ok")))
    moved = move(path)

    pond.import_path(moved)
    assert [session.project for session in pond.sessions()] == [PROJECT] and len(said_in(pond)) == 4

    pond.erase(SESSION, allow_reuse=True)
    assert (pond.import_path(moved).erased, pond.sessions()) == (1, [])


def test_a_project_that_a_person_named_is_not_joined_unasked(pond, tmp_path):
    path = transcript(tmp_path, jsonl(turns("One", "ok")))
    pond.project("ann").import_path(path)
    path.write_bytes(jsonl(turns("One", "ok", "Not for ann", "ok")))

    pond.import_path(path)

    assert said_in(pond.project("ann")) == ["One", "ok"] and len(said_in(pond.project(PROJECT))) == 4


def test_what_an_earlier_version_stored_twice_is_joined_though_the_files_are_gone(store, tmp_path):
    pond = store.open()
    for project, said, title in ((PROJECT, ["One", "ok"], "Mine"), (ELSEWHERE, ["One", "ok", "Two", "ok"], None)):
        records = [Record(MAIN, position, codec.encode(entry)) for position, entry in enumerate(turns(*said))]
        change = Change(records, Info("claude-code", 1, title=title), at=len(said))
        pond._scope.store.write(Key(project, SESSION), lambda _, change=change: change)
    (tmp_path / "empty").mkdir()

    pond.import_path(tmp_path / "empty")

    assert [(session.project, session.title) for session in pond.sessions()] == [(PROJECT, "Mine")]
    assert said_in(pond.project(PROJECT)) == ["One", "ok", "Two", "ok"]
    path = transcript(tmp_path, jsonl(turns("One", "ok", "Two", "ok", "Three", "ok")))
    assert pond.import_path(path).records == 2


@pytest.mark.parametrize("limit", [1, 2, 10])
def test_sessions_with_nothing_said_come_last_on_any_page(store, tmp_path, limit):
    ids = [str(uuid.UUID(int=minute)) for minute in range(6)]
    for minute, session_id in enumerate(ids):
        entries = [{"type": "mode", "mode": "plan"}] if minute % 2 else turns(f"Prompt {minute}")
        transcript(tmp_path, jsonl(at(minute, entries, sessionId=session_id)), session_id)
    store.open().import_path(tmp_path / "projects")
    pond, listed = store.open(), []

    while page := pond.sessions(limit=limit, before=listed[-1] if listed else None):
        listed += page

    assert [(ids.index(s.id), s.silent) for s in listed] == [(n, n % 2 == 1) for n in (4, 2, 0, 5, 3, 1)]
    earlier = pond.sessions(limit=limit, before=datetime(2026, 1, 1, 10, 2, 30, tzinfo=timezone.utc))
    assert [ids.index(session.id) for session in earlier] == [2, 0, 1][:limit]


def test_a_silent_session_rises_once_something_is_said(pond, tmp_path):
    opening = at(5, [{"type": "mode", "mode": "plan", "sessionId": SESSION}])
    pond.import_path(path := transcript(tmp_path, jsonl(opening)))
    path.write_bytes(jsonl(opening + turns("Hello")))

    pond.import_path(path)

    assert not pond.session(SESSION).silent


@pytest.mark.parametrize(("started", "place"), [(0, 1), (3, 2), (9, 3)])
def test_a_subagent_is_placed_by_time_between_the_first_prompt_and_the_last_reply(pond, tmp_path, started, place):
    main = [at(minute, [entry])[0] for minute, entry in zip((1, 2, 4, 5), turns("A", "B", "C", "D"), strict=True)]
    side = [{**entry, "uuid": f"s{n}"} for n, entry in enumerate(at(started, turns("x", "y"), isSidechain=True))]
    (folder := transcript(tmp_path, jsonl(main)).with_suffix("") / "subagents").mkdir(parents=True)
    (folder / "agent-1.jsonl").write_bytes(jsonl(side))
    pond.import_path(tmp_path / "projects")

    history = pond.history(SESSION)

    assert texts(history) == [*"ABCD"[:place], "x", "y", *"ABCD"[place:]] and pond.session(SESSION).title == "A"
    assert all(pond.history(SESSION, before=message) == history[:n] for n, message in enumerate(history))


def test_what_is_not_understood_is_counted_and_shown(pond, sqlite_store, tmp_path):
    path = transcript(
        tmp_path, jsonl([*turns([{"type": "hologram"}, {"type": "text", "text": "Hi"}]), {"type": "omen"}])
    )

    result = CliRunner().invoke(main, ["--url", sqlite_store.url, "import", str(path)])

    assert result.exit_code == 0 and "Kept, but not understood: 1 hologram, 1 omen." in result.stdout
    assert pond.resume(SESSION, "strands").omitted["hologram"] == 1


def test_a_session_that_yields_nothing_is_a_problem_on_every_run(pond, tmp_path):
    transcript(tmp_path, jsonl([{"type": "utterance", "sessionId": SESSION, "words": "Hello"}]))
    chat(pond, "other", "Hello", "ok")

    for _ in range(2):
        [problem] = pond.import_path(tmp_path / "projects").problems
        assert SESSION in problem
