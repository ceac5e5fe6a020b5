"""What is particular to a pond in PostgreSQL. `test_contract.py` has what it shares with the others."""

import asyncio
import json
import os
import random
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import pairwise

import pytest
from click.testing import CliRunner

from strands_pond import (
    DamagedError,
    InvalidInputError,
    NotFoundError,
    Pond,
    PondError,
    PondSessionManager,
    PondStorage,
    UnsupportedError,
)
from strands_pond.claude import PondSessionStore
from strands_pond.cli import main
from strands_pond.log import MAIN, REMOVED, Change, Record, all_records
from strands_pond.stores.postgres import derived, schema, writing
from strands_pond.stores.postgres.index import batch

from ..support.agents import agent_on, chat, repository_manager, said, texts
from ..support.bulk import store_lines
from ..support.postgres import PASSWORD, USER, SchemaStore, url_at
from ..support.programs import free_port
from ..support.stores import TRANSCRIPTS
from .test_contract import KEY, backend_of, contents, entry, put


@pytest.mark.parametrize("make", [PondSessionManager, repository_manager])
def test_an_append_is_one_round_trip(relay, relayed, make):
    chat(relayed, "chat", "Hello", "ok")
    agent = agent_on(manager := make("chat", relayed))
    agent("Again")

    for number in range(20):
        agent.messages.append(message := said(("user", "assistant")[number % 2], "more"))
        assert relay.cost_of(partial(manager.append_message, message, agent))[0] == 1


def test_an_append_of_claudes_is_one_round_trip(relay, relayed):
    store, key = PondSessionStore(relayed), {"project_key": "-p", "session_id": "s"}

    def append(number):
        asyncio.run(store.append(key, [{"type": "user", "uuid": str(number), "message": {"content": "An otter"}}]))

    append(0)
    assert [relay.cost_of(partial(append, number))[0] for number in range(1, 20)] == [1] * 19


def test_a_turn_of_a_restored_agent_is_three_round_trips_at_most(postgres_store, relay, relayed):
    chat(postgres_store.open(), "chat", *["Hello", "ok"] * 25)
    agent = agent_on(PondSessionManager("chat", relayed))

    assert max(relay.cost_of(partial(agent, "Again"))[0] for _ in range(5)) <= 3


def test_what_a_call_reads_follows_what_it_returns(postgres_store, relay, relayed):
    image = {"role": "user", "content": [{"image": {"format": "png", "source": {"bytes": os.urandom(1_000_000)}}}]}
    store_lines(postgres_store.open(), {"chat": [image, "A heron", *["more"] * 1000]})

    assert relay.cost_of(lambda: relayed.history("chat", limit=2))[1] < 10_000
    assert relay.cost_of(lambda: relayed.search("heron"))[1] < 1_000_000
    assert relay.cost_of(lambda: agent_on(PondSessionManager("chat", relayed)))[0] <= 4


def test_reading_one_thing_after_another_takes_few_round_trips(postgres_store, relay, relayed):
    records = [*(entry("a", n) for n in range(2000)), *(Record(MAIN, f"value/{n}", b"1") for n in range(2000))]
    put(backend_of(postgres_store), *records)

    def read_each():
        with relayed._scope.store.read(KEY) as view:
            assert [view.get(record.stream, record.slot).body for record in records] == [r.body for r in records]
            assert view.get(MAIN, "value/none") is None

    assert relay.cost_of(read_each)[0] < 200


def test_long_names_that_start_alike_stay_apart(postgres_store):
    start = "".join(map(chr, random.Random(0).choices(range(0x10000, 0x20000), k=2000)))
    names, pond = [start + end for end in ("", "\0", "a", "\ud800")], postgres_store.open()
    storage = PondStorage(pond, project=start)
    for name in names:
        agent_on(PondSessionManager(name, pond, project=start), agent_id=name)(f"heron {len(name)}")
        asyncio.run(storage.write(name, name.encode(errors="surrogatepass")))
    for number in range(40):
        asyncio.run(storage.write(f"other/{number}", b""))
    other = postgres_store.open()
    other.annotate(names[2], f"{names[2]}:0", rating=1)

    assert sorted(session.id for session in other.sessions(prefix=start)) == sorted(names)
    assert [session.id for session in other.sessions(prefix=start + "a")] == [names[2]]
    assert [other.history(name)[0].stream for name in names] == names
    assert asyncio.run(PondStorage(other, project=start).list(start)) == sorted(names)
    assert [hit.message_id for hit in other.search("heron", session_id=names[1])] == [f"{names[1]}:0"]
    assert other.sql("SELECT stream FROM messages WHERE annotations IS NOT NULL") == [{"stream": names[2]}]


