"""Finding sessions in folders, and the command."""

import json
import os
from pathlib import Path

import pytest
from click.testing import CliRunner

from strands_pond import InvalidInputError, NotFoundError
from strands_pond.cli import main

from ..support.agents import chat
from ..support.stores import TRANSCRIPTS
from .opencode_databases import create, sample_export
from .samples import (
    CLAUDE,
    DELEGATING,
    FORK,
    PARENT,
    PLAIN,
    PROJECT,
    SESSION,
    contents,
    copied,
    jsonl,
    said_in,
    transcript,
    turns,
)

OTHER_FILES = {
    "notes.txt": b"hello",
    "empty.txt": b"",
    "package.json": b'{\n  "name": "x"\n}\n',
    "history.jsonl": b'{"display": "hi", "sessionId": "s"}\n',
    "rows.jsonl": b"[1, 2]\n" * 2000,
    "logo.png": b"\x89PNG\r\n\x1a\n\0\0",
    "state.sqlite": b"not a database",
}


@pytest.fixture
def command(sqlite_store):
    return lambda *arguments: CliRunner().invoke(main, ["--url", sqlite_store.url, "import", *map(str, arguments)])


def test_an_unchanged_folder_is_not_opened_again(pond, tmp_path, monkeypatch):
    folder = copied(TRANSCRIPTS, tmp_path)
    before = contents(folder)
    opened, real_open = [], Path.open
    monkeypatch.setattr(Path, "open", lambda path, *a, **k: opened.append(path) or real_open(path, *a, **k))
    assert pond.import_path(folder).sessions == 7
    assert opened

    opened.clear()
    report = pond.import_path(folder)

    assert (report.unchanged, report.records, opened) == (7, 0, [])
    assert contents(folder) == before


def test_progress_counts_up_to_its_total(pond):
    calls = []
    pond.import_path(TRANSCRIPTS, progress=lambda *call: calls.append(call))
    total = len(contents(TRANSCRIPTS))
    assert calls == [(done, total) for done in range(1, total + 1)]


def test_an_interrupted_import_is_finished_by_the_next(pond):
    def interrupt(done, total):
        if done == total - 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        pond.project("interrupted").import_path(TRANSCRIPTS, progress=interrupt)
    for project in ("interrupted", "whole"):
        pond.project(project).import_path(TRANSCRIPTS)

    query = "SELECT session_id, message_id FROM messages ORDER BY 1, 2"
    assert pond.project("interrupted").sql(query) == pond.project("whole").sql(query)


def test_a_confined_handle_imports_into_its_own_project_only(pond, tmp_path):
    for name in ("ann", "bob"):
        assert pond.project(name).import_path(CLAUDE).sessions == 2
    pond.project("ann").import_path(PARENT)

    (problem,) = pond.project("bob").import_path(copied(FORK, tmp_path)).problems

    assert "was not found" in problem
    assert sorted(session.project for session in pond.sessions()) == ["ann"] * 3 + ["bob"] * 3
    assert pond.project("bob").search("Checking") == []


def test_an_id_that_another_client_has_is_reported(pond):
    chat(pond, DELEGATING, "Mine", "ok", project=PROJECT)
    report = pond.import_path(CLAUDE)

    assert (report.sessions, report.unchanged) == (1, 0)
    assert report.problems[0].startswith(f"{CLAUDE / DELEGATING}.jsonl: ")
    assert said_in(pond, DELEGATING) == ["Mine", "ok"]


def test_other_files_in_a_folder_are_passed_over(pond, tmp_path):
    folder = transcript(tmp_path, jsonl(turns("Hello"))).parent
    for name, data in {**OTHER_FILES, f"._{SESSION}.jsonl": b"\0\5\26\7\n"}.items():
        (folder / name).write_bytes(data)
    os.mkfifo(folder / "pipe.jsonl")
    (folder / "loop").symlink_to(folder)
    (folder / "gone.jsonl").symlink_to(folder / "nothing")

    report = pond.import_path(folder)
    assert (report.sessions, report.problems) == (1, [])


@pytest.mark.parametrize("name", OTHER_FILES)
def test_a_named_file_that_is_no_session_is_an_error(pond, tmp_path, name):
    (tmp_path / name).write_bytes(OTHER_FILES[name])
    with pytest.raises(InvalidInputError, match=name):
        pond.import_path(tmp_path / name)


@pytest.mark.parametrize("path", ["", "nowhere", "nul\0", "x" * 5000], ids=["empty", "missing", "nul", "long"])
def test_a_path_that_does_not_exist(pond, path):
    with pytest.raises(NotFoundError):
        pond.import_path(path)


@pytest.mark.parametrize("moved", [False, True])
def test_with_no_path_the_command_looks_in_the_usual_folders(command, home, monkeypatch, moved):
    folders = {"CLAUDE_CONFIG_DIR": ".claude", "CODEX_HOME": ".codex", "XDG_DATA_HOME": ".local/share"}
    claude, codex, data = (home / (name if moved else usual) for name, usual in folders.items())
    for name in folders if moved else ():
        monkeypatch.setenv(name, str(home / name))
    copied(CLAUDE, claude / "projects")
    copied(PLAIN, codex / "sessions/2027/01/01")
    copied(PARENT, codex / "archived_sessions")
    create(data / "opencode" / "opencode.db", sample_export()).close()

    first, second = command("--json"), command("--json")

    assert (first.exit_code, json.loads(first.stdout)["sessions"]) == (0, 5)
    assert (second.exit_code, json.loads(second.stdout)["unchanged"]) == (0, 5)


def test_with_nothing_to_import_the_command_fails(command):
    result = command()
    assert result.exit_code != 0
    assert "Name a file or folder" in result.stderr


def test_the_exit_status_tells_of_a_corrupt_line(command, pond, tmp_path):
    path = transcript(tmp_path, b"{oops\n" + jsonl(turns("Hello")))
    result = command(path.parent)

    assert result.exit_code == 1
    assert f"{path}:1: " in result.stderr
    assert said_in(pond) == ["Hello"]
