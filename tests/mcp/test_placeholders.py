"""Our own answers, wherever a transcript repeats them."""

import json

import anyio
import pytest
from claude_agent_sdk import InMemorySessionStore
from strands.session import FileSessionManager

from strands_pond.answers import PLACEHOLDER, replaced, sealed
from strands_pond.claude import PondSessionStore, TeeSessionStore
from strands_pond.mcp.tools import TOOLS

from ..claude.transcripts import CWD, PROJECT, Transcript
from ..codex.rollouts import Rollout, event, item, turn
from ..gemini import samples as gemini
from ..importing.samples import contents
from ..support.agents import agent_on, chat

SECRET = "zanzibar"
BODY = "".join(f'line {n}: "{SECRET}" <in> C:\\new\\\tté 鷺 🦆 \\u00e9\\\n' for n in range(200))
ANSWER = sealed(BODY)
HEADER = ANSWER.partition("\n")[0]


@pytest.mark.parametrize(
    "written",
    [
        f"Wall time: 1 s\nOutput:\n{ANSWER}",
        json.dumps([{"type": "text", "text": ANSWER}]),
        json.dumps(json.dumps({"text": ANSWER}, ensure_ascii=False)).replace("<", "\\u003c"),
        "\n".join(f"{number:6}\t{line}" for number, line in enumerate(ANSWER.split("\n"))),
        f"{ANSWER[:900]}…1200 tokens truncated…{ANSWER[-900:]}",
        f"{ANSWER[:900]}\n\n... [5,000 characters omitted] ...\n\n{ANSWER[-900:]}",
        f"<persisted-output>\nPreview (first 2KB):\n{ANSWER[:2000]}\n...\n</persisted-output>",
        ANSWER[:500],
        ANSWER + sealed(ANSWER),
    ],
    ids=range(9),
)
def test_an_answer_is_known_however_it_is_written(written):
    assert SECRET not in (stored := replaced(written)) and PLACEHOLDER in stored
    assert replaced(stored) == stored


@pytest.mark.parametrize(
    "text",
    [
        f"{HEADER}\nMy own notes",
        f"{HEADER}\nMy own notes, truncated\n{ANSWER[-24:]}",
        ANSWER.replace("line 150", "my note"),
        ANSWER.replace("line 150", "line 150 笔记"),
        "[strands-pond answer 5-00-00000000]\nnotes\n[end of answer 00000000]",
    ],
    ids=range(5),
)
def test_what_only_looks_like_an_answer_stays(text):
    assert replaced(text) == text


def test_what_surrounds_an_answer_stays():
    assert replaced(f"before\n{ANSWER}\nafter") == f"before\n{PLACEHOLDER}\nafter"


@pytest.mark.parametrize("own", ["my notes", "My own notes were truncated\n" * 2000], ids=["short", "long"])
@pytest.mark.parametrize("written", [str, json.dumps, lambda text: json.dumps(json.dumps(text))], ids=range(3))
def test_what_follows_the_start_of_an_answer_stays(written, own):
    start = ANSWER[: ANSWER.index("line 7") + 15]
    assert replaced(written(f"{start}\n{own}")) == written(f"{PLACEHOLDER}\n{own}")
    assert replaced(json.dumps([start, own])) == json.dumps([PLACEHOLDER, own])


def asking(answer=ANSWER):
    session = Transcript().user("How was it fixed?").call("c", "mcp__anything__search")
    return session.result("c", [{"type": "text", "text": answer}], toolUseResult=[{"text": answer}]).assistant("So")


def test_results_subagents_and_spilled_files_lose_it_and_the_session_still_resumes(pond, sqlite_store, tmp_path):
    session = asking()
    path = session.write(tmp_path)
    session.subagent("a1").user("Look").call("d").result("d", ANSWER).assistant(ANSWER).write(tmp_path)
    (spills := path.with_suffix("") / "tool-results").mkdir()
    (spills / "a.txt").write_text(ANSWER)
    (spills / "b.json").write_text(json.dumps([{"type": "text", "text": ANSWER}], indent=2))

    assert not pond.import_path(path).problems
    assert not any(SECRET.encode() in data for data in contents(sqlite_store.folder).values())
    assert [part.text for part in pond.history(session.id)[-2].parts] == [PLACEHOLDER]
    session.turn("More").write(tmp_path)
    assert pond.import_path(path).records == 2
    resumed = pond.resume(session.id, "claude", CWD, folder=tmp_path / "projects", write_files=True)
    assert (resumed.session_id, resumed.fidelity) == (session.id, "native")


def test_what_the_user_pasted_and_signed_reasoning_stay(pond, tmp_path):
    thought = {"type": "thinking", "thinking": ANSWER, "signature": "s"}
    session = Transcript().turn(f"Is this right?\n{ANSWER}", [thought])
    pond.import_path(session.write(tmp_path))
    assert [message.parts[0].text for message in pond.history(session.id)] == [f"Is this right?\n{ANSWER}", ANSWER]


def test_what_the_user_pasted_outlasts_the_clients_later_copies_of_it(pond, tmp_path):
    session = gemini.Session(tmp_path / "chats")
    session.turn(ANSWER, "I see")
    session.load()
    pond.import_path(session.path)
    assert pond.history(gemini.FIRST)[0].text == ANSWER


def test_an_import_doubles_nothing_that_the_sdk_stored(pond, tmp_path):
    session = asking()
    anyio.run(PondSessionStore(pond).append, {"project_key": PROJECT, "session_id": session.id}, session.entries)
    assert pond.import_path(session.write(tmp_path)).records == 0


