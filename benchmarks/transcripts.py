"""Claude transcripts of a coding session: prose in Markdown, and tools that read, edit and run real source code."""

import json
import random
import sysconfig
import uuid
from datetime import datetime, timedelta, timezone
from functools import cache
from pathlib import Path

from . import data

CWD = "/home/dev/project"


@cache
def _sources():
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    return [(path.name, lines) for path in files if len(lines := path.read_text(errors="replace").splitlines()) > 300]


class Transcript:
    def __init__(self, folder, seed=1, start=datetime(2026, 1, 1, tzinfo=timezone.utc), cwd=CWD):
        self.random, self.time, self.cwd = random.Random(seed), start, cwd
        self.id = self._uuid()
        self.path = folder / f"{self.id}.jsonl"
        self.model, self.agent, self.files, self.messages = "claude-sonnet-4-5", None, {}, 0

    def save(self):
        for agent, entries in self.files.items():
            path = self.path.with_suffix("") / "subagents" / f"agent-{agent}.jsonl" if agent else self.path
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("".join(json.dumps(entry, separators=(",", ":")) + "\n" for entry in entries))
        return self.path

    def prompt(self, content, **fields):
        self._add("user", {"role": "user", "content": content}, **fields)

    def reply(self, block):
        usage = {
            "input_tokens": self.random.randrange(5, 900),
            "output_tokens": self.random.randrange(50, 1500),
            "cache_read_input_tokens": self.random.randrange(10_000, 90_000),
        }
        content = [{"type": "text", "text": block} if isinstance(block, str) else block]
        message = {"id": f"msg_{self._uuid()}", "type": "message", "role": "assistant", "model": self.model}
        self._add("assistant", {**message, "content": content, "usage": usage})

    def call(self, name, params, result, is_error=False, meanwhile=lambda: None, **fields):
        call_id = f"toolu_{self._uuid()}"
        self.reply({"type": "tool_use", "id": call_id, "name": name, "input": params})
        meanwhile()
        block = {"type": "tool_result", "tool_use_id": call_id, "content": result, "is_error": is_error}
        self.prompt([block], **fields)

    def delegate(self, task, work, answer):
        agent = f"a{self.random.getrandbits(64):016x}"

        def subagent():
            self.agent = agent
            self.prompt(task)
            work()
            self.reply(answer)
            self.agent = None

        params = {"description": task[:40], "prompt": task, "subagent_type": "general-purpose"}
        self.call("Task", params, answer, meanwhile=subagent, toolUseResult={"status": "completed", "agentId": agent})

    def turn(self):
        """Ten messages."""
        name, lines = self.random.choice(_sources())
        at, path = self.random.randrange(len(lines) - 80), f"{self.cwd}/{name}"
        numbered = "\n".join(f"{number:6}\t{line}" for number, line in enumerate(lines[at : at + 60], at + 1))
        old, new = "\n".join(lines[at : at + 8]), "\n".join(lines[at : at + 3] + lines[at + 60 : at + 68])
        self.prompt(self.words(30))
        self.reply({"type": "thinking", "thinking": self.words(60), "signature": "signed"})
        self.reply(f"{self.words(15)} `{name}`.")
        self.call("Read", {"file_path": path}, numbered)
        self.call("Edit", {"file_path": path, "old_string": old, "new_string": new}, f"{path} has been updated.")
        self.call("Bash", {"command": f"pytest -k {self.words(1)}"}, "\n".join(self.words(8) for _ in range(10)))
        points = "".join(f"- **{self.words(2)}**: {self.words(12)} `{self.words(1)}`\n" for _ in range(3))
        code = "\n".join(lines[at + 68 : at + 80])
        self.reply(f"## {self.words(3)}\n\n{self.words(40)}\n\n{points}\n```python\n{code}\n```")

    def words(self, number):
        return data.lines(1, self.random.random(), number)[0]

    def _uuid(self):
        return str(uuid.UUID(int=self.random.getrandbits(128), version=4))

    def _add(self, kind, message, **fields):
        entries = self.files.setdefault(self.agent, [])
        self.time += timedelta(seconds=self.random.randrange(2, 20))
        self.messages += 1
        place = {"parentUuid": entries[-1]["uuid"] if entries else None, "isSidechain": bool(self.agent)}
        place |= {"agentId": self.agent} if self.agent else {}
        session = {"userType": "external", "cwd": self.cwd, "sessionId": self.id, "version": "2.1.358"}
        own = {"type": kind, "message": message, "uuid": self._uuid(), "timestamp": self.time.isoformat()}
        entries.append(place | session | own | fields)


def coding_session(folder, messages, subagents=0, seed=1):
    """The path of a transcript of about this many messages, with the subagents spread evenly through it."""
    transcript, begun = Transcript(folder, seed), 0
    while transcript.messages < messages:
        transcript.turn()
        if begun < subagents * transcript.messages // messages:
            transcript.delegate(transcript.words(20), transcript.turn, transcript.words(30))
            transcript.reply(transcript.words(20))
            begun += 1
    return transcript.save()


def code_answers(folder, number):
    """The path of a chat with no tools, in which highlighting is most of the work."""
    transcript = Transcript(folder)
    for _ in range(number):
        _, lines = transcript.random.choice(_sources())
        at = transcript.random.randrange(len(lines) - 16)
        transcript.prompt(transcript.words(30))
        transcript.reply("\n".join([transcript.words(40), "```python", *lines[at : at + 16], "```"]))
    return transcript.save()
