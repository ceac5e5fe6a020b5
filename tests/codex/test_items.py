"""What each kind of line, item and block means."""

import base64
import json

import pytest

from ..importing.samples import entries_in, jsonl
from ..judge.codex import PIXEL
from .rollouts import Rollout, at, carried, carried_parts, event, id_at, item, said, say, turn


def failures(pond):
    rows = pond.sql("SELECT call_id FROM parts WHERE type = 'tool_result' AND is_failure")
    return [row["call_id"] for row in rows]


def script(call_id, command):
    code = f"await tools.exec_command({json.dumps({'cmd': command})})"
    return item("custom_tool_call", call_id=call_id, name="exec", input=code)


def completed(call_id):
    return item("custom_tool_call_output", call_id=call_id, output="Script completed\nOutput:\n")


def ran(command, exit_code, **fields):
    work = {"type": "CommandExecution", "command": ["bash", "-lc", command], "exit_code": exit_code}
    return event("item_completed", item=work, **fields)


def test_of_two_scripts_the_one_that_ran_the_command_has_failed(pond, codex):
    calls = [script("a", "ls"), script("b", 'make "all"'), ran('make "all"', 2), ran("ls", 0)]
    rollout = Rollout(codex, 0, [say("user", "build"), *calls, completed("a"), completed("b")])
    pond.import_path(codex)

    assert failures(pond) == ["b"]
    assert [part.is_failure for part in carried_parts(pond, rollout.id) if part.type == "tool_result"] == [False, True]


def test_a_command_left_from_an_earlier_turn_fails_no_script(pond, codex):
    late = ran("sleep 9", -1, turn_id=id_at(1))
    Rollout(codex, 0, [event("task_started", turn_id=id_at(2)), script("a", "ls"), late, completed("a")])
    pond.import_path(codex)
    assert failures(pond) == []


@pytest.mark.parametrize(
    ("output", "has_failed"),
    [
        ('{"output":"no\\n","metadata":{"exit_code":2,"duration_seconds":0.0}}', True),
        ('{"output":"Exit code: 1","metadata":{"exit_code":0,"duration_seconds":0.0}}', False),
        ("Exit code: 2\nWall time: 0 seconds\nOutput:\nno", True),
        ("Process exited with code 0\nOutput:\nExit code: 2", False),
        ('Script completed\nOutput:\n{"chunk_id":"3","wall_time_seconds":0.01,"exit_code":2,"output":""}', True),
        ("Script failed\nOutput:\n", True),
        ("aborted by user after 0.7s", True),
        ("unsupported call: nonesuch", True),
    ],
)
def test_an_output_that_says_how_it_ended(pond, codex, output, has_failed):
    Rollout(codex, 0, [item("function_call_output", call_id="a", output=output)])
    pond.import_path(codex)
    assert bool(failures(pond)) == has_failed


def test_tools_that_the_api_ran_are_calls_with_results(store, codex):
    search = item("web_search_call", status="completed", action={"type": "search", "query": "mustelids"})
    drawing = item("image_generation_call", id="ig_1", status="completed", revised_prompt="an otter", result=PIXEL)
    pond, rollout = store.open(), Rollout(codex, 0, [say("user", "draw"), search, drawing, say("assistant", "here")])
    pond.import_path(codex)

    parts = carried_parts(pond, rollout.id)
    calls, results = ([part for part in parts if part.type == kind] for kind in ("tool_call", "tool_result"))
    assert [(call.name, call.params) for call in calls] == [
        ("web_search", {"type": "search", "query": "mustelids"}),
        ("image_generation", {"prompt": "an otter"}),
    ]
    assert [result.is_failure for result in results] == [False, False]
    assert [file.data for file in results[1].files] == [base64.b64decode(PIXEL)]


@pytest.mark.parametrize("tag", ["skill", "user_shell_command", "user_action"])
def test_what_the_user_had_codex_add_is_carried_but_is_no_prompt(pond, codex, tag):
    added = f"<{tag}>\nfeed them\n</{tag}>"
    lines = [say("user", added), say("user", "<environment_context>…"), *turn("count", "seven")]
    rollout = Rollout(codex, 0, lines)
    pond.import_path(codex)
    assert (pond.session(rollout.id).title, carried(pond, rollout.id)) == ("count", [added, "count", "seven"])


