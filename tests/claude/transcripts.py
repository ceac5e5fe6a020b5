"""Transcripts in the shapes that Claude Code writes, a few entries at a time."""

import json
import uuid
from datetime import datetime, timedelta

CWD = "/home/dev/garden"
PROJECT = "-home-dev-garden"
MODEL = "small-model"


def session_id(name):
    return str(uuid.uuid5(uuid.NAMESPACE_URL, name))


class Transcript:
    """Each response is 10 tokens in and 5 out. Ids and times are the same in every run."""

    def __init__(self, name="main", minute=0, **fields):
        self.id = session_id(name)
        self.entries = []
        self.leaf = None
        self.fields = {"isSidechain": False, "sessionId": self.id, "cwd": CWD, "version": "2.1.100", **fields}
        self._time = datetime(2026, 6, 1, 10) + timedelta(minutes=minute)
        self._seed = f"{name} {fields}"

    def now(self):
        self._time += timedelta(seconds=1)
        return f"{self._time.isoformat()}.000Z"

    def next_id(self):
        return session_id(f"{self._seed} {len(self.entries)}")

    def add(self, kind, **fields):
        entry_id = self.next_id()
        linked = {"parentUuid": self.leaf, "type": kind, "uuid": entry_id, "timestamp": self.now()}
        self.entries.append(linked | self.fields | fields)
        self.leaf = entry_id
        return self

    def note(self, kind, **fields):
        """Add an entry that is not on the chain."""
        self.entries.append({"type": kind, "sessionId": self.id, **fields})
        return self

    def queued(self):
        return self.note("queue-operation", operation="dequeue", timestamp=self.now())

    def user(self, content, **fields):
        return self.add("user", message={"role": "user", "content": content}, **fields)

    def assistant(self, content, response=None, **usage):
        message = {
            "id": response or f"msg_{session_id(f'{self._seed} response {len(self.entries)}')}",
            "role": "assistant",
            "model": MODEL,
            "content": [{"type": "text", "text": content}] if isinstance(content, str) else content,
            "usage": {"input_tokens": 10, "output_tokens": 5, **usage},
        }
        return self.add("assistant", message=message)

    def turn(self, prompt, reply="noted"):
        return self.user(prompt).assistant(reply)

    def call(self, call_id, name="Bash", response=None):
        return self.assistant([{"type": "tool_use", "id": call_id, "name": name, "input": {}}], response)

    def result(self, call_id, content, **fields):
        return self.user([{"type": "tool_result", "tool_use_id": call_id, "content": content}], **fields)

    def attach(self, kind, **fields):
        return self.add("attachment", attachment={"type": kind, **fields})

    def compact(self, summary):
        self.add("system", subtype="compact_boundary", parentUuid=None)
        return self.user(summary, isCompactSummary=True)

    def subagent(self, agent_id, **fields):
        agent = Transcript(isSidechain=True, sessionId=self.id, agentId=agent_id, **fields)
        agent.id, agent._time = self.id, self._time
        return agent

    def path(self, root, project=PROJECT):
        agent_id = self.fields.get("agentId")
        return root / "projects" / project / f"{self.id}{f'/subagents/agent-{agent_id}' if agent_id else ''}.jsonl"

    def write(self, root, project=PROJECT, path=None):
        path = path or self.path(root, project)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(json.dumps(entry) + "\n" for entry in self.entries))
        return path

    def spill(self, root, name, content):
        """Save large output as Claude does. Returns the preview that stands for it."""
        path = self.path(root).with_name(self.id) / "tool-results" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        return f"<persisted-output>\nOutput too large (40KB). Full output saved to: {path}\n\nPreview (first 2KB):\n..."

    def fork(self, way, name="fork", minute=30):
        """A copy of the last chain, made in one of `WAYS`."""
        fork = Transcript(name, minute, version=self.fields["version"])
        chain = [entry for entry in self.entries if "parentUuid" in entry]
        chain = chain[max(number for number, entry in enumerate(chain) if entry["parentUuid"] is None) :]
        if way in ("printed", "marked and printed"):
            fork.queued()
        for original in chain:
            copy = {**original, "parentUuid": fork.leaf, "sessionId": fork.id}
            if way in ("sdk", "version 1"):
                copy["uuid"] = session_id(f"{name} {original['uuid']}")
            if way in ("sdk", "branch"):
                copy["forkedFrom"] = {"sessionId": self.id, "messageUuid": original["uuid"]}
            if way.startswith("marked") and original["type"] == "assistant":
                copy["requestSessionId"] = original.get("requestSessionId", self.id)
            if way == "old ids" and original["type"] == "user":
                copy["sessionId"] = self.id
            if way == "version 1":
                copy["timestamp"] = fork.now()
            if way in ("version 1", "old ids") and isinstance(said := copy.get("message", {}).get("content"), str):
                copy["message"] = {"role": "user", "content": [{"type": "text", "text": said}]}
            fork.entries.append(copy)
            fork.leaf = copy["uuid"]
        if way == "checkpointed":
            fork.entries.insert(0, {"type": "file-history-snapshot"})
            fork.entries[0]["messageId"] = fork.next_id()
        return fork


WAYS = ("branch", "sdk", "marked", "marked and printed", "old ids", "printed", "checkpointed", "unmarked", "version 1")
"""The middle ones are `--fork-session`: in several releases, with `--print` or in a terminal."""


def origin_for(way):
    return Transcript(version="1.0.80" if way == "version 1" else "2.1.100")


def said(pond, transcript):
    return [message.text for message in pond.history(transcript.id) if message.text]


def found(pond, word, **options):
    return [hit.session_id for hit in pond.search(word, **options)]


def tokens(pond):
    """Input and output, by model."""
    query = (
        "SELECT model, sum(input_tokens) AS i, sum(output_tokens) AS o FROM messages WHERE input_tokens GROUP BY model"
    )
    return {row["model"]: (row["i"], row["o"]) for row in pond.sql(query)}


def carried(pond, transcript):
    """The parts that another client is given, and what is left out."""
    moved = pond.resume(transcript.id, to="strands")
    history = pond.project(moved.project).history(moved.session_id)
    return [part for message in history for part in message.parts if not part.injected], moved.omitted


def carried_text(pond, transcript):
    return [part.text for part in carried(pond, transcript)[0] if part.text]
