"""A secret, wherever it is."""

import base64
import json
import re
from asyncio import run

import pytest
from click.testing import CliRunner
from strands.multiagent import GraphBuilder
from strands.session import FileSessionManager, SnapshotSessionManager
from strands.storage import LocalFileStorage

from strands_pond import InvalidInputError, PondSessionManager, PondStorage
from strands_pond.cli import main
from strands_pond.clients.shared.ledger import Ledger
from strands_pond.operations.redacting import planning
from strands_pond.search.words import packed, token
from strands_pond.testing import REDACTED, Call

from ..support.agents import agent_on, chat, returning, texts
from ..support.stores import bytes_under
from .support import MANAGERS, SECRET, convert, everything_in, fetch, snapshot_manager

RAW = SECRET.encode()


@pytest.mark.parametrize("manager", MANAGERS)
def test_it_goes_from_everywhere_and_the_rest_stays(own_store, manager):
    pond = own_store.open()
    document = {"document": {"format": "txt", "name": "env", "source": {"bytes": b"KEY=" + RAW + b"\nUSER=ann"}}}
    state = {"api_key_id": SECRET, SECRET: [f"a {SECRET} b"], "large": f"{SECRET} " * 200}
    tools = [returning([{"json": {"id": SECRET}}, document])]
    agent = agent_on(manager("chat", pond), Call("fetch", {"key": SECRET}), f"Got {SECRET}.", tools=tools, state=state)
    agent(f"Use {SECRET} twice: {SECRET}")
    pond.update("chat", title=f"About {SECRET}", metadata={"id": SECRET})
    run(PondStorage(pond).write("memory/note.md", b"note: " + RAW + b"\xff"))
    pond.search("twice", tools=True)

    report = pond.scrub(SECRET)

    assert RAW not in own_store.raw() and base64.b64encode(b"KEY=" + RAW)[:24] not in own_store.raw()
    assert report.problems == [] and SECRET not in repr(report)
    assert {"default:0", "default:1", "title", "metadata", "storage/memory/note.md"} <= {p.name for p in report.places}
    restored = agent_on(manager("chat", pond))
    assert json.dumps(restored.messages, default=repr) == json.dumps(agent.messages, default=repr).replace(
        SECRET, REDACTED
    )
    assert restored.state.get() == json.loads(json.dumps(state).replace(SECRET, REDACTED))
    assert run(PondStorage(pond).read("memory/note.md")) == b"note: [redacted]\xff"

    agent.state.set("more", 1)
    agent("Carry on")
    assert RAW not in own_store.raw()
    assert agent_on(manager("chat", pond)).state.get("more") == 1


@pytest.mark.parametrize("session_id", [None, "chat"])
def test_it_goes_even_if_it_was_overwritten_before(own_store, session_id):
    pond = own_store.open()
    storage, agent = PondStorage(pond), agent_on(PondSessionManager("chat", pond), state={"key": "swordfish"})
    agent("Hello")
    pond.update("chat", title="swordfish")
    run(storage.write("memory/key", b"other" if session_id else b"swordfish"))
    pond.search("anything"), pond.sql("SELECT 1"), run(storage.search("anything"))
    agent.state.set("key", "changed")
    agent("Again")
    pond.update("chat", title="Changed")
    run(storage.write("memory/key", b"changed"))
    before = pond.session("chat")

    assert pond.scrub("swordfish", session_id=session_id).places == []

    stored = own_store.raw() + bytes_under(own_store.folder)
    assert b"swordfish" not in stored and packed([token("swordfish")]) not in stored
    assert pond.session("chat") == before and agent("Still here").stop_reason == "end_turn"


