"""An "ok" that is redacted goes from its own copies, and from no other message's."""

import json

import pytest

from ..claude.transcripts import CWD, Transcript
from ..codex.rollouts import Rollout, carried, event, item
from ..importing import opencode_samples as opencode
from ..importing.samples import entries_in

REDACTED = "[redacted]"
BOTH_ORDERS = pytest.mark.parametrize("rest_comes", ["before", "after"])


def message(role, text, message_id):
    return item("message", role=role, content=[{"type": "input_text", "text": text}], **message_id)


def codex_turn(number):
    prompt, reply = (message(role, "ok", {"id": f"{role}-{number}"}) for role in ("user", "assistant"))
    shown = event("item_completed", item={"type": "UserMessage", "content": [{"type": "text", "text": "ok"}]})
    return [prompt, shown, event("agent_message", message="ok"), reply, event("task_complete", last_agent_message="ok")]


@BOTH_ORDERS
def test_codex(pond, tmp_path, rest_comes):
    turns = [codex_turn(number) for number in range(3)]
    compaction = "compacted", {"message": "", "replacement_history": [turn[0][1] for turn in turns]}
    rollout = Rollout(tmp_path, 0, turns[0] + turns[1])
    if rest_comes == "after":
        pond.import_path(rollout.path)
    rollout.append(1, [*turns[2], compaction])
    if rest_comes == "before":
        pond.import_path(rollout.path)
    pond.redact(rollout.id, pond.history(rollout.id)[2])
    pond.import_path(rollout.path)

    lines = entries_in(pond.resume(rollout.id, "codex", tmp_path, folder=tmp_path / "out").paths[0])
    assert [number for number, line in enumerate(lines) if REDACTED in json.dumps(line)] == [6, 7, 16]
    assert carried(pond, rollout.id) == ["ok", REDACTED, "ok"]


@BOTH_ORDERS
def test_a_message_with_no_id_goes_from_a_compaction_that_gave_it_one(pond, sqlite_store, tmp_path, rest_comes):
    rollout = Rollout(tmp_path, 0, [message("user", "pin:xqzt", {})])
    if rest_comes == "after":
        pond.import_path(rollout.path)
    rollout.append(1, [("compacted", {"replacement_history": [message("user", "pin:xqzt", {"id": "new"})[1]]})])
    if rest_comes == "before":
        pond.import_path(rollout.path)
    pond.redact(rollout.id, pond.history(rollout.id)[0])
    pond.import_path(rollout.path)

    assert b"pin:xqzt" not in sqlite_store.raw()


@BOTH_ORDERS
def test_claude(pond, tmp_path, rest_comes):
    session = Transcript().turn("Begin")
    for number in range(3):
        if (number, rest_comes) == (2, "after"):
            pond.import_path(session.write(tmp_path))
        session.note("queue-operation", content="ok").user("ok").note("last-prompt", lastPrompt="ok").assistant("ok")
    session.user("ok", isMeta=True)
    if rest_comes == "before":
        pond.import_path(session.write(tmp_path))
    pond.redact(session.id, pond.history(session.id)[4])
    pond.import_path(session.write(tmp_path))

    lines = entries_in(pond.resume(session.id, "claude", CWD, folder=tmp_path / "out", write_files=True).paths[0])
    assert [number for number, line in enumerate(lines) if REDACTED in json.dumps(line)] == [6, 7, 8]


def test_claude_repeats_it_in_what_it_injects_and_just_before_an_equal_prompt(pond, tmp_path):
    session = Transcript().turn("Begin").user("ok").user("The user said:\nok", isMeta=True).assistant("Fine")
    session.note("last-prompt", lastPrompt="ok").turn("ok")
    pond.import_path(session.write(tmp_path))
    pond.redact(session.id, pond.history(session.id)[2])

    lines = entries_in(pond.resume(session.id, "claude", CWD, folder=tmp_path / "out", write_files=True).paths[0])
    assert [number for number, line in enumerate(lines) if REDACTED in json.dumps(line)] == [2, 3, 5]


def test_opencode_after_an_upgrade(pond, tmp_path):
    old = opencode.session("a", *(opencode.prompt_1(at, "ok") for at in (1, 2, 3)))
    new = opencode.session("a", *(opencode.prompt_2(at, "ok") for at in (1, 2, 3)), updated=9)
    for number, export in enumerate((old, new)):
        (path := tmp_path / f"{number}.json").write_text(json.dumps(export))
        pond.import_path(path)
    pond.redact("ses_a", pond.history("ses_a")[1])

    assert carried(pond, "ses_a") == ["ok", REDACTED, "ok"]
