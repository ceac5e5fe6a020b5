"""Records of less usual shapes: the text goes from each, and no more than the text."""

import json
import re
from asyncio import run
from pathlib import Path

import pytest
from strands import tool
from strands.multiagent import GraphBuilder, Status

from strands_pond import PondSessionManager
from strands_pond.claude import PondSessionStore
from strands_pond.testing import REDACTED, Call

from ..support.agents import agent_on, chat
from .support import MANAGERS, SECRET, convert, fetch

RAW = SECRET.encode()
KEY = {"project_key": "work", "session_id": "0b7e6c52-9d1f-4a53-8c0e-5f2f6f1d7a10"}
TRANSCRIPTS = Path(__file__).parents[1] / "data" / "transcripts"


def entry(number, role, content, **fields):
    return {"type": role, "uuid": f"entry-{number}", "message": {"role": role, "content": content}, **fields}


def result(**fields):
    return {"toolResult": {"toolUseId": "call", "status": "success", "content": [{"text": REDACTED}], **fields}}


def document(source, **fields):
    return {"document": {"format": "txt", "name": "notes", "source": source, **fields}}


def restored(pond):
    return agent_on(PondSessionManager("chat", pond)).messages[0]


def store(pond, block, **fields):
    agent_on(PondSessionManager("chat", pond), messages=[{"role": "user", "content": [block], **fields}])


IN_A_BUCKET = {"image": {"format": "png", "source": {"location": {"type": "s3", "uri": "s3://photos/4471.png"}}}}


@pytest.mark.parametrize(
    ("block", "expected"),
    [
        (document({"bytes": b"Jos\xe9,4471"}), document({"bytes": b"Jos\xe9,[redacted]"})),
        (document({"text": "Keep this"}, context="4471"), document({"text": "Keep this"}, context=REDACTED)),
        (IN_A_BUCKET, {"text": "s3://photos/[redacted].png"}),
        (result(content=[{"json": 4471}]), result(content=[{"json": REDACTED}])),
        (
            result(structuredContent={"key_id": "4471", "pin": 4471}),
            result(structuredContent={"key_id": REDACTED, "pin": REDACTED}),
        ),
    ],
)
def test_a_scrub_leaves_the_rest_of_a_block(pond, block, expected):
    store(pond, block, metadata={"custom": {"account_id": "4471"}})
    pond.scrub(re.compile("4471"))
    assert restored(pond)["content"] == [expected]
    assert restored(pond)["metadata"] == {"custom": {"account_id": REDACTED}}


@pytest.mark.parametrize(
    ("block", "expected"),
    [
        (IN_A_BUCKET, {"text": REDACTED}),
        (result(content=[{"json": 4471}]), result()),
        (result(structuredContent={"key_id": "4471"}), result(structuredContent={"redacted": REDACTED})),
    ],
)
def test_a_redaction_takes_all_of_a_block_and_leaves_its_pin(pond, block, expected):
    store(pond, block, metadata={"custom": {"pinned": True}})
    pond.redact("chat", "default:0")
    assert restored(pond)["content"] == [expected]
    assert restored(pond)["metadata"] == {"custom": {"pinned": True}}


def test_a_scrub_leaves_the_rest_of_claudes_documents(pond):
    def blocks(word):
        return [
            {"type": "document", "source": {"type": "content", "content": [{"type": "text", "text": f"Use {word}"}]}},
            {"type": "document", "title": word, "source": {"type": "url", "url": "https://example.com/a.pdf"}},
        ]

    run(PondSessionStore(pond).append(KEY, [entry(0, "user", blocks(SECRET))]))
    pond.scrub(SECRET)
    assert run(PondSessionStore(pond).load(KEY)) == [entry(0, "user", blocks(REDACTED))]


@pytest.mark.parametrize("words", ["cli", "/home/dev/project"])
def test_a_setting_or_metadata_that_equals_a_prompt_stays(pond, words):
    settings = {"cwd": "/home/dev/project", "entrypoint": "cli"}
    run(PondSessionStore(pond).append(KEY, [entry(0, "user", words, **settings)]))
    pond.update(KEY["session_id"], metadata={"cli": "cli"})

    pond.redact(KEY["session_id"], "0")
    pond.update(KEY["session_id"], title="Later")

    assert run(PondSessionStore(pond).load(KEY))[0] == entry(0, "user", REDACTED, **settings)
    assert pond.session(KEY["session_id"]).metadata == {"cli": "cli"}


