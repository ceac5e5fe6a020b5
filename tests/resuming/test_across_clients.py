"""Each client's session, carried on in each real client. The assertions are on what reaches the model."""

import pytest

from examples.model_server import Call
from strands_pond import Pond

from ..support.clients import Claude, ClaudeCode, Codex, Gemini, Opencode, Pi, Strands, StrandsRepository
from ..support.stores import TRANSCRIPTS
from .sources import (
    CLAUDE_COMPACTED,
    CODEX,
    CODEX_COMPACTED,
    CODEX_FORK,
    OPENCODE,
    PNG,
    STRANDS,
    call,
    outline,
    result,
    spoken,
    store_messages,
    turn,
)

every_client = pytest.mark.parametrize(
    "client", [Claude, ClaudeCode, Codex, Gemini, Opencode, Pi, Strands, StrandsRepository]
)


def of_kind(sent, kind):
    return [text for found, text in outline(sent) if found == kind]


@every_client
def test_from_strands_with_images_and_parallel_calls(filled, start, client):
    client = start(client)
    sent = client.carry_on(filled, client.resume(filled, STRANDS))

    assert [pair for pair in outline(sent) if pair[0] not in ("file", "thinking")] == [
        ("user", "Count the ducks"),
        ("assistant", "Checking."),
        ("call", "look"),
        ("call", "look"),
        ("result", "3 on the north bank"),
        ("result", "too foggy"),
        ("assistant", "Done: 3 ducks."),
        ("user", "What next?"),
    ]
    assert [item.input for item in sent if item.kind == "call"] == [{"bank": "north"}, {"bank": "south"}]
    assert of_kind(sent, "file") == [PNG, PNG]
    assert of_kind(sent, "thinking") == (["signed"] if client.name == "strands" else [])


@every_client
def test_from_claude_with_parallel_calls_after_a_compaction(filled, start, client):
    client = start(client)
    sent = client.carry_on(filled, client.resume(filled, CLAUDE_COMPACTED, before="29"))

    assert [pair for pair in outline(sent) if pair[0] != "thinking"] == [
        ("user", "[client text]"),
        ("assistant", "ok"),
        ("user", "e"),
        ("assistant", "ok"),
        ("user", "TOOLS"),
        ("call", "Read"),
        ("call", "Bash"),
        ("result", "1\t3 ducks\n2"),
        ("result", "q"),
        ("assistant", "done"),
        ("user", "What next?"),
    ]


@every_client
def test_from_a_codex_fork(filled, start, client):
    client = start(client)
    sent = client.carry_on(filled, client.resume(filled, CODEX_FORK))

    assert of_kind(sent, "user") == ["Count the ducks", "Fork me", "What next?"]
    assert of_kind(sent, "assistant") == ["Checking.", "Done: 3 ducks.", "ok"]
    assert of_kind(sent, "call") == ["exec"]
    assert "the pond has 3 ducks" in of_kind(sent, "result")[0]


@every_client
def test_from_opencode_with_parallel_calls(filled, start, client):
    client = start(client)
    sent = client.carry_on(filled, client.resume(filled, OPENCODE, before="3"))

    assert [kind for kind, _ in outline(sent)][-6:] == ["call", "call", "result", "result", "assistant", "user"]
    assert of_kind(sent, "user") == ["Count the ducks", "What next?"]
    assert of_kind(sent, "call") == ["bash", "read"]
    assert of_kind(sent, "result")[0] == "the pond has 3 ducks"


@pytest.mark.parametrize(
    ("client", "source", "summary", "compacted"),
    [
        (Claude, CODEX_COMPACTED, "[client text]", "Checking."),
        (Claude, OPENCODE, "Duck count summary", "Count the ducks"),
        (Codex, CLAUDE_COMPACTED, "[client text]", "TOOLS"),
        (Opencode, OPENCODE, "Duck count summary", "Count the ducks"),
        (ClaudeCode, CLAUDE_COMPACTED, "[client text]", "TOOLS"),
    ],
)
def test_the_summary_stands_in_for_what_was_compacted(filled, start, client, source, summary, compacted):
    client = start(client)
    texts = [text for _, text in outline(client.carry_on(filled, client.resume(filled, source)))]

    assert summary in texts
    assert compacted not in texts


