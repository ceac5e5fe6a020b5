from asyncio import run
from contextlib import closing, suppress
from datetime import datetime, timezone

import apsw
import pytest

from strands_pond import (
    ConflictError,
    CopyReport,
    ErasedError,
    InvalidInputError,
    Pond,
    PondSessionManager,
    PondStorage,
    UnsupportedError,
)
from strands_pond.claude import PondSessionStore
from strands_pond.operations import copying
from strands_pond.testing import REDACTED, Redact

from ..claude.test_store import KEY, prompt
from ..support.agents import agent_on, chat, texts
from ..support.stores import TRANSCRIPTS


@pytest.fixture
def laptop(tmp_path):
    with Pond(tmp_path / "laptop.db", fsync=False) as pond:
        yield pond


def everything(pond):
    return {session.id: (session, pond.project(session.project).history(session.id)) for session in pond.sessions()}


def test_there_and_back_again(store, laptop, tmp_path):
    laptop.import_path(TRANSCRIPTS)
    agent = chat(laptop, "chat", "Hello \ud83d", "Hi")
    laptop.update("chat", title="Greetings", metadata={"a": 1})
    run(PondStorage(laptop).write("memory/a.md", b"noted"))

    first = laptop.copy_to(store.open())
    assert laptop.copy_to(store.open()) == CopyReport(unchanged=first.sessions)
    store.open().copy_to(tmp_path / "restored.db")

    with Pond(tmp_path / "restored.db") as restored:
        assert everything(restored) == everything(store.open()) == everything(laptop)
        assert agent_on(PondSessionManager("chat", restored)).messages == agent.messages
        assert run(PondStorage(restored).read("memory/a.md")) == b"noted"


def test_a_second_copy_sends_only_what_is_new(store, laptop):
    agent = chat(laptop, "chat", "one", "ok")
    chat(laptop, "other", "one", "ok")
    laptop.copy_to(store.open())
    agent("two")

    report = laptop.copy_to(store.open())
    assert (report.sessions, report.unchanged) == (1, 1) and 2 <= report.records <= 3
    assert texts(store.open().history("chat")) == ["one", "ok", "two", "ok"]


def test_an_interrupted_copy_is_finished_by_the_next(pond, laptop, monkeypatch):
    monkeypatch.setattr(copying, "_BATCH_SESSIONS", 2)
    for number in range(5):
        chat(laptop, f"chat {number}", "hello", "ok")

    def interrupt(done, total):
        if done == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        laptop.copy_to(pond, progress=interrupt)
    assert (laptop.copy_to(pond).unchanged, everything(pond)) == (2, everything(laptop))


def test_a_confined_handle_copies_one_project(pond, laptop):
    chat(laptop, "a", "hello", "ok", project="ann"), chat(laptop, "b", "hello", "ok", project="bob")
    laptop.project("ann").copy_to(pond)

    assert [session.id for session in pond.sessions()] == ["a"]
    for target in (pond.project("bob"), laptop):
        with pytest.raises(InvalidInputError):
            laptop.project("ann").copy_to(target)


def test_erasures_and_redactions_are_carried(own_store, laptop):
    for name, secret in {"erased": "marlin", "cleared": "halibut", "redacted": "swordfish"}.items():
        chat(laptop, name, secret, "ok")
    chat(laptop, "never copied", "tuna", "ok"), laptop.erase("never copied")
    laptop.copy_to(backup := own_store.open())
    laptop.erase("erased"), laptop.erase("cleared", allow_reuse=True), chat(laptop, "cleared", "afresh", "ok")
    agent_on(PondSessionManager("redacted", laptop), Redact())()

    assert laptop.copy_to(backup).erased == 2
    assert everything(backup) == everything(laptop)
    assert [word for word in (b"marlin", b"halibut", b"swordfish") if word in own_store.raw()] == []
    with pytest.raises(ErasedError):
        chat(backup, "never copied", "tuna", "ok")


def test_what_the_destination_erased_or_redacted_stays_so(own_store, laptop):
    agents = [chat(laptop, name, "swordfish", "ok") for name in ("erased", "cleared", "redacted")]
    laptop.copy_to(backup := own_store.open())
    backup.erase("erased"), backup.erase("cleared", allow_reuse=True)
    agent_on(PondSessionManager("redacted", backup), Redact())()
    agents[0]("more"), agents[1]("more")

    assert laptop.copy_to(backup).refused == 2
    assert texts(backup.history("redacted"))[0] == REDACTED and b"swordfish" not in own_store.raw()


def test_a_server_that_cannot_purge_is_an_error(server_store, laptop):
    chat(laptop, "erased", "marlin", "ok"), chat(laptop, "redacted", "swordfish", "ok")
    laptop.copy_to(server := server_store.open())
    laptop.erase("erased")
    agent_on(PondSessionManager("redacted", laptop), Redact())()

    with pytest.raises(UnsupportedError, match=r"'erased', 'redacted'"):
        laptop.copy_to(server)
    assert server.search("swordfish") == []


