"""A session going back to the real client that wrote it."""

import json
from importlib.metadata import version

import pytest
from click.testing import CliRunner
from packaging.version import Version

from strands_pond.claude import PondSessionStore
from strands_pond.cli import main
from strands_pond.operations.reports import Resumed

from ..support.clients import Claude, ClaudeCode, Codex, Strands
from ..support.stores import TRANSCRIPTS
from .sources import CLAUDE, CLAUDE_COMPACTED, CODEX, CODEX_COMPACTED, CODEX_COMPRESSED, CODEX_FORK, outline, spoken


def rollout(session_id):
    return next(TRANSCRIPTS.rglob(f"rollout-*-{session_id}.*"))


def history_sent(codex, pond, resumed):
    """From the first request, without its prompt: on a change of model, Codex compacts before it answers."""
    codex.carry_on(pond, resumed)
    return [pair for pair in outline(codex.model.conversations[0]) if pair[0] != "system"][:-1]


@pytest.mark.parametrize("client", [Claude, ClaudeCode])
def test_claude_in_another_folder_carries_on_under_the_new_id(filled, start, client):
    claude, original = start(client), filled.history(CLAUDE)
    resumed = claude.resume(filled, CLAUDE)
    assert ("call", "Agent") in outline(claude.carry_on(filled, resumed))
    if resumed.paths:
        filled.import_path(claude.sessions)

    assert (resumed.fidelity, filled.session(resumed.session_id).parent) == ("native", CLAUDE)
    assert spoken(filled, resumed.session_id) == [*spoken(filled, CLAUDE), "What next?", "ok"]
    assert filled.history(CLAUDE) == original


def test_claude_reads_the_file_that_the_command_writes(filled, start, cwd):
    claude = start(ClaudeCode)
    command = ["--url", filled.url, "resume", CODEX, "--to", "claude", "--cwd", str(cwd), "--json"]
    printed = json.loads(CliRunner().invoke(main, command, catch_exceptions=False).stdout)

    assert printed.pop("next").endswith(f"claude --resume {printed['session_id']}")
    assert ("call", "exec") in outline(claude.carry_on(filled, Resumed(**printed)))


needs_a_recent_claude = pytest.mark.skipif(
    Version(version("claude-agent-sdk")) < Version("0.2.153"),
    reason="Older programs rewind, and follow a compacted transcript, differently.",
)


@needs_a_recent_claude
@pytest.mark.parametrize("client", [Claude, Strands])
def test_a_branch_of_a_rewound_claude_session_leaves_out_the_abandoned_turn(pond, start, client):
    claude, store = start(Claude), PondSessionStore(pond)
    session_id = claude.ask("One", store).session_id
    (last,) = [entry["uuid"] for entry in claude.entries(store, session_id) if entry["type"] == "assistant"]
    claude.ask("Abandoned", store, resume=session_id)
    claude.ask("Two", store, resume=session_id, resume_session_at=last)
    two = next(message for message in pond.history(session_id) if message.text == "Two")

    client = start(client)
    sent = client.carry_on(pond, client.resume(pond, session_id, before=two))

    assert outline(sent) == [("user", "One"), ("assistant", "ok"), ("user", "What next?")]


@needs_a_recent_claude
@pytest.mark.parametrize("before", ["62", "136", "148", "193", "211", None])
def test_a_conversion_finds_the_same_live_conversation_as_claude(filled, start, before):
    native, converted = (
        [
            (kind, text if kind != "result" else "")
            for kind, text in outline(client.carry_on(filled, client.resume(filled, CLAUDE_COMPACTED, before=before)))
            if kind != "thinking"
        ]
        for client in (start(Claude), start(Strands))
    )
    assert converted == native


def test_a_codex_fork_is_restored_with_its_parent_byte_for_byte(filled, start):
    codex = start(Codex)
    resumed = codex.resume(filled, CODEX_FORK)

    assert (resumed.session_id, resumed.fidelity) == (CODEX_FORK, "native")
    restored = sorted(path.read_bytes() for path in codex.sessions.rglob("*.jsonl"))
    assert restored == sorted(rollout(session_id).read_bytes() for session_id in (CODEX, CODEX_FORK))


def test_a_codex_fork_whose_parent_is_lost_carries_on_with_its_own_turns(pond, start, tmp_path):
    alone = tmp_path / rollout(CODEX_FORK).name
    alone.write_bytes(rollout(CODEX_FORK).read_bytes())
    pond.import_path(alone)
    codex = start(Codex)

    sent = codex.carry_on(pond, codex.resume(pond, CODEX_FORK))

    assert outline(sent) == [("user", "Fork me"), ("assistant", "ok"), ("user", "What next?")]


@pytest.mark.parametrize("is_in_place", [False, True])
def test_a_compressed_rollout(filled, start, is_in_place):
    codex = start(Codex)
    if is_in_place:
        place = codex.folder / rollout(CODEX_COMPRESSED).relative_to(TRANSCRIPTS / "codex")
        place.parent.mkdir(parents=True)
        place.write_bytes(rollout(CODEX_COMPRESSED).read_bytes())
    resumed = codex.resume(filled, CODEX_COMPRESSED)

    assert [path.suffix for path in codex.sessions.rglob("rollout-*")] == [".zst" if is_in_place else ".jsonl"]
    assert history_sent(codex, filled, resumed) == [("user", "hi"), ("assistant", "ok")]


@pytest.mark.parametrize(
    ("source", "before", "prompts"),
    [(CODEX_FORK, "5", ["Count the ducks"]), (CODEX_COMPACTED, "46", ["Count the ducks", "Fill up", "[client text]"])],
)
def test_a_codex_branch_needs_no_other_rollout(filled, start, source, before, prompts):
    codex = start(Codex)
    resumed = codex.resume(filled, source, before=before)

    assert list(codex.sessions.rglob("rollout-*")) == resumed.paths
    assert [text for kind, text in history_sent(codex, filled, resumed) if kind == "user"] == prompts
