"""A write to a file that would hold the lock for long is planned without it, and made in steps."""

import asyncio
import json
import multiprocessing
import os
import threading
from contextlib import nullcontext
from types import SimpleNamespace

import apsw
import pytest

from strands_pond import ErasedError, PondStorage, UnavailableError, clients
from strands_pond.claude import PondSessionStore
from strands_pond.clients.shared.tally import Tally
from strands_pond.log import Key
from strands_pond.stores.sqlite import checkpoints, database, holds, pieces, purging, replacing, rows, writing
from strands_pond.stores.sqlite.drafts import Draft

from ..package.samples import CLAUDE
from ..support.agents import chat, texts
from ..support.bulk import conversation, store_lines

LINES = [f"swordfish {number}" for number in range(20)]


@pytest.fixture
def in_steps(sqlite_store, monkeypatch):
    """Gives a pond whose drafts take a record at a time, and which calls the function after each."""
    monkeypatch.setattr(replacing, "_LARGE_CREATION", 10_000)
    monkeypatch.setattr(replacing, "_LARGE_CHANGE", 10_000)

    def open_with(between):
        pond, steps = sqlite_store.open(fsync=False), iter(range(1, 10_000))
        monkeypatch.setattr(pond._scope.store.database, "has_written_enough", lambda: True)
        monkeypatch.setattr(pond._scope.store.database, "give_way", lambda **_: between(next(steps)))
        return pond

    return open_with


@pytest.mark.parametrize("meanwhile", ["nothing", "written", "erased", "killed"])
@pytest.mark.parametrize("before", [[], ["heron", "egret"]], ids=["new", "existing"])
def test_a_large_change_appears_whole(sqlite_store, in_steps, monkeypatch, before, meanwhile):
    other, seen = sqlite_store.open(fsync=False), []
    store_lines(other, {"chat": before} if before else {})

    def between(step):
        if step <= 5:
            seen.append(([texts(other.history(s.id)) for s in other.sessions()], other.search("swordfish")))
        if step == 5 and meanwhile in ("written", "erased"):
            store_lines(other, {"chat": ["first"]})
        if step == 5 and meanwhile == "erased":
            other.erase("chat")
            assert b"heron" not in sqlite_store.raw()
        if step == 5 and meanwhile == "killed":
            monkeypatch.setattr(purging, "_CLAIM_SECONDS", -1)
            sqlite_store.open()
            monkeypatch.setattr(purging, "_CLAIM_SECONDS", 600)
            assert b"swordfish" not in sqlite_store.raw()

    with pytest.raises(ErasedError) if meanwhile == "erased" else nullcontext():
        store_lines(in_steps(between), {"chat": LINES})

    assert seen == [([before] if before else [], [])] * 5
    if meanwhile == "erased":
        assert b"swordfish" not in sqlite_store.raw()
    else:
        assert texts(other.history("chat")) == before + ["first"] * (meanwhile == "written") + LINES
        assert len(other.search("swordfish", 100)) == 20 and len(other.search("heron")) == len(before) // 2
        assert other.status(check=True).problems == [] and other.status().messages == len(other.history("chat"))


def make_pieces_small(monkeypatch):
    for module in (pieces, replacing, writing):
        monkeypatch.setattr(module, "LARGE_BODY", 2000)
    monkeypatch.setattr(pieces, "_PIECE_BYTES", 500)


@pytest.fixture
def small_pieces(monkeypatch):
    make_pieces_small(monkeypatch)


def longest_row(pond):
    return apsw.Connection(pond.url).execute("SELECT max(length(body)) FROM records").get


@pytest.mark.parametrize("meanwhile", ["nothing", "written often", "erased", "scrubbed", "killed"])
def test_a_large_message_appears_whole(sqlite_store, in_steps, small_pieces, monkeypatch, meanwhile):
    other, large, seen = sqlite_store.open(fsync=False), "swordfish é " * 500, []
    store_lines(other, {"chat": ["heron halibut"]})

    def between(step):
        seen.append(other.search("swordfish") if step <= 5 else [])
        if meanwhile == "written often" and step <= 20:
            store_lines(other, {"chat": ["first"]})
        if step == 5 and meanwhile in ("erased", "scrubbed"):
            other.erase("chat") if meanwhile == "erased" else other.scrub("halibut")
            assert b"swordfish" not in sqlite_store.raw()
        if step == 5 and meanwhile == "killed":
            with monkeypatch.context() as patch:
                patch.setattr(purging, "_CLAIM_SECONDS", -1)
                sqlite_store.open()
            assert b"swordfish" not in sqlite_store.raw()

    with pytest.raises(ErasedError) if meanwhile == "erased" else nullcontext():
        store_lines(in_steps(between), {"chat": [large]})

    assert len(seen) >= 5 and not any(seen)
    if meanwhile != "erased":
        assert texts(other.history("chat"))[-1] == large and texts(other.search("swordfish")) == [large]
        assert other.sql("SELECT search_text FROM messages WHERE search_text LIKE 'sw%'") == [{"search_text": large}]
        assert longest_row(other) < 2000 and other.project("default").status().bytes > len(large)
        assert other.status(check=True).problems == []
        other.erase("chat")
    assert b"swordfish" not in sqlite_store.raw()


