"""Faults injected into S3's answers. No acknowledged write is lost or doubled."""

import random
import re
import threading
import time
from asyncio import run
from contextlib import suppress

import pytest
from botocore.exceptions import ReadTimeoutError

from strands_pond import ErasedError, NotFoundError, Pond, PondSessionManager, UnavailableError, UnsupportedError
from strands_pond.claude import PondSessionStore
from strands_pond.clients.strands import slots
from strands_pond.log import REDACTED, Change, Key

from ..claude.test_store import KEY, prompt
from ..support.agents import agent_on, chat, said, texts
from ..support.bulk import store_lines
from ..support.stores import BucketStore
from ..support.wires import S3Wire, s3_error, s3_response
from .test_s3 import append, end_leases


class Killed(BaseException):
    pass


@pytest.mark.parametrize("attempts", [1, 2])
@pytest.mark.parametrize("seed", range(2))
def test_random_failures(minio_store, seed, attempts, monkeypatch):
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
    rng, wires = random.Random(seed), [S3Wire(attempts), S3Wire(attempts)]

    def fault(operation, request):
        kind = rng.choices([None, "conflict", "slow down", "time-out", "lost response"], [85, 4, 4, 3, 4])[0]
        if kind == "lost response":
            wires[0].send(request)
        if kind in ("time-out", "lost response"):
            raise ReadTimeoutError(endpoint_url=request.url)
        if kind == "conflict" and "If-None-Match" in request.headers:
            return s3_error(request, 409, "ConditionalRequestConflict")
        return s3_error(request, 503, "SlowDown") if kind == "slow down" else None

    def in_small_pages(params, **_):
        params["MaxKeys"] = 7

    for wire in wires:
        wire.fault = fault
        for operation in ("ListObjectsV2", "ListObjectVersions"):
            wire.client.meta.events.register(f"provide-client-params.s3.{operation}", in_small_pages)
    hosts, acknowledged = [minio_store.open(s3_client=wire.client) for wire in wires], []
    for number in range(60):
        with suppress(UnavailableError):
            append(hosts[number // 5 % 2], str(number))
            acknowledged.append(number)
    for wire in wires:
        wire.fault = None

    stored = [int(text) for text in texts(minio_store.open().history("chat"))]
    assert stored == sorted(set(stored)) and set(acknowledged) <= set(stored) and len(acknowledged) > 15


def test_a_lost_response_is_not_a_conflict(s3_store):
    wire = S3Wire(attempts=1)
    agent = chat(s3_store.open(s3_client=wire.client), "chat", "one", "ok")

    def lose_it(operation, request):
        if "commit-" in request.url and operation == "PutObject":
            wire.send(request)
            raise ReadTimeoutError(endpoint_url=request.url)

    wire.fault = lose_it
    agent("two")
    assert texts(s3_store.open().history("chat")) == ["one", "ok", "two", "ok"]


@pytest.mark.parametrize("work", ["compaction", "erasure"])
def test_a_crash_at_any_request(minio_store, tmp_path, work):
    for fatal in range(1, 100):
        store, wire = BucketStore(tmp_path / str(fatal)), S3Wire()
        pond = Pond(store.url, s3_client=wire.client, cache_dir=store.folder)
        append(pond, *["swordfish"] * 12)
        last = len(wire.requests) + fatal

        def crash(operation, request, last=last, wire=wire):
            if len(wire.requests) >= last:
                raise Killed

        wire.fault = crash
        with suppress(Killed):
            append(pond, "last") if work == "compaction" else pond.project("default").erase("chat")
        pond._scope.store._reset()

        survivor = store.open()
        survivor.status(check=True)
        if survivor.sessions():
            append(survivor, "after")
            assert [text for text in texts(store.open().history("chat")) if text != "last"] == ["swordfish"] * 12 + [
                "after"
            ]
        else:
            assert work == "erasure" and b"swordfish" not in store.raw()
        if len(wire.requests) < last:
            break
    assert 3 < fatal < 30


def test_a_partly_failed_delete_raises_and_is_finished_later(s3_store):
    wire = S3Wire()
    pond = s3_store.open(s3_client=wire.client)
    chat(pond, "chat", "swordfish", "ok")

    def fail_one(operation, request):
        if operation == "DeleteObjects" and (key := re.search(r"<Key>([^<]*commit-[^<]*)", request.body.decode())):
            failure = f"<Error><Key>{key[1]}</Key><Code>InternalError</Code><Message>Oops</Message></Error>"
            return s3_response(request, 200, f"<DeleteResult>{failure}</DeleteResult>")
        return None

    wire.fault = fail_one
    with pytest.raises(UnavailableError, match="InternalError"):
        pond.erase("chat")
    assert pond.sessions() == [] and pond.status().unfinished_erasures == 1

    s3_store.open().erase("chat")
    assert b"swordfish" not in s3_store.raw() and pond.status().unfinished_erasures == 0


def test_a_store_that_ignores_create_only_writes_is_refused(s3_store):
    wire = S3Wire()
    wire.client.meta.events.register(
        "provide-client-params.s3.PutObject", lambda params, **_: params.pop("IfNoneMatch", 0) and None
    )

    with pytest.raises(UnsupportedError, match="create-only"):
        chat(s3_store.open(s3_client=wire.client), "chat", "swordfish", "ok")
    assert b"swordfish" not in s3_store.raw()


def test_a_missing_bucket_and_denied_access_are_never_an_empty_session(minio_store, monkeypatch):
    with pytest.raises(NotFoundError, match="'no-such-bucket' does not exist"):
        agent_on(PondSessionManager("chat", "s3://no-such-bucket/pond"))

    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another-dummy-key")
    with pytest.raises(UnavailableError, match=r"Access denied.*s3:ListBucket") as error:
        agent_on(PondSessionManager("chat", minio_store.url))
    assert "dummy" not in str(error.value)


def test_object_lock_is_named(minio_store, tmp_path):
    store = BucketStore(tmp_path, ObjectLockEnabledForBucket=True)
    rule = {"DefaultRetention": {"Mode": "COMPLIANCE", "Days": 1}}
    store.client.put_object_lock_configuration(
        Bucket=store.bucket, ObjectLockConfiguration={"ObjectLockEnabled": "Enabled", "Rule": rule}
    )
    pond = store.open()
    append(pond, *["swordfish"] * 15)
    assert len(pond.history("chat")) == 15

    with pytest.raises(UnavailableError, match="Object lock"):
        pond.erase("chat")
    assert store.open().sessions() == []


def test_an_interrupted_commit_is_not_taken_for_the_next(s3_store):
    wire = S3Wire()
    pond = s3_store.open(s3_client=wire.client)
    append(pond, "one")

    def interrupt(operation, request):
        wire.fault = None
        wire.send(request)
        raise Killed

    wire.fault = interrupt
    with pytest.raises(Killed):
        append(pond, "two")
    append(pond, "three")
    assert texts(s3_store.open().history("chat")) == ["one", "two", "three"]


def test_a_retry_that_finds_its_write_stored_still_announces_it(s3_store):
    wire = S3Wire(attempts=1)
    store = PondSessionStore(s3_store.open(s3_client=wire.client))
    wire.fault = lambda _, request: s3_error(request, 503, "SlowDown") if "/heads/" in request.url else None
    with pytest.raises(UnavailableError):
        run(store.append(KEY, [prompt("1", "heron")]))

    wire.fault = None
    run(store.append(KEY, [prompt("1", "heron")]))
    assert texts(s3_store.open().search("heron")) == ["heron"]


def test_when_deletes_are_refused_writes_go_on_and_an_erasure_is_seen(s3_store):
    wire, searcher = S3Wire(), s3_store.open()
    wire.fault = lambda name, request: s3_error(request, 403, "AccessDenied") if name == "DeleteObjects" else None
    pond = s3_store.open(s3_client=wire.client)
    append(pond, "swordfish")
    pond.update("chat", title="Fish")
    assert searcher.search("swordfish")

    with pytest.raises(UnavailableError, match="Access denied"):
        pond.erase("chat")
    assert searcher.search("swordfish") == []


def test_recovery_elsewhere_does_not_cancel_an_erasure_that_is_then_killed(s3_store):
    wire, checked = S3Wire(), []
    pond = s3_store.open(s3_client=wire.client)
    append(pond, "swordfish")

    def check_then_die(operation, request):
        if operation == "PutObject" and "commit-" in request.url and not checked:
            checked.append(s3_store.open().status(check=True))
            wire.send(request)
            raise Killed

    wire.fault = check_then_die
    with pytest.raises(Killed):
        pond.erase("chat")
    survivor = s3_store.open()
    survivor.status(check=True)
    assert texts(survivor.history("chat")) == ["swordfish"]
    assert len(survivor.erase("chat").sessions) == 1 and b"swordfish" not in s3_store.raw()


def test_a_key_that_compaction_took_may_be_reported_as_denied(s3_store):
    writer, wire = s3_store.open(), S3Wire()
    append(writer, "first", "second")

    def compact_first(operation, request):
        if operation == "GetObject" and request.url.endswith("commit-000000000002"):
            append(writer, *["more"] * 11)
            return s3_error(request, 403, "AccessDenied")
        return None

    wire.fault = compact_first
    assert len(s3_store.open(s3_client=wire.client).history("chat")) == 13


class QuickStore(BucketStore):
    """Its hosts share a client, since making one takes longer than all else here."""

    def open(self, **options):
        return super().open(s3_client=self.client, **options)


def killed_at(fatal, store, prepare, work, lands):
    """Do the work in a process that dies at one of its requests. Whether it got that far."""
    wire = S3Wire()
    pond = Pond(store.url, s3_client=wire.client, cache_dir=store.folder / "killed")
    prepare(pond.project("default"))
    end_leases(pond)
    last = len(wire.requests) + fatal

    def crash(operation, request):
        if len(wire.requests) == last and lands:
            wire.send(request)
        if len(wire.requests) >= last:
            raise Killed

    wire.fault = crash
    with suppress(Killed, ErasedError):
        work(pond.project("default"))
    pond._scope.store._reset()
    return len(wire.requests) >= last


WRITES = {
    "a first message": lambda pond: store_lines(pond, {"new": ["heron"]}),
    "a later one": lambda pond: append(pond, "heron"),
    "a title": lambda pond: pond.update("chat", title="heron"),
    "an erasure": lambda pond: pond.erase("chat"),
}


@pytest.mark.parametrize("work", WRITES)
def test_what_a_killed_writer_stored_reaches_searches_and_copies(minio_store, tmp_path, monkeypatch, work):
    """No lease is left to make anyone look again, and one host searches between each two requests."""
    monkeypatch.setattr("strands_pond.stores.s3.heads.LEASE_SECONDS", -2)

    def seen_by(pond):
        return sorted((hit.session_id, hit.title, hit.text) for hit in pond.search("heron otter"))

    for fatal in range(1, 10):
        store = QuickStore(tmp_path / str(fatal))
        searcher, send = store.open(), S3Wire.send

        def search_then_send(wire, request, searcher=searcher, send=send):
            seen_by(searcher)
            return send(wire, request)

        with monkeypatch.context() as patch:
            patch.setattr(S3Wire, "send", search_then_send)
            was_killed = killed_at(fatal, store, lambda pond: append(pond, "otter"), WRITES[work], lands=True)

        reader, stored = store.open().project("default"), []
        for session_id in ("chat", "new"):
            with suppress(NotFoundError):
                stored.append(reader.session(session_id))
        assert [(s.id, s.title) for s in store.open().sessions()[::-1]] == [(s.id, s.title) for s in stored]
        expected = sorted((s.id, s.title, m.text) for s in stored for m in reader.history(s.id))
        assert seen_by(searcher) == seen_by(store.open()) == expected
        with Pond(store.folder / "copy.db") as copy:
            searcher.copy_to(copy)
            assert seen_by(copy) == expected
        if not was_killed:
            break
    assert fatal > 4


@pytest.mark.parametrize(("work", "titles"), [("a title", ["heron"]), ("an erasure", [])])
def test_listings_follow_a_writer_that_is_killed_during_its_lease(s3_store, monkeypatch, work, titles):
    monkeypatch.setattr("strands_pond.stores.s3.announcing.LEASE_SECONDS", 3600)
    wire = S3Wire()
    writer = Pond(s3_store.url, s3_client=wire.client)
    append(writer, "otter")

    def die_once_committed(operation, request):
        if operation == "PutObject" and "/commit-" in request.url:
            wire.send(request)
            raise Killed

    wire.fault = die_once_committed
    with pytest.raises(Killed):
        WRITES[work](writer)
    writer._scope.store._reset()

    assert [session.title for session in s3_store.open().sessions()] == titles


def test_a_commit_that_lands_after_its_lease_reaches_a_copy(s3_store, tmp_path, monkeypatch):
    monkeypatch.setattr("strands_pond.stores.s3.announcing.LEASE_SECONDS", 3600)
    monkeypatch.setattr("strands_pond.stores.s3.heads.LEASE_SECONDS", -2)
    writer, copier = s3_store.open(), s3_store.open()
    append(writer, "otter")
    copier.copy_to(tmp_path / "copy.db")

    append(writer, "heron")
    copier.copy_to(tmp_path / "copy.db")

    with Pond(tmp_path / "copy.db") as copy:
        assert texts(copy.history("chat")) == ["otter", "heron"]


def test_a_commit_that_outlasts_its_lease_reaches_searches_though_its_writer_is_killed(s3_store, monkeypatch):
    monkeypatch.setattr("strands_pond.stores.s3.heads.LEASE_SECONDS", -2)
    monkeypatch.setattr("strands_pond.stores.s3.announcing.LEASE_SECONDS", 3600)
    wire, searcher, signalled = S3Wire(), s3_store.open(), threading.Event()
    writer = Pond(s3_store.url, s3_client=wire.client)
    append(writer, "otter")
    timer = threading.Timer
    monkeypatch.setattr(threading, "Timer", lambda _, function: timer(0, function))

    def land_late_then_die(operation, request):
        response = None
        if request.url.endswith(".changed"):
            response = wire.send(request)
            signalled.set()
        elif "commit-" in request.url:
            assert signalled.wait(60) and searcher.search("otter")
            wire.send(request)
            raise Killed
        return response

    wire.fault = land_late_then_die
    with pytest.raises(Killed):
        append(writer, "heron")
    writer._scope.store._reset()

    assert texts(searcher.search("heron")) == ["heron"]


def test_a_commit_that_a_killed_writer_left_in_the_network_reaches_searches(s3_store, monkeypatch):
    monkeypatch.setattr("strands_pond.stores.s3.heads.LEASE_SECONDS", -2)
    monkeypatch.setattr("strands_pond.stores.s3.announcing.LEASE_SECONDS", 3600)
    wire, searcher, held = S3Wire(), s3_store.open(), []
    writer = Pond(s3_store.url, s3_client=wire.client)
    append(writer, "otter")

    def hold_then_die(operation, request):
        held.append(request)
        raise Killed

    wire.fault = hold_then_die
    with pytest.raises(Killed):
        append(writer, "heron")
    writer._scope.store._reset()
    assert searcher.search("otter")
    wire.send(*held)

    monkeypatch.setattr(time, "time", lambda real=time.time: real() + 21 * 60)
    assert texts(searcher.search("heron")) == ["heron"]


def test_a_session_whose_first_commit_never_came_is_not_listed_and_leaves_no_text(s3_store):
    assert killed_at(6, s3_store, lambda _: None, lambda pond: append(pond, "swordfish"), lands=False)
    assert b"/heads/" in s3_store.raw() and b"swordfish" not in s3_store.raw() and s3_store.open().sessions() == []

    append(s3_store.open(), "heron")
    assert [session.title for session in s3_store.open().sessions()] == ["heron"]


def test_a_title_whose_commit_failed_is_never_listed(s3_store):
    append(s3_store.open(), "otter")
    wire = S3Wire(attempts=1)
    pond = s3_store.open(s3_client=wire.client)
    wire.fault = lambda _, request: (
        s3_error(request, 503, "SlowDown") if "/commit-000000000002" in request.url else None
    )
    with pytest.raises(UnavailableError):
        pond.update("chat", title="Heron")
    assert s3_store.open().sessions()[0].title != "Heron"

    wire.fault = None
    append(pond, "ok")
    assert s3_store.open().sessions()[0].title != "Heron"


@pytest.mark.parametrize("work", ["compaction", "redaction"])
def test_a_pack_that_arrives_after_an_erasure_brings_nothing_back(s3_store, monkeypatch, work):
    monkeypatch.setattr("strands_pond.stores.s3.logs.COMMITS_PER_PACK", 3)
    wire = S3Wire()
    pond = s3_store.open(s3_client=wire.client)
    append(pond, *["swordfish"] * (5 if work == "compaction" else 3))

    def erase_first(operation, request):
        if operation == "PutObject" and "/pack-" in request.url:
            s3_store.open().erase("chat")
            wire.send(request)
            raise Killed

    wire.fault = erase_first
    with pytest.raises(Killed):
        append(pond, "ok") if work == "compaction" else pond.redact("chat", "default:1")
    assert s3_store.open().sessions() == [] and b"swordfish" not in s3_store.raw()


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_pack_that_was_overtaken_before_an_erasure_brings_nothing_back(s3_store, is_killed):
    wire = S3Wire()
    pond = s3_store.open(s3_client=wire.client)
    append(pond, *["swordfish"] * 12)

    def overtake(operation, request):
        if operation == "PutObject" and "/pack-" in request.url:
            append(s3_store.open(), "ok")
            s3_store.open().erase("chat")
            if is_killed:
                wire.send(request)
                raise Killed

    wire.fault = overtake
    with suppress(Killed):
        append(pond, "ok")
    assert b"swordfish" not in s3_store.raw()


def test_a_stale_writer_that_is_killed_leaves_nothing_of_an_erased_session(minio_store, tmp_path):
    for fatal in range(1, 10):
        store = QuickStore(tmp_path / str(fatal))

        def prepare(pond, store=store):
            append(pond, "swordfish")
            store.open().erase("chat")

        was_killed = killed_at(fatal, store, prepare, lambda pond: append(pond, "swordfish"), lands=True)
        assert b"swordfish" not in store.raw()
        if not was_killed:
            break
    assert 1 < fatal < 9


def test_a_redaction_that_is_killed_is_finished_and_keeps_the_large_bodies(minio_store, tmp_path, monkeypatch):
    monkeypatch.setattr("strands_pond.stores.s3.packing._LARGE_ENTRY", 5000)
    lines = ["Hello", "heron " * 1000, "swordfish " * 1000]

    def redact(pond):
        record = slots.entry("default", 2, said("user", "gone"), marks=REDACTED)
        pond._scope.writer.write(Key("default", "chat"), lambda _: Change([record], purge=True))

    for fatal in range(1, 30):
        store = QuickStore(tmp_path / str(fatal))
        was_killed = killed_at(fatal, store, lambda pond: append(pond, *lines), redact, lands=False)

        assert store.open().status(check=True).problems == []
        history = texts(store.open().history("chat"))
        assert history == lines or (history == [*lines[:2], "gone"] and b"swordfish" not in store.raw())
        if not was_killed:
            break
    assert 5 < fatal < 29 and history != lines
