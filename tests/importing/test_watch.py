"""Importing as files change, and reading only what was added."""

import errno
import json
import shutil
import signal
import subprocess
import sys

import anyio
import pytest

from strands_pond import InvalidInputError, UnavailableError
from strands_pond.claude import PondSessionStore
from strands_pond.clients.shared import bookmarks
from strands_pond.log import codec
from strands_pond.operations.importing import changes
from strands_pond.operations.writer import Writer

from ..claude.transcripts import PROJECT, Transcript, found, origin_for
from ..codex.rollouts import Rollout, turn
from ..gemini import samples as gemini
from ..pi import samples as pi
from . import opencode_databases as databases
from .samples import jsonl, said_in
from .watching import eventually, watching


@pytest.fixture(autouse=True)
def bookmarks_in_short_files(monkeypatch):
    monkeypatch.setattr(bookmarks, "MIN_BYTES", 1)


@pytest.fixture
def parsed(monkeypatch):
    """All the JSON that is parsed, from files and from the store."""
    seen, parse = [], codec.parse_json
    monkeypatch.setattr(codec, "parse_json", lambda text: seen.append(bytes(text)) or parse(text))
    return seen


def long_session(name="main"):
    session = Transcript(name)
    for number in range(100):
        session.turn(f"question{number}").note("mode", mode="normal")
    return session


def loaded(pond, session_id):
    return anyio.run(PondSessionStore(pond).load, {"project_key": PROJECT, "session_id": session_id})


def append(path, data):
    with path.open("ab") as file:
        file.write(data)


def add_turn(path, session, prompt):
    append(path, jsonl(session.turn(prompt).note("mode", mode="normal").entries[-3:]))


def await_hit(pond, word):
    eventually(lambda: pond.search(word))
    assert len(pond.search(word)) == 1


def test_it_follows_every_client_into_folders_that_come_later(pond, home):
    with watching(pond) as reports:
        path = (session := Transcript().turn("herons")).write(home / ".claude")
        rollout = Rollout(home / ".codex", 0, turn("egrets", "noted"))
        export = databases.child_of(databases.sample_export())
        database = databases.create(home / ".local/share/opencode/opencode.db", export)
        pi.Session(home / ".pi/agent/sessions/--work--").turn("rails", "noted")
        gemini.Session(home / ".gemini/tmp/work/chats").turn("coots", "noted")
        for word in ("herons", "egrets", "Subtask", "rails", "coots"):
            await_hit(pond, word)

        session.subagent("a1").turn("storks").write(home / ".claude")
        await_hit(pond, "storks")
        append(home / ".codex/session_index.jsonl", jsonl([{"id": rollout.id, "thread_name": "Waders"}]))
        eventually(lambda: pond.session(rollout.id).title == "Waders")

        shutil.rmtree(path.parents[2])
        Transcript("next").turn("cranes").write(home / ".claude")
        await_hit(pond, "cranes")
        Transcript("last").turn("ibises").write(home / ".claude", "-elsewhere")
        await_hit(pond, "ibises")
        database.close()
    assert pond.search("herons") and not any(report.problems for report in reports)


def test_a_turn_is_imported_without_parsing_the_earlier_ones(pond, tmp_path, parsed):
    path = (session := long_session()).write(tmp_path)
    fork = Transcript("fork")
    fork.entries = [{**entry, "sessionId": fork.id} for entry in session.entries[:30]]
    fork.write(tmp_path)
    pond.import_path(tmp_path / "projects")
    with watching(pond, tmp_path / "projects") as reports:
        parsed.clear()
        add_turn(path, session, "herons")
        eventually(lambda: len(reports) > 1)
    add_turn(path, session, "egrets")
    assert reports[1].records == 3 and not any(b"question50" in text for text in parsed)
    assert pond.import_path(path).records == 3 and loaded(pond, session.id) == session.entries


@pytest.mark.parametrize("client", [pi, gemini])
def test_so_is_one_of_the_other_clients(pond, tmp_path, parsed, client):
    session = client.Session(tmp_path / "sessions")
    for number in range(100):
        session.turn(f"question{number}", "noted")
    pond.import_path(session.path)
    session.turn("herons", "noted")
    parsed.clear()
    assert pond.import_path(session.path).records == 2 and not any(b"question50" in text for text in parsed)


def test_an_import_that_another_overtakes_reads_on_from_there(pond, tmp_path, monkeypatch):
    session = gemini.Session(tmp_path / "sessions")
    steps = session.command({"command": "ls"}, "herons")
    next(steps)
    pond.import_path(session.path)
    next(steps)
    up_to = bookmarks.Prefix.up_to

    def overtaken(*arguments):
        monkeypatch.setattr(bookmarks.Prefix, "up_to", up_to)
        pond.import_path(session.path)
        list(steps)
        return up_to(*arguments)

    monkeypatch.setattr(bookmarks.Prefix, "up_to", overtaken)
    assert pond.import_path(session.path).records == 3 and pond.search("herons", tools=True)
    [path] = pond.resume(gemini.FIRST, "gemini", tmp_path, folder=tmp_path / "elsewhere").paths[:1]
    assert len(path.read_bytes().splitlines()) == len(session.lines)