def test_a_large_message_is_read_without_the_lock(sqlite_store, small_pieces, monkeypatch):
    pond, held_lock = sqlite_store.open(fsync=False), []

    def read(format_name, record, read=clients.read):
        if len(record.body) > 2000:
            held_lock.append(pond._scope.store.database.in_write())
        return read(format_name, record)

    monkeypatch.setattr(clients, "read", read)
    monkeypatch.setattr(rows.LockedView, "most_bytes", 2000)
    chat(pond, "chat", "swordfish " * 500, "ok")

    assert held_lock == [False] and pond.session("chat").title.startswith("swordfish")


@pytest.mark.parametrize("call", ["scrub", "state", "append", "import"])
def test_long_work_on_few_records_leaves_the_lock_free(sqlite_store, tmp_path, monkeypatch, call):
    pond, large, held_lock = sqlite_store.open(fsync=False), "swordfish " * 500, []
    agent = chat(pond, "chat", "halibut", large)
    pond.scrub("halibut")
    agent.state.set("notes", large)
    first, second = (
        {"type": "user", "uuid": said[:9], "sessionId": "id", "message": {"role": "user", "content": said}}
        for said in ("heron", large)
    )
    transcript = tmp_path / "-project" / "id.jsonl"
    transcript.parent.mkdir()
    transcript.write_text(json.dumps(first) + "\n")
    pond.import_path(transcript)
    transcript.write_text(json.dumps(first) + "\n" + json.dumps(second) + "\n")
    owner, name, work = {
        "scrub": (clients, "rewrite", lambda: pond.scrub("swordfish")),
        "state": (clients, "rewrite", lambda: agent("Go on")),
        "append": (Tally, "missing", lambda: asyncio.run(PondSessionStore(pond).append(CLAUDE, [second]))),
        "import": (Tally, "missing", lambda: pond.import_path(transcript)),
    }[call]
    function = getattr(owner, name)

    def watched(*arguments):
        if "swordfish" in repr(arguments):
            held_lock.append(pond._scope.store.database.in_write())
        return function(*arguments)

    monkeypatch.setattr(owner, name, watched)
    monkeypatch.setattr(rows.LockedView, "most_bytes", 100_000 if name == "rewrite" else 4000)
    work()

    assert held_lock and not any(held_lock)


def test_pieces_last_as_long_as_their_record(sqlite_store, in_steps, small_pieces):
    pond = in_steps(lambda step: None)
    large, storage = "swordfish halibut " * 500, PondStorage(pond)
    for value in (b"marlin\0\xff" * 500, b"egret\0\xff" * 500):
        asyncio.run(storage.write("key", value))
        assert asyncio.run(storage.read("key")) == value
    assert b"marlin" not in sqlite_store.raw()

    store_lines(pond, {"chat": [large]})
    store_lines(pond, {"chat": LINES})
    assert texts(pond.history("chat")) == [large, *LINES]

    pond.scrub("halibut")
    assert b"halibut" not in sqlite_store.raw() and longest_row(pond) < 2000
    assert texts(pond.history("chat")) == [large.replace("halibut", "[redacted]"), *LINES]


def test_large_bodies_that_were_stored_whole_are_replaced_in_steps(sqlite_store, monkeypatch):
    pond, kept = sqlite_store.open(fsync=False), "egret é " * 500
    store_lines(pond, {"chat": ["heron", "swordfish " * 500, kept]})
    make_pieces_small(monkeypatch)

    pond.redact("chat", "default:1")

    assert texts(pond.history("chat")) == ["heron", "[redacted]", kept] and texts(pond.search("egret")) == [kept]
    assert longest_row(pond) < 2000 and b"swordfish" not in sqlite_store.raw()
    assert pond.status(check=True).problems == []
    pond.erase("chat")
    assert b"egret" not in sqlite_store.raw()


