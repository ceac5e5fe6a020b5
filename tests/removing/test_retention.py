"""Erasing what is old: who is spared, and what becomes of the id."""

from asyncio import run
from datetime import datetime, timedelta, timezone

import pytest
from click.testing import CliRunner
from strands.session import FileSessionManager, SnapshotSessionManager
from strands.storage import LocalFileStorage

from strands_pond import ErasedError, Pond, PondStorage
from strands_pond.cli import main
from strands_pond.log import Key, codec
from strands_pond.stores.base import Task
from strands_pond.testing import Call

from ..support.agents import agent_on, chat, returning, texts
from ..support.bulk import conversation
from .support import MANAGERS, SECRET, convert, fetch, kill_points, killed_at, recall

RAW = SECRET.encode()


def now():
    return datetime.now(timezone.utc)


def offload(pond, session_id, data):
    call_id = fetch(pond, session_id, {}, [{"text": "see the file"}]).messages[1]["content"][0]["toolUse"]["toolUseId"]
    run(PondStorage(pond).write(key := f"offloader/{call_id}_0", data))
    return key


def test_a_chat_that_wakes_during_the_run_keeps_its_offloaded_results(own_store, monkeypatch):
    pond = own_store.open()
    kept, gone = offload(pond, "wakes", b"needed"), offload(pond, "sleeps", RAW)
    backend = pond._scope.store

    def wake_then_erase(*arguments, erase=backend.erase):
        chat(pond, "wakes", "Back again", "ok")
        return erase(*arguments)

    monkeypatch.setattr(backend, "erase", wake_then_erase)
    assert [session.id for session in pond.erase_all(now()).sessions] == ["sleeps"]
    assert [run(PondStorage(pond).read(key)) for key in (kept, gone)] == [b"needed", None]


def test_a_killed_erasure_is_finished_in_the_other_sessions_too(own_store):
    pond = own_store.open()
    for number in kill_points(own_store):
        secret, name = f"{SECRET}-{number}-", f"chat-{number}"
        offload(pond, name, secret.encode()), chat(pond, name, f"It is {secret}", "ok")
        recall(pond, f"asker-{number}", "conversations_read_on", {"session_id": name, "message_id": "default:4"})
        was_killed = killed_at(number, own_store, lambda pond: pond.erase(name))  # noqa: B023

        own_store.open().status(check=True)
        is_there = name in {session.id for session in own_store.open().sessions()}
        assert is_there or secret.encode() not in own_store.raw()
        if not was_killed:
            assert not is_there and number > 2
            break


@pytest.mark.parametrize("manager", MANAGERS)
def test_after_retention_the_id_is_free_but_not_for_an_agent_from_before(own_store, manager):
    pond = own_store.open()
    agent_on(manager("+15550100", pond))(SECRET)
    old = agent_on(manager("+15550100", pond))
    pond.erase_all(now())

    for prompt in ("Hello again", "Still me"):
        with pytest.raises(Exception) as error:
            old("Remember me?")
        assert isinstance(getattr(error.value, "original_exception", error.value), ErasedError)
        agent_on(manager("+15550100", pond))(prompt)

    assert texts(pond.history("+15550100")) == ["Hello again", "ok", "Still me", "ok"]
    assert RAW not in own_store.raw()


@pytest.mark.parametrize("kind", ["files", "snapshots"])
@pytest.mark.parametrize("is_reused", [False, True])
def test_no_import_or_copy_revives_the_old_chat(pond, sqlite_store, tmp_path, kind, is_reused):
    folder = tmp_path / "old"
    storage = LocalFileStorage(str(folder))
    manager = (
        FileSessionManager("chat", str(folder)) if kind == "files" else SnapshotSessionManager("chat", storage=storage)
    )
    agent = agent_on(manager, Call("fetch", {}), agent_id="old", tools=[returning([{"text": "see the file"}])])
    agent(SECRET)
    run(storage.write(f"offloader/{agent.messages[1]['content'][0]['toolUse']['toolUseId']}_0", RAW))
    pond.import_path(folder)
    with Pond(tmp_path / "backup.db") as backup:
        pond.copy_to(backup)
        pond.erase_all(now())
        if is_reused:
            chat(pond, "chat", "A new customer", "ok")

        pond.import_path(folder)
        assert RAW not in sqlite_store.raw()
        assert backup.copy_to(pond).refused == 1

    assert RAW not in sqlite_store.raw() and len(pond.sessions()) == is_reused


