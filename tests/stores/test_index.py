"""The index of a file: it follows the store exactly, keeps nothing that was taken back, and holds no writer up."""

import json
import os
import random
import resource
import shutil
import subprocess
import sys
import threading
import tracemalloc
import uuid
from pathlib import Path

import apsw
import pytest

from strands_pond import Pond, UnavailableError
from strands_pond.clients.strands import slots
from strands_pond.log import REMOVED, Change, Key, Record
from strands_pond.search import bulk
from strands_pond.search.words import TOKEN_BITS, number_of, numbers_in, packed, token, tokenize
from strands_pond.stores.indexing import segments
from strands_pond.stores.indexing.inverting import invert
from strands_pond.stores.sqlite import database, space, sql
from strands_pond.stores.sqlite.index import indexer, removal, workers

from ..package.samples import SAMPLES
from ..support.agents import said, texts
from ..support.bulk import store_lines
from ..support.stores import bytes_under


def replace(pond, session_id, position, text, purge=True):
    record = slots.entry("default", position, said("user", text), "") if text else Record("default", position, REMOVED)
    pond._scope.writer.write(Key("default", session_id), lambda _: Change([record], purge=purge))


def is_indexed(pond, word):
    query = f"SELECT count(*) FROM postings WHERE key & {(1 << TOKEN_BITS) - 1} = ?"
    has_list = apsw.Connection(f"{pond.url}-index").execute(query, (number_of(token(word)),)).get
    return bool(has_list) or packed([token(word)]) in bytes_under(Path(pond.url).parent)


def size_of(store):
    return sum(path.stat().st_size for path in store.folder.iterdir())


@pytest.mark.parametrize("seed", range(4))
def test_an_index_that_was_kept_up_answers_as_a_new_one_does(sqlite_store, monkeypatch, seed):
    monkeypatch.setattr(segments, "MOST_WORDS", 300)
    monkeypatch.setattr(segments, "_EDITED_SHARE", 10)
    monkeypatch.setattr(indexer, "_BATCH_RECORDS", 7)
    monkeypatch.setattr(removal, "_MOST_DOCS", 3)
    rng, pond = random.Random(seed), sqlite_store.open(fsync=False)
    words = [f"word{number}" for number in range(30)]

    def line():
        return " ".join(rng.choices(words, k=rng.randint(1, 12)))

    for _ in range(150):
        name, step = f"s{rng.randrange(6)}", rng.random()
        if step < 0.5 or name not in {session.id for session in pond.sessions()}:
            store_lines(pond, {name: [line() for _ in range(rng.randint(1, 9))]})
        elif step < 0.75:
            last = int(pond.history(name)[-1].id.partition(":")[2])
            replace(pond, name, rng.choice([0, last]), line() if last == 0 or step < 0.7 else "", purge=step < 0.6)
        elif step < 0.9:
            pond.update(name, title=rng.choice(["", line()]))
        else:
            pond.erase(name, allow_reuse=True)
        rng.choice([pond, pond.project("default")]).search(line(), 1)
        if rng.random() < 0.3:
            pond.sql("SELECT 1")

    def answers():
        hits = [pond.search(query, 1000) for query in [*words[:5], "word1 word2 word3", '"word4 word5"']]
        ranked = [sorted((hit.session_id, hit.message_id, round(hit.score, 9)) for hit in found) for found in hits]
        return ranked, pond.sql("SELECT * FROM messages ORDER BY session_id, message_id")

    kept_up = answers()
    assert pond.status(check=True).repairs == []
    for path in sqlite_store.folder.glob("*-index*"):
        path.unlink()
    assert answers() == kept_up and kept_up[0][0]


