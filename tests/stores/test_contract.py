"""What every backend does. A backend is whatever passes this."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest

from strands_pond import ErasedError, InvalidInputError, Pond, UnsupportedError
from strands_pond.clients.strands import slots
from strands_pond.log import (
    MAIN,
    REDACTED,
    REMOVED,
    Change,
    FirstPrompt,
    Info,
    Key,
    Record,
    Tombstone,
    all_records,
    backwards,
    codec,
)
from strands_pond.stores.base import Erasing, Listing, Task

from ..support.agents import chat, said, texts

KEY = Key("ann", "chat")
INFO = Info("strands", 1)


def backend_of(store):
    return store.open()._scope.store


@pytest.fixture(params=["sqlite", "postgres", "pgbouncer", "s3", "server"])
def store(request):
    return request.getfixturevalue(f"{request.param}_store")


@pytest.fixture
def backend(store):
    return backend_of(store)


def entry(stream, position, text="hello", marks=0):
    return slots.entry(stream, position, said("user", text), "2027-01-01T00:00:00+00:00", marks=marks)


def put(backend, *records, key=KEY, **change):
    return backend.write(key, lambda view: Change(records, None if view else INFO, **change))


def append(backend, text, stream="a"):
    def plan(view):
        return Change([entry(stream, view.end(stream) if view else 0, text)], None if view else INFO)

    return backend.write(KEY, plan)


def contents(backend, key=KEY):
    with backend.read(key) as view:
        return view and [(record.stream, record.slot, record.body) for record in all_records(view)]


def test_a_session_that_was_never_written_reads_as_none(backend):
    assert contents(backend) is None
    assert backend.write(KEY, lambda view: None) is None
    assert backend.heads(Listing()) == []


def test_another_handle_reads_what_was_written(store, backend):
    head = put(
        backend, entry("b", 0), entry("a", 0), entry("a", 5), Record("a", "x/1", b"\0\xff"), Record("a", "y", b"2")
    )

    with backend_of(store).read(KEY) as view:
        assert view.head == head
        assert view.streams() == ["a", "b"]
        assert (view.end("a"), view.end("b"), view.end("none")) == (6, 1, 0)
        assert [record.slot for record in view.entries("a")] == [0, 5]
        assert [record.slot for record in view.entries("a", 1)] == [5]
        assert view.entries("a", 1, 5) == []
        assert (view.names("a"), view.names("a", "x/")) == (["x/1", "y"], ["x/1"])
        assert view.get("a", "x/1").body == b"\0\xff"
        assert view.get("a", "0") is None
        newest, *older = backwards(view)
        assert [record.message_id for record in (newest, *older)] == ["a:5", "a:0", "b:0"]
        assert list(backwards(view, newest)) == older


def test_a_superseded_entry_keeps_its_place(store, backend):
    put(backend, entry("a", 0), entry("b", 0), Record("a", "state", b"1"), Record("a", "gone", b"1"))
    put(backend, entry("a", 0, "new", REDACTED), Record("a", "state", b"2"), Record("a", "gone", REMOVED))

    expected = [("a", 0, entry("a", 0, "new").body), ("b", 0, entry("b", 0).body), ("a", "state", b"2")]
    assert contents(backend) == contents(backend_of(store)) == expected


def test_an_entry_that_is_removed_and_added_again_moves_to_the_end(store, backend):
    put(backend, entry("a", 0), entry("b", 1))
    put(backend, Record("a", 0, REMOVED), entry("b", 2), entry("a", 0))

    assert [slot for _, slot, _ in contents(backend_of(store))] == [1, 2, 0]


def test_interleaved_streams_page_backwards_across_gaps(backend):
    written = [
        entry(stream, position * step) for position in range(1, 30) for stream, step in (("a", 1), ("b", 10**12))
    ]
    put(backend, *written)

    with backend.read(KEY) as view:
        newest_first = list(backwards(view))
        assert [record.message_id for record in reversed(newest_first)] == [record.message_id for record in written]
        assert all(list(backwards(view, record)) == newest_first[n + 1 :] for n, record in enumerate(newest_first))


def test_read_many_gives_each_session_in_turn(backend):
    put(backend, entry("a", 0))
    assert [view and view.end("a") for view in backend.read_many([Key("ann", "none"), KEY])] == [None, 1]


def test_a_plan_that_raises_writes_nothing(backend):
    before = put(backend, entry("a", 0))

    def plan(view):
        raise LookupError

    with pytest.raises(LookupError):
        backend.write(KEY, plan)
    assert backend.write(KEY, lambda view: None) == before


def test_a_plan_sees_other_handles_writes(store, backend):
    other = backend_of(store)
    for number in range(3):
        append(backend, f"mine {number}")
        append(other, f"theirs {number}")

    assert [slot for _, slot, _ in contents(backend)] == list(range(6))


def test_ids_are_opaque(store, backend):
    names = ["a", "A", "a*", "a/b", "..", "ü", "u\u0308", "x" * 300, "a\0b", "\ud800", "' OR 1=1 --", "options::text"]
    keys = [Key(name, name) for name in names]
    backend.write_many([(key, lambda view, key=key: Change([entry(key.project, 0)], INFO)) for key in keys])

    other = backend_of(store)
    assert sorted(head.key for head in other.heads(Listing())) == sorted(keys)
    for key in keys:
        assert [head.key for head in other.heads(Listing(key.project))] == other.find(key.session_id) == [key]
        assert [stream for stream, _, _ in contents(other, key)] == [key.project]


def test_write_many_applies_one_sessions_plans_in_order(backend):
    def plan(view):
        return Change([entry("a", view.end("a") if view else 0)], INFO)

    other = Key("bob", "chat")
    heads = backend.write_many([(KEY, plan), (other, plan), (KEY, plan), (other, lambda view: None)])

    assert [head.key for head in heads] == [KEY, other, KEY, other]
    assert (len(contents(backend)), len(contents(backend, other))) == (2, 1)


def test_listing_is_newest_first_and_pages_through_ties(store, backend):
    times = {"old": 1_000_000, "tie-a": 5_000_000, "tie-b": 5_000_000, "new": 9_000_000}
    for name, at in times.items():
        put(backend, entry("a", 0), key=Key("ann", name), at=at)
    put(backend, Record(MAIN, "value", b"1"), key=Key("ann", ""))
    other = backend_of(store)

    seen, before = [], None
    while page := other.heads(Listing("ann", limit=1, before=before)):
        seen.append(page[0].key.session_id)
        before = (page[0].updated_at, page[0].key)
    assert seen == ["new", "tie-b", "tie-a", "old"]
    assert [head.key.session_id for head in other.heads(Listing(id_prefix="tie"))] == ["tie-b", "tie-a"]
    assert other.heads(Listing(source="opencode")) == other.heads(Listing("bob")) == other.heads(Listing(limit=0)) == []
    assert len(other.heads(Listing(hidden=True))) == len(other.versions("ann")) == 5


def test_versions_never_lag(store, backend):
    other = backend_of(store)
    for _ in range(3):
        head = append(backend, "more")
        assert other.versions(None) == {KEY: (head.epoch, head.version)}


def test_a_record_larger_than_one_request(store, backend):
    body = b"".join(number.to_bytes(4, "big") for number in range(0, 2**32, 1721))
    put(backend, Record("a", "big", body))

    assert contents(backend_of(store)) == [("a", "big", body)]


def test_racing_threads_lose_nothing(store, backend):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: append(backend, f"text {number}", f"stream {number % 2}"), range(24)))

    assert len({body for _, _, body in contents(backend_of(store))}) == 24


def _append_many(backend, name):
    for number in range(5):
        append(backend, f"{name} {number}")


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "pgbouncer", "minio", "server"])
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_racing_forked_processes_lose_nothing(request, kind):
    store = request.getfixturevalue(f"{kind}_store")
    backend = backend_of(store)
    append(backend, "before the fork")
    children = [multiprocessing.get_context("fork").Process(target=_append_many, args=(backend, n)) for n in range(4)]
    for child in children:
        child.start()
    _append_many(backend, "parent")
    backend.release()
    for child in children:
        child.join()

    stored = contents(backend_of(store))
    assert [child.exitcode for child in children] == [0] * 4
    assert [slot for _, slot, _ in stored] == list(range(26))
    assert len({body for _, _, body in stored}) == 26


def test_an_erased_session_is_gone_for_good(own_store):
    backend, stale = backend_of(own_store), backend_of(own_store)
    head = put(backend, entry("a", 0, "the secret"))
    append(stale, "another secret")

    assert backend.erase([head], final=True) == [head]

    assert contents(backend) is None and backend.heads(Listing()) == []
    assert set(backend.tombstones("ann")) == set(head.tombstones(final=True))
    with pytest.raises(ErasedError):
        append(stale, "a secret again")
    assert b"secret" not in own_store.raw() and b"chat" not in own_store.raw()


def test_an_id_that_may_be_reused_starts_a_new_epoch(own_store):
    backend = backend_of(own_store)
    first = put(backend, entry("a", 0), entry("a", 1))
    backend.erase([first], final=False)

    with pytest.raises(ErasedError):
        put(backend, entry("a", 0), epoch=first.epoch)
    assert append(backend, "again").epoch != first.epoch
    assert len(contents(backend_of(own_store))) == 1
    assert backend.erase([first], final=True) == []


def test_erasure_spares_a_session_that_is_no_longer_idle(own_store):
    backend = backend_of(own_store)
    idle = put(backend, entry("a", 0), at=1000)
    append(backend, "just now")

    assert backend.erase([idle], final=True, idle_since=2000) == []
    assert len(contents(backend)) == 2


def test_a_tombstone_from_another_store_keeps_the_id_out(own_store):
    backend_of(own_store).add_tombstones([Tombstone(*KEY.digests, 7, True)])

    with pytest.raises(ErasedError):
        append(backend_of(own_store), "hello")


def test_search_finds_what_another_handle_said_and_only_in_its_project(store):
    for project in ("ann", "bob"):
        chat(store.open(), "chat", f"Where do herons nest, {project}?", "In tall trees.", project=project)
    pond = store.open()

    assert sorted(hit.project for hit in pond.search("herons")) == ["ann", "bob"]
    [hit] = pond.project("ann").search("herons")
    assert (hit.session_id, hit.message_id, hit.text) == ("chat", "default:0", "Where do herons nest, ann?")
    assert texts(pond.search("trees", project="bob", role="assistant", session_id="chat")) == ["In tall trees."]
    assert pond.search("herons", role="assistant") == pond.search("herons", source="opencode") == []
    assert pond.search("otters") == pond.search("role") == []


def test_search_follows_a_superseded_entry(store):
    pond = store.open()
    chat(pond, "chat", "swordfish", "ok", project="ann")
    assert pond.search("swordfish")

    put(pond._scope.store, entry("default", 0, "marlin", REDACTED), purge=True)

    assert (store.open().search("swordfish"), texts(store.open().search("marlin"))) == ([], ["marlin"])


def test_sql_reads_the_messages_and_cannot_write(store):
    chat(store.open(), "chat", "It's a heron", "So it is.")
    pond = store.open()

    query = "SELECT m.role, m.search_text FROM messages AS m WHERE m.search_text = ?"
    assert pond.sql(query, ["It's a heron"]) == [{"role": "user", "search_text": "It's a heron"}]
    assert pond.sql("SELECT count(*) AS n FROM sessions") == [{"n": 1}]
    assert pond.sql("SELECT count(*) AS n FROM parts WHERE type = 'text'") == [{"n": 2}]
    with pytest.raises(InvalidInputError):
        pond.sql("DELETE FROM messages")


def test_sql_on_a_confined_handle_sees_only_its_project_or_is_refused(store):
    chat(store.open(), "chat", "Mine", "ok", project="bob")
    with pytest.raises(UnsupportedError) if store.kind == "server" else nullcontext():
        assert store.open().project("ann").sql("SELECT * FROM messages") == []


def test_only_a_store_that_can_erase_has_the_means(store, backend):
    assert isinstance(backend, Erasing) == hasattr(backend, "erase") == (store.kind != "server")


def test_a_later_versions_format_is_kept_and_copied_and_harms_nothing(store, pond):
    later = Info("later", 1, title="From the future", first_prompt=FirstPrompt("0", "A heron"))
    records = [Record(MAIN, 0, b"not even JSON", marks=64), Record(MAIN, "value", b"\xff")]
    here = store.open()
    here._scope.store.write(KEY, lambda view: Change(records, later))
    chat(here, "other", "A heron", "ok")

    assert [hit.session_id for hit in here.search("heron")] == ["other"]
    assert here.sql("SELECT count(*) AS n FROM messages") == [{"n": 2}]
    assert here.status(check=True).problems == []
    assert here.update("chat", metadata={"seen": True}).title == "From the future"
    for read in (here.history, lambda session_id: here.resume(session_id, "strands")):
        with pytest.raises(UnsupportedError, match="Upgrade"):
            read("chat")
    assert here.copy_to(pond.url + "-copy").sessions == 2
    with Pond(pond.url + "-copy") as copy, copy._scope.store.read(KEY) as view:
        assert [(r.slot, r.body, r.marks) for r in all_records(view)] == [(r.slot, r.body, r.marks) for r in records]
        assert view.head.info.first_prompt == later.first_prompt


@pytest.mark.parametrize("fields", [{"colour": "teal"}, {"unknown": [], "zero": 0, "blob": {1: b"\0"}}])
def test_a_later_versions_fields_outlive_a_rewrite_and_a_copy(store, tmp_path, fields):
    later = Info.decode(codec.encode({"source": "strands", "created_at": 1, **fields}))
    backend_of(store).write(KEY, lambda view: Change([], later))

    pond = store.open()
    chat(pond, "chat", "Hello", "ok", project="ann")
    pond.update("chat", title="Renamed")
    pond.copy_to(tmp_path / "copy.db")

    with Pond(tmp_path / "copy.db") as copy, copy._scope.store.read(KEY) as view:
        stored = codec.decode(view.head.info.encode())
    assert stored.items() >= {"title": "Renamed", **fields}.items()


def test_a_task_is_kept_until_it_is_removed_and_then_leaves_no_byte(own_store):
    backend, task = backend_of(own_store), Task(KEY.digests[0], "1", b"swordfish")
    append(backend, "hello")
    backend.add_task(task)
    assert (backend.tasks(None), backend.tasks("ann"), backend.tasks("bob")) == ([task], [task], [])

    backend.remove_task(task)
    backend.recover("ann")
    assert backend.tasks(None) == [] and b"swordfish" not in own_store.raw()


def test_a_closed_pond_says_so(store):
    with Pond(store.url) as pond:
        pond.project("ann").close()
        assert pond.sessions() == []
    with pytest.raises(ValueError, match="closed"):
        pond.sessions()
