"""The file: whose it is, how it is made, and what is said when it goes wrong."""

import multiprocessing
import os
import resource
import stat
import subprocess
import sys
from pathlib import Path

import apsw
import pytest
from strands.types.exceptions import SessionException

from strands_pond import (
    DamagedError,
    InvalidInputError,
    NotFoundError,
    Pond,
    PondSessionManager,
    UnavailableError,
    UnsupportedError,
)
from strands_pond.stores.sqlite import schema

from ..support.agents import agent_on, chat, repository_manager, texts
from ..support.bulk import store_lines


def execute(path, script):
    connection = apsw.Connection(str(path))
    rows = connection.execute(script).fetchall()
    connection.close()
    return rows


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_default_store_is_private_and_durable(home, monkeypatch, tmp_path):
    with Pond() as pond:
        chat(pond, "chat", "Hello", "ok")
        path = Path(pond.url)
        assert home in path.parents and path.name == "pond.db"
        assert {stat.S_IMODE(file.stat().st_mode) for file in path.parent.iterdir()} == {0o600}
        assert stat.S_IMODE(path.parent.stat().st_mode) == 0o700
        with pond._scope.store.database.writing() as connection:
            assert (connection.pragma("synchronous"), connection.pragma("secure_delete")) == (2, 1)

    monkeypatch.setenv("STRANDS_POND_URL", str(tmp_path / "what?#%.db"))
    assert Pond().url == str(tmp_path / "what?#%.db")


@pytest.mark.parametrize(
    ("script", "error"),
    [
        ("CREATE TABLE orders (id)", InvalidInputError),
        ("PRAGMA journal_mode = wal; CREATE TABLE orders (id)", InvalidInputError),
        (f"PRAGMA application_id = {schema.APPLICATION_ID}; PRAGMA user_version = 999", UnsupportedError),
        (None, DamagedError),
    ],
)
def test_a_file_that_is_not_ours_to_use_is_left_untouched(tmp_path, script, error):
    path = tmp_path / "other.db"
    execute(path, script) if script else path.write_text("Dear diary, " * 100)
    before = files_in(tmp_path)

    with pytest.raises(error, match="untouched"):
        Pond(path)
    assert files_in(tmp_path) == before


def test_a_missing_file_is_created_only_if_allowed(tmp_path):
    with pytest.raises(NotFoundError):
        Pond(tmp_path / "new" / "pond.db", create=False)
    with pytest.raises(InvalidInputError, match="folder"):
        Pond(tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_a_migration_applies_once_and_whole(sqlite_store, monkeypatch):
    chat(sqlite_store.open(), "chat", "Hello", "ok")
    monkeypatch.setitem(schema.MIGRATIONS, "next", "CREATE TABLE added (x); SELECT no_such_function()")
    with pytest.raises(UnavailableError):
        sqlite_store.open()
    monkeypatch.setitem(schema.MIGRATIONS, "next", "CREATE TABLE added (x)")

    assert texts(sqlite_store.open().history("chat")) == texts(sqlite_store.open().history("chat")) == ["Hello", "ok"]
    assert execute(sqlite_store.url, "SELECT name FROM migrations") == sorted(zip(schema.MIGRATIONS))


def _open_and_write(path, barrier, name):
    barrier.wait()
    with Pond(path) as pond:
        store_lines(pond, {name: ["hello"]})


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_processes_open_a_new_file_together(tmp_path):
    fork = multiprocessing.get_context("fork")
    for attempt in range(5):
        path, barrier = tmp_path / str(attempt) / "pond.db", fork.Barrier(6)
        children = [fork.Process(target=_open_and_write, args=(path, barrier, str(number))) for number in range(6)]
        for child in children:
            child.start()
        for child in children:
            child.join()
        assert len(Pond(path).sessions()) == 6


def test_a_full_disk_is_named_and_work_goes_on(pond):
    agent = chat(pond, "chat", "Hello", "ok")
    with pond._scope.store.database.writing() as connection:
        connection.pragma("max_page_count", connection.pragma("page_count"))

    with pytest.raises(UnavailableError, match="is full"):
        agent("x" * 100_000)
    connection.pragma("max_page_count", 10**9)
    agent("There is room now")
    assert agent_on(PondSessionManager("chat", pond)).messages == agent.messages


def test_a_write_that_the_disk_refuses_is_not_half_done(pond):
    store_lines(pond, {"chat": ["before"]})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, limits[1]))
    try:
        with pytest.raises(UnavailableError, match="disk"):
            store_lines(pond, {"chat": ["x" * 2_000_000]})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    store_lines(pond, {"chat": ["after"]})

    assert texts(pond.history("chat")) == ["before", "after"]


READ_ONLY = """
import os, sys
import strands_pond.stores.sqlite.store
from strands_pond import Pond, UnavailableError

os.chdir(sys.argv[1])
os.chmod(".", 0o555)
if os.geteuid() == 0:
    os.chroot("."), os.seteuid(65534)
for name in ("pond.db", "new.db"):
    try:
        Pond(name).update("chat", title="x")
    except UnavailableError as error:
        print(error)
"""


