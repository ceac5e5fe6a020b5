"""What is particular to S3: its requests, its cache, and hosts that know nothing of each other."""

import shutil
import time
from urllib.parse import unquote

import pytest
from strands.agent.conversation_manager import NullConversationManager
from strands.types.session import SessionMessage

from strands_pond import ConflictError, DamagedError, ErasedError, Pond, PondRepository, PondSessionManager
from strands_pond.backends.s3.heads import LEASE_SECONDS
from strands_pond.codec import digest
from strands_pond.testing import Redact

from ..support.agents import agent_on, chat, repository_manager, said, texts
from ..support.bulk import store_lines
from ..support.stores import BucketStore, bytes_under
from ..support.wires import S3Wire


def watched(store):
    wire = S3Wire()
    return store.open(s3_client=wire.client), wire


def append(pond, *lines):
    for line in lines:
        store_lines(pond, {"chat": [line]})


def test_a_long_session_is_cheap_to_write_and_to_restore(minio_store, monkeypatch):
    # A lease is renewed by the clock, which would make this a timed test.
    monkeypatch.setattr("strands_pond.backends.s3.backend.LEASE_SECONDS", 3600)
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
        chat(s3_store.open(), "chat", "Hello", "ok", project=project)
    pond, wire = watched(s3_store)
    ann = pond.project("ann")

    assert len(ann.sessions()) == 1 and not any("/logs" in unquote(url) for _, url in wire.requests)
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
def test_a_damaged_or_missing_commit_is_reported(s3_store, harm):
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
    assert len(s3_store.open().status(check=True).problems) == 1
    s3_store.open().erase("chat")
    assert s3_store.open().status(check=True).problems == [] and b"three" not in s3_store.raw()