def test_nor_does_the_sdk_bring_back_what_an_import_left_out(pond, sqlite_store, tmp_path):
    session, sdk = asking(), PondSessionStore(pond)
    pond.import_path(session.write(tmp_path))
    anyio.run(sdk.append, key := {"project_key": PROJECT, "session_id": session.id}, session.entries)
    assert len(anyio.run(sdk.load, key)) == len(session.entries) and SECRET.encode() not in sqlite_store.raw()


@pytest.mark.parametrize(
    ("tool", "source", "removal"),
    [
        ("search", "chat", "erase"),
        ("search", "chat", "redact the reply"),
        ("search", "chat", "erase before it is stored"),
        ("read", "a chat with spaces", "erase"),
        ("read", "chat", "redact the reply"),
        ("read", "chat", "erase what came as JSON"),
        ("read", "chat", "redact the reply that came as JSON"),
        ("sessions", "chat", "redact the prompt"),
    ],
)
def test_the_sdk_gets_an_answer_back_until_what_it_quotes_goes(pond, sqlite_store, tool, source, removal):
    chat(pond, source, *((f"Is it {SECRET}?", "Yes") if "prompt" in removal else ("Where?", f"In {SECRET}")))
    arguments = {"search": {"query": SECRET}, "read": {"session_id": source}, "sessions": {}}[tool]
    answer = sealed(TOOLS[tool].parse(arguments).answer(pond))
    answer = json.dumps({"result": answer}) if "JSON" in removal else answer
    session, sdk = asking(answer).note("api-request-blob", text=answer), PondSessionStore(pond)
    if "before" in removal:
        pond.erase(source)
    anyio.run(sdk.append, key := {"project_key": PROJECT, "session_id": session.id}, session.entries)
    if "before" not in removal:
        assert anyio.run(sdk.load, key) == session.entries and SECRET in answer
        assert [hit.session_id for hit in pond.search(SECRET, tools=True)] == [source]
        pond.erase(source) if "erase" in removal else pond.redact(source, f"default:{int('reply' in removal)}")

    anyio.run(sdk.append, key, session.entries[:-1])
    assert SECRET.encode() not in sqlite_store.raw()
    assert [entry.get("uuid") for entry in anyio.run(sdk.load, key)] == [entry.get("uuid") for entry in session.entries]


def test_a_tee_keeps_it_only_in_the_primary(pond, sqlite_store, tmp_path):
    session, tee = asking(), TeeSessionStore(InMemorySessionStore(), pond)
    anyio.run(tee.append, key := {"project_key": PROJECT, "session_id": session.id}, session.entries)
    anyio.run(tee.flush)
    assert anyio.run(tee.load, key) == session.entries and SECRET.encode() not in sqlite_store.raw()
    assert pond.history(session.id) and pond.import_path(session.write(tmp_path)).records == 0


def scripted(printed, answer=ANSWER, *also_logged):
    logged = event("item_completed", item={"type": "McpToolCall", "result": {"content": [{"text": answer}]}})
    call = item("custom_tool_call", call_id="c", name="exec", input="…")
    return [
        *turn("How?", "I will look"),
        call,
        *also_logged,
        logged,
        item("custom_tool_call_output", call_id="c", output=printed),
    ]


def test_what_a_script_picks_from_an_answer_goes_and_the_rest_stays(pond, tmp_path, monkeypatch):
    monkeypatch.setattr("strands_pond.clients.shared.bookmarks.MIN_BYTES", 1)
    lines = scripted(f"My own count of the lines: 2\nline 7: {SECRET} <in>")
    pond.import_path(Rollout(tmp_path, 0, lines[:-1]).path)
    rollout = Rollout(tmp_path, 0, lines)
    assert pond.import_path(rollout.path).records == 1
    assert SECRET not in (result := pond.history(rollout.id)[-1].tool_text) and "My own count" in result


def test_so_does_the_end_of_an_answer_whose_start_was_cut_but_not_what_a_command_printed(pond, tmp_path):
    code = "def upload(file): return lock"
    answer = sealed(f"{code}\nThe card of {SECRET} is at hand\n4111 1111 1111 1111\npin 77")
    command = event("item_completed", item={"type": "CommandExecution", "stdout": code})
    printed = f"{code}\nmy listing…90 tokens truncated…{answer[answer.index('card') :]}"
    pond.import_path((rollout := Rollout(tmp_path, 0, scripted(printed, answer, command))).path)
    result = pond.history(rollout.id)[-1].tool_text
    assert result.startswith(f"{code}\nmy listing") and not any(word in result for word in (SECRET, "4111", "pin"))


def test_a_codex_fork_still_finds_its_place_in_its_parent(pond, tmp_path):
    parent = Rollout(tmp_path, 0, [*scripted(ANSWER), *turn("And?", "So")], numbered=True)
    fork = Rollout(tmp_path, 5, turn("Or?", "Thus"), after=(parent, 12), forked_from_id=parent.id)
    pond.import_path(tmp_path / "sessions")
    for folder in (tmp_path, tmp_path / "elsewhere"):
        assert pond.resume(fork.id, "codex", tmp_path, folder=folder).session_id == fork.id


def test_strands_files_lose_it(pond, tmp_path):
    result = {"toolUseId": "t", "status": "success", "content": [{"text": ANSWER}]}
    messages = [
        {"role": "user", "content": [{"text": "How?"}]},
        {"role": "assistant", "content": [{"toolUse": {"toolUseId": "t", "name": "search", "input": {}}}]},
        {"role": "user", "content": [{"toolResult": result}]},
    ]
    agent_on(FileSessionManager("chat", storage_dir=str(tmp_path / "files")), messages=messages)
    pond.import_path(tmp_path / "files")
    assert pond.history("chat")[-1].tool_text == PLACEHOLDER
