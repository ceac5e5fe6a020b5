"""A pond in PostgreSQL among outages, lost answers, and writers that commit out of order."""

import asyncio
import multiprocessing
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import psycopg
import pytest

from strands_pond import ErasedError, Pond, PondSessionManager, UnavailableError
from strands_pond.claude import PondSessionStore
from strands_pond.log import Change, Key
from strands_pond.stores.indexing import docs
from strands_pond.stores.postgres import logs
from strands_pond.stores.postgres.connection import Connection
from strands_pond.stores.postgres.index import upkeep

from ..support.agents import agent_on, chat, texts
from ..support.bulk import store_lines
from ..support.postgres import Bouncer, SchemaStore, Server
from .test_contract import INFO, KEY, append, backend_of, contents, entry

WAITING = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'"


def until_waiting(store, count=1):
    while store.server.as_admin(WAITING) != [(count,)]:
        time.sleep(0.005)


@contextmanager
def held_before_commit(store, work):
    """Run `work` in a thread. Its write of a "slow" message has its ids and its locks, and commits after the block."""
    store.run(
        "CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS "
        "'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END'; "
        "CREATE TRIGGER hold AFTER INSERT ON entries FOR EACH ROW WHEN (NEW.search_text LIKE 'slow%') "
        "EXECUTE FUNCTION hold()"
    )
    with ThreadPoolExecutor(1) as pool:
        with store.connect() as holder:
            holder.execute("SELECT pg_advisory_lock(1)")
            done = pool.submit(work)
            until_waiting(store)
            yield
        done.result()


@pytest.mark.parametrize("is_new", [False, True])
def test_rows_that_commit_out_of_order_are_all_found_and_copied(postgres_store, pond, is_new):
    one, other = postgres_store.open(), postgres_store.open(timeout=10)
    store_lines(one, {"early": [], "erased": ["otter"]} if is_new else {"slow": ["hi"], "erased": ["otter"]})

    with held_before_commit(postgres_store, lambda: store_lines(one, {"slow": ["slow heron"]})):
        # None of these waits for the writer that is held, even on its handle.
        for each in (one, other):
            store_lines(each, {"quick": ["quick heron"]})
            assert set(texts(each.search("heron"))) == {"quick heron"}
        other.redact("quick", "default:0"), other.erase("erased"), other.copy_to(pond)

    other.copy_to(pond)
    for each in (one, other, pond):
        assert sorted(texts(each.search("heron"))) == ["quick heron", "slow heron"]


def test_an_erasure_takes_a_write_that_commits_while_it_waits(postgres_store):
    backend = backend_of(postgres_store)
    head = append(backend, "hello")

    with ThreadPoolExecutor(1) as pool, held_before_commit(postgres_store, lambda: append(backend, "slow swordfish")):
        pool.submit(backend_of(postgres_store).erase, [head], True)
        until_waiting(postgres_store, 2)

    assert contents(backend) is None and b"swordfish" not in postgres_store.raw()


def test_a_session_that_is_made_and_erased_during_a_plan_stays_erased(postgres_store):
    other = backend_of(postgres_store)

    def plan(view):
        if not other.tombstones(None):
            other.erase([append(other, "hello")], final=True)
        return Change([entry("a", 0)], INFO)

    with pytest.raises(ErasedError):
        backend_of(postgres_store).write(KEY, plan)
    assert contents(other) is None


def test_an_indexer_cannot_bring_back_what_is_erased_under_it(postgres_store, monkeypatch):
    pond, finished, erasures = postgres_store.open(), docs.finished, []
    store_lines(pond, {"chat": ["swordfish"]})

    with ThreadPoolExecutor(1) as pool:

        def erase_meanwhile(*arguments):
            erasures.append(pool.submit(postgres_store.open().erase, "chat"))
            until_waiting(postgres_store)
            # The erasure waits for the index, and an append does not.
            store_lines(pond, {"other": []})
            return finished(*arguments)

        monkeypatch.setattr(docs, "finished", erase_meanwhile)
        assert pond.search("swordfish") == []

    assert erasures[0].result().sessions
    assert postgres_store.run("SELECT 1 FROM docs UNION ALL SELECT 1 FROM postings") == []


