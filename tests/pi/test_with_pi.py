"""The real pi, and a real pond server."""

import json

import pytest

from ..importing.samples import copied, entries_in
from ..resuming.sources import carried, input_tokens, outline, spoken
from ..support.clients import Pi
from ..support.stores import bytes_under
from .samples import FIRST, REAL, REAL_ID, SECOND, SESSIONS, Session


@pytest.mark.parametrize("version", [1, 2])
def test_an_old_file_that_pi_rewrites_is_not_doubled(pond, sqlite_store, start, cwd, tmp_path, version):
    pi = start(Pi)
    session = Session(pi.sessions / f"-{str(cwd).replace('/', '-')}--", version=version, cwd=cwd)
    session.turn("Count the ducks", "Three")
    kept = session.turn("pin 4711", "Noted")
    session.add("compaction", summary="Counted", **{"firstKeptEntryId": kept} if kept else {"firstKeptEntryIndex": 3})
    session.fork(SECOND).turn("Geese?", "None")
    backup = copied(session.path, tmp_path / "backup")
    pond.import_path(pi.sessions)
    pond.redact(FIRST, pond.history(FIRST)[2])
    ids = [message.id for message in pond.history(FIRST)]

    pi.ask("Herons?", "--session", FIRST)
    assert entries_in(session.path)[0]["version"] == 3
    for path in (pi.sessions, backup, session.path):
        assert not pond.import_path(path).problems

    assert spoken(pond, FIRST) == ["Count the ducks", "Three", "[redacted]", "Noted", "Herons?", "ok"]
    assert [message.id for message in pond.history(FIRST)][:4] == ids
    assert carried(pond, FIRST) == ["Counted", "[redacted]", "Noted", "Herons?", "ok"]
    assert input_tokens(pond) == {"m1": 30, "scripted": 10}
    assert b"pin 4711" not in bytes_under(sqlite_store.folder)
    resumed = pi.resume(pond, FIRST)
    assert "4711" not in str(sent := pi.carry_on(pond, resumed)) and "Herons?" in str(sent)


@pytest.mark.parametrize("where", ["setting", "folder"])
def test_the_printed_command_finds_a_session_wherever_it_was_put(pond, start, tmp_path, where):
    pi, mine = start(Pi), pond.project("mine")
    if where == "setting":
        (pi.cwd / ".pi").mkdir()
        (pi.cwd / ".pi" / "settings.json").write_text(json.dumps({"sessionDir": "chats"}))
    mine.import_path(REAL)
    resumed = pi.resume(mine, REAL_ID, folder=tmp_path / "out" if where == "folder" else None)

    assert resumed.session_id == REAL_ID and pi.sessions not in resumed.paths[0].parents
    assert outline(pi.carry_on(mine, resumed))[-2:] == [("assistant", "Three."), ("user", "What next?")]
    mine.import_path(resumed.paths[0])
    assert spoken(mine, REAL_ID)[-4:] == ["How many ducks?", "Three.", "What next?", "ok"]
    assert pi.resume(mine, REAL_ID, folder=tmp_path / "out" if where == "folder" else None).paths == resumed.paths


def test_on_a_server_it_is_the_session_that_pond_itself_imports(server_store, pond_program, folder):
    pond_program.run("sync", "pi-coding-agent", "--path", SESSIONS)
    pond, session = server_store.open(), Session(folder / "--home-dev-project--")
    session.turn("Any herons?", "One")

    assert entries_in(pond.resume(REAL_ID, "pi").paths[0]) == entries_in(REAL)
    for path in (SESSIONS, folder):
        assert not pond.import_path(path).problems
    pond_program.run("sync", "pi-coding-agent", "--path", folder)

    pond = server_store.open()
    assert sorted(session.id for session in pond.sessions()) == sorted([FIRST, REAL_ID])
    assert spoken(pond, REAL_ID).count("Three.") == 1 and spoken(pond, FIRST) == ["Any herons?", "One"]
    assert [hit.session_id for hit in pond.search("herons")] == [FIRST]