def test_work_at_the_destination_is_never_overwritten(pond, laptop):
    for name in ("both", "there"):
        chat(laptop, name, "one", "ok")
    laptop.copy_to(pond)
    chat(pond, "both", "at the destination", "ok"), chat(pond, "there", "at the destination", "ok")
    chat(laptop, "both", "at the source", "ok"), chat(laptop, "new", "hello", "ok")

    for source, target in ((laptop, pond), (pond, laptop)):
        with pytest.raises(ConflictError, match="'both' changed in both"):
            source.copy_to(target)
    assert (texts(pond.history("both"))[2], texts(laptop.history("both"))[2]) == ("at the destination", "at the source")
    assert texts(laptop.history("there"))[2] == "at the destination" and pond.history("new")


def test_a_redaction_never_replaces_the_destinations_own_message(pond, laptop):
    chat(laptop, "chat", "one", "ok")
    laptop.copy_to(pond)
    chat(pond, "chat", "at the destination", "ok")
    agent_on(PondSessionManager("chat", laptop), Redact())("swordfish")

    with pytest.raises(ConflictError):
        laptop.copy_to(pond)
    assert texts(pond.history("chat")) == ["one", "ok", "at the destination", "ok"]


def test_a_redaction_is_carried_even_if_both_have_changed(sqlite_store, pond, laptop):
    chat(laptop, "chat", "swordfish", "ok")
    laptop.copy_to(pond)
    chat(pond, "chat", "at the destination", "ok")
    agent_on(PondSessionManager("chat", laptop), Redact())()

    with pytest.raises(ConflictError):
        laptop.copy_to(pond)
    assert texts(pond.history("chat"))[2] == "at the destination" and b"swordfish" not in sqlite_store.raw()


@pytest.mark.parametrize("deleted_at", ["source", "destination"])
def test_a_deleted_subagent_stays_deleted(sqlite_store, pond, laptop, deleted_at):
    here, there, subagent = PondSessionStore(laptop), PondSessionStore(pond), {**KEY, "subpath": "subagents/agent-1"}
    run(here.append(KEY, [prompt("1", "one")])), run(here.append(subagent, [prompt("2", "marlin")]))
    laptop.copy_to(pond)
    pond.update(KEY["session_id"], title="Changed at the destination")
    run((here if deleted_at == "source" else there).delete(subagent))
    run(here.append(KEY, [prompt("3", "two")]))

    laptop.copy_to(pond)
    assert texts(pond.history(KEY["session_id"])) == ["one", "two"] and b"marlin" not in sqlite_store.raw()


def test_a_source_restored_from_an_old_backup_spares_a_newer_one(pond, laptop, tmp_path):
    agent = chat(laptop, "chat", "one", "ok")
    laptop.copy_to(tmp_path / "old.db")
    agent("two")
    laptop.copy_to(pond)

    with Pond(tmp_path / "old.db") as old, suppress(ConflictError):
        old.copy_to(pond)
    assert texts(pond.history("chat")) == ["one", "ok", "two", "ok"]


def test_a_restored_source_that_has_gone_on_overwrites_nothing_in_a_newer_backup(pond, laptop, tmp_path):
    agent = chat(laptop, "chat", "one", "ok")
    laptop.copy_to(tmp_path / "old.db")
    agent("two")
    laptop.copy_to(pond)

    with Pond(tmp_path / "old.db") as old:
        chat(old, "chat", *["three", "ok"] * 4)
        with pytest.raises(ConflictError, match="changed in both"):
            old.copy_to(pond)
    assert texts(pond.history("chat")) == ["one", "ok", "two", "ok"]


def test_a_source_restored_from_one_backup_carries_on_into_another(pond, laptop, tmp_path):
    chat(laptop, "chat", *["one", "ok"] * 10)
    laptop.copy_to(tmp_path / "spare.db"), laptop.copy_to(pond)

    with Pond(tmp_path / "spare.db") as spare:
        chat(spare, "chat", "two", "ok")
        spare.copy_to(pond)
        assert everything(pond) == everything(spare)


def test_a_copied_erasure_takes_conversions_that_only_the_destination_has(pond, laptop):
    chat(laptop, "chat", "one", "ok", "two", "ok")
    branch = laptop.resume("chat", "strands", before="default:2").session_id
    laptop.copy_to(pond)
    pond.resume("chat", "claude")
    cutoff = datetime.now(timezone.utc)
    chat(laptop, branch, "carried on", "ok")
    laptop.erase_all(older_than=cutoff)

    assert laptop.copy_to(pond).erased == 2
    assert everything(pond) == everything(laptop) and texts(pond.history(branch))[2] == "carried on"


def set_state(pond, value):
    agent = agent_on(manager := PondSessionManager("chat", pond))
    agent.state.set("step", value)
    manager.sync_agent(agent)


def say(pond, words):
    stamp = datetime.now(timezone.utc).isoformat()
    run(PondSessionStore(pond).append(KEY, [prompt(words, words) | {"timestamp": stamp}]))


