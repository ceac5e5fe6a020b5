"""What a call on S3 downloads follows what it returns, and reading by range changes no answer."""

import base64
import json
import os
import random
import uuid
from asyncio import run

import pytest
from strands.agent.conversation_manager import SlidingWindowConversationManager as SlidingWindow
from strands.types.session import SessionMessage

from strands_pond import DamagedError, Pond, PondRepository, PondSessionManager, PondStorage
from strands_pond.claude import PondSessionStore
from strands_pond.clients.strands import slots
from strands_pond.clients.strands.agent import new_info
from strands_pond.log import MAIN, REDACTED, REMOVED, Change, Key, Record, all_records, backwards, codec, forwards
from strands_pond.mcp.tools import Read
from strands_pond.stores.s3 import logs, packing

from ..package.samples import ROLLOUT
from ..support.agents import agent_on, chat, repository_manager, said, snapshot_manager, texts
from ..support.bulk import store_lines
from ..support.rounds import ROUNDS
from ..support.stores import BucketStore, bytes_under
from ..support.wires import S3Wire
from .test_s3 import append

LITTLE = 150_000
"""Each session here has 3 MB or more."""


class Host:
    """A process that has read nothing yet."""

    def __init__(self, store, **options):
        self.wire = S3Wire()
        self.pond = store.open(s3_client=self.wire.client, **options)

    @property
    def downloaded(self):
        return self.wire.downloaded


