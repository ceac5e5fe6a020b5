"""The real transcripts, and ways to make more like them."""

import json
import shutil
from pathlib import Path

import anyio

from strands_pond.claude import PondSessionStore

from ..support.stores import TRANSCRIPTS

PROJECT = "-home-dev-project"
DELEGATING, COMPACTED = "e64484fa-777b-49fc-a66a-5b44a45e748e", "33f2da52-b6c7-4294-8980-9d6cc32da956"
SUBAGENT = "subagents/agent-abd82c316b5b9766e"
CLAUDE = TRANSCRIPTS / "claude" / "projects" / PROJECT
PLAIN, PARENT, FORK, COMPRESSED = sorted((TRANSCRIPTS / "codex").rglob("rollout-*"))
EXPORT = TRANSCRIPTS / "opencode" / "export-full.json"
SESSION = "11111111-2222-4333-8444-555555555555"


def rollout_id(path):
    return path.name.split(".")[0][-36:]


def copied(source, folder):
    folder.mkdir(parents=True, exist_ok=True)
    return Path((shutil.copytree if source.is_dir() else shutil.copy)(source, folder / source.name))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def entries_in(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def jsonl(entries):
    return b"".join(json.dumps(entry).encode() + b"\n" for entry in entries)


def turns(*said):
    """Claude entries in one chain, the user's and the assistant's in turn."""
    return [
        {
            "type": (role := "assistant" if number % 2 else "user"),
            "uuid": f"u{number}",
            "parentUuid": f"u{number - 1}" if number else None,
            "sessionId": SESSION,
            "cwd": "/home/dev/project",
            "timestamp": "2026-01-01T10:00:00.000Z",
            "message": {"role": role, "content": text},
        }
        for number, text in enumerate(said)
    ]


def transcript(folder, data, session_id=SESSION):
    path = folder / "projects" / PROJECT / f"{session_id}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def sdk_key(session_id, subpath=None):
    return {"project_key": PROJECT, "session_id": session_id, **({"subpath": subpath} if subpath else {})}


def loaded(pond, session_id=SESSION, subpath=None):
    return anyio.run(PondSessionStore(pond).load, sdk_key(session_id, subpath))


def said_in(pond, session_id=SESSION):
    return [message.text for message in pond.history(session_id) if message.text]