def test_pieces_that_were_purged_while_they_waited_are_written_again(sqlite_store, in_steps, small_pieces):
    other, large = sqlite_store.open(fsync=False), "swordfish " * 250
    store_lines(other, {"chat": ["heron halibut"]})

    store_lines(in_steps(lambda step: step == 8 and other.scrub("halibut")), {"chat": [large, large]})

    assert texts(other.history("chat")) == ["heron [redacted]", large, large] and longest_row(other) < 2000


def test_a_damaged_piece_is_reported(sqlite_store, small_pieces):
    pond = sqlite_store.open(fsync=False)
    store_lines(pond, {"chat": ["swordfish " * 500]})
    apsw.Connection(pond.url).execute("DELETE FROM records WHERE slot = 500")

    [problem] = pond.status(check=True).problems
    assert "'default:0' of session 'chat'" in problem


def test_a_redaction_reaches_the_draft_that_had_copied_its_text(sqlite_store, in_steps):
    other = sqlite_store.open(fsync=False)
    store_lines(other, {"chat": ["my key is halibut", "ok"]})

    def between(step):
        if step == 5:
            other.scrub("halibut")
            assert b"halibut" not in sqlite_store.raw()

    store_lines(in_steps(between), {"chat": LINES})
    assert texts(other.history("chat")) == ["my key is [redacted]", "ok", *LINES]


def test_a_large_rewind_keeps_every_id_and_the_chat_goes_on(in_steps):
    steps = []
    pond = in_steps(steps.append)
    chat(pond, "chat", *LINES)
    before = pond.history("chat")

    assert texts(pond.rewind("chat", before[2])) == LINES[2:] and len(steps) > 20
    assert [message.id for message in pond.history("chat", rewound=True)] == [message.id for message in before]
    chat(pond, "chat", "Again", "ok")
    assert texts(pond.history("chat")) == [*LINES[:2], "Again", "ok"]


@pytest.mark.parametrize("interruptions", [0, 1, 10])
def test_a_plan_that_reads_much_leaves_the_lock_free(sqlite_store, monkeypatch, interruptions):
    monkeypatch.setattr(rows.LockedView, "most_bytes", 5000)
    pond, other, held_lock = sqlite_store.open(fsync=False), sqlite_store.open(fsync=False), []
    store_lines(pond, {"chat": LINES})

    def plan(view):
        count = len(view.entries("default"))
        held_lock.append(pond._scope.store.database.in_write())
        if len(held_lock) <= interruptions and not view.is_held:
            store_lines(other, {"chat": ["meanwhile"]})
        return conversation([f"after {count}"])(view)

    pond._scope.writer.write(Key("default", "chat"), plan)

    others = min(interruptions, 2)
    assert held_lock == [False] * (others + 1)
    assert texts(pond.history("chat")) == [*LINES, *["meanwhile"] * others, f"after {20 + others}"]


def test_a_plan_that_takes_long_leaves_the_lock_free(sqlite_store, monkeypatch):
    monkeypatch.setattr(rows.LockedView, "_seconds", -1)
    pond, held_lock = sqlite_store.open(fsync=False), []
    store_lines(pond, {"chat": ["heron"]})

    def plan(view):
        view.get("default", 0)
        held_lock.append(pond._scope.store.database.in_write())
        return conversation(["egret"])(view)

    pond._scope.writer.write(Key("default", "chat"), plan)

    assert held_lock == [False] and texts(pond.history("chat")) == ["heron", "egret"]


def test_a_session_that_keeps_changing_is_held_and_no_other_is(sqlite_store, in_steps):
    other, waiting, seen = sqlite_store.open(fsync=False), [], []
    store_lines(other, {"chat": ["heron"]})

    def between(step):
        if not waiting:
            with other._scope.store.read(Key("default", "chat")) as view:
                is_held = view.is_held
            writer = threading.Thread(target=store_lines, args=(other, {"chat": ["late" if is_held else "early"]}))
            writer.start()
            waiting.append(writer) if is_held else writer.join()
        elif len(seen) < 10:
            store_lines(other, {"neighbour": ["egret"]})
            seen.append(waiting[0].is_alive())

    store_lines(in_steps(between), {"chat": LINES})
    waiting[0].join()

    said = texts(other.history("chat"))
    assert said[0] == "heron" and set(said[1:-21]) == {"early"} and said[-21:] == [*LINES, "late"]
    assert seen == [True] * 10 and texts(other.history("neighbour")) == ["egret"] * 10