def test_a_change_in_many_steps_is_applied_whole_or_not_at_all(postgres_store, monkeypatch):
    monkeypatch.setattr(writing, "STEP_BYTES", 2000)
    monkeypatch.setattr("strands_pond.stores.postgres.logs.STEP_BYTES", 2000)
    backend, records = backend_of(postgres_store), [entry("a", position) for position in range(30)]
    put(backend, *records)
    before = contents(backend)
    postgres_store.run("ALTER TABLE entries ADD CHECK (position < 60)")

    with pytest.raises(PondError):
        put(backend, Record("a", 0, REMOVED), *(entry("a", position) for position in range(30, 61)))
    assert contents(backend) == before == [("a", record.slot, record.body) for record in records]


def test_a_reader_sees_one_moment(postgres_store):
    backend = backend_of(postgres_store)
    head = put(backend, entry("a", 0, "old"), Record("a", "large", b"old" * 10_000))

    with backend_of(postgres_store).read(KEY) as view:
        backend.erase([head], final=True)
        assert [b"old" in record.body for record in all_records(view)] == [True, True]


def test_a_plan_never_sees_two_moments(postgres_store):
    backend, other, seen = backend_of(postgres_store), backend_of(postgres_store), []
    put(backend, Record("a", "small", b"0"), Record("a", "large", b"0" * 100_000))

    def plan(view):
        small = view.get("a", "small").body
        if small == b"0":
            put(other, Record("a", "small", b"1"), Record("a", "large", b"1" * 100_000))
        seen.append(small + view.get("a", "large").body[:1])
        return Change([entry("a", 0)])

    backend.write(KEY, plan)
    assert seen == [b"11"]


QUERIES = ["the", "file test", "what does the function return?", '"the file"', "re*", "error yesterday", "hello"]


@pytest.mark.parametrize("size", [batch._BATCH_BYTES, 3000])
def test_search_and_sql_give_what_a_file_does(postgres_store, pond, monkeypatch, size):
    monkeypatch.setattr(batch, "_BATCH_BYTES", size)
    rng, words = (
        random.Random(1),
        ["the", "a", "file", "test", "heron", "otter", "reads", "returns", "function", "error", "hello", "what?"],
    )
    pond.import_path(TRANSCRIPTS)
    lines = {f"s{n}": [" ".join(rng.choices(words, k=rng.randint(1, 12))) for _ in range(20)] for n in range(12)}
    store_lines(pond, lines, "ann", at="2026-03-04T05:06:07.089+00:00")
    # A copy numbers its records afresh, which is what breaks ties.
    ponds = [Pond(pond.url + "-copy"), postgres_store.open()]

    def answers(each):
        hits = [
            [
                (hit.session_id, hit.message_id, round(hit.score, 9), hit.snippet)
                for hit in each.search(query, **options)
            ]
            for query in QUERIES
            for options in ({}, {"tools": True}, {"project": "ann", "role": "user"}, {"session_id": "s3"})
        ]
        rows = [
            sorted(
                json.dumps({name: comparable(name, value) for name, value in row.items()}, sort_keys=True)
                for row in rows
            )
            for rows in (each.sql(f"SELECT * FROM {view}") for view in ("sessions", "messages", "parts"))
        ]
        return hits, rows, each.usage(["day", "model", "session"]), each.status().messages

    def comparable(name, value):
        if name in ("created_at", "updated_at", "timestamp"):
            return value[:16]
        is_json = name in ("metadata", "annotations", "variant_data")
        return json.loads(value) if is_json and value else int(value) if isinstance(value, bool) else value

    for change in (
        lambda: None,
        lambda: (pond.update("s1", title="A heron"), pond.annotate("s2", "default:1", rating=1), pond.erase("s4")),
        lambda: (pond.scrub("otter"), pond.rewind("s5", "default:10"), pond.update("s1", title="The file")),
    ):
        change()
        for each in ponds:
            pond.copy_to(each)
        for in_file, in_postgres in zip(*map(answers, ponds), strict=True):
            assert in_postgres == in_file
    status = ponds[1].status(check=True)
    assert (status.problems, status.repairs) == ([], [])
    ponds[0].close()


