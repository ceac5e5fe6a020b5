"""Faults injected into S3's answers. No acknowledged write is lost or doubled."""

import random
import re
from contextlib import suppress

import pytest
from botocore.exceptions import ReadTimeoutError

from strands_pond import NotFoundError, Pond, PondSessionManager, UnavailableError, UnsupportedError

from ..support.agents import agent_on, chat, texts
from ..support.stores import BucketStore
from ..support.wires import S3Wire, s3_error, s3_response
from .test_s3 import append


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
        pond._scope.backend._start_afresh()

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