def test_an_erasure_that_stopped_before_the_index_is_counted_and_finished(postgres_store, monkeypatch):
    pond = postgres_store.open()
    store_lines(pond, {"chat": ["swordfish"]}), pond.search("swordfish")
    with monkeypatch.context() as killed:
        killed.setattr(upkeep, "purge", lambda *_: None)
        pond.erase("chat")

    assert [pond.status().unfinished_erasures for _ in range(2)] == [1, 0]
    assert postgres_store.run("SELECT 1 FROM docs UNION ALL SELECT 1 FROM postings") == []


def test_a_writer_that_keeps_losing_the_race_gets_its_turn(postgres_store):
    backend, rival, runs = backend_of(postgres_store), backend_of(postgres_store), []
    append(rival, "first")

    with ThreadPoolExecutor(1) as pool:

        def plan(view):
            runs.append(pool.submit(append, rival, "theirs"))
            runs[-1].result() if len(runs) <= logs._TRIES_WITHOUT_LOCK else until_waiting(postgres_store)
            return Change([entry("a", view.end("a"), "mine")])

        backend.write(KEY, plan)

    assert [b"mine" in body for _, _, body in contents(backend)] == [False] * len(runs) + [True, False]


@pytest.mark.parametrize(("marker", "size"), [(b"second", 1), (b"COMMIT\0", 5_000_000)])
def test_a_commit_whose_answer_was_lost_is_not_doubled(relay, relayed, marker, size):
    backend = relayed._scope.store
    append(backend, "first")
    relay.once(marker, "lose the answer")

    append(backend, "second" + "x" * size), append(backend, "third")

    assert relay.fault is None and [slot for _, slot, _ in contents(backend)] == [0, 1, 2]


def test_an_agent_carries_on_when_it_cannot_learn_whether_it_committed(relay, relayed):
    agent = agent_on(PondSessionManager("chat", relayed), "one", "two")
    agent("first")
    relay.fault = lambda request: "lose the answer"
    with pytest.raises(UnavailableError):
        agent("second")
    relay.fault = None
    agent("third")

    assert texts(relayed.history("chat")) == texts(agent.messages)


def test_a_call_is_not_failed_by_an_attempt_to_connect_that_began_before_it(relayed, monkeypatch):
    database, dialling, connect = relayed._scope.store._database, threading.Event(), Connection.connect

    def fail_slowly_once(**settings):
        if not dialling.is_set():
            dialling.set()
            time.sleep(0.3)
            raise psycopg.OperationalError("the server was still down")
        # Longer than a caller waits before it looks for a failure.
        time.sleep(0.3)
        return connect(**settings)

    database.release()
    monkeypatch.setattr(Connection, "connect", fail_slowly_once)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(database.ask, "SELECT 1")
        assert dialling.wait(60)
        assert database.ask("SELECT 1") == [(1,)]


def test_a_lost_request_is_an_error_and_can_be_repeated(relay, relayed):
    store, key = PondSessionStore(relayed), {"project_key": "-p", "session_id": "s"}
    relay.once(b"tag", "lose the request")

    with pytest.raises(UnavailableError):
        asyncio.run(store.append(key, [{"type": "tag"}]))
    asyncio.run(store.append(key, [{"type": "tag"}]))
    assert asyncio.run(store.load(key)) == [{"type": "tag"}]


@pytest.mark.parametrize("fate", ["stall", "lose the answer"])
def test_every_call_fails_cleanly_at_any_round_trip(postgres_store, relay, fate):
    pond = Pond(postgres_store.url_at(relay.port), timeout=60 if fate != "stall" else 1)
    store_lines(pond, {"chat": ["A heron"]})
    calls = [lambda: pond.history("chat"), lambda: pond.search("heron"), lambda: pond.sql("SELECT 1"), pond.status]

    for call in calls[:1] if fate == "stall" else calls:
        expected, failures = (call(), call())[1], 0
        for number in range(1 if fate == "stall" else relay.cost_of(call)[0]):
            call()
            requests = iter([*[None] * number, fate])
            relay.fault = lambda _, requests=requests: next(requests, None)
            try:
                assert call() == expected
            except UnavailableError:
                failures += 1
            relay.fault = None
        assert failures and call() == expected
    pond.close()