def test_a_calls_input_goes_from_beside_its_result(pond, sqlite_store):
    call = {"type": "tool_use", "id": "call", "name": "Write", "input": {"content": f"KEY={SECRET}\nUSER=ann"}}
    beside = {"content": call["input"]["content"], "structuredPatch": [{"lines": [f"+KEY={SECRET}", "+USER=ann"]}]}
    written = [{"type": "tool_result", "tool_use_id": "call", "content": "Written."}]
    entries = [entry(0, "assistant", [call]), entry(1, "user", written, toolUseResult=beside)]
    run(PondSessionStore(pond).append(KEY, entries))

    pond.redact(KEY["session_id"], "0")

    assert RAW not in sqlite_store.raw()
    assert pond.history(KEY["session_id"])[1].tool_text == "Written."


@pytest.mark.parametrize("message_id", ["19", "subagents/agent-abd82c316b5b9766e:0"])
def test_a_subagents_prompt_goes_from_beside_its_answer(pond, sqlite_store, message_id):
    pond.import_path(TRANSCRIPTS / "claude")
    pond.redact("e64484fa-777b-49fc-a66a-5b44a45e748e", message_id)
    assert b"SUBTASK read notes.txt" not in sqlite_store.raw()


@pytest.mark.parametrize("manager", MANAGERS)
@pytest.mark.parametrize("reason", [SECRET, {"id": SECRET}])
def test_an_interrupt_loses_it_and_can_still_be_answered(pond, sqlite_store, manager, reason):
    @tool(context=True)
    def ask(tool_context) -> str:
        """Ask first."""
        return tool_context.interrupt("approval", reason=reason)

    waiting = agent_on(manager("chat", pond), Call("ask", {}), tools=[ask])("Go")

    pond.scrub(re.compile(r"sk-live[\w-]+|\d+"))

    assert RAW not in sqlite_store.raw()
    agent = agent_on(manager("chat", pond), tools=[ask])
    agent([{"interruptResponse": {"interruptId": waiting.interrupts[0].id, "response": "Approved"}}])
    assert agent.messages[2]["content"][0]["toolResult"]["content"] == [{"text": "Approved"}]


@pytest.mark.parametrize("manager", MANAGERS)
def test_a_greedy_pattern_leaves_a_graph_its_nodes_and_counts(pond, manager):
    def graph(steps):
        builder = GraphBuilder()
        builder.add_node(agent_on(None, "The pin is 4471"), "step1")
        builder.add_node(agent_on(None), "step2")
        builder.add_edge("step1", "step2")
        builder.set_max_node_executions(steps)
        builder.set_session_manager(manager("team", pond))
        return builder.build()

    graph(1)("Find the pin")
    pond.scrub(re.compile(r"\d+"))

    outcome = graph(2)("Find the pin")
    assert outcome.status == Status.COMPLETED
    assert str(outcome.results["step1"].result).strip() == f"The pin is {REDACTED}"


def test_a_match_across_json_tokens_goes_with_one_inside_a_token(pond):
    fetch(pond, "chat", {}, [{"text": json.dumps({"key": SECRET, "password": "hunter2"})}])
    pond.scrub(re.compile(rf'{SECRET}|(?<="password": ")\w+'))
    assert json.loads(pond.history("chat")[2].tool_text) == {"key": REDACTED, "password": REDACTED}


@pytest.mark.parametrize(("before", "secret"), [("Use", f"first line\n{SECRET}"), ("word " * 37, SECRET)])
def test_a_title_that_has_it_on_one_line_or_cut_off(pond, sqlite_store, tmp_path, before, secret):
    chat(pond, "chat", f"{before} {secret}", "ok")
    convert(pond, "chat", "opencode", tmp_path)
    pond.scrub(secret)
    assert b"sk-live" not in sqlite_store.raw()