def noise(size):
    return os.urandom(size // 2).hex()


def result(number, *content):
    block = {"toolResult": {"toolUseId": f"call{number}", "status": "success", "content": list(content)}}
    return {"role": "user", "content": [block]}


def image(size=300_000):
    return {"image": {"format": "png", "source": {"bytes": os.urandom(size)}}}


def with_text(block):
    return {"role": "user", "content": [{"text": "Look at this heron"}, block]}


def document():
    return {"document": {"format": "pdf", "name": "d", "source": {"bytes": os.urandom(300_000)}}}


BULK = {
    "images": lambda n: with_text(image(600_000)),
    "documents": lambda n: with_text(document()),
    "results": lambda n: result(n, {"text": "kingfisher " + noise(300_000)}),
    "tables": lambda n: result(n, {"json": [{"row": noise(20)} for _ in range(10_000)]}),
}


@pytest.mark.parametrize("at_once", [False, True])
@pytest.mark.parametrize("bulk", BULK)
def test_bulk_that_is_not_returned_is_not_downloaded(minio_store, bulk, at_once):
    writer, lines = minio_store.open(), [BULK[bulk](number) for number in range(10)] + ["An otter", "ok"]
    store_lines(writer, {"chat": lines}) if at_once else append(writer, *lines)

    # Before the first pack, and then after it.
    for _ in range(2):
        host = Host(minio_store)
        assert texts(host.pond.history("chat", limit=2)) == ["An otter", "ok"]
        assert texts(host.pond.search("otter"))[0] == "An otter"
        append(host.pond, *["An otter", "ok"] * 7)
        assert host.downloaded < LITTLE

    local = minio_store.folder / "copy.db"
    minio_store.open().copy_to(local)
    with Pond(local) as copy:
        for ask in (
            lambda pond: [(hit.message_id, hit.text, hit.score) for hit in pond.search("heron otter", limit=50)],
            lambda pond: [(hit.message_id, hit.text) for hit in pond.search("kingfisher", tools=True)],
            lambda pond: pond.sql("SELECT id, type, variant_data FROM parts ORDER BY id"),
        ):
            assert ask(host.pond) == ask(copy)
    assert stored_messages(minio_store)[:10] == lines[:10]


def stored_messages(store):
    return [message.message for message in PondRepository(store.open()).list_messages("chat", "default")]


def test_tool_searches_and_sql_download_no_files(minio_store):
    append(minio_store.open(), with_text(image(2_000_000)), result(1, {"text": "kingfisher"}, image(2_000_000)))
    host = Host(minio_store)

    assert texts(host.pond.search("kingfisher", tools=True)) == ["kingfisher"]
    assert host.pond.sql("SELECT type FROM parts") == [{"type": kind} for kind in ("text", "file", "tool_result")]
    assert host.downloaded < LITTLE


@pytest.mark.parametrize("manager", [PondSessionManager, repository_manager, snapshot_manager])
def test_a_restore_and_a_turn_read_only_the_window(minio_store, manager):
    agent = agent_on(manager("chat", minio_store.open()))
    for _ in range(4):
        agent([{"text": "Look"}, image(800_000)])
    for number in range(21):
        agent(f"Turn {number}")

    host = Host(minio_store)
    restored = agent_on(manager("chat", host.pond))
    assert restored.messages == agent.messages and len(host.wire.requests) <= 20
    for number in range(7):
        restored(f"Later {number}")
    assert host.downloaded < LITTLE


def test_very_many_small_messages(minio_store, tmp_path):
    store_lines(minio_store.open(), {"chat": [f"{number} {noise(400)}" for number in range(8000)]})
    assert minio_store.open(cache_dir=tmp_path).search("4321")

    for turn in range(2):
        host = Host(minio_store, cache_dir=tmp_path)
        assert host.pond.history("chat", limit=2, before="default:4000")[0].text.startswith("3998 ")
        for position in range(8000 + 14 * turn, 8014 + 14 * turn):
            PondRepository(host.pond).create_message("chat", "default", SessionMessage(said("user", "otter"), position))
        assert len(host.pond.search("otter", limit=50)) == 14 * (turn + 1) and host.pond.search("4321")
        assert host.downloaded < 2 * LITTLE


def test_claude_appends_read_no_old_entry_and_still_drop_repeats(minio_store):
    def entry(text):
        return {"type": "user", "uuid": str(uuid.uuid4()), "message": {"content": text}}

    key, old = {"project_key": "p", "session_id": "chat"}, [entry(noise(1000)) for _ in range(3000)]
    run(PondSessionStore(minio_store.open()).append(key, old))
    host, new = Host(minio_store), [entry("otter") for _ in range(14)]

    for item in new:
        run(PondSessionStore(host.pond).append(key, [item]))
    assert host.downloaded < LITTLE
    run(PondSessionStore(host.pond).append(key, [old[1500], new[0], new[-1]]))
    assert run(PondSessionStore(minio_store.open()).load(key)) == old + new


def test_one_loose_value_costs_the_same_among_many(minio_store):
    pond = minio_store.open()
    values = {f"offloader/{number}": os.urandom(200_000) for number in range(15)} | {"note": b"swordfish"}
    for name, data in values.items():
        run(PondStorage(pond).write(name, data))
    chat(pond, "chat", "Hello", "ok")

    host = Host(minio_store)
    assert run(PondStorage(host.pond).read("note")) == b"swordfish"
    assert len(host.pond.erase("chat").sessions) == 1
    for name in ("note", "offloader/3"):
        run(PondStorage(host.pond).delete(name))
    assert host.downloaded < LITTLE + 200_000

    raw, storage = minio_store.raw(), PondStorage(minio_store.open())
    assert not any(gone in raw for gone in (values.pop("note"), values.pop("offloader/3")[:20], b"offloader/3"))
    assert {name: run(storage.read(name)) for name in run(storage.list())} == values


def test_deleting_a_loose_value_reads_no_other(minio_store):
    storage = PondStorage(minio_store.open())
    for number in range(30):
        run(storage.write(f"offloader/{number}", os.urandom(20_000)))

    host = Host(minio_store)
    run(PondStorage(host.pond).delete("offloader/3"))
    assert host.downloaded < LITTLE and len(run(storage.list())) == 29
    assert b"offloader/3" not in minio_store.raw()


def test_an_erasure_finds_offloaded_results_without_downloading_bulk(minio_store):
    pond = minio_store.open()
    many = [result(number, {"text": noise(3000)})["content"][0] for number in range(40)]
    append(pond, with_text(image(600_000)), {"role": "user", "content": many})
    for name in ("offloader/call39_0", "offloader/call40_0"):
        run(PondStorage(pond).write(name, b"swordfish"))
    host = Host(minio_store)

    host.pond.erase("chat")
    assert run(PondStorage(pond).list()) == ["offloader/call40_0"] and host.downloaded < 2 * LITTLE


def test_history_does_not_download_what_was_rewound(minio_store):
    pond = minio_store.open()
    agent = chat(pond, "chat", "An otter", "ok")
    agent([{"text": "Look"}, image(600_000)])
    pond.rewind("chat", "default:2")
    host = Host(minio_store)

    assert texts(host.pond.history("chat", limit=2)) == ["An otter", "ok"]
    assert host.downloaded < LITTLE
    assert texts(host.pond.history("chat", rewound=True))[2] == "Look"


def test_a_rewind_reads_no_earlier_image(minio_store):
    picture = image(600_000)
    agent = agent_on(PondSessionManager("chat", minio_store.open()), conversation_manager=SlidingWindow(4))
    for prompt in ([image(3_000_000)], "An otter", "A heron", [{"text": "Look"}, picture]):
        agent(prompt)
    host = Host(minio_store)

    assert texts(host.pond.rewind("chat", "default:6")) == ["Look", "ok"]
    assert host.downloaded < LITTLE + 600_000
    assert host.pond.history("chat", rewound=True)[6].parts[1].data == picture["image"]["source"]["bytes"]


def test_a_page_reads_neither_its_neighbours_nor_the_files_that_were_not_asked_for(minio_store):
    lines = [with_text(image(600_000)), "An otter", result(1, {"text": "kingfisher"}, image()), with_text(document())]
    append(minio_store.open(), *lines)
    host = Host(minio_store)

    for place in ({"after": "default:0"}, {"before": "default:2"}, {"around": "default:1"}):
        assert texts(host.pond.history("chat", 1, **place)) == ["An otter"]
    assert texts(host.pond.history("chat", after="default:0", before="default:2")) == ["An otter"]
    answer, page = Read("chat").answer(host.pond), host.pond.history("chat", files=False)
    assert host.downloaded < LITTLE

    assert answer.count("[file image/png]") == 2 and "kingfisher" in answer
    whole = host.pond.history("chat")
    for file in (whole[0].parts[1], whole[2].parts[0].files[0], whole[3].parts[1]):
        file.data = b""
    assert page == whole


def rollout_with_an_image(folder):
    url = "data:image/png;base64," + base64.b64encode(os.urandom(1_000_000)).decode()
    content = [{"type": "input_text", "text": "Look"}, {"type": "input_image", "image_url": url}]
    lines = [
        {"type": "response_item", "payload": {"type": "message", "role": "user", "content": content}},
        {"type": "event_msg", "payload": {"type": "user_message", "message": "Look", "images": [url]}},
    ]
    (path := folder / "rollout.jsonl").write_text(ROLLOUT.read_text() + "".join(f"{json.dumps(x)}\n" for x in lines))
    return path


def test_a_watcher_does_not_download_the_session_that_grew(minio_store, tmp_path):
    host, path = Host(minio_store), rollout_with_an_image(tmp_path)
    said_later = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "An otter"}]}
    watcher = host.pond.watch(path)

    for turn, _ in enumerate(watcher):
        with path.open("a") as file:
            file.write(json.dumps({"type": "response_item", "payload": said_later}) + "\n")
        if turn == 2:
            watcher.stop()
    assert host.downloaded < LITTLE and host.pond.search("otter")