def test_a_hold_ends_with_its_process(sqlite_store):
    pond = sqlite_store.open(fsync=False)
    store_lines(pond, {"chat": ["heron"]})
    store = pond._scope.store

    def hold_and_die():
        with holds.holding(store.database, store._purger, Key("default", "chat")):
            os._exit(0)

    holder = multiprocessing.get_context("fork").Process(target=hold_and_die)
    holder.start()
    holder.join()
    with store.read(Key("default", "chat")) as view:
        assert view.is_held

    store_lines(pond, {"chat": ["egret"]})

    assert texts(pond.history("chat")) == ["heron", "egret"]


def test_a_hold_is_renewed_while_its_holder_plans(sqlite_store, monkeypatch):
    monkeypatch.setattr(holds, "_RENEWAL_SECONDS", 0)
    pond, renewed = sqlite_store.open(fsync=False), threading.Semaphore(0)
    store_lines(pond, {"chat": ["heron"]})
    store = pond._scope.store
    monkeypatch.setattr(Draft, "renew", lambda self, renew=Draft.renew: (renew(self), renewed.release()))

    with holds.holding(store.database, store._purger, Key("default", "chat")):
        with store.database.writing() as connection:
            connection.execute("UPDATE drafts SET claimed_at = 0")
            while renewed.acquire(blocking=False):
                pass
        assert renewed.acquire(timeout=60) and renewed.acquire(timeout=60)
        assert holds._is_held(store.database, Key("default", "chat"))


def test_a_writer_does_not_wait_for_a_hold_for_ever(sqlite_store, monkeypatch):
    monkeypatch.setattr(holds, "LOCK_WAIT_SECONDS", 0)
    pond = sqlite_store.open(fsync=False)
    store_lines(pond, {"chat": ["heron"]})
    store = pond._scope.store

    with holds.holding(store.database, store._purger, Key("default", "chat")):
        with pytest.raises(UnavailableError, match="has held session 'chat'"):
            pond.update("chat", title="Too soon")
        monkeypatch.setattr(holds, "_LAPSE_SECONDS", -1)
        pond.update("chat", title="Birds")

    assert pond.session("chat").title == "Birds"


def test_the_log_stays_short_beside_a_reader_that_never_rests(sqlite_store, monkeypatch):
    monkeypatch.setattr(database, "_LONG_WAL_PAGES", 100)
    pond, sizes = sqlite_store.open(fsync=False), []
    reader = apsw.Connection(pond.url)

    def read_again(_seconds=0):
        reader.execute("ROLLBACK; " * reader.in_transaction + "BEGIN; SELECT count(*) FROM logs").fetchall()

    monkeypatch.setattr(database, "time", SimpleNamespace(monotonic=database.time.monotonic, sleep=read_again))
    for number in range(30):
        read_again()
        store_lines(pond, {f"chat-{number}": ["heron " * 20_000]})
        sizes.append(os.path.getsize(f"{pond.url}-wal"))
    reader.close()

    assert max(sizes) < 200 * 4096 and len(pond.sessions(limit=100)) == 30


def test_no_small_batch_waits_for_a_log_that_another_made_long(sqlite_store, monkeypatch):
    monkeypatch.setattr(database, "_LONG_WAL_PAGES", 100)
    monkeypatch.setattr(database, "_LONG_WAL_SECONDS", 0)
    bulk, other, waited = sqlite_store.open(fsync=False), sqlite_store.open(fsync=False), []
    monkeypatch.setattr(database.Database, "empty_wal", lambda self, wait: waited.append(self))

    store_lines(bulk, {"large": ["heron " * 100_000]})
    store_lines(other, {"small": ["egret"]})

    assert waited == [bulk._scope.store.database]


def test_no_write_copies_the_log_that_a_long_read_held_back(sqlite_store, monkeypatch):
    monkeypatch.setattr(checkpoints, "_PAGES", 50)
    pond, copied_by_writer = sqlite_store.open(fsync=False), []
    reader = apsw.Connection(pond.url)

    def copy_pages(connection, copy=checkpoints.copy_pages):
        before = os.path.getsize(pond.url)
        left = copy(connection)
        if threading.current_thread() is threading.main_thread():
            copied_by_writer.append(os.path.getsize(pond.url) - before)
        return left

    monkeypatch.setattr(checkpoints, "copy_pages", copy_pages)
    reader.execute("BEGIN; SELECT count(*) FROM logs").fetchall()
    for number in range(60):
        if number == 40:
            reader.close()
        store_lines(pond, {f"chat-{number}": ["heron " * 5000]})
        pond._scope.store.database._checkpointer.wait()

    assert max(copied_by_writer, default=0) < 100 * 4096
    assert pond._scope.store.database._checkpointer.pages < 100
