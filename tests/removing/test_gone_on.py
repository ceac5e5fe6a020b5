"""Retention spares a session that is idle in the pond, but has gone on in its client since the last import."""

import json
import os
from contextlib import closing
from datetime import datetime, timezone
from pathlib import Path

import pytest
from strands.session import FileSessionManager

from ..claude.transcripts import CWD, Transcript
from ..codex.rollouts import Rollout, turn
from ..gemini.samples import Session
from ..importing import opencode_databases as databases
from ..importing import opencode_samples as opencode
from ..importing.samples import entries_in
from ..pi import samples
from ..support.agents import agent_on, chat

JUNE_AT_HALF_PAST = datetime(2026, 6, 1, 10, 30, tzinfo=timezone.utc)


def now():
    return datetime.now(timezone.utc)


def claude(folder):
    busy, idle = Transcript("busy").turn("Ducks?"), Transcript("idle").turn("Geese?")
    busy.write(folder), idle.write(folder)
    yield folder, idle.id
    yield JUNE_AT_HALF_PAST
    busy.user("Herons?", timestamp=now().isoformat()).write(folder)
    # Too old to count, though its file has changed.
    idle.turn("Swans?").note("mode", mode="plan").write(folder)


def codex(folder):
    busy, idle = Rollout(folder, 0, turn("Ducks?", "Three")), Rollout(folder, 1, turn("Geese?", "None"))
    yield folder / "sessions", idle.id
    yield JUNE_AT_HALF_PAST
    busy.append(40, turn("Herons?", "One")), os.utime(idle.path)
    busy.path.rename(busy.path.parents[1] / busy.path.name)


def opencode_database(folder):
    busy, idle = (opencode.session(name, opencode.prompt_1(1, "Ducks?")) for name in ("busy", "idle"))
    database = databases.create(folder / "mine.db", busy, idle)
    yield folder / "mine.db", "ses_idle"
    yield datetime.fromtimestamp(opencode.START / 1000 + 1, timezone.utc)
    databases.save(
        database, opencode.session("busy", opencode.prompt_1(1, "Ducks?"), opencode.prompt_1(5000, "Herons?"))
    )
    database.close()


def gemini(folder):
    busy, idle = Session(folder), Session(folder, "idle")
    busy.turn("Ducks?", "Three"), idle.turn("Geese?", "None")
    yield folder, "idle"
    yield datetime.fromisoformat(samples.now().replace("Z", "+00:00"))
    busy.turn("Herons?", "One")


def strands(folder):
    busy, idle = (agent_on(FileSessionManager(name, str(folder))) for name in ("busy", "idle"))
    busy("Ducks?"), idle("Geese?")
    yield folder, "idle"
    yield now()
    busy("Herons?")


def pi(folder):
    busy, idle = samples.Session(folder), samples.Session(folder, samples.SECOND)
    busy.turn("Ducks?", "Three"), idle.turn("Geese?", "None")
    yield folder, samples.SECOND
    yield datetime.fromisoformat(samples.now().replace("Z", "+00:00"))
    busy.turn("Herons?", "One")


@pytest.mark.parametrize("client", [claude, codex, opencode_database, gemini, pi, strands])
@pytest.mark.parametrize("project", [None, "ann"])
def test_it_is_spared_and_its_new_turns_are_imported(pond, tmp_path, monkeypatch, client, project):
    monkeypatch.setenv("CODEX_HOME", str(tmp_path / "client"))
    importer, steps = pond.project(project) if project else pond, client(tmp_path / "client")
    place, idle = next(steps)
    importer.import_path(place)
    cutoff = next(steps)
    next(steps, None)

    for dry_run in (True, False):
        assert [session.id for session in pond.erase_all(cutoff, dry_run).sessions] == [idle]
    assert not pond.search("herons")
    importer.import_path(place)
    assert len(pond.sessions()) == len(pond.search("ducks")) == len(pond.search("herons")) == 1


@pytest.mark.parametrize("is_continued", [False, True])
def test_so_is_a_conversion_of_an_idle_session(pond, tmp_path, is_continued):
    chat(pond, "chat", "Ducks?", "Three")
    cutoff = now()
    (path,) = pond.resume("chat", "claude", CWD, folder=tmp_path / "projects", write_files=True).paths
    last = [entry for entry in entries_in(path) if "uuid" in entry][-1]
    prompt = {"type": "user", "uuid": "new", "message": {"content": "Herons?"}, "timestamp": now().isoformat()}
    with path.open("a") as file:
        file.write(
            json.dumps(last | prompt | {"parentUuid": last["uuid"]} if is_continued else {"type": "mode"}) + "\n"
        )

    assert len(pond.erase_all(cutoff).sessions) == 2 - is_continued
    pond.import_path(path)
    assert len(pond.search("herons")) == len(pond.search("ducks")) == is_continued


@pytest.mark.parametrize("busy", ["chat", "helper", "inner"])
@pytest.mark.parametrize("is_imported", [False, True])
def test_a_chat_and_its_subagents_are_spared_together(pond, tmp_path, busy, is_imported):
    parents = {"chat": None, "helper": "ses_chat", "inner": "ses_helper", "other": "ses_chat", "idle": None}

    def session(name, *later):
        made = opencode.session(name, opencode.prompt_1(1 + list(parents).index(name), name), *later)
        made["info"]["parentID"] = parents[name]
        return made

    with closing(databases.create(path := tmp_path / "mine.db", *map(session, parents))) as database:
        pond.import_path(path)
        databases.save(database, session(busy, opencode.prompt_1(5000, "Herons?")))
    if is_imported:
        pond.import_path(path)

    cutoff = datetime.fromtimestamp(opencode.START / 1000 + 1, timezone.utc)
    assert [session.id for session in pond.erase_all(cutoff).sessions] == ["ses_idle"]
    assert len(pond.sessions(subagents=True)) == 4


@pytest.mark.parametrize("spoil", [Path.exists, Path.mkdir, os.mkfifo, lambda path: path.write_bytes(b"\xff\0" * 99)])
def test_a_file_that_cannot_be_read_spares_nothing(pond, tmp_path, spoil):
    pond.import_path(path := Transcript().turn("Ducks?").write(tmp_path))
    path.unlink(), spoil(path)
    assert len(pond.erase_all(JUNE_AT_HALF_PAST).sessions) == 1