def test_a_copy_goes_in_and_comes_back(postgres_store, s3_store, pond, tmp_path):
    pond.import_path(TRANSCRIPTS)
    chat(pond, "id \ud800\0", "half \ud83d and \0", "ok")
    with closing(SchemaStore(postgres_store.server, tmp_path)) as second, Pond(tmp_path / "back.db") as back:
        for source, target in pairwise([pond, postgres_store.open(), s3_store.open(), second.open(), back]):
            source.copy_to(target)

        for key in pond._scope.store.versions(None):
            assert contents(back._scope.store, key) == contents(pond._scope.store, key)


def test_one_pond_is_known_by_any_url(postgres_store, relayed):
    with pytest.raises(InvalidInputError, match="same store"):
        postgres_store.open().copy_to(relayed)


def test_the_views_are_current_for_other_programs_when_a_write_returns(postgres_store):
    pond = postgres_store.open()
    chat(pond, "chat", "half \ud83d and \0 and \\u0000", "ok")
    pond.update("chat", metadata={"odd\0": "\\u0000\\\0"})
    pond.annotate("chat", "default:1", rating=1)

    assert postgres_store.run("SELECT search_text, annotations FROM messages ORDER BY message_id") == [
        ("half \ufffd and \ufffd and \\u0000", None),
        ("ok", {"rating": 1}),
    ]
    assert postgres_store.run("SELECT metadata, updated_at FROM sessions") == [
        ({"odd\ufffd": "\\u0000\\\ufffd"}, pond.session("chat").updated_at)
    ]
    pond.redact("chat", "default:0")
    assert postgres_store.run("SELECT variant_data FROM parts WHERE id = 'default:0:0'") == [({"text": "[redacted]"},)]
    assert texts(pond.history("chat")) == ["[redacted]", "ok"]


def test_a_check_fills_the_views_for_a_format_that_was_unknown(postgres_store, monkeypatch):
    pond = postgres_store.open()
    with monkeypatch.context() as older:
        older.setattr(derived, "version_for", lambda head: 0)
        older.setattr(derived.Deriver, "__call__", lambda self, record: {})
        agent = chat(pond, "chat", "A heron", "ok")
        assert pond.search("heron")
    versions = pond._scope.store.versions(None)

    assert len(pond.status(check=True).repairs) == 1 and pond.status(check=True).repairs == []
    assert pond.sql("SELECT count(*) AS n FROM messages") == [{"n": 2}]
    assert pond._scope.store.versions(None) == versions
    assert texts(pond.search("heron") + pond.search("heron", session_id="chat")) == ["A heron"] * 2
    agent("Go on")


def test_nothing_of_erased_text_stays_in_the_index_or_the_statistics(postgres_store, home):
    pond = postgres_store.open()
    store_lines(pond, {"gone": ["swordfish"] * 50, "kept": ["swordfish and heron", "heron"]})
    pond.update("gone", title="swordfish")
    assert pond.search("swordfish", tools=True)
    postgres_store.server.as_admin("ANALYZE")

    pond.erase("gone"), pond.scrub("swordfish")

    samples = postgres_store.run("SELECT pg_stats::text FROM pg_stats WHERE schemaname = %s", [postgres_store.schema])
    assert samples and "swordfish" not in repr(samples) and b"swordfish".hex() not in repr(samples)
    assert postgres_store.run("SELECT (SELECT count(*) FROM docs), (SELECT count(*) FROM postings)") == [(1, 1)]
    assert b"swordfish" not in postgres_store.raw() and list(home.iterdir()) == []