def test_a_read_only_folder_is_named_and_work_goes_on(sqlite_store):
    with Pond(sqlite_store.url) as pond:
        store_lines(pond, {"chat": ["hello"]})

    printed = subprocess.run(
        [sys.executable, "-c", READ_ONLY, sqlite_store.folder], capture_output=True, text=True
    ).stdout
    assert [("writ" in line) for line in printed.splitlines()] == [True, True]
    os.chmod(sqlite_store.folder, 0o700)
    assert sqlite_store.open().update("chat", title="x").title == "x"


def damage(path, old, new):
    Path(path).write_bytes(Path(path).read_bytes().replace(old, new))


def test_a_damaged_record_is_reported_and_never_skipped(sqlite_store):
    with Pond(sqlite_store.url) as pond:
        chat(pond, "bad", "Hello", "The answer is 42"), chat(pond, "good", "heron", "ok")
    damage(sqlite_store.url, b"is 42", b"is 43")
    pond = sqlite_store.open()

    for manager in (PondSessionManager, repository_manager):
        with pytest.raises(DamagedError, match="'default:1' of session 'bad'") as error:
            agent_on(manager("bad", pond))
        assert isinstance(error.value, SessionException)
    assert "'bad'" in pond.status(check=True).problems[0]
    assert texts(pond.history("good")) == ["heron", "ok"]

    pond.erase("bad")
    assert pond.status(check=True).problems == [] and pond.search("heron")


@pytest.mark.parametrize("is_indexed", [False, True])
def test_a_damaged_record_affects_only_its_own_session(sqlite_store, is_indexed):
    with Pond(sqlite_store.url) as pond:
        store_lines(pond, {"bad": ["heron one", "The heron is 42"], "good": ["heron two"]}, "ann")
        store_lines(pond, {"chat": ["heron three"]}, "bob")
        if is_indexed:
            pond.search("heron"), pond.status()
    damage(sqlite_store.url, b"is 42", b"is 43")
    pond = sqlite_store.open()
    ann, bob = pond.project("ann"), pond.project("bob")

    assert texts(bob.search("heron")) == ["heron three"]
    assert sorted(texts(ann.search("heron"))) == ["heron one", "heron two"]
    assert pond.sql("SELECT count(search_text) AS n FROM messages") == [{"n": 3}]
    assert "43" not in repr(pond.sql("SELECT variant_data FROM parts"))
    assert bob.status().problems == bob.status(check=True).problems == []
    for status in (ann.status(), pond.status(), ann.status(check=True)):
        [problem] = status.problems
        assert "'default:1' of session 'bad'" in problem
    pond.erase("bad")
    assert pond.status().problems == []


def test_a_damaged_page_is_reported(sqlite_store):
    with Pond(sqlite_store.url) as pond:
        store_lines(pond, {"chat": [f"line {number} " * 100 for number in range(100)]})
    data = bytearray(Path(sqlite_store.url).read_bytes())
    page = data.index(b"line 50 line 50") // 4096 * 4096
    data[page : page + 4096] = bytes(4096)
    Path(sqlite_store.url).write_bytes(data)

    with pytest.raises(DamagedError, match="status --check"):
        sqlite_store.open().history("chat")
    assert sqlite_store.open().status(check=True).problems


@pytest.mark.parametrize(
    "script",
    [
        "UPDATE postings SET places = x''",
        "DELETE FROM postings",
        "DELETE FROM segments",
        "DROP TABLE tokens",
        "DELETE FROM docs",
        "DELETE FROM index_messages",
        "DROP TABLE index_parts",
    ],
)
def test_a_check_rebuilds_a_damaged_index(sqlite_store, script):
    with Pond(sqlite_store.url) as pond:
        chat(pond, "chat", "heron", "ok")
        assert pond.search("heron") and pond.status(check=True).repairs == []
    execute(f"{sqlite_store.url}-index", script)

    status = sqlite_store.open().status(check=True)
    assert (status.problems, len(status.repairs), status.messages) == ([], 1, 2)
    assert texts(sqlite_store.open().search("heron")) == ["heron"]


def test_a_check_rebuilds_an_index_with_a_damaged_page(sqlite_store):
    with Pond(sqlite_store.url) as pond:
        store_lines(pond, {"chat": [f"heron {number}" for number in range(500)]})
        pond.search("heron")
    [(page,)] = execute(index := f"{sqlite_store.url}-index", "SELECT rootpage FROM sqlite_schema WHERE name = 'docs'")
    with open(index, "r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(bytes(4096))
    pond = sqlite_store.open()

    assert len(pond.status(check=True).repairs) == 1 and len(pond.search("heron")) == 10
    assert execute(index, "PRAGMA integrity_check") == [("ok",)]


def test_status_counts(pond):
    chat(pond, "chat", "Hello", "ok", project="ann"), chat(pond, "chat", "Hello", "ok", "More", "ok", project="bob")

    first, second, ann = pond.status(), pond.status(), pond.project("ann").status()
    assert (first.sessions, first.messages, first.unfinished_erasures) == (2, 6, 0)
    assert first.index_lag >= 6 and second.index_lag == 0
    assert (ann.sessions, ann.messages) == (1, 2) and 0 < ann.bytes < first.bytes
