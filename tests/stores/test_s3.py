"""What is particular to S3: its requests, its cache, and hosts that know nothing of each other."""

import shutil
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import unquote

import boto3
import pytest
from strands.agent.conversation_manager import NullConversationManager
from strands.types.session import SessionMessage

from strands_pond import (
    ConflictError,
    DamagedError,
    ErasedError,
    Pond,
    PondRepository,
    PondSessionManager,
    UnavailableError,
)
from strands_pond.log.codec import digest
from strands_pond.stores.s3.heads import LEASE_SECONDS
from strands_pond.testing import Redact

from ..support.agents import agent_on, chat, repository_manager, said, texts
from ..support.bulk import store_lines
from ..support.stores import BucketStore, bytes_under
from ..support.wires import S3Wire


def watched(store):
    wire = S3Wire()
    return store.open(s3_client=wire.client), wire


def end_leases(pond):
    for log in pond._scope.store._logs.values():
        log.lease_ends = 0


def append(pond, *lines):
    for line in lines:
        store_lines(pond, {"chat": [line]})


def test_a_long_session_is_cheap_to_write_and_to_restore(minio_store, long_leases):
    pond, wire = watched(minio_store)
    agent_on(repository_manager("chat", pond), conversation_manager=NullConversationManager())
    repository = PondRepository(pond)
    for number in range(1000):
        repository.create_message("chat", "default", SessionMessage(said("user", f"{number} " + "x" * 1000), number))
    assert len(wire.requests) <= 1300

    pond, wire = watched(minio_store)
    assert (
        len(agent_on(repository_manager("chat", pond), conversation_manager=NullConversationManager()).messages) == 1000
    )
    assert len(wire.requests) <= 20
    assert len(minio_store.raw()) < 1_300_000 and not minio_store.folder.exists()


@pytest.mark.parametrize("versioned", [True, False])
def test_a_stale_writer_is_not_fooled_by_a_number_that_compaction_freed(minio_store, tmp_path, versioned):
    store = BucketStore(tmp_path, versioned)
    last_writer, reader, busy = store.open(), store.open(), store.open()
    append(last_writer, "first", "second")
    append(busy, "third")
    stale = agent_on(PondSessionManager("chat", reader))
    append(busy, *(f"busy {number}" for number in range(40)))

    append(last_writer, "late")
    with pytest.raises(ConflictError):
        stale("unheard")

    history = texts(store.open().history("chat"))
    assert (len(history), history[-1]) == (44, "late")
    assert b"unheard" not in store.raw()


def test_no_host_brings_an_erased_session_back(minio_store):
    writer, reader = minio_store.open(), minio_store.open()
    append(writer, "swordfish", "swordfish")
    reader.history("chat")
    append(writer, *["swordfish"] * 20)

    minio_store.open().erase("chat")

    for host in (writer, reader, minio_store.open()):
        with pytest.raises(ErasedError):
            append(host, "swordfish")
    assert b"swordfish" not in minio_store.raw() and writer.sessions() == []


def test_a_confined_handle_stays_in_its_prefix_and_lists_without_bodies(s3_store):
    for project in ("ann", "bob"):
        chat(s3_store.open(), "chat", "Hello " * 5000, "ok", project=project)
    pond, wire = watched(s3_store)
    ann = pond.project("ann")

    assert len(ann.sessions()) == 1 and wire.downloaded < 2000
    chat(ann, "other", "heron", "ok"), ann.search("heron"), ann.sql("SELECT 1"), ann.status(check=True), ann.erase_all()
    assert all(
        f"ponds/main/projects/{digest('ann')}" in unquote(url) for name, url in wire.requests if name != "DeleteObjects"
    )


def test_a_search_costs_one_request_when_nothing_changed(s3_store):
    for project in range(5):
        store_lines(s3_store.open(), {f"chat {number}": ["heron"] for number in range(4)}, str(project))
    time.sleep(LEASE_SECONDS + 2)
    pond, wire = watched(s3_store)
    assert len(pond.search("heron", limit=50)) == 20

    wire.requests.clear()
    pond.search("heron"), pond.project("1").search("heron")
    assert len(wire.requests) == 2