LOST = {
    "message": (lambda pond: say(pond, "lost"), lambda pond, n: say(pond, f"instead {n}")),
    "state": (lambda pond: set_state(pond, "lost"), lambda pond, n: chat(pond, "chat", f"more {n}", "ok")),
    "title": (lambda pond: pond.update("chat", title="lost"), lambda pond, n: chat(pond, "chat", f"more {n}", "ok")),
    "value": (
        lambda pond: run(PondStorage(pond).write("memory/new", b"lost")),
        lambda pond, n: run(PondStorage(pond).write(f"memory/{n}", b"other")),
    ),
}


@pytest.mark.parametrize("what", LOST)
@pytest.mark.parametrize("writes_since", [0, 1, 4])
@pytest.mark.parametrize("restored_from", ["copy", "file"])
def test_a_restored_source_overwrites_nothing_that_it_lost(pond, tmp_path, what, writes_since, restored_from):
    lose, go_on = LOST[what]
    with Pond(tmp_path / "laptop.db", fsync=False) as laptop:
        say(laptop, "one"), set_state(laptop, "old"), run(PondStorage(laptop).write("memory/old", b"old"))
        if restored_from == "copy":
            laptop.copy_to(tmp_path / "old.db")
        else:
            with closing(apsw.Connection(str(tmp_path / "laptop.db"))) as database:
                database.execute("VACUUM INTO ?", (str(tmp_path / "old.db"),))
        lose(laptop)
        laptop.copy_to(pond)

    with Pond(tmp_path / "old.db", fsync=False) as old:
        for number in range(writes_since):
            go_on(old, number)
        with pytest.raises(ConflictError) if what == "message" and writes_since else suppress(ConflictError):
            old.copy_to(pond)
    state, value = agent_on(PondSessionManager("chat", pond)).state, run(PondStorage(pond).read("memory/new"))
    kept = (pond.history(KEY["session_id"])[-1].text, state.get("step"), pond.session("chat").title)
    assert "lost" in kept or value == b"lost"


def test_a_scrub_in_a_restored_source_reaches_a_newer_backup(sqlite_store, pond, laptop, tmp_path):
    agent = chat(laptop, "chat", "swordfish", "ok")
    laptop.copy_to(tmp_path / "old.db")
    agent("two"), laptop.update("chat", title="Later")
    laptop.copy_to(pond)

    with Pond(tmp_path / "old.db") as old, suppress(ConflictError):
        old.scrub("swordfish"), old.copy_to(pond)
    assert len(pond.history("chat")) == 4 and b"swordfish" not in sqlite_store.raw()


def test_a_copy_of_a_copy_follows_each_change(store, laptop, tmp_path):
    with Pond(tmp_path / "last.db", fsync=False) as last:
        for step in ("one", "two", "three"):
            chat(laptop, "chat", step, "ok"), set_state(laptop, step), laptop.update("chat", title=step)
            run(PondStorage(laptop).write(f"memory/{step}", b"noted")), run(PondStorage(laptop).delete("memory/one"))
            laptop.copy_to(store.open()), store.open().copy_to(last)

            assert everything(last) == everything(laptop) and run(PondStorage(last).read("memory/one")) is None
            assert agent_on(PondSessionManager("chat", last)).state.get("step") == step


def test_a_backup_is_filled_now_through_a_mirror_and_now_without_it(pond, laptop, tmp_path):
    with Pond(tmp_path / "mirror.db", fsync=False) as mirror:
        for step, source in enumerate((mirror, laptop, mirror, laptop)):
            chat(laptop, "chat", f"step {step}", "ok"), set_state(laptop, step), laptop.update("chat", title=str(step))
            laptop.copy_to(mirror), source.copy_to(pond)
            assert everything(pond) == everything(laptop)


def test_a_redaction_that_is_copied_back_leaves_no_conflict(pond, laptop):
    chat(laptop, "chat", "swordfish", "ok"), laptop.copy_to(pond)
    pond.scrub("swordfish"), set_state(pond, "later"), pond.update("chat", title="Later")
    pond.copy_to(laptop)
    assert everything(laptop) == everything(pond)


def test_two_sources_at_the_same_version_are_told_apart(pond, laptop, tmp_path):
    with Pond(tmp_path / "mirror.db", fsync=False) as mirror:
        chat(laptop, "chat", "one", "ok")
        for step, source in enumerate((mirror, laptop) * 4):
            laptop.update("chat", title=str(step)), laptop.copy_to(mirror), source.copy_to(pond)
            assert pond.session("chat").title == str(step)


def test_a_store_redacts_what_another_wrote(pond, laptop):
    chat(laptop, "chat", "one", "ok"), laptop.copy_to(pond)
    chat(pond, "chat", "swordfish", "ok"), pond.copy_to(laptop), laptop.copy_to(pond)
    laptop.scrub("swordfish"), set_state(laptop, "later"), laptop.update("chat", title="Later")
    laptop.copy_to(pond)
    assert everything(pond) == everything(laptop)