def test_codex_images_are_no_part_of_sql(minio_store, tmp_path):
    (pond := minio_store.open()).import_path(rollout_with_an_image(tmp_path))
    [session] = pond.sessions()
    host = Host(minio_store)

    [row] = host.pond.sql("SELECT variant_data FROM parts WHERE type = 'file'")
    assert "image/png" in row["variant_data"] and host.pond.history(session.id, files=False)[-1].parts[1].data == b""
    assert host.downloaded < LITTLE


@pytest.mark.parametrize("only", [None, "chat"])
def test_a_scrub_downloads_a_session_once(minio_store, only):
    append(minio_store.open(), with_text(image(2_000_000)), *(noise(100_000) for _ in range(10)), "swordfish")

    for secret in ("marlin", "swordfish"):
        host = Host(minio_store)
        host.pond.scrub(secret, session_id=only)
        assert host.downloaded < 3_000_000 + LITTLE
    assert b"swordfish" not in minio_store.raw()


def test_a_long_session_stays_in_the_cache_when_it_changes(minio_store, tmp_path, monkeypatch):
    monkeypatch.setattr("strands_pond.stores.s3.announcing.LEASE_SECONDS", 0)
    writer, cache = minio_store.open(), tmp_path / "cache"
    append(writer, "swordfish", noise(1_000_000))
    assert minio_store.open(cache_dir=cache).search("swordfish")

    append(writer, "An otter")
    host = Host(minio_store, cache_dir=cache)
    assert host.pond.search("otter") and host.downloaded < LITTLE

    writer.redact("chat", "default:0")
    minio_store.open(cache_dir=cache)
    assert b"swordfish" not in bytes_under(cache) and b"An otter" in bytes_under(cache)
    writer.erase("chat")
    minio_store.open(cache_dir=cache)
    assert b"An otter" not in bytes_under(cache)