def test_another_hosts_writes_are_seen_within_seconds(s3_store):
    writer, searcher = s3_store.open(), s3_store.open()
    append(writer, "heron")
    assert searcher.search("heron")
    append(writer, "otter")

    time.sleep(LEASE_SECONDS + 1.1)
    assert texts(searcher.search("otter")) == ["otter"]


def test_redactions_and_erasures_are_seen_at_once_and_leave_the_cache(s3_store):
    writer, searcher = s3_store.open(), s3_store.open()
    chat(writer, "redacted", "swordfish", "ok"), chat(writer, "erased", "marlin", "ok")
    assert len(searcher.search("swordfish marlin", role="user")) == 2 and b"marlin" in bytes_under(s3_store.folder)

    agent_on(PondSessionManager("redacted", writer), Redact())()
    writer.erase("erased")

    assert searcher.search("swordfish marlin") == []
    assert not any(word in bytes_under(s3_store.folder) + s3_store.raw() for word in (b"swordfish", b"marlin"))


def test_the_cache_can_be_deleted_or_damaged_at_any_time(s3_store):
    pond = s3_store.open()
    append(pond, "heron")
    pond.search("heron")
    shutil.rmtree(s3_store.folder)
    assert texts(pond.search("heron")) == ["heron"]

    pond.close()
    [cache] = s3_store.folder.rglob("*.db")
    cache.write_bytes(b"rubbish" * 1000)
    assert texts(s3_store.open(cache_dir=cache.parent).search("heron")) == ["heron"]


def test_appending_restoring_and_erasing_need_no_disk(s3_store, tmp_path):
    (tmp_path / "file").touch()
    with Pond(s3_store.url, cache_dir=tmp_path / "file" / "cache") as pond:
        chat(pond, "chat", "Hello", "ok")
        assert texts(agent_on(PondSessionManager("chat", pond)).messages) == ["Hello", "ok"]
        assert len(pond.erase("chat").sessions) == 1


@pytest.mark.parametrize("harm", ["garble", "delete"])
def test_a_damaged_or_missing_commit_is_reported_and_affects_only_its_session(s3_store, harm, tmp_path):
    append(s3_store.open(), "one", "two", "three")
    [name] = [version["Key"] for version in s3_store.versions() if version["Key"].endswith("commit-000000000002")]
    where = {"Bucket": s3_store.bucket, "Key": name}
    if harm == "delete":
        s3_store.client.delete_object(**where)
    else:
        s3_store.client.put_object(
            **where, Body=s3_store.client.get_object(**where)["Body"].read().replace(b"two", b"tw0")
        )

    with pytest.raises(DamagedError):
        s3_store.open().history("chat")
    pond = s3_store.open()
    chat(pond, "sound", "heron", "ok")
    assert texts(pond.search("heron two", role="user")) == ["heron"]
    assert pond.sql("SELECT session_id FROM sessions") == [{"session_id": "sound"}]
    assert len(pond.status().problems) == len(pond.status(check=True).problems) == 1
    assert pond.project("other").status().problems == []
    with pytest.raises(DamagedError):
        pond.copy_to(tmp_path / "copy.db")

    s3_store.open().erase("chat")
    assert pond.status().problems == []
    assert s3_store.open().status(check=True).problems == [] and b"three" not in s3_store.raw()


def test_a_session_whose_only_commit_is_damaged_can_be_erased(s3_store):
    append(s3_store.open(), "swordfish")
    [name] = [version["Key"] for version in s3_store.versions() if "commit-" in version["Key"]]
    s3_store.client.put_object(Bucket=s3_store.bucket, Key=name, Body=b"swordfish" * 100)

    assert len(s3_store.open().project("default").erase_all().sessions) == 1 and b"swordfish" not in s3_store.raw()


def test_closing_a_stale_writer_does_not_bring_back_an_erased_title(s3_store, long_leases):
    writer = s3_store.open()
    append(writer, "swordfish", "ok")
    s3_store.open().erase("chat")

    writer.close()
    assert b"swordfish" not in s3_store.raw()