def test_damage_is_reported_and_holds_up_no_other_session(postgres_store):
    pond = postgres_store.open()
    store_lines(pond, {"bad": ["A heron"], "good": ["A heron"]})
    postgres_store.run("UPDATE entries SET body = body || 'x' WHERE log = (SELECT min(id) FROM logs)")

    with pytest.raises(DamagedError):
        pond.history("bad")
    assert [hit.session_id for hit in pond.search("heron")] == ["good"]
    assert ["'bad'" in problem for problem in pond.status(check=True).problems] == [True]
    pond.erase("bad")
    postgres_store.run("DELETE FROM postings")
    assert len(pond.status(check=True).repairs) == 1
    assert [hit.session_id for hit in pond.search("heron")] == ["good"]


@pytest.mark.parametrize("was_indexed", [False, True])
def test_damage_that_a_search_met_is_in_every_status_until_it_is_put_right(postgres_store, was_indexed):
    pond = postgres_store.open()
    store_lines(pond, {"bad": ["A heron"]})
    assert not was_indexed or pond.search("heron")
    postgres_store.run("UPDATE entries SET body = body || 'x'")

    assert pond.search("heron") == []
    assert ["'bad'" in problem for problem in postgres_store.open().status().problems] == [True]
    assert pond.project("other").status().problems == []
    postgres_store.run("UPDATE entries SET body = rtrim(body, 'x')")
    assert pond.status().problems == []
    assert [len(pond.status(check=True).repairs) for _ in range(2)] == [1, 0]
    assert len(pond.search("heron")) == 1


@pytest.mark.parametrize("kind", ["postgres", "pgbouncer"])
def test_many_hosts_create_and_migrate_it_at_once(request, monkeypatch, kind):
    store = request.getfixturevalue(f"{kind}_store")

    def open_everywhere():
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda name: store_lines(store.open(), {name: ["hi"]}), "abcdefgh"))

    open_everywhere()
    monkeypatch.setitem(schema.MIGRATIONS, "later", ["CREATE TABLE pond.later ()"])
    open_everywhere()

    assert store.run("SELECT count(*) FROM pond_migrations") == [(len(schema.MIGRATIONS),)]
    assert store.run("SELECT count(*) FROM messages") == [(16,)]


def test_a_newer_format_is_refused_untouched(postgres_store):
    chat(postgres_store.open(), "chat", "Hello", "ok")
    postgres_store.run("INSERT INTO pond_migrations VALUES ('later')")
    before = postgres_store.raw()

    with pytest.raises(UnsupportedError, match="Upgrade"):
        postgres_store.open()
    assert postgres_store.raw() == before


def test_another_programs_schema_is_refused_and_none_is_made_unasked(postgres_store):
    with pytest.raises(NotFoundError):
        postgres_store.open(create=False)
    postgres_store.run(f"CREATE SCHEMA {postgres_store.schema}; CREATE TABLE logs ()")
    with pytest.raises(InvalidInputError, match="another program's"):
        postgres_store.open()


@pytest.mark.parametrize(("encoding", "is_refused"), [("SQL_ASCII", False), ("LATIN1", True)])
def test_a_role_needs_only_to_own_its_schema(postgres_server, encoding, is_refused):
    name = encoding.lower()
    postgres_server.as_admin(f"CREATE DATABASE {name} ENCODING '{encoding}' TEMPLATE template0")
    postgres_server.as_admin(f"ALTER DATABASE {name} SET default_transaction_isolation = serializable")
    url = url_at(postgres_server.port, name)
    with pytest.raises(PondError, match="UTF8" if is_refused else "own the schema strands_pond"):
        Pond(url)
    postgres_server.as_admin(f"CREATE SCHEMA strands_pond AUTHORIZATION {USER}", name)

    if not is_refused:
        with Pond(url.replace("postgresql:", "postgresql+psycopg2:")) as pond:
            chat(pond, "鷺", "鷺はどこ？", "ok")
            assert pond.sql("SELECT title FROM sessions") == [{"title": pond.search("鷺")[0].text}]