@pytest.mark.parametrize("others", [1, 3000], ids=["dissolved", "edited"])
def test_a_redaction_leaves_no_token(pond, others):
    store_lines(pond, {"chat": ["swordfish", "marlin"], "other": ["heron otter"] * others})
    pond.update("chat", title="halibut")
    pond.search("heron")
    assert all(is_indexed(pond, word) for word in ("swordfish", "marlin", "halibut"))

    replace(pond, "chat", 1, "tuna", purge=False)
    pond.update("chat", title="cod")
    replace(pond, "chat", 0, "redacted")

    assert not any(is_indexed(pond, word) for word in ("swordfish", "marlin", "halibut"))
    assert texts(pond.search("tuna")) == ["tuna"] and len(pond.search("otter", 5000)) == others


def test_an_erasure_that_was_cut_short_is_finished_by_opening(sqlite_store, monkeypatch):
    pond = sqlite_store.open()
    store_lines(pond, {"chat": ["swordfish"], "other": ["heron"]})
    pond.search("heron"), pond.sql("SELECT 1")
    with monkeypatch.context() as cut, pytest.raises(ZeroDivisionError):
        cut.setattr(removal, "remove_stale", lambda *_: 1 / 0)
        pond.erase("chat")
    assert is_indexed(pond, "swordfish")

    sqlite_store.open()
    assert not is_indexed(pond, "swordfish") and b"swordfish" not in sqlite_store.raw()


def test_a_search_reads_only_its_own_project_and_never_writes_to_the_store(pond):
    store_lines(pond, {"chat": ["heron"]}, "ann"), store_lines(pond, {"chat": ["otter"]}, "bob")
    writer = apsw.Connection(pond.url)
    writer.execute("BEGIN IMMEDIATE")

    ann = pond.project("ann")
    assert texts(ann.search("heron", tools=True)) == ["heron"] and ann.sql("SELECT role FROM messages")
    assert ann.status().messages == 1 and not is_indexed(pond, "otter")
    writer.close()


@pytest.mark.parametrize("is_same_store", [True, False])
def test_a_store_that_is_put_back_from_a_copy_gets_a_new_index(sqlite_store, tmp_path, is_same_store):
    copy = tmp_path / "copy.db"
    with Pond(sqlite_store.url if is_same_store else copy) as pond:
        store_lines(pond, {"chat": ["heron"]})
    if is_same_store:
        shutil.copy(sqlite_store.url, copy)
    with Pond(sqlite_store.url) as pond:
        store_lines(pond, {"chat": ["swordfish"]})
        pond.search("heron")
    shutil.copy(copy, sqlite_store.url)

    pond = sqlite_store.open()
    store_lines(pond, {"chat": ["otter", "newt"]})
    assert [texts(pond.search(word)) for word in ("heron", "otter", "swordfish")] == [["heron"], ["otter"], []]
    assert not is_indexed(pond, "swordfish")


def test_an_index_of_rubbish_is_made_again(sqlite_store):
    with Pond(sqlite_store.url) as pond:
        store_lines(pond, {"chat": ["heron"]})
    Path(f"{sqlite_store.url}-index").write_bytes(b"rubbish" * 1000)

    assert texts(sqlite_store.open().search("heron")) == ["heron"]


@pytest.mark.parametrize("sound_pages", [2, 25])
@pytest.mark.parametrize(
    "count",
    [
        lambda pond: len(pond.search("heron", 1000)),
        lambda pond: len(pond.sql("SELECT * FROM messages")),
        lambda pond: pond.status().messages,
    ],
    ids=["search", "sql", "status"],
)
def test_an_index_that_is_damaged_within_is_made_again(sqlite_store, sound_pages, count):
    with Pond(sqlite_store.url) as pond:
        store_lines(pond, {"chat": [f"heron {number}" for number in range(900)]})
        count(pond)
    index = Path(f"{sqlite_store.url}-index")
    index.write_bytes(index.read_bytes()[: 4096 * sound_pages].ljust(index.stat().st_size, b"U"))

    assert count(sqlite_store.open()) == 900