@pytest.mark.parametrize("write", ["a head", "a pointer", "a notice"])
def test_an_erasure_just_before_a_head_is_put_leaves_no_title(s3_store, long_leases, write):
    def erase_first(operation, request):
        if operation == "PutObject" and "/heads/" in request.url:
            wire.fault = None
            s3_store.open().project("default").erase("chat")

    writer, wire = watched(s3_store)
    append(writer, "swordfish")
    append(writer, "ok")
    wire.fault = erase_first
    if write == "a head":
        writer.close()
    elif write == "a pointer":
        with pytest.raises(ErasedError):
            writer.update("chat", title="swordfish")
    else:
        end_leases(writer)
        with pytest.raises(ErasedError):
            append(writer, "ok")
    assert wire.fault is None and b"swordfish" not in s3_store.raw()


def test_handles_in_one_process_see_each_others_writes_at_once(s3_store, long_leases):
    writer, searcher = (s3_store.open(cache_dir=s3_store.folder) for _ in range(2))
    append(writer, "heron")
    assert searcher.search("heron")

    append(writer, "otter")
    assert texts(searcher.search("otter")) == ["otter"]


def test_what_follows_a_redaction_reaches_a_shared_cache(s3_store, long_leases):
    writer, searcher = (s3_store.open(cache_dir=s3_store.folder) for _ in range(2))
    chat(writer, "chat", "heron", "ok")
    assert searcher.search("heron")

    agent_on(PondSessionManager("chat", writer), Redact())("swordfish")
    append(writer, "otter")
    assert texts(searcher.search("otter")) == ["otter"]


def test_the_cache_can_be_deleted_while_it_catches_up(s3_store, monkeypatch):
    monkeypatch.setattr("strands_pond.stores.s3.catch_up._BATCH", 1)
    store_lines(s3_store.open(), {"one": ["heron"], "two": ["heron"]})
    pond, wire = watched(s3_store)

    def delete_at_the_second(operation, request):
        if operation == "GetObject" and sum(name == operation for name, _ in wire.requests) == 2:
            shutil.rmtree(s3_store.folder)

    wire.fault = delete_at_the_second
    assert len(pond.search("heron")) == 2


def test_a_page_of_sessions_downloads_only_its_heads(s3_store):
    for number in range(8):
        store_lines(s3_store.open(), {f"chat {number}": ["heron"]})
    pond, wire = watched(s3_store)

    first = pond.sessions(limit=2)
    assert [name for name, _ in wire.requests].count("GetObject") == 2
    assert first + pond.sessions(limit=3, before=first[-1]) == pond.sessions()[:5]


def test_the_documented_policy_is_enough_and_confines_a_tenant(minio_store):
    manual = (Path(__file__).parents[2] / "docs" / "backends.md").read_text()
    policy = manual.partition("```json")[2].partition("```")[0].replace("my-bucket", minio_store.bucket)
    policy = policy.replace("agents/", "ponds/main/").replace("DIGEST", digest("ann"))
    keys = boto3.client("sts").assume_role(RoleArn="arn:aws:iam:::role/ann", RoleSessionName="ann", Policy=policy)
    session = boto3.Session(*(keys["Credentials"][name] for name in ("AccessKeyId", "SecretAccessKey", "SessionToken")))
    chat(minio_store.open(), "chat", "otter", "ok", project="bob")
    pond = minio_store.open(boto_session=session)
    ann = pond.project("ann")

    chat(ann, "chat", *["heron", "ok"] * 8)
    agent_on(PondSessionManager("chat", ann), Redact())("swordfish")
    assert ann.search("heron") and ann.status(check=True).problems == [] and len(ann.erase_all().sessions) == 1
    assert not any(word in minio_store.raw() for word in (b"heron", b"swordfish"))
    for call in (pond.sessions, lambda: pond.project("bob").history("chat")):
        with pytest.raises(UnavailableError, match="Access denied"):
            call()


def test_a_process_that_exits_without_closing_announces_its_last_writes(s3_store):
    code = f"""
from strands_pond import Pond
from tests.support.bulk import store_lines

first, second = Pond({s3_store.url!r}), Pond({s3_store.url!r})
for pond in (first, first, second, second):
    store_lines(pond, {{"chat": ["hello"]}})
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)

    assert (done.returncode, done.stderr) == (0, "")
    assert s3_store.open().sessions() == [s3_store.open().session("chat")]
