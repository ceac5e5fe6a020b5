"""The sessions that the tests resume from."""

import base64
import json

from examples.model_server import Item
from strands_pond import PondSessionManager

from ..support.agents import agent_on, said

STRANDS = "ducks"
CLAUDE = "e64484fa-777b-49fc-a66a-5b44a45e748e"
CLAUDE_COMPACTED = "33f2da52-b6c7-4294-8980-9d6cc32da956"
CODEX = "01a2d384-3ab6-75f1-b6d4-6dc818c90bc3"
CODEX_FORK = "01a2d384-3c51-7a83-abb2-e6dc97e605c9"
CODEX_COMPACTED = "01a2d384-3735-7413-8d5b-a995671ad65e"
CODEX_COMPRESSED = "01a2d388-8f2e-7650-889c-888e226aedb2"
OPENCODE = "ses_d2c7bb70effetzNjeo1sHJOh44"

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="

_CLIENT_TEXT = ("<", "# AGENTS.md", "Attached media from tool result")


def image(data):
    return {"image": {"format": "png", "source": {"bytes": data}}}


def document(data, name="survey"):
    return {"document": {"format": "pdf", "name": name, "source": {"bytes": data}}}


IMAGE = image(base64.b64decode(PNG))


def call(call_id, name="look", **params):
    return {"toolUse": {"toolUseId": call_id, "name": name, "input": params}}


def result(call_id, text, *files, status="success"):
    return {"toolResult": {"toolUseId": call_id, "status": status, "content": [{"text": text}, *files]}}


def turn(role, *content):
    return {"role": role, "content": list(content)}


def store_messages(pond, session_id, *messages):
    """Store a Strands conversation as it is given, however malformed."""
    manager = PondSessionManager(session_id, pond)
    agent = agent_on(manager)
    agent.messages.extend(messages)
    manager.sync_agent(agent)


def store_strands_session(pond):
    store_messages(
        pond,
        STRANDS,
        turn("user", {"text": "Count the ducks"}, IMAGE),
        turn(
            "assistant",
            {"reasoningContent": {"reasoningText": {"text": "Two banks.", "signature": "signed"}}},
            {"text": "Checking."},
            call("north", bank="north"),
            call("south", bank="south"),
        ),
        turn("user", result("north", "3 on the north bank", IMAGE), result("south", "too foggy", status="error")),
        said("assistant", "Done: 3 ducks."),
    )


def import_lines(pond, path, lines):
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    assert not pond.import_path(path).problems


def as_sent(messages):
    kinds = {"tool_call": "call", "tool_result": "result"}
    return [
        Item(kinds.get(part.type, message.role), part.name or part.text, part.call_id)
        for message in messages
        for part in message.parts
        if part.type != "file"
    ]


def outline(sent):
    """What a model was sent, without the client's own reminders and the quotes that opencode adds to a prompt."""
    own = (item for item in sent if item.kind != "user" or not item.text.startswith(_CLIENT_TEXT))
    return [(item.kind, item.text.strip().strip('"')) for item in own]


def spoken(pond, session_id):
    return [message.text.strip('"') for message in pond.history(session_id) if message.text]


def carried(pond, session_id, to="strands", **options):
    """The texts that another client is given."""
    converted = pond.resume(session_id, to, **options).session_id
    parts = (part for message in pond.history(converted) for part in message.parts)
    return [part.text for part in parts if part.text and not part.injected]


def input_tokens(pond):
    rows = pond.sql("SELECT model, sum(input_tokens) AS tokens FROM messages WHERE input_tokens GROUP BY 1")
    return {row["model"]: row["tokens"] for row in rows}
