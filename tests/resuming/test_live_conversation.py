"""A source's file holds more than its model is sent. Only the live conversation is carried on."""

import json

import pytest

from strands_pond import InvalidInputError
from strands_pond.clients.opencode.version1 import CLEARED

from ..support.stores import TRANSCRIPTS
from .sources import CLAUDE, CODEX, OPENCODE, carried, import_lines, spoken


def entry(uuid, parent, role, content, response=None, **fields):
    message = {"role": role, "content": content, "id": response or uuid}
    return {"type": role, "uuid": uuid, "parentUuid": parent, "message": message, **fields}


@pytest.fixture
def from_claude(pond, tmp_path):
    def carry(*entries):
        import_lines(pond, tmp_path / f"{CLAUDE}.jsonl", entries)
        return carried(pond, CLAUDE)

    return carry


def test_claude_history_on_both_sides_of_a_missing_parent(from_claude):
    assert from_claude(
        entry("a", None, "user", "One"), entry("b", "a", "assistant", "1"), entry("c", "lost", "user", "Two")
    ) == ["One", "1", "Two"]


def test_claude_abandoned_branches_and_sidechains_stay_behind(from_claude):
    assert from_claude(
        entry("a", None, "user", "One"),
        entry("b", "a", "assistant", "abandoned"),
        entry("c", "a", "assistant", "1"),
        entry("d", None, "user", "aside", isSidechain=True),
    ) == ["One", "1"]


def test_claude_parallel_results_that_branch_off_the_chain(from_claude):
    calls = [[{"type": "tool_use", "id": name, "name": "look", "input": {}}] for name in "xy"]
    results = [[{"type": "tool_result", "tool_use_id": name, "content": name}] for name in "xy"]
    assert from_claude(
        entry("a", None, "user", "Look"),
        entry("b", "a", "assistant", calls[0], "both"),
        entry("c", "b", "assistant", calls[1], "both"),
        entry("d", "c", "user", results[1]),
        entry("e", "b", "user", results[0]),
        entry("f", "e", "assistant", "Done"),
    ) == ["Look", "x", "y", "Done"]


def test_claude_parents_that_form_a_loop(from_claude):
    first = entry("a", "b", "user", "One")
    assert from_claude(first, entry("b", "a", "assistant", "1"), {**first, "again": True}) == ["One", "1"]


def test_a_subagents_message_is_no_place_to_branch(filled):
    aside = next(message for message in filled.history(CLAUDE) if message.stream)
    with pytest.raises(InvalidInputError, match="subagent"):
        filled.resume(CLAUDE, "codex", before=aside)


def codex_said(role, text):
    return "response_item", {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}


@pytest.mark.parametrize(
    ("last", "expected"),
    [
        (("event_msg", {"type": "thread_rolled_back", "num_turns": 1}), ["One", "1"]),
        (("compacted", {"message": "Counted to 2."}), ["One", "Two", "Counted to 2."]),
    ],
)
def test_codex_rollback_and_older_compaction(pond, tmp_path, last, expected):
    turns = map(codex_said, ["user", "assistant"] * 2, ["One", "1", "Two", "2"])
    lines = [("session_meta", {"id": CODEX, "cwd": "/p"}), *turns, last]
    import_lines(pond, tmp_path / "rollout.jsonl", [{"type": kind, "payload": payload} for kind, payload in lines])

    assert carried(pond, CODEX) == expected


@pytest.fixture
def export():
    return json.loads((TRANSCRIPTS / "opencode" / "export-full.json").read_text())


def test_opencode_turns_that_were_undone_stay_behind(pond, tmp_path, export):
    export["info"]["revert"] = {"messageID": export["messages"][3]["info"]["id"]}
    import_lines(pond, tmp_path / "export.json", [export])

    assert carried(pond, OPENCODE)[-1] == "Done: 3 ducks."
    branch = pond.resume(OPENCODE, "opencode", tmp_path)
    assert spoken(pond, branch.session_id) == ["Count the ducks", "Checking.", "Done: 3 ducks."]
    assert "revert" not in json.loads(branch.paths[0].read_text())["info"]


def test_opencode_results_that_were_pruned_stay_pruned(pond, tmp_path, export):
    del export["messages"][3:]
    next(part for part in export["messages"][1]["parts"] if part["type"] == "tool")["state"]["time"]["compacted"] = 1
    import_lines(pond, tmp_path / "export.json", [export])

    assert carried(pond, OPENCODE)[2] == CLEARED
    assert "the pond has 3 ducks\n" in [part.text for part in pond.history(OPENCODE)[1].parts]


def test_opencode_messages_kept_by_a_compaction_follow_its_summary(pond, tmp_path, export):
    export["messages"][8]["parts"][0]["tail_start_id"] = export["messages"][6]["info"]["id"]
    import_lines(pond, tmp_path / "export.json", [export])

    assert carried(pond, OPENCODE)[:3] == ["Duck count summary", '"Fill up"', "Full."]