@pytest.mark.parametrize("way", ["checkpointed", "version 1"])
def test_forks_that_come_a_few_lines_at_a_time_end_as_one_import_has_them(pond, tmp_path, way):
    first = origin_for(way).turn("herons")
    second = first.fork(way).turn("egrets")
    third = second.fork(way, "third", 40).turn("storks")
    reports = iter(watcher := pond.watch(tmp_path / "projects"))
    next(reports)
    for session, cut in ((first, 1), (second, 2), (third, 3 if way == "checkpointed" else 1)):
        session.path(tmp_path).parent.mkdir(parents=True, exist_ok=True)
        for entries in (session.entries[:cut], session.entries[cut:]):
            append(session.path(tmp_path), jsonl(entries))
            next(reports)
    watcher.finish()
    assert not list(reports)
    assert [found(pond, word) for word in ("herons", "egrets", "storks")] == [[first.id], [second.id], [third.id]]


def test_a_half_written_line_waits_and_a_bad_one_is_reported_once(pond, tmp_path, parsed):
    path = (session := long_session()).write(tmp_path)
    with watching(pond, path) as reports:
        parsed.clear()
        data = jsonl(session.turn("herons", "egrets").entries[-2:])
        append(path, b"{bad\n" + data[:-40])
        await_hit(pond, "herons")
        append(path, data[-40:])
        await_hit(pond, "egrets")
    [problem] = [problem for report in reports for problem in report.problems]
    assert problem.startswith(f"{path}:301:")
    assert pond.import_path(path).problems == [problem] and loaded(pond, session.id) == session.entries


@pytest.mark.parametrize("edit", ["same size", "longer", "shorter"])
def test_a_rewritten_file_is_read_again_and_nothing_is_lost(pond, tmp_path, edit):
    path = (session := long_session()).write(tmp_path)
    with watching(pond, tmp_path / "projects"):
        add_turn(path, session, "herons")
        await_hit(pond, "herons")
        entry = session.entries[150]
        entry.update(uuid=entry["uuid"][::-1], message={"role": "user", "content": "kingfisher"})
        session.entries = {"same size": session.entries, "shorter": session.entries[:151]}.get(
            edit, [*session.entries[:100], {"type": "tag", "tag": "x"}, *session.entries[100:]]
        )
        with path.open("r+b") as file:
            file.truncate(file.write(jsonl(session.entries)))
        await_hit(pond, "kingfisher")
    assert len(said_in(pond, session.id)) == 203


def test_an_entry_that_comes_again_is_not_doubled(pond, tmp_path):
    path = (session := long_session()).write(tmp_path)
    pond.import_path(path)
    append(path, jsonl([session.entries[0], {**session.entries[3], "slug": "later"}]))
    assert pond.import_path(path).records == 1 and len(said_in(pond, session.id)) == 200


def test_a_file_that_lags_behind_the_store_doubles_nothing(pond, tmp_path):
    session = long_session()
    sent = [entry for entry in session.entries if "uuid" in entry]
    anyio.run(PondSessionStore(pond).append, {"project_key": PROJECT, "session_id": session.id}, sent)
    path = session.write(tmp_path)
    for end in (99, 100, 200, 300):
        path.write_bytes(jsonl(session.entries[:end]))
        pond.import_path(path)
    assert len(loaded(pond, session.id)) == 300


def test_several_watchers_store_each_line_once(store, tmp_path):
    pond, path = store.open(), (session := Transcript().turn("start")).write(tmp_path)
    with watching(pond, path), watching(store.open(), path.parent), watching(store.open(), path.parents[1]):
        for number in range(5):
            add_turn(path, session, f"heron{number}")
            eventually(lambda: len(loaded(pond, session.id)) >= len(session.entries))
    assert loaded(pond, session.id) == session.entries


def test_what_is_erased_or_scrubbed_meanwhile_stays_so(pond, tmp_path):
    erased, scrubbed = long_session("erased"), long_session("scrubbed")
    paths = erased.write(tmp_path), scrubbed.write(tmp_path)
    with watching(pond, tmp_path / "projects"):
        pond.erase(erased.id)
        pond.scrub("question50")
        add_turn(paths[0], erased, "herons")
        add_turn(paths[1], scrubbed, "egrets")
        await_hit(pond, "egrets")
    assert [session.id for session in pond.sessions()] == [scrubbed.id] and not pond.search("question50")