def test_a_schema_can_be_renamed(postgres_store):
    chat(postgres_store.open(), "chat", "Hello", "ok")
    postgres_store.run(f"ALTER SCHEMA {postgres_store.schema} RENAME TO {postgres_store.schema}_2")
    postgres_store.schema += "_2"

    with Pond(postgres_store.url.replace("postgresql:", "postgres:") + "_2") as pond:
        chat(pond, "chat", "Again", "ok")
        assert texts(pond.history("chat")) == ["Hello", "ok", "Again", "ok"]


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://ann:sword7fish@127.0.0.1:{port}/chats",
        "postgresql://ann@127.0.0.1:{port}/chats?password=sword7fish",
        "postgresql://ann@127.0.0.1:{port}/chats&password=sword7fish",
        "postgresql://127.0.0.1:{port}?user=ann&password=x@127.0.0.1:{port}/sword7fish",
        "postgresql//ann:sword7fish@127.0.0.1:{port}/chats",
        "user=ann password=sword7fish",
        "host=127.0.0.1 password=sword7fish://",
        "postgresql://ann@127.0.0.1:{port}/chats?pass%77ord=sword7fish&sslpassword=sword7fish",
        "postgresql://ann:sword7fish@127.0.0.1:{closed}/chats",
        "postgresql://ann:sword?7fish@127.0.0.1:{port}/chats",
        "postgresql://ann:sword@7fish@127.0.0.1:{port}/chats",
        "postgresql://ann:sword/7fish@127.0.0.1:{port}/chats",
        "postgresql://ann:sword%7fish%zz@127.0.0.1:{port}/chats",
        "postgresql://ann:sword7fish\ud800@127.0.0.1:{port}/chats",
        "postgresql://ann:sword7fish\0@127.0.0.1:{port}/chats",
        "postgresql://ann:sword7fish@[127.0.0.1:{port}/chats",
        "postgresql://ann:sword7fish@127.0.0.1:{port}/chats?colour=teal",
        "postgresql://ann:sword7fish@127.0.0.1:{port}/chats?schema=a;b",
        "postgresql:/ann:sword7fish@127.0.0.1:{port}/chats",
        "postgressql://ann:sword7fish@127.0.0.1:{port}/chats",
        "host=127.0.0.1 port={port} password=sword7fish",
    ],
)
def test_no_error_shows_the_password(postgres_server, caplog, monkeypatch, tmp_path, url):
    monkeypatch.chdir(tmp_path)
    url = url.format(port=postgres_server.port, closed=free_port())
    with pytest.raises(PondError) as raised:
        Pond(url)

    shown = "".join(traceback.format_exception(raised.value)) + caplog.text
    assert "sword7" not in shown and "7fish" not in shown and "ann:sword" not in shown
    assert list(tmp_path.iterdir()) == []


def test_every_command_works_and_none_shows_the_password(postgres_store, tmp_path):
    pond = postgres_store.open()
    chat(pond, "chat", "A heron, and swordfish", "ok")
    commands = [
        ["import", str(TRANSCRIPTS)],
        *(["sessions"], ["show", "chat"], ["search", "heron"], ["usage"], ["status", "--check"], ["status", "--json"]),
        *(
            ["sql", "SELECT * FROM sessions WHERE session_id = ?", "chat", "--json"],
            ["resume", "chat", "--to", "strands"],
        ),
        *(["export", "chat", str(tmp_path / "chat.md")], ["copy", str(tmp_path / "copy.db")], ["scrub"]),
        *(["redact", "chat", "default:0"], ["erase", "chat", "--yes"]),
    ]
    for command in commands:
        done = CliRunner().invoke(main, ["--url", postgres_store.url, *command], input="swordfish\n")
        assert done.exit_code == 0 and PASSWORD not in done.output, (command, done.output)
    assert PASSWORD not in repr([pond, pond.url, pond.status(), vars(pond), vars(pond._scope.store._database)])


def test_a_missing_extra_is_named(postgres_server):
    code = "import sys, strands_pond; sys.modules['psycopg'] = None; strands_pond.Pond(sys.argv[1])"
    done = subprocess.run([sys.executable, "-c", code, postgres_server.url], capture_output=True, text=True)

    assert "needs the 'postgres' extra" in done.stderr
