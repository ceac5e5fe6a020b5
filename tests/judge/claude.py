"""What users do in Claude Code."""

import json
import re
import shutil
import subprocess
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import claude_agent_sdk

from examples.model_server import HANG, Call

from ..support.clients import ClaudeCode
from ..support.programs import require
from .driver import Driver

_FIRST_RELEASE = {
    "fork": (2, 0),
    "compact": (2, 0),
    "undo": (2, 0),
    "attach": (2, 1),
    "large_output": (2, 1),
    "skill": (2, 1),
    "sdk_fork": (2, 1),
    "rename": (2, 1, 300),
    "rewind": (2, 1, 300),
    "nested_subagent": (2, 1, 300),
}
"""The earliest judged release in which each action can be done without a terminal."""
_ALWAYS = ("slash_command", "subagent", "interrupt", "move", "switch_model")
_TOOLS = "Bash,Task,Agent,Skill,EnterWorktree,ExitWorktree"


class ClaudeDriver(Driver, ClaudeCode):
    releases = (None, *(f"@anthropic-ai/claude-code@{version}" for version in ("2.1.100", "2.0.50", "1.0.80")))

    def __init__(self, *arguments):
        super().__init__(*arguments)
        if self.release:
            self.program, version = require("claude", self.release), self.release.rpartition("@")[2]
        else:
            self.program = Path(claude_agent_sdk.__file__).parent / "_bundled" / "claude"
            version = subprocess.check_output([self.program, "--version"], env=self.environment, text=True)
        self.version = tuple(map(int, re.findall(r"\d+", version)[:3]))
        self.environment.update(ANTHROPIC_MODEL="scripted-1", ANTHROPIC_SMALL_FAST_MODEL="scripted-small")
        self.checkout = self.cwd

    @property
    def actions(self):
        actions = {
            *Driver.actions,
            *_ALWAYS,
            *(name for name in _FIRST_RELEASE if self.version >= _FIRST_RELEASE[name]),
        }
        return actions if self.last_turn() else actions - {"undo", "rewind", "compact"}

    def elsewhere(self, home):
        twin = super().elsewhere(home)
        twin.environment["ANTHROPIC_MODEL"] = self.environment["ANTHROPIC_MODEL"]
        return twin

    def shell(self, command):
        return Call("Bash", {"command": command})

    def command(self, *options):
        resume = ["--resume", self.session_id] if self.session_id else []
        return [self.program, f"--allowedTools={_TOOLS}", *resume, *options]

    def send(self, prompt, *options):
        output = self.run(*self.command("--output-format", "json", *options, "--print", prompt))
        # Before version 2, every resume copies the session to a new id.
        self.session_id = json.loads(output)["session_id"]

    def reply(self, conversation):
        said = [item.text for item in conversation if item.kind == "user"]
        if "Warmup" in said:
            return self.script.word("aside")
        if "create a detailed summary" in said[-1]:
            return f"<summary>{self.script.word('reply')}</summary>"
        return super().reply(conversation)

    def stored_text(self):
        return "\n".join(path.read_text() for path in self.sessions.rglob("*.jsonl*"))

    def slash_command(self):
        name = self.script.word("aside")
        self.write_setting(f"commands/{name}.md", f"{self.script.word('file')} $ARGUMENTS")
        self.send(f"/{name} {self.planned()}")

    def skill(self):
        name = self.script.word("aside")
        self.write_setting(f"skills/{name}/SKILL.md", self.script.word("file"))
        self.turn([Call("Skill", {"skill": name})])

    def attach(self):
        name = self.script.word("aside")
        (self.cwd / name).write_text(self.script.word("file"))
        self.send(f"{self.planned()} @{name}")

    def large_output(self):
        self.turn([self.printing("result", "; seq 30000")])

    def subagent(self):
        self.turn([self.delegating([self.printing("result")])])

    def nested_subagent(self):
        self.turn([self.delegating([self.delegating([self.printing("result")])])])

    def interrupt(self):
        with self.connected() as tell:
            tell("user", message={"role": "user", "content": self.planned([self.script.word("reply"), HANG])})
            assert self.model.hanging.wait(60)
            self.model.hanging.clear()
            tell("control_request", request_id="1", request={"subtype": "interrupt"}, until="result")

    def undo(self):
        """Edit the last prompt."""
        self.send(self.planned(), "--resume-session-at", self.last_turn()[0])

    def rewind(self):
        """Take the last prompt back, and say nothing in its place."""
        request = {
            "subtype": "rewind_conversation",
            "target_message_uuid": self.last_turn()[1],
            "last_seen_user_message_uuid": [message.uuid for message in self.messages() if message.type == "user"][-1],
        }
        with self.connected() as tell:
            answer = tell("control_request", request_id="1", request=request, until="control_response")
        assert answer["response"]["response"]["rewound"], answer

    def fork(self):
        self.send(self.planned(), "--fork-session")

    def sdk_fork(self):
        with self.as_environment():
            self.session_id = claude_agent_sdk.fork_session(self.session_id).session_id

    def compact(self):
        self.send("/compact")

    def rename(self):
        self.send(f"/rename {self.script.word('aside')}")

    def switch_model(self):
        self.environment["ANTHROPIC_MODEL"] += "1"
        self.prompt()

    def move(self):
        if self.release or self.cwd != self.checkout:
            self.move_by_hand()
        else:
            self.enter_worktree()

    def enter_worktree(self):
        self.run("git", "init", "--quiet")
        self.run("git", "-c", "user.name=dev", "-c", "user.email=dev@example.com", "commit", "--allow-empty", "-m", "1")
        self.turn([Call("EnterWorktree", {"name": "side"})])
        self.cwd = self.cwd / ".claude" / "worktrees" / "side"
        assert self.transcript().exists()

    def move_by_hand(self):
        """Take the sessions along to another folder, as users do who rename a project."""
        old = self.transcript().parent
        self.cwd = self.checkout.with_name(self.script.word("aside"))
        self.cwd.mkdir()
        shutil.move(old, self.transcript().parent)

    def transcript(self):
        return self.sessions / claude_agent_sdk.project_key_for_directory(self.cwd) / f"{self.session_id}.jsonl"

    def messages(self):
        with self.as_environment():
            return claude_agent_sdk.get_session_messages(self.session_id)

    def last_turn(self):
        """The ids of the reply before the last prompt, and of that prompt. None if there is no such pair."""
        for reply, prompt in reversed(list(pairwise(self.messages()))):
            if reply.type == "assistant" and re.search(r"'prompt\d+x", str(prompt.message)):
                return reply.uuid, prompt.uuid
        return None

    def delegating(self, *replies):
        task = self.script.word("task")
        self.script.plan(task, *replies)
        tool = "Agent" if self.version >= (2, 1) else "Task"
        return Call(tool, {"description": "Look into it", "prompt": task, "subagent_type": "general-purpose"})

    def write_setting(self, name, body):
        path = self.cwd / ".claude" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"---\ndescription: Does a chore\n---\n{body}\n")

    @contextmanager
    def connected(self):
        """A function that writes an event to a running Claude, and reads on to the first of type `until`."""
        command = self.command(
            "--input-format", "stream-json", "--output-format", "stream-json", "--verbose", "--print"
        )
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, cwd=self.cwd, env=self.environment, text=True, **pipes) as process:

            def tell(kind, until=None, **fields):
                print(json.dumps({"type": kind, **fields}), file=process.stdin, flush=True)
                if not until:
                    return None
                event = next(event for event in map(json.loads, process.stdout) if event["type"] == until)
                self.session_id = event.get("session_id", self.session_id)
                return event

            try:
                yield tell
                process.communicate(timeout=60)
            finally:
                process.kill()
