"""The real Gemini CLI deletes sessions as it starts, and drops some prompts. Nothing that is written provokes that."""

import json

import pytest

from examples.model_server import Call
from strands_pond import InvalidInputError
from strands_pond.log import clock

from ..importing.samples import contents
from ..resuming.sources import carried, spoken, store_messages, turn
from ..support.clients import Gemini
from .samples import FIRST, SECOND, Session, hash_of


@pytest.fixture
def gemini(start):
    return start(Gemini)


def listed_after_a_start(gemini):
    gemini.ask("Something else")
    return gemini.run("sh", "-c", "gemini --list-sessions 2>&1")


def fresh(path):
    document = json.loads(path.read_text())
    path.write_text(json.dumps({**document, "lastUpdated": clock.iso(clock.to_datetime(clock.now()))}))


def test_an_old_session_is_kept_and_so_is_one_whose_id_starts_as_an_expired_one(pond, gemini, chats, cwd):
    for session_id in (FIRST, SECOND):
        Session(chats, session_id, cwd).turn(f"Count {session_id[7]}", "Three")
    (chats.parent / ".project_root").write_text(str(cwd))
    pond.import_path(chats)
    kept = gemini.resume(pond, FIRST)
    expired = Session(kept.paths[0].parent, SECOND[:-1] + "0", cwd)
    expired.turn("Long ago", "Yes")
    namesake = gemini.resume(pond, SECOND)

    listed = listed_after_a_start(gemini)

    assert not expired.path.exists()
    assert kept.session_id == FIRST and FIRST in listed and namesake.session_id in listed
    assert gemini.resume(pond, FIRST).paths == kept.paths


def test_sessions_that_it_has_yet_to_upgrade_are_not_hidden(pond, gemini, cwd, tmp_path, monkeypatch):
    monkeypatch.chdir(cwd)
    older = Session(tmp_path / "unused", cwd=cwd)
    older.turn("Count", "Three")
    fresh(older.save_as_document(gemini.sessions / hash_of(cwd) / "chats"))
    pond.import_path(gemini.sessions)
    store_messages(pond, "chat", turn("user", {"text": "Geese?"}), turn("assistant", {"text": "None"}))
    resumed = gemini.resume(pond, "chat")
    assert gemini.resume(pond, FIRST).session_id == FIRST

    assert "Geese?" in str(gemini.carry_on(pond, resumed))
    gemini.ask("Herons?", "--resume", FIRST)
    assert not pond.import_path(gemini.sessions).problems

    assert len(pond.sessions()) == 3 and spoken(pond, FIRST) == ["Count", "Three", "Herons?", "ok"]
    assert spoken(pond, resumed.session_id) == ["Geese?", "None", "What next?", "ok"]


def test_a_folder_with_the_name_of_another_gets_its_own_project(pond, gemini, cwd, tmp_path):
    (gemini.folder / "projects.json").write_text(json.dumps({"projects": {"/other/work": "work"}}))
    (gemini.sessions / "work-1").mkdir(parents=True)
    (gemini.sessions / "work-1" / ".project_root").write_text("/third/work")
    prompts = ["/usr/bin is full", " ? why", "<session_context> is a tag"]
    store_messages(pond, "chat", *(turn(role, {"text": text}) for text in prompts for role in ("user", "assistant")))
    resumed = gemini.resume(pond, "chat")
    before = contents(gemini.sessions)
    assert gemini.resume(pond, "chat") == resumed and contents(gemini.sessions) == before

    sent = gemini.carry_on(pond, resumed)

    assert resumed.paths[0].parts[-3] == "work-2"
    assert [item.text for item in sent if item.kind == "user" and item.text in prompts] == prompts
    pond.import_path(gemini.sessions)
    assert spoken(pond, resumed.session_id)[::2] == [*prompts, "What next?"]


def test_a_session_that_it_would_delete_is_not_written(pond, chats, home):
    Session(chats).message("user", "/usr/bin is full")
    pond.import_path(chats)

    with pytest.raises(InvalidInputError, match="would delete"):
        pond.resume(FIRST, "gemini")
    assert not (home / ".gemini").exists()


def test_large_output_is_whole_in_the_history_and_short_for_another_client(pond, gemini, model):
    call = Call("run_shell_command", {"command": "seq 9000; echo king''fisher; seq 19000"})
    model.reply = lambda conversation: "Done" if conversation[-1].kind == "result" else [call]
    gemini.ask("Count", "--yolo", "--session-id", FIRST)

    assert not pond.import_path(gemini.sessions).problems
    assert [hit.session_id for hit in pond.search("kingfisher", tools=True)] == [FIRST]
    assert "9000\nkingfisher\n1\n" in pond.history(FIRST)[1].tool_text
    assert "kingfisher" not in str(carried(pond, FIRST))
