"""Each row of the manual's table of requests."""

from collections import Counter
from threading import Event, Timer

import pytest

from strands_pond import PondSessionManager

from ..support.agents import agent_on, chat, repository_manager
from ..support.bulk import store_lines
from ..support.wires import S3Wire
from .test_s3 import append, end_leases

pytestmark = pytest.mark.usefixtures("long_leases")

KINDS = {"PutObject": "PUT", "GetObject": "GET", "DeleteObjects": "DELETE"}
WRITE, ANNOUNCEMENT = Counter(PUT=1), Counter(PUT=2, LIST=1, DELETE=1)


class Host:
    def __init__(self, store, has_written=True):
        self.wire = S3Wire()
        self.whole = store.open(s3_client=self.wire.client)
        self.pond = self.whole.project("default")
        self.pond._scope.store._is_safe = has_written

    def cost(self, work, *arguments, **options):
        self.wire.requests.clear()
        work(*arguments, **options)
        return Counter(KINDS.get(name, "LIST") for name, _ in self.wire.requests)

    def append(self, *lines):
        return self.cost(append, self.pond, *lines)


@pytest.fixture
def host(minio_store):
    """It has begun a chat, and holds a lease on it."""
    host = Host(minio_store)
    host.append("Hello")
    return host


@pytest.fixture
def quiet(long_leases, monkeypatch):
    """For readers, every lease has ended."""
    monkeypatch.setattr("strands_pond.stores.s3.heads.LEASE_SECONDS", -2)


@pytest.mark.parametrize("first", ["Hello", "Hello " * 50_000], ids=["short", "long"])
def test_a_first_write(minio_store, first):
    """The LIST finds that there is no such session."""
    assert Host(minio_store).append(first) == Counter(LIST=1, PUT=3)
    other = Host(minio_store, has_written=False)
    assert other.cost(store_lines, other.pond, {"other": [first]}) == Counter(LIST=1, PUT=3 + 2)


def test_writes_and_compaction(host):
    costs = [host.append("ok") for _ in range(2, 27)]
    end_leases(host.pond)
    assert host.append("ok") == WRITE + ANNOUNCEMENT
    costs += [host.append("ok") for _ in range(28, 40)]

    assert [cost - WRITE for cost in costs if cost != WRITE] == [
        Counter(PUT=1, LIST=1, DELETE=1),
        Counter(PUT=1),
        Counter(PUT=1 + 1, LIST=1, DELETE=1),
    ]


@pytest.mark.parametrize("is_leased", [True, False])
def test_a_new_title(minio_store, host, is_leased):
    if not is_leased:
        end_leases(host.pond)
    assert host.cost(host.pond.update, "chat", title="Herons") <= WRITE + ANNOUNCEMENT
    assert minio_store.open().sessions()[0].title == "Herons"


def test_a_write_that_outlasts_its_lease(minio_store, host, monkeypatch):
    signalled = Event()
    monkeypatch.setattr("threading.Timer", lambda _, function: Timer(0, function))

    def wait_for_the_notice(_, request):
        if request.url.endswith(".changed"):
            signalled.set()
        assert "commit-" not in request.url or signalled.wait(60)

    host.wire.fault = wait_for_the_notice
    assert host.append("ok") == WRITE + ANNOUNCEMENT
    reader = Host(minio_store)
    assert reader.cost(reader.pond.sessions) == Counter(LIST=1, GET=1)


def test_the_first_write_after_another_process(minio_store, host):
    other = Host(minio_store)
    other.pond.history("chat")
    assert other.append("ok") == WRITE + ANNOUNCEMENT + Counter(LIST=1)

    # It finds that out by a PUT that is refused.
    assert host.append("ok") == WRITE + Counter(PUT=1, LIST=2, GET=1)


def test_close(minio_store, host):
    assert host.cost(host.whole.close) == Counter()
    other = Host(minio_store)
    other.append("ok", "ok")
    assert other.cost(other.whole.close) == ANNOUNCEMENT + Counter(LIST=1)


@pytest.mark.parametrize(("manager", "lists"), [(PondSessionManager, 1), (repository_manager, 2)])
def test_a_turn_and_a_restore(minio_store, manager, lists):
    host, other = Host(minio_store), Host(minio_store)
    agent = agent_on(manager("chat", host.pond))
    agent("Hello")
    assert host.cost(agent, "Again") == WRITE + WRITE
    end_leases(host.pond)
    assert host.cost(agent, "Later") == WRITE + WRITE + ANNOUNCEMENT
    for _ in range(16):
        agent("More")

    assert host.cost(lambda: agent_on(manager("chat", host.pond))) == Counter(LIST=lists)
    assert other.cost(lambda: agent_on(manager("chat", other.pond))) <= Counter(LIST=lists, GET=12 + 2)


def test_a_projects_sessions(minio_store, host):
    """Their heads are notices of each kind, and an announcement."""
    for name in ("titled", "later", "closed"):
        chat(host.pond, name, "Hello", "ok")
    end_leases(host.pond)
    host.pond.update("titled", title="Herons"), store_lines(host.pond, {"later": ["ok"]})
    for _ in range(14):
        store_lines(host.pond, {"compacted": ["ok"]})
    with minio_store.open() as other:
        chat(other, "closed", "Hello", "ok")
    reader = Host(minio_store)

    assert reader.cost(reader.pond.sessions) == Counter(LIST=1, GET=5)
    assert reader.cost(reader.pond.sessions) == Counter(LIST=1)
    assert [session.title for session in reader.pond.sessions(prefix="titled")] == ["Herons"]


def test_a_search(minio_store, host, quiet):
    store_lines(host.pond, {"other": ["Hello"]}), store_lines(host.whole, {"chat": ["Hello"]}, "bob")
    reader = Host(minio_store)
    reader.whole.search("hello")
    assert reader.cost(reader.whole.search, "hello") == reader.cost(reader.pond.search, "hello") == Counter(LIST=1)

    end_leases(host.pond)
    host.append("ok")
    assert reader.cost(reader.whole.search, "hello") == Counter(LIST=1 + 1 + 1, GET=1)


@pytest.mark.parametrize("eraser", ["under a lease", "after a pause", "another host"])
def test_an_erasure(minio_store, host, eraser):
    host.append("ok")
    if eraser == "after a pause":
        end_leases(host.pond)
    elif eraser == "another host":
        (host := Host(minio_store)).pond.history("chat")

    # One writer has taken the session on since it was compacted: the first.
    assert host.cost(host.pond.erase, "chat") <= Counter(PUT=5 + 1, LIST=6, DELETE=3)
    reader = Host(minio_store)
    assert reader.cost(reader.pond.sessions) == Counter(LIST=1)


def test_a_plain_handle_visits_only_the_projects_that_have_changed(minio_store, host, quiet):
    for number in range(5):
        store_lines(host.whole, {f"chat {number}": ["Hello"]}, f"user {number}")
    reader = Host(minio_store)
    reader.whole.session("chat 0"), reader.whole.session("chat 1")

    assert reader.cost(reader.whole.history, "chat 2")["LIST"] == 2
    assert reader.cost(reader.whole.sessions)["LIST"] == 1
    store_lines(host.whole, {"new": ["Hello"]}, "user 3"), host.whole.erase("chat 4")
    assert reader.whole.session("new").project == "user 3"
    assert {session.id for session in reader.whole.sessions()} == {"chat", "new", *(f"chat {n}" for n in range(4))}
