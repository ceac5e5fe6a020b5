"""Buckets that stall, refuse or make demands, and a host that cannot keep a cache."""

import socket
from contextlib import nullcontext, suppress

import boto3
import pytest
from botocore.exceptions import ReadTimeoutError

from strands_pond import InvalidInputError, Pond, PondSessionManager, UnavailableError, UnsupportedError
from strands_pond.stores.s3 import connection

from ..support.agents import agent_on, chat, repository_manager, said, snapshot_manager, texts
from ..support.wires import S3Wire, s3_error
from .test_s3 import append

SSE, KEY_ID = "x-amz-server-side-encryption", "x-amz-server-side-encryption-aws-kms-key-id"


@pytest.fixture
def no_backoff(monkeypatch):
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)


@pytest.mark.parametrize("manager", [PondSessionManager, repository_manager, snapshot_manager])
def test_a_bucket_that_never_answers_is_asked_twice(monkeypatch, no_backoff, manager):
    wait = connection._WAIT_SECONDS
    monkeypatch.setattr(connection, "_WAIT_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.getsockname()[1]}")
        with Pond("s3://stalled/pond") as pond, pytest.raises(UnavailableError, match="Read timeout"):
            agent_on(manager("chat", pond))

        server.setblocking(False)
        tries = 0
        with suppress(BlockingIOError):
            while server.accept()[0].close() is None:
                tries += 1
    assert tries == 2 and tries * wait < 30


def test_checking_the_cache_first_adds_only_one_try(s3_store, no_backoff):
    append(first := s3_store.open(cache_dir=s3_store.folder), "heron")
    first.search("heron")
    session, tries = boto3.Session(), []

    def stall(request, **_):
        tries.append(request)
        raise ReadTimeoutError(endpoint_url=request.url)

    session.events.register("before-send.s3", stall)
    with pytest.raises(UnavailableError):
        agent_on(PondSessionManager("chat", s3_store.open(boto_session=session, cache_dir=s3_store.folder)))
    assert len(tries) * (connection._WAIT_SECONDS + 1) < 30


@pytest.mark.parametrize("then_all", [False, True])
def test_stalled_deletes_hold_up_an_agent_only_once(s3_store, no_backoff, monkeypatch, then_all):
    """Each of its first messages is a write, and each of those finds its lease at an end."""
    monkeypatch.setattr("strands_pond.stores.s3.announcing.LEASE_SECONDS", 0)
    session, stalls = boto3.Session(), []

    def stall(request, event_name, **_):
        if event_name.endswith("DeleteObjects") or (then_all and stalls):
            stalls.append(request)
            raise ReadTimeoutError(endpoint_url=request.url)

    session.events.register("before-send.s3", stall)
    messages = [said("user", "heron"), said("assistant", "ok")] * 8
    with pytest.raises(UnavailableError) if then_all else nullcontext():
        agent_on(repository_manager("chat", s3_store.open(boto_session=session)), messages=messages)
    assert len(stalls) * (connection._WAIT_SECONDS + 1) < 30
    assert then_all or (len(stalls), len(s3_store.open().history("chat"))) == (2, 16)
    then_all = False


def test_throttling_is_tried_more_often_and_a_large_upload_is_waited_for_longer(s3_store, no_backoff):
    session, waits, refusals = boto3.Session(), [], [1] * 4

    def note(params, context, **_):
        waits.append((len(params["Body"]) > 100_000, context["client_config"].read_timeout))

    def throttle(request, **_):
        return s3_error(request, 503, "SlowDown") if refusals and refusals.pop() else None

    session.events.register("provide-client-params.s3.PutObject", note)
    session.events.register("before-send.s3", throttle)
    append(s3_store.open(boto_session=session), "small", "large " * 50_000)

    assert set(waits) == {(False, 6), (True, 60)} and not refusals