def test_a_ban_can_be_lifted_and_put_back_and_a_copy_follows(own_store, tmp_path):
    pond = own_store.open()
    chat(pond, "chat", SECRET, "ok", project="ann")
    pond.project("ann").erase_all()
    with Pond(tmp_path / "backup.db") as backup:
        pond.copy_to(backup)
        for _ in range(2):
            with pytest.raises(ErasedError):
                chat(pond, "chat", "Banned", "ok", project="ann")
            pond.erase("chat", allow_reuse=True)
            chat(pond, "chat", "Welcome back", "ok", project="ann")

            backup.copy_to(pond), pond.copy_to(backup)
            assert texts(backup.history("chat")) == texts(pond.history("chat")) == ["Welcome back", "ok"]
            pond.erase("chat", allow_reuse=True), pond.erase("chat")


def test_the_defaults_can_be_overridden(pond):
    chat(pond, "old", "Hello", "ok"), chat(pond, "account", "Hello", "ok", project="ann")
    pond.project("ann").erase_all(allow_reuse=True), pond.erase_all(timedelta(0), allow_reuse=False)

    chat(pond, "account", "Back", "ok", project="ann")
    with pytest.raises(ErasedError):
        chat(pond, "old", "Back", "ok")


def test_inherited_text_is_found_and_counted_once_its_parent_goes(own_store, tmp_path):
    pond = own_store.open()
    chat(pond, "root", "Herons first", "ok", "dropped", "ok")
    middle = pond.resume("root", "strands", before="default:2").session_id
    chat(pond, middle, "Otters next", "ok")
    leaves = [convert(pond, middle, "strands", tmp_path, project=name) for name in ("ann", "bob")]
    cutoff = now()
    chat(pond, "root", "Still here", "ok")
    for leaf, project in zip(leaves, ("ann", "bob"), strict=True):
        chat(pond, leaf, "Carry on", "ok", project=project)

    assert [session.id for session in pond.erase_all(cutoff).sessions] == [middle]

    assert {hit.session_id for hit in pond.search("otters")} == set(leaves)
    assert [hit.session_id for hit in pond.search("herons")] == ["root"]
    assert pond.sql("SELECT sum(output_tokens) / 5 AS responses FROM messages") == [{"responses": 6}]


def test_a_chain_of_1100_branches(pond, sqlite_store):
    chat(pond, session_id := "chat", SECRET, "ok", "two", "ok")
    for _ in range(1100):
        session_id = pond.resume(session_id, "strands", before="default:1").session_id
        pond._scope.writer.write(Key("default", session_id), conversation(["a reply"]))

    assert len(pond.redact(session_id, "default:0").sessions) == 1101
    assert RAW not in sqlite_store.raw()
    assert len(pond.erase("chat", cascade=True).sessions) == 1101


def test_a_copy_that_refused_a_session_says_so_and_fails(pond, tmp_path):
    chat(pond, "chat", "Hello", "ok")
    with Pond(tmp_path / "backup.db") as backup:
        pond.copy_to(backup), backup.erase("chat")

    result = CliRunner().invoke(main, ["--url", pond.url, "copy", str(tmp_path / "backup.db")])
    assert result.exit_code == 1 and "Refused 1 session" in result.stderr


def test_a_later_versions_task_is_kept_and_stops_nothing(pond, sqlite_store):
    task = Task(codec.digest("default"), "1-0.rekeying", codec.encode({"some": "work"}))
    pond._scope.store.add_task(task)
    chat(pond, "chat", "Hello", "ok")

    assert [session.id for session in sqlite_store.open().project("default").erase_all().sessions] == ["chat"]
    assert list(pond._scope.store.tasks(None)) == [task]