def test_a_turn_lists_no_store_and_yet_an_erasure_is_noticed(own_store, tmp_path, monkeypatch):
    pond, watched = own_store.open(), own_store.open()
    path = (session := Transcript().turn("herons")).write(tmp_path)
    (other := Transcript("other").turn("cranes")).write(tmp_path)
    with watching(watched, tmp_path / "projects") as reports:
        with monkeypatch.context() as patch:
            patch.setattr(watched._scope.store, "heads", None)
            add_turn(path, session, "egrets")
            eventually(lambda: len(reports) > 1)
        pond.erase(session.id, allow_reuse=True)
        add_turn(path, session, "storks")
        add_turn(other.path(tmp_path), other, "ibises")
        await_hit(pond, "ibises")
    assert [kept.id for kept in pond.sessions()] == [other.id]


def test_it_outlasts_an_outage_of_the_store(pond, tmp_path, monkeypatch):
    def fail(*_):
        raise UnavailableError("The disk is full.")

    path = (session := long_session()).write(tmp_path)
    with watching(pond, path) as reports:
        with monkeypatch.context() as outage:
            outage.setattr(Writer, "write_many", fail)
            add_turn(path, session, "herons")
            eventually(lambda: len(reports) > 1)
        await_hit(pond, "herons")
    assert reports[1].problems == ["The disk is full. Trying again."]


def test_it_does_not_write_to_a_store_that_was_deleted(pond, sqlite_store, tmp_path, monkeypatch):
    monkeypatch.setattr("strands_pond.operations.importing.watching._RETRY_SECONDS", [0])
    path = (session := Transcript().turn("start")).write(tmp_path)
    next(reports := iter(pond.watch(path)))
    shutil.rmtree(sqlite_store.folder)
    add_turn(path, session, "herons")
    with pytest.raises(UnavailableError, match="was deleted"):
        list(reports)


def test_it_polls_if_the_system_has_no_watches_left(pond, tmp_path, monkeypatch, caplog):
    class Exhausted(changes.Observer):
        def schedule(self, *_, **__):
            raise OSError(errno.ENOSPC, "inotify watch limit reached")

    monkeypatch.setattr(changes, "Observer", Exhausted)
    path = (session := Transcript().turn("start")).write(tmp_path)
    with watching(pond, tmp_path / "projects"):
        add_turn(path, session, "herons")
        await_hit(pond, "herons")
    assert "Looking every second" in caplog.text


def test_a_folder_that_is_linked_or_moved_in_is_followed(pond, tmp_path):
    (real := tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to(real)
    path = (session := Transcript().turn("herons")).write(tmp_path)
    with watching(pond, tmp_path / "link"):
        moved = path.parent.rename(real / PROJECT) / path.name
        await_hit(pond, "herons")
        add_turn(moved, session, "egrets")
        await_hit(pond, "egrets")


def opencode_message(export, number, text):
    ids = {"sessionID": export["info"]["id"]}
    info = {"id": f"msg_{number:03}", "role": "user", "time": {"created": number + 1}, **ids}
    return {"info": info, "parts": [{"id": f"prt_{number:03}", "type": "text", "text": text, **ids}]}


def test_of_opencodes_database_it_reads_the_latest_messages(pond, tmp_path, parsed):
    export = databases.sample_export()
    export["messages"] = [opencode_message(export, number, f"question{number}") for number in range(100)]
    database = databases.create(path := tmp_path / "data" / "opencode.db", export)
    with watching(pond, path) as reports:
        parsed.clear()
        databases.save(database, {**export, "messages": [opencode_message(export, 100, "herons")]})
        eventually(lambda: len(reports) > 1)
        assert not any(b"question50" in text for text in parsed)

        streamed = json.dumps({"type": "text", "text": "herons and egrets"})
        database.execute("UPDATE part SET data = ? WHERE id = 'prt_100'", (streamed,))
        await_hit(pond, "egrets")
        database.execute("DELETE FROM message WHERE id >= 'msg_050'; DELETE FROM part WHERE id >= 'prt_050'")
        for number, word in ((101, "storks"), (102, "cranes")):
            databases.save(database, {**export, "messages": [opencode_message(export, number, word)]})
            await_hit(pond, word)
    assert pond.import_path(path).records == 0 and len(pond.history(export["info"]["id"])) == 103
    database.close()


def test_only_files_and_folders_can_be_watched(pond):
    with pytest.raises(InvalidInputError, match="Only a file or a folder"):
        pond.watch("s3://bucket/sessions")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_the_command_runs_until_a_signal(pond, tmp_path, number):
    command = [sys.executable, "-m", "strands_pond", "import", "--watch", tmp_path / "projects", "--url", pond.url]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert "Imported 0 records" in process.stdout.readline()
            Transcript().turn("herons").write(tmp_path)
            assert "Imported 2 records into 1 session" in process.stdout.readline()
        finally:
            process.send_signal(number)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 0