@pytest.mark.parametrize("operation", ["PutObject", "GetObject"])
def test_a_denial_keeps_what_aws_said(s3_store, operation):
    append(s3_store.open(), "heron")
    wire, said = S3Wire(), "User: ann is not authorized to perform: kms:GenerateDataKey on resource: key/1"
    wire.fault = lambda name, request: s3_error(request, 403, "AccessDenied", said) if name == operation else None

    with pytest.raises(UnavailableError, match=said) as error:
        append(s3_store.open(s3_client=wire.client), "otter")
    assert "s3:PutObject" not in str(error.value) and "GetBucketEncryption" not in dict(wire.requests)


def demanding(headers, may_ask=True):
    """A wire to a bucket whose policy denies a PUT without these."""

    def policy(operation, request):
        sent = {name: request.headers.get(name, b"").decode() for name in headers}
        if (operation == "PutObject" and sent != headers) or (operation == "GetBucketEncryption" and not may_ask):
            return s3_error(request, 403, "AccessDenied", "An explicit deny in a resource-based policy")
        return None

    wire = S3Wire()
    wire.fault = policy
    return wire


def encrypt_by_default(store, key):
    rule = {"ApplyServerSideEncryptionByDefault": {"SSEAlgorithm": "aws:kms", "KMSMasterKeyID": key}}
    store.client.put_bucket_encryption(Bucket=store.bucket, ServerSideEncryptionConfiguration={"Rules": [rule]})


@pytest.mark.parametrize("headers", [{SSE: "AES256"}, {SSE: "aws:kms"}, {SSE: "aws:kms", KEY_ID: "key-1"}])
def test_a_bucket_that_demands_its_usual_encryption_gets_it(s3_store, headers):
    if KEY_ID in headers:
        encrypt_by_default(s3_store, headers[KEY_ID])
    wire = demanding(headers)
    pond = s3_store.open(s3_client=wire.client)

    chat(pond, "chat", *["swordfish", "ok"] * 8)
    assert len(s3_store.open().history("chat")) == 16
    pond.erase("chat")
    assert b"swordfish" not in s3_store.raw()
    assert [name for name, _ in wire.requests].count("GetBucketEncryption") == 1


@pytest.mark.parametrize("may_ask", [True, False])
def test_no_weaker_encryption_than_the_default_is_tried(s3_store, may_ask):
    encrypt_by_default(s3_store, "key-1")

    with pytest.raises(UnavailableError, match=r"explicit deny.*\?sse="):
        append(s3_store.open(s3_client=demanding({SSE: "AES256"}, may_ask).client), "heron")
    assert s3_store.versions() == []


def test_the_url_can_name_the_encryption(s3_store):
    key = "arn:aws:kms:us-east-1:111122223333:key/1"
    wire = demanding({SSE: "aws:kms", KEY_ID: key}, may_ask=False)

    with Pond(f"{s3_store.url}?sse=aws:kms&sse_kms_key_id={key}", s3_client=wire.client) as pond:
        append(pond, "heron")
    assert texts(s3_store.open().history("chat")) == ["heron"]
    for query in ("sse=rot13", "sse=AES256&sse_kms_key_id=1", "sse=aws:kms&key=1", "sse"):
        with pytest.raises(InvalidInputError, match="sse=AES256"):
            Pond(f"{s3_store.url}?{query}")


def test_a_directory_bucket_is_refused_by_its_name(s3_store):
    wire = S3Wire()
    with pytest.raises(UnsupportedError, match="chats--use1-az4--x-s3 is a directory bucket"):
        Pond("s3://chats--use1-az4--x-s3/pond", s3_client=wire.client)
    assert wire.requests == []


@pytest.mark.parametrize("refusal", [None, FileNotFoundError, PermissionError])
def test_a_cache_folder_that_cannot_be_written_is_named(s3_store, tmp_path, monkeypatch, refusal):
    def refuse(*_, **__):
        raise refusal

    pond = s3_store.open(cache_dir=tmp_path / "place" / "cache")
    append(pond, "heron")
    monkeypatch.setattr("pathlib.Path.mkdir", refuse) if refusal else (tmp_path / "place").touch()

    for call in (lambda: pond.search("heron"), lambda: pond.sql("SELECT 1"), pond.status):
        with pytest.raises(UnavailableError, match=r"cache folder .*place/cache is not writable.*cache_dir"):
            call()