@pytest.mark.parametrize("first", ["pass", "assert pond.search('heron')"])
def test_an_index_can_be_deleted_while_another_process_uses_it(pond, first):
    store_lines(pond, {"chat": ["swordfish"], "other": ["heron"]})
    pond.search("heron")
    os.unlink(f"{pond.url}-index")

    program = f"import strands_pond; pond = strands_pond.Pond({pond.url!r}); {first}; pond.erase('chat')"
    subprocess.run([sys.executable, "-c", program], check=True)

    assert packed([token("swordfish")]) not in bytes_under(Path(pond.url).parent)
    assert texts(pond.search("heron")) == ["heron"]


def test_an_index_that_is_put_back_from_a_copy_loses_what_was_erased_since(sqlite_store, tmp_path):
    with Pond(sqlite_store.url) as pond:
        store_lines(pond, {"chat": ["swordfish"], "other": ["heron"]})
        pond.search("heron"), pond.sql("SELECT 1")
    shutil.copy(f"{pond.url}-index", tmp_path / "copy")
    with Pond(sqlite_store.url) as pond:
        pond.erase("chat")
    shutil.copy(tmp_path / "copy", f"{pond.url}-index")

    pond = sqlite_store.open()
    assert pond.sql("SELECT session_id FROM messages") == [{"session_id": "other"}]
    assert not is_indexed(pond, "swordfish")


def released(store):
    store.folder.mkdir()
    shutil.copy(SAMPLES / "format-1" / "pond.db", store.url)


def test_a_file_of_format_1_loses_its_inner_index(sqlite_store):
    released(sqlite_store)
    old = apsw.Connection(sqlite_store.url)
    old.execute(
        "CREATE TABLE IF NOT EXISTS index_docs (doc INTEGER PRIMARY KEY, length, tokens);"
        "CREATE VIRTUAL TABLE IF NOT EXISTS index_postings USING fts5(tokens, content='', detail=none, columnsize=0);"
        "INSERT INTO index_docs VALUES (-1, 1, 'oldtoken');"
        "INSERT INTO index_postings (rowid, tokens) VALUES (-1, 'oldtoken')"
    )
    old.close()

    pond = sqlite_store.open()
    assert b"oldtoken" not in sqlite_store.raw() and b"index_postings" not in sqlite_store.raw()
    assert pond.status(check=True).problems == [] and pond.search("ok")


@pytest.mark.parametrize("is_released", [False, True])
def test_erasing_gives_space_back_and_needs_little(sqlite_store, monkeypatch, is_released):
    if is_released:
        released(sqlite_store)
    pond = sqlite_store.open(fsync=False)
    lines = [" ".join(f"swordfish{number * 7 + word}" for word in range(700)) for number in range(2000)]
    store_lines(pond, {"chat": [*lines, "swordfish " * 2_000_000], "kept": ["heron"]})
    pond.search("heron"), pond.close()
    before, logs = size_of(sqlite_store), []

    def give_way(self, checkpoint=False, give_way=database.Database.give_way):
        logs.append(sum(path.stat().st_size for path in sqlite_store.folder.glob("pond.db-wal")))
        give_way(self, checkpoint)

    monkeypatch.setattr(database.Database, "give_way", give_way)
    pond = sqlite_store.open()
    pond.erase("chat")

    assert max(logs) < 6_000_000 and size_of(sqlite_store) < before / 50
    assert b"swordfish" not in sqlite_store.raw() and texts(pond.search("heron", session_id="kept")) == ["heron"]