@pytest.mark.parametrize("kind", ["postgres", "pgbouncer"])
@pytest.mark.parametrize("failure", ["PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(10)", "RAISE disk_full"])
def test_a_write_whose_commit_fails_is_not_acknowledged(request, kind, failure):
    store = request.getfixturevalue(f"{kind}_store")
    chat(pond := store.open(), "chat", "Hello", "ok")
    store.run(
        f"CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN {failure}; RETURN NULL; END'; "
        "CREATE CONSTRAINT TRIGGER failing AFTER UPDATE ON logs INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION fail()"
    )

    with pytest.raises(UnavailableError):
        pond.annotate("chat", "default:1", rating=1)
    store.run("DROP TRIGGER failing ON logs")
    assert pond.annotate("chat", "default:1", seen=1).annotations == {"seen": 1}


@pytest.mark.parametrize("kind", ["postgres", "pgbouncer"])
def test_a_backend_that_ends_while_the_index_is_sent_is_an_outage(request, kind):
    store = request.getfixturevalue(f"{kind}_store")
    chat(pond := store.open(), "chat", "A heron", "ok")
    store.run(
        "CREATE FUNCTION die() RETURNS trigger LANGUAGE plpgsql AS "
        "'BEGIN PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(10); RETURN NULL; END'; "
        "CREATE TRIGGER dying AFTER INSERT ON postings EXECUTE FUNCTION die()"
    )

    with pytest.raises(UnavailableError):
        pond.search("heron")
    store.run("DROP TRIGGER dying ON postings")
    assert texts(pond.search("heron")) == ["A heron"]


def test_work_goes_on_after_a_restart(tmp_path, caplog):
    with Server() as server, Bouncer(server) as bouncer, closing(SchemaStore(server, tmp_path)) as store:
        pond, bounced = store.open(), Pond(store.url_at(bouncer.port))
        agent = chat(pond, "chat", "first", "one")
        with pond._scope.store.read(KEY), pond._scope.store.read(KEY):
            assert pond.search("first") == bounced.search("first")

        server.stop(), server.start()
        agent("second")
        server.stop()
        for call in (pond.sessions, lambda: pond.search("first"), lambda: agent("third"), store.open):
            with pytest.raises(UnavailableError):
                call()
        server.start()
        agent("fourth")

        assert texts(pond.history("chat")) == texts(bounced.history("chat")) == texts(agent.messages)
        assert [record for record in caplog.records if record.name.startswith("psycopg")] == []
        bounced.close()


def test_a_database_that_was_put_back_is_not_written_from_memory(postgres_store):
    backend = backend_of(postgres_store)
    append(backend, "first")
    postgres_store.run("CREATE TABLE backup AS TABLE logs")
    append(backend, "lost")
    postgres_store.run("DELETE FROM entries WHERE position = 1; DELETE FROM logs; INSERT INTO logs TABLE backup")

    append(backend_of(postgres_store), "theirs", stream="b"), append(backend, "mine")

    assert [(stream, slot) for stream, slot, _ in contents(backend)] == [("a", 0), ("b", 0), ("a", 1)]


def test_more_threads_than_connections_may_each_take_two(postgres_store):
    backend = backend_of(postgres_store)

    def write_while_reading(number):
        with backend.read(KEY):
            return backend.write(Key("ann", str(number)), lambda view: Change([entry("a", 0)], INFO))

    with ThreadPoolExecutor(100) as pool:
        assert len({head.key for head in pool.map(write_while_reading, range(100))}) == 100


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_in_the_middle_of_other_threads_work_harms_no_one(postgres_store):
    pond, stopped = postgres_store.open(), threading.Event()

    def keep_busy(name):
        while not stopped.is_set():
            store_lines(pond, {name: ["busy"]}), pond.search("busy")

    def child(number):
        store_lines(pond, {"busy": [f"child{number}"]})
        assert pond.search(f"child{number}")
        pond.close()

    with ThreadPoolExecutor(2) as pool:
        threads = [pool.submit(keep_busy, name) for name in ("busy", "other")]
        children = [multiprocessing.get_context("fork").Process(target=child, args=(number,)) for number in range(4)]
        for process in children:
            process.start(), process.join()
        stopped.set()

    assert [thread.exception() for thread in threads] == [None] * 2
    assert [process.exitcode for process in children] == [0] * 4


@pytest.mark.filterwarnings("error")
def test_handles_that_are_dropped_unclosed_give_their_connections_back(postgres_store):
    # The server takes 100.
    for _ in range(110):
        assert Pond(postgres_store.url).sessions() == []