@pytest.mark.parametrize("mark", ["...\n\n... [truncated: 9 chars removed] ...\n\n...", "…90 tokens truncated…"])
def test_what_a_preview_left_of_it_goes_too(pond, mark):
    secret = "sk-live-4471.abcdefghijklmnop.qrstuvwxyz"
    kept = f"Keys look like {secret[:13]}..., and {secret[:30]} is another."
    cuts = [f"a {secret[:size]}{mark}{secret[-size:]} z" for size in (20, 29, 39)]
    fetch(pond, "chat", {}, [{"text": text} for text in (*cuts, json.dumps([cuts[0]]), kept)])

    pond.scrub(secret)

    clean = f"a [redacted]{mark}[redacted] z"
    found = pond.history("chat")[2].parts[0].text
    assert found.count("[redacted]") == 8 and found.startswith(clean)
    assert found.endswith(kept) and secret[14:20] not in found.removesuffix(kept) and secret[-8:] not in found


@pytest.mark.parametrize("secret", ['pa"ss\\wo/rd', "pässwörd🔑", "line one\nline two", "<key&4471>"])
@pytest.mark.parametrize("depth", [1, 2, 3])
def test_however_json_escaped_it(pond, secret, depth):
    text = f"before {secret} after"
    for _ in range(depth):
        text = json.dumps({"value": text}).replace("/", "\\/").replace("<", "\\u003C")
    fetch(pond, "chat", {}, [{"text": text}, {"text": f"log: {text[:-1]}"}])

    pond.scrub(secret, replacement='"gone"')

    whole, cut = pond.history("chat")[2].parts[0].text.split("\nlog: ")
    for text in (whole, cut + "}"):
        for _ in range(depth):
            text = json.loads(text)["value"]
        assert text == 'before "gone" after'


@pytest.mark.parametrize("manager", MANAGERS)
def test_a_greedy_pattern_leaves_ids_and_structure(pond, tmp_path, manager):
    agent = fetch(pond, "chat", {"pin": 4471}, [{"text": '{"pin": 4471, "card": "pin=12"}'}], manager)
    copies = [convert(pond, "chat", to, tmp_path) for to in ("claude", "codex", "opencode")]

    pond.scrub(re.compile(r"pin=\S+|\d+|user|assistant|text"))

    restored = agent_on(manager("chat", pond)).messages
    assert [(m["role"], m["tracking_id"]) for m in restored] == [(m["role"], m["tracking_id"]) for m in agent.messages]
    for each in ("chat", *copies):
        call, result = (p for m in pond.history(each) for p in m.parts if p.type.startswith("tool"))
        assert (call.call_id, call.params) == (result.call_id, {"pin": REDACTED})
        assert json.loads(result.text) == {"pin": REDACTED, "card": REDACTED}


def test_many_batches_write_the_ledger_once(own_store, monkeypatch):
    pond, written = own_store.open(), []
    chat(pond, "chat", *(f"Mail user{number}@example.com" for number in range(6)))
    monkeypatch.setattr(planning, "_BATCH_BYTES", 0)
    monkeypatch.setattr(Ledger, "record", lambda self, record=Ledger.record: written.append(self) or record(self))

    pond.scrub(re.compile(r"\w+@example\.com"))

    assert texts(pond.history("chat")) == ["Mail [redacted]"] * 6 and len(written) == 1
    assert b"@example.com" not in own_store.raw()


def test_a_dry_run_says_the_same_and_changes_nothing(pond):
    chat(pond, "chat", f"Use {SECRET}", "ok")
    report = pond.scrub(SECRET, dry_run=True)

    assert pond.history("chat")[0].text == f"Use {SECRET}" and SECRET not in repr(report)
    assert pond.scrub(SECRET) == report and len(report.places) == 1
    assert pond.scrub(SECRET).places == []


def test_the_scope_is_the_handles_or_one_session_with_its_copies(pond, tmp_path):
    for session_id, project in (("one", "ann"), ("two", "ann"), ("three", "bob")):
        chat(pond, session_id, f"Use {SECRET}", "ok", project=project)
    copy = convert(pond, "one", "claude", tmp_path)

    def holding():
        return {each for each in ("one", "two", "three", copy) if SECRET in everything_in(pond, each)}

    pond.scrub(SECRET, session_id=copy)
    assert holding() == {"two", "three"}
    pond.project("ann").scrub(SECRET)
    assert holding() == {"three"}