def test_a_log_with_many_handovers_is_not_listed_whole(minio_store, long_leases, monkeypatch):
    monkeypatch.setattr(logs, "_MANY_OBJECTS", 30)
    hosts = [minio_store.open(), minio_store.open()]
    for number in range(66):
        append(hosts[number % 2], str(number))
    host = Host(minio_store)
    host.wire.client.meta.events.register(
        "provide-client-params.s3.ListObjectsV2", lambda params, **_: params.update(MaxKeys=10)
    )

    assert texts(host.pond.project("default").history("chat")) == list(map(str, range(66)))
    assert [name for name, _ in host.wire.requests].count("ListObjectsV2") == 3
    assert sum(bool(version["Size"]) for version in minio_store.versions() if "/logs/" in version["Key"]) <= 3


@pytest.mark.parametrize("versioned", [True, False])
def test_removal_reaches_bodies_that_stayed_in_their_commits(minio_store, tmp_path, versioned):
    store = BucketStore(tmp_path, versioned)
    pond, kept = store.open(), with_text(image(600_000))
    large = [said("user", "swordfish " + noise(600_000)), result(1, {"text": "marlin " + noise(600_000)})]
    append(pond, "Hello", kept, *large, *["ok"] * 12)
    assert pond.search("swordfish") and pond.search("marlin", tools=True)

    pond.redact("chat", "default:2"), pond.scrub("marlin")
    assert not any(word in store.raw() + bytes_under(store.folder) for word in (b"swordfish", b"marlin"))
    assert stored_messages(store)[1] == kept

    store.open().erase("chat")
    assert len(store.raw()) < 3000


def test_a_reader_carries_on_when_compaction_moves_what_it_has_yet_to_read(minio_store):
    writer = minio_store.open()
    lines = [noise(100_000) for _ in range(3)]
    append(writer, *lines)

    with minio_store.open()._scope.store.read(Key("default", "chat")) as view:
        append(writer, *["ok"] * 12)
        assert not any(version["Key"].endswith("commit-000000000002") for version in minio_store.versions())
        assert texts(map(slots.message_in, view.entries("default", stop=3))) == lines