@pytest.mark.parametrize("client", [Claude, Codex, Gemini, Opencode, Pi, Gemini, StrandsRepository])
def test_a_malformed_conversation_arrives_whole(pond, start, client):
    store_messages(
        pond,
        "odd",
        turn("assistant", {"text": "half an emoji \ud83e and a NUL \0"}, call("functions.look:0", "mcp/look up")),
        turn("user", result("functions.look:0", "first"), result("no-such-call", "stray"), {"text": ""}),
        turn("assistant", call("functions.look:0")),
        turn("user", result("functions.look:0", "second")),
        turn("assistant", {"text": "Trying again."}, call("never-answered")),
        turn("user", {"text": "Stop."}),
        turn("assistant", call("cut-off")),
    )
    # By way of another client, so that it is converted for Strands too.
    source = pond.resume("odd", "claude").session_id if client.name == "strands" else "odd"
    client = start(client)
    sent = client.carry_on(pond, client.resume(pond, source))

    assert of_kind(sent, "assistant")[:2] == ["half an emoji \ufffd and a NUL \0", "Trying again."]
    assert of_kind(sent, "result")[:2] == ["first", "second"]
    assert len(of_kind(sent, "call")) == 4
    assert "Stop." in of_kind(sent, "user")


@pytest.mark.parametrize(
    ("client", "source"),
    [
        (Claude, CODEX),
        (ClaudeCode, CODEX),
        (Codex, STRANDS),
        (Opencode, CODEX),
        (Codex, CODEX),
        (Opencode, OPENCODE),
        (Pi, CODEX),
        (Gemini, CODEX),
    ],
)
def test_what_is_said_next_comes_back_and_nothing_is_doubled(filled, start, client, source):
    client, before, hits = start(client), spoken(filled, source), len(filled.search("ducks", 100))
    known = {session.id for session in filled.sessions()}
    resumed = client.resume(filled, source)
    client.carry_on(filled, resumed, "Any herons?")
    if client.sessions.exists():
        assert not filled.import_path(client.sessions).problems

    assert sorted(session.id for session in filled.sessions()) == sorted(known | {resumed.session_id})
    assert spoken(filled, resumed.session_id) == [*before, "Any herons?", "ok"]
    assert [hit.session_id for hit in filled.search("herons")] == [resumed.session_id]
    assert len(filled.search("ducks", 100)) == hits
    if resumed.session_id != source:
        assert client.resume(filled, source).session_id != resumed.session_id


def test_from_opencodes_own_database(pond, start, model, cwd):
    (cwd / "notes.txt").write_text("the pond has 3 ducks")
    calls = [Call("read", {"filePath": str(cwd / "notes.txt")}), Call("read", {"filePath": str(cwd / "none.txt")})]
    model.reply = lambda sent: "Three." if any(item.kind == "result" for item in sent) else calls
    opencode, claude = start(Opencode), start(Claude)
    opencode.ask("Count", "--title", "Ducks")
    pond.import_path(opencode.sessions)
    (session,) = pond.sessions()

    sent = claude.carry_on(pond, pond.resume(session.id, "claude"))

    assert [kind for kind, _ in outline(sent)] == ["user", "call", "call", "result", "result", "assistant", "user"]
    found, missing = of_kind(sent, "result")
    assert "the pond has 3 ducks" in found
    assert "not found" in missing


def test_from_a_rollout_that_a_pond_server_synced(server_store, pond_program, start):
    pond_program.run("sync", "codex-cli", "--path", TRANSCRIPTS / "codex" / "sessions")
    claude = start(Claude)
    with Pond(server_store.url) as pond:
        resumed = claude.resume(pond, CODEX)

    sent = claude.carry_on(server_store.url, resumed)

    assert of_kind(sent, "call") == ["exec"]
    assert "the pond has 3 ducks" in of_kind(sent, "result")[0]
    assert spoken(server_store.open(), resumed.session_id)[-3:] == ["Done: 3 ducks.", "What next?", "ok"]
