"""Resuming in whichever opencode is installed, with just the command that is printed."""

import base64
import json
from contextlib import closing

import pytest

from examples.model_server import ModelServer

from ..importing.opencode_samples import message_2, prompt_2, reply_2, session
from ..judge.opencode import JSON_FILES, VERSION_2, OpencodeDriver
from ..judge.script import words_in
from ..support.clients import Opencode
from .sources import CODEX, OPENCODE, spoken

VERSION_1 = None


@pytest.fixture
def model():
    with ModelServer(distinct_bills=True) as server:
        yield server


def words(sent):
    return [word for item in sent for word in words_in(item)]


def change_settings(client, **changes):
    settings = json.loads(client.environment["OPENCODE_CONFIG_CONTENT"]) | changes
    client.environment["OPENCODE_CONFIG_CONTENT"] = json.dumps(
        {name: value for name, value in settings.items() if value}
    )


@pytest.mark.parametrize(
    ("written_by", "installed"), [(VERSION_1, VERSION_2), (VERSION_2, VERSION_1), (JSON_FILES, VERSION_1)]
)
def test_a_session_goes_on_in_another_version(pond, model, tmp_path, cwd, written_by, installed):
    with closing(OpencodeDriver(model, tmp_path / "old", cwd, written_by)) as old:
        for action in (old.attach, old.tool_call, old.failing_command, old.prompt, old.undo):
            action()
        pond.import_path(old.sessions)
        at_home = old.ask_model("Go on")
    said = spoken(pond, old.session_id)

    with closing(OpencodeDriver(model, tmp_path / "new", cwd, installed, old.script)) as new:
        resumed = new.take_up(pond, old.session_id)
        sent = new.ask_model("Go on")
    report = pond.import_path(new.sessions)

    assert (resumed.session_id, resumed.fidelity) == (old.session_id, "native")
    assert words(sent) == words(at_home)
    assert not (report.problems or report.unknown)
    assert spoken(pond, old.session_id)[:-1] == [*said, "Go on"]


def test_what_a_change_of_version_leaves_out_is_counted(pond, model, tmp_path, cwd):
    summary = message_2(3, "compaction", status="completed", summary="So far")
    reply = reply_2(5, {"type": "reasoning", "text": "Hmm"}, {"type": "hologram"}, "2")
    export = session("a", prompt_2(1, "One"), reply_2(2, "1"), summary, prompt_2(4, "Two"), reply)
    (path := tmp_path / "export.json").write_text(json.dumps(export))
    pond.import_path(path)

    with closing(OpencodeDriver(model, tmp_path / "new", cwd, VERSION_1)) as new:
        assert new.take_up(pond, "ses_a").omitted == {"unsent_message": 2, "reasoning": 1, "hologram": 1}


@pytest.mark.parametrize("imported_before", [False, True])
def test_an_upgraded_database_doubles_nothing(pond, model, tmp_path, cwd, imported_before):
    with closing(OpencodeDriver(model, tmp_path / "home", cwd)) as client:
        for action in (client.prompt, client.compact, client.attach, client.subagent, client.prompt):
            action()
        client.close()
        if imported_before:
            pond.import_path(client.sessions)
        client.use(VERSION_2)
        client.server.wait_for_upgrade()
        client.undo()
        client.tool_call()
        parent = client.session_id
        client.fork()
        client.prompt()
        assert not pond.import_path(client.sessions).problems
        stored = client.stored_text()
        billed = sum(bill.output_tokens for bill in model.bills if f'"output":{bill.output_tokens}' in stored)
        at_home = client.comparable(client.ask_model("Go on"))

    prompts = [word for word in client.script.words if word.startswith("prompt")]
    rows = pond.sql("SELECT search_text FROM messages WHERE role = 'user' AND search_text LIKE '%prompt%'")
    assert sorted(row["search_text"] for row in rows) == prompts
    assert pond.sql("SELECT sum(output_tokens) AS tokens FROM messages") == [{"tokens": billed}]
    assert pond.session(client.session_id).parent == parent
    with closing(client.elsewhere(tmp_path / "fresh")) as fresh:
        fresh.take_up(pond, client.session_id)
        assert fresh.comparable(fresh.ask_model("Go on")) == at_home


def test_the_database_of_version_2_gives_what_it_exports(pond, model, tmp_path, cwd):
    with closing(OpencodeDriver(model, tmp_path / "home", cwd, VERSION_2)) as client:
        change_settings(client, experimental={"media_blob": True})
        for action in (client.attach, client.failing_command, client.own_command, client.compact, client.fork):
            action()
        exported = client.run(client.program, "session", "export", client.session_id)
        pond.import_path(client.sessions)
    (tmp_path / "export.json").write_text(exported)

    report = pond.import_path(tmp_path / "export.json")

    assert (report.records, report.unchanged) == (0, 1)
    (file,) = (part for part in pond.history(client.session_id)[0].parts if part.type == "file")
    assert base64.b64encode(file.data).decode() in exported


@pytest.mark.parametrize("release", [VERSION_2, JSON_FILES])
def test_a_converted_session_needs_no_model_named(filled, model, home, cwd, release):
    client = Opencode(model, home, cwd, release)
    client.carry_on(filled, client.resume(filled, CODEX))
    # The others are for titles.
    (sent,) = (sent for sent in model.conversations if sent.request.get("tools"))

    assert any("the pond has 3 ducks" in item.text for item in sent if item.kind == "result")


@pytest.mark.parametrize(
    ("source", "configured", "recent", "expected"),
    [
        (CODEX, "mock/other", ["scripted"], "other"),
        (CODEX, None, ["retired", "other"], "other"),
        (CODEX, None, [], "scripted"),
        (OPENCODE, "mock/other", [], "other"),
    ],
)
def test_the_model_is_the_one_that_opencode_would_choose(filled, start, model, source, configured, recent, expected):
    client = start(Opencode)
    change_settings(client, model=configured)
    state = client.home / ".local" / "state" / "opencode" / "model.json"
    state.parent.mkdir(parents=True)
    state.write_text(json.dumps({"recent": [{"providerID": "mock", "modelID": name} for name in recent]}))

    client.carry_on(filled, client.resume(filled, source))

    assert model.conversations[-1].request["model"] == expected


@pytest.mark.parametrize("release", [VERSION_1, VERSION_2])
def test_a_home_that_has_less_of_the_session_gets_a_branch(pond, model, tmp_path, cwd, release):
    with closing(OpencodeDriver(model, tmp_path / "desk", cwd, release)) as desk:
        desk.prompt()
        pond.import_path(desk.sessions)
        session_id = desk.session_id
        assert desk.take_up(pond, session_id).session_id == session_id
        with closing(desk.elsewhere(tmp_path / "laptop")) as laptop:
            laptop.take_up(pond, session_id)
            laptop.send("On the train")
        pond.import_path(laptop.sessions)

        assert desk.take_up(pond, session_id).session_id != session_id
        assert "On the train" in [item.text for item in desk.ask_model("Go on")]
