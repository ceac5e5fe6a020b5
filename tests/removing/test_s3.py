"""What a bucket and other hosts' caches may still hold after an erasure."""

import time

import pytest

from strands_pond.log.codec import digest

from ..support.agents import chat
from ..support.stores import bytes_under
from ..support.wires import S3Wire, s3_error
from .support import SECRET

RAW = SECRET.encode()


@pytest.fixture
def other_host(s3_store):
    """It has searched two accounts, and ann's has since been deleted from elsewhere."""
    wire, folder = S3Wire(attempts=1), s3_store.folder / "other"
    with s3_store.open() as here:
        chat(here, "chat", SECRET, "ok", project="ann"), chat(here, "chat", "Herons", "ok", project="bob")
    pond = s3_store.open(s3_client=wire.client, cache_dir=folder)
    assert pond.search(SECRET) and RAW in bytes_under(folder)
    s3_store.open().project("ann").erase_all()
    wire.requests.clear()
    return pond, wire, folder


@pytest.mark.parametrize("is_denied", [False, True])
def test_opening_the_store_drops_what_cannot_be_confirmed(s3_store, other_host, is_denied):
    _, wire, folder = other_host
    wire.fault = lambda _, request: s3_error(request, 403, "AccessDenied") if is_denied else None

    s3_store.open(s3_client=wire.client, cache_dir=folder)

    assert RAW not in bytes_under(folder) and (b"Herons" in bytes_under(folder)) != is_denied
    wire.fault = None
    assert len(s3_store.open(cache_dir=folder).search("herons")) == 1


@pytest.mark.parametrize("use", [lambda bob: bob.sessions(), lambda bob: chat(bob, "new", "Hello", "ok")])
def test_any_use_a_minute_later_drops_it_with_no_request_outside_the_project(other_host, monkeypatch, use):
    pond, wire, folder = other_host
    monkeypatch.setattr(time, "time", lambda real=time.time: real() + 61)

    use(pond.project("bob"))

    assert RAW not in bytes_under(folder)
    assert all(digest("bob") in url for operation, url in wire.requests if operation != "DeleteObjects")
    assert len(pond.search("herons")) == 1


@pytest.mark.parametrize("removal", ["erase", "redact"])
@pytest.mark.parametrize("finish", ["again", "check"])
def test_a_put_that_lands_late_is_removed(s3_store, removal, finish):
    wire, sent = S3Wire(), []
    wire.fault = lambda operation, request: sent.append(request) if operation == "PutObject" else None
    pond = s3_store.open(s3_client=wire.client)
    chat(pond, "chat", *[SECRET, "ok"] * 8)
    wire.fault = None
    remove = {"erase": lambda: pond.erase("chat"), "redact": lambda: pond.scrub(SECRET)}[removal]
    remove()
    for request in sent:
        request.reset_stream()
        wire.send(request)
    assert RAW in s3_store.raw()

    remove() if finish == "again" else s3_store.open().status(check=True)

    assert RAW not in s3_store.raw()