def test_an_encrypted_summary_gives_way_to_what_it_sums_up(pond, codex):
    kept = [say("user", "count")[1], {"type": "compaction", "encrypted_content": "gAAA"}]
    compaction = "compacted", {"message": "", "replacement_history": kept}
    rollout = Rollout(codex, 0, [*turn("count", "seven"), compaction, *turn("again", "eight")])
    pond.import_path(codex)
    assert carried(pond, rollout.id) == ["count", "seven", "again", "eight"]


def test_rolling_back_a_prompt_takes_a_later_compaction_with_it(pond, codex):
    compaction = "compacted", {"message": "Burnt.", "replacement_history": [say("user", "Burnt.")[1]]}
    lines = [*turn("plant", "planted"), *turn("burn", "burnt"), compaction, event("thread_rolled_back", num_turns=1)]
    rollout = Rollout(codex, 0, lines)
    pond.import_path(codex)
    assert carried(pond, rollout.id) == ["plant", "planted"]


def test_unknown_kinds_are_counted(pond, codex):
    prompt = item("message", role="user", content=[{"type": "input_text", "text": "hi"}, {"type": "input_smell"}])
    odd = [("dream", {}), item("telepathy_call"), event("sneezed"), say("narrator", "Meanwhile")]
    rollout = Rollout(codex, 0, [prompt, *odd, ("world_state", {})])
    kinds = dict.fromkeys(["input_smell", "dream", "telepathy_call", "sneezed", "message"], 1)

    assert pond.import_path(codex).unknown == kinds
    assert sum(pond.resume(rollout.id, "strands").omitted.values()) == len(kinds)


def test_a_rollout_with_no_envelope_is_read_and_resumed_with_one(pond, tmp_path):
    folder = "<environment_context>\n  <cwd>/garden</cwd>\n</environment_context>"
    items = [say("user", folder)[1], say("user", "count")[1], say("assistant", "seven")[1]]
    (path := tmp_path / "old.jsonl").write_bytes(
        jsonl([{"id": id_at(0), "timestamp": at(0), "instructions": None}, {"record_type": "state"}, *items])
    )
    report = pond.import_path(path)

    assert (report.problems, report.unknown, pond.session(id_at(0)).cwd) == ([], {}, "/garden")
    assert said(pond, id_at(0)) == ["count", "seven"]
    header, *lines = entries_in(pond.resume(id_at(0), "codex", folder=tmp_path / "fresh").paths[0])
    assert (header["type"], header["payload"]["cwd"]) == ("session_meta", "/garden")
    assert [line["payload"] for line in lines if line["type"] == "response_item"] == items


def test_a_session_of_the_typescript_releases_is_read_as_it_grows(pond, codex):
    (codex / "sessions").mkdir(parents=True)
    thread_id, items = "5e" * 16, []
    for day, (prompt, reply) in enumerate([("count", "seven"), ("again", "eight")], 1):
        items += [say("user", prompt)[1], say("assistant", reply)[1]]
        document = {"session": {"timestamp": at(day), "id": thread_id, "instructions": ""}, "items": items}
        (codex / f"sessions/rollout-2025-05-0{day}-{thread_id}.json").write_text(json.dumps(document, indent=2))
        assert pond.import_path(codex).problems == []

    assert pond.import_path(codex).records == 0
    assert said(pond, thread_id) == carried(pond, thread_id) == ["count", "seven", "again", "eight"]


@pytest.mark.parametrize(("items", "problems"), [([], 1), ([say("assistant", "seven")], 0)])
def test_a_reply_that_only_an_event_has_is_a_problem(pond, codex, items, problems):
    Rollout(codex, 0, [event("user_message", message="count"), event("agent_message", message="seven"), *items])

    assert len(pond.import_path(codex).problems) == problems