@pytest.mark.parametrize("harm", ["garble", "delete"])
def test_a_damaged_body_is_reported_when_it_is_wanted(minio_store, harm):
    append(minio_store.open(), "one", "two " + noise(600_000), *["ok"] * 13)
    [name] = [version["Key"] for version in minio_store.versions() if version["Key"].endswith("commit-000000000002")]
    where = {"Bucket": minio_store.bucket, "Key": name}
    body = minio_store.client.get_object(**where)["Body"].read().replace(b"two", b"tw0")
    minio_store.client.delete_object(**where) if harm == "delete" else minio_store.client.put_object(**where, Body=body)

    assert len(minio_store.open().history("chat", limit=2)) == 2
    with pytest.raises(DamagedError, match="commit-000000000002"):
        minio_store.open().history("chat")
    assert len(minio_store.open().status(check=True).problems) == 1
    minio_store.open().erase("chat")
    assert b"tw0" not in minio_store.raw()


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_random_writes_by_many_hosts_read_as_they_do_in_a_file(minio_store, sqlite_store, monkeypatch, seed):
    """Pages are tiny here, and one host often writes while another is between a pack and its sweep."""
    for name, size in {"PAGE_BYTES": 400, "_LAST_PAGE": 200, "_EARLY_PAGE": 800, "_LOOSE_ROW_BYTES": 300}.items():
        monkeypatch.setattr(packing, name, size)
    for name, size in {"_LARGE_ENTRY": 9000, "_LARGE_VALUE": 9000, "_DOWNLOAD_BYTES": 0, "_FEW_VALUES": 0}.items():
        monkeypatch.setattr(packing, name, size)
    for name, size in {"COMMITS_PER_PACK": 3, "PAGE_BYTES": 300, "_COMMIT_TAIL": 100, "_WHOLE_BYTES": 0}.items():
        monkeypatch.setattr(logs, name, size)
    rng, key, file = random.Random(seed), Key("default", "chat"), sqlite_store.open(fsync=False)
    hosts, busy, purged = [Host(minio_store) for _ in range(3)], [], []
    searcher, observer = minio_store.open(), minio_store.open()

    def record(stream, slot, marks=0):
        words = f"{rng.choice(['heron', 'otter'])} {rng.randbytes(rng.choice([8, 100, 1500, 6000])).hex()}"
        if isinstance(slot, str):
            return Record(stream, slot, codec.encode(words.encode()))
        return slots.entry(stream, slot, rng.choice([said("user", words), result(slot, {"text": words})]), marks=marks)

    def write(host):
        with file._scope.store.read(key) as view:
            stream, old = rng.choice("ab"), all_records(view) if view else []
            end = view.end(stream) if view else 0
        victim, purge = rng.choice(old) if old else None, False
        match rng.choices(["add", "value", "remove", "redact"], [5, 3, bool(old), bool(old)])[0]:
            case "add":
                records = [record(stream, end + n) for n in range(rng.choice([1, 1, 1, 8]))]
            case "value":
                records = [record(MAIN, f"storage/{rng.randrange(30)}") for _ in range(rng.choice([1, 1, 8]))]
            case "remove":
                records = [Record(victim.stream, victim.slot, REMOVED)]
            case "redact":
                records, purge = [record(victim.stream, victim.slot, REDACTED)], True
                purged.append(victim.body[victim.body.index(b" ") :][:16])
        change = Change(records, None if old else new_info(), at=1, purge=purge, epoch=1)
        busy.append(host)
        file._scope.store.write(key, lambda _: change)
        host.pond._scope.store.write(key, lambda _: change)
        busy.pop()

    def cut_in(operation, request):
        is_compacting = "/pack-" in request.url or (operation == "ListObjectVersions" and "logs" in request.url)
        if is_compacting and operation != "GetObject" and len(busy) == 1 and has_committed() and rng.random() < 0.3:
            other = rng.choice([host for host in hosts if host not in busy])
            for _ in range(rng.choice([1, 3])):
                write(other)

    def has_committed():
        with observer._scope.store.read(key) as there, file._scope.store.read(key) as here:
            return there.head.version == here.head.version

    def contents(pond):
        with pond._scope.store.read(key) as view:
            return all_records(view), list(forwards(view)), list(backwards(view)), view.streams(), view.end("a")

    def found(pond, **options):
        return sorted((hit.message_id, hit.text) for hit in pond.search("heron", limit=1000, **options))

    for host in hosts:
        host.wire.fault = cut_in
    current = hosts[0]
    for step in range(50):
        write(current := rng.choice([current, current, *hosts]))
        if step % 5 == 4:
            assert contents(minio_store.open()) == contents(rng.choice(hosts).pond) == contents(file)
            searcher._scope.store.versions(None)
            assert found(searcher, tools=step > 25) == found(file, tools=step > 25)
    here, there = ({item.key: item.data for item in run(PondStorage(p).search("otter"))} for p in (file, searcher))
    assert here and here == there
    raw = minio_store.raw()
    assert purged and not any(text in raw for text in purged)


def test_the_last_messages_of_many_agents_read_no_other_agents_bulk(minio_store):
    pond = minio_store.open()
    for number, bulk in enumerate([*BULK.values()] * 2):
        agent_on(PondSessionManager("chat", pond), agent_id=f"node-{number}", messages=[bulk(number)])
    chat(pond, "chat", "An otter", "ok")
    host = Host(minio_store)

    assert texts(host.pond.history("chat", limit=2)) == ["An otter", "ok"]
    assert host.downloaded < LITTLE
    assert [message.stream for message in host.pond.history("chat")][:8] == [f"node-{n}" for n in range(8)]


def test_placing_subagents_reads_no_bulk(minio_store):
    def entry(second, role, content):
        at = f"2026-01-01T00:00:{second:02}Z"
        return {"type": role, "uuid": str(uuid.uuid4()), "timestamp": at, "message": {"content": content}}

    def output(second):
        return entry(second, "user", [{"type": "tool_result", "tool_use_id": "call", "content": noise(300_000)}])

    store, key = PondSessionStore(minio_store.open()), {"project_key": "p", "session_id": "chat"}
    picture = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": noise(300_000)}}
    ending = [entry(30, "user", "An otter"), entry(31, "assistant", "ok")]
    opening = entry(0, "user", [{"type": "text", "text": "Look"}, picture])
    run(store.append(key, [opening, *map(output, range(1, 12)), *ending]))
    run(store.append({**key, "subpath": "subagents/agent-1"}, [entry(5, "user", "Go"), output(6)]))
    host = Host(minio_store)

    assert texts(host.pond.history("chat", limit=2)) == ["An otter", "ok"]
    assert texts(host.pond.search("look"))[0] == "Look"
    assert host.downloaded < LITTLE