def test_a_secret_said_anew_needs_another_scrub(pond):
    agent = chat(pond, "chat", f"Use {SECRET}", "ok")
    pond.scrub(SECRET)
    agent(f"Use {SECRET}")

    assert [place.name for place in pond.scrub(SECRET).places] == ["default:2"]


def test_signed_reasoning_is_kept_but_not_sent(pond):
    def thought(text):
        return {"reasoningContent": {"reasoningText": {"text": text, "signature": "signed"}}}

    reply = {"role": "assistant", "content": [thought(f"They gave {SECRET}."), thought("Fine."), {"text": "Done."}]}
    agent_on(PondSessionManager("chat", pond), messages=[{"role": "user", "content": [{"text": "Go"}]}, reply])

    pond.scrub(SECRET)

    assert agent_on(PondSessionManager("chat", pond)).messages[1]["content"] == [thought("Fine."), {"text": "Done."}]
    assert [part.text for part in pond.history("chat")[1].parts] == [f"They gave {REDACTED}.", "Fine.", "Done."]


@pytest.mark.parametrize("manager", [PondSessionManager, snapshot_manager])
def test_a_graphs_task(pond, sqlite_store, manager):
    def graph():
        builder = GraphBuilder()
        builder.add_node(agent_on(None), "first")
        builder.set_max_node_executions(1)
        builder.set_session_manager(manager("team", pond))
        return builder.build()

    graph()(f"Deploy with {SECRET}")
    pond.scrub(SECRET)

    assert RAW not in sqlite_store.raw()
    assert graph()("Again").completed_nodes == 1


@pytest.mark.parametrize("kind", ["files", "snapshots"])
def test_importing_strands_own_files_again_does_not_bring_it_back(pond, sqlite_store, tmp_path, kind):
    folder = tmp_path / "old"
    manager = (
        FileSessionManager("chat", str(folder))
        if kind == "files"
        else SnapshotSessionManager("chat", storage=LocalFileStorage(str(folder)))
    )
    agent = agent_on(manager, state={"key": SECRET})
    agent(f"Use {SECRET}")
    pond.import_path(folder)
    assert pond.scrub(SECRET).files

    agent("Carry on")
    assert pond.import_path(folder).problems == []

    assert RAW not in sqlite_store.raw()
    assert texts(pond.history("chat")) == [f"Use {REDACTED}", "ok", "Carry on", "ok"]


def test_a_secret_in_an_id_is_reported(pond):
    run(PondStorage(pond).write(f"memory/{SECRET}.md", RAW))
    report = pond.scrub(SECRET)
    assert len(report.problems) == 1 and SECRET not in repr(report)


@pytest.mark.parametrize("secret", ["", re.compile(""), re.compile("a*"), re.compile(b"a"), b"a", None, "redact"])
def test_what_cannot_be_a_secret_is_refused(pond, secret):
    with pytest.raises(InvalidInputError):
        pond.scrub(secret)


def test_the_commands(pond, sqlite_store):
    def command(*arguments, **options):
        result = CliRunner().invoke(main, ["--url", sqlite_store.url, *arguments], **options)
        assert SECRET not in result.output
        return result.exit_code, result.stdout.splitlines()[-1:]

    chat(pond, "chat", f"Use {SECRET}", "Call 555-0100", "three", "ok")

    assert command("scrub", SECRET)[0] == 2
    assert command("scrub", input="\n")[0] == command("scrub", "--pattern", input=f"({SECRET}")[0] == 1
    assert command("scrub", "--dry-run", "--json", input=SECRET)[0] == 0
    assert command("scrub", input=f"{SECRET}\r\n") == (0, ["Scrubbed 1 place in 1 session."])
    assert command("scrub", "--pattern", "--session", "ch", "--replacement", "#", input=r"\d+")[0] == 0
    assert command("redact", "ch", "default:2") == (0, ["Redacted 1 place in 1 session."])
    assert texts(pond.history("chat")) == [f"Use {REDACTED}", "Call #-#", REDACTED, "ok"]