def test_an_erasure_without_room_fails_cleanly(sqlite_store):
    with Pond(sqlite_store.url) as pond:
        store_lines(pond, {"chat": ["swordfish " * 1000] * 300, "kept": ["heron"]})
    pond, limits = sqlite_store.open(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (space._STEP_BYTES // 4, limits[1]))
    try:
        with pytest.raises(UnavailableError, match="disk"):
            pond.erase("chat")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    pond.erase("chat")

    assert b"swordfish" not in sqlite_store.raw() and texts(pond.history("kept")) == ["heron"]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_waits_for_no_query(pond, monkeypatch):
    store_lines(pond, {"chat": ["heron"]})
    running, forked, rows = threading.Event(), threading.Event(), []

    def add_functions(connection, add=sql._add_functions):
        add(connection)
        connection.create_scalar_function("has_forked", lambda: running.set() or forked.is_set())

    monkeypatch.setattr(sql, "_add_functions", add_functions)
    query = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT 1 FROM n WHERE NOT has_forked()) SELECT max(i) i FROM n"
    thread = threading.Thread(target=lambda: rows.extend(pond.sql(query)))
    thread.start()
    running.wait()
    if (child := os.fork()) == 0:
        try:
            store_lines(pond, {"chat": ["otter"]}), pond.search("otter")
        finally:
            os._exit(0)
    forked.set()
    os.waitpid(child, 0), thread.join()

    assert rows == [{"i": 1}] and texts(pond.search("otter")) == ["otter"]


@pytest.mark.parametrize("slot_bits", [2, 18])
def test_texts_have_the_same_tokens_together_as_alone(monkeypatch, slot_bits):
    monkeypatch.setattr(bulk, "_SLOT_BITS", slot_bits)
    monkeypatch.setattr(bulk, "_GROUP_BYTES", 300)
    monkeypatch.setattr(bulk, "_idle", [])
    pieces = [
        *" \n\0%_'+#\u00a0\u3000\ud800é東京",
        "%s",
        "getUser",
        "won't",
        "a" * 8,
        "a" * 16,
        "b",
        "Привет",
        " ",
        " ",
    ]
    rng = random.Random(0)
    lines = ["".join(rng.choices(pieces, k=rng.randrange(12))) for _ in range(3000)]
    lines[1000:1000] = ["".join(lines[:500]), "a" * 1000]

    assert bulk.tokenize_all(lines) == list(map(tokenize, lines))
    assert bulk.tokenize_all([]) == [] and bulk.tokenize_all(["", "."]) == [(b"", 0)] * 2


def test_a_long_text_is_tokenized_in_little_memory():
    text = "get_user(userId) " * 300_000
    bulk.tokenize_all(["warm"])
    tracemalloc.start()
    [(tokens, length)] = bulk.tokenize_all([text])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert length == 900_000 and peak < 4 * len(tokens)


@pytest.mark.parametrize("count", range(6))
def test_a_segment_has_each_token_once_for_each_time(count):
    lines = [" ".join(["heron", "getUser", "東京", "heron", "egret"][:count]), "heron"]
    tokenized = [tokenize(line)[0] for line in lines]
    expected = {}
    for place, tokens in enumerate(tokenized):
        for each in numbers_in(tokens):
            expected.setdefault(each, []).append(place)

    inverted = invert([(doc, 1, 1, tokens) for doc, tokens in enumerate(tokenized)])

    assert {number: list(memoryview(places).cast("H")) for number, _, places in inverted.lists} == expected
    assert invert([]).lists == []


@pytest.mark.parametrize("patience", [0, 1000], ids=["killed", "waited for"])
def test_a_large_import_is_indexed_meanwhile_by_a_process_that_ends_with_it(pond, tmp_path, monkeypatch, patience):
    started, folder = [], tmp_path / "projects" / "-work"
    monkeypatch.setattr(workers, "_LARGE", 1)
    monkeypatch.setattr(workers, "_PATIENCE", patience)
    monkeypatch.setattr(workers, "_can_start", lambda: True)
    monkeypatch.setattr(
        workers, "_start", lambda *args, start=workers._start: started.append(start(*args)) or started[0]
    )
    folder.mkdir(parents=True)
    for word in ("swordfish", "heron"):
        entry = {"type": "user", "uuid": word, "parentUuid": None, "message": {"role": "user", "content": word}}
        (folder / f"{uuid.uuid4()}.jsonl").write_text(json.dumps(entry) + "\n")

    pond.project("ann").import_path(folder)

    assert [worker.returncode is not None for worker in started] == [True]
    assert not patience or is_indexed(pond, "swordfish")
    [hit] = pond.search("swordfish")
    pond.erase(hit.session_id)
    assert not is_indexed(pond, "swordfish") and texts(pond.search("heron")) == ["heron"]
