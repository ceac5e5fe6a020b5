"""Gemini CLI, run once for each prompt, and in a terminal for what only its screen can do."""

import fcntl
import os
import pty
import re
import select
import struct
import subprocess
import termios
import uuid
from contextlib import contextmanager

from examples.model_server import HANG, Call
from tests.support.clients import Gemini

from .driver import Driver

_ESCAPES = re.compile(r"\x1b(\[[0-9;?<>]*[a-zA-Z]|\][^\x07\x1b]*(\x07|\x1b\\))")
_ACKNOWLEDGEMENT = "Got it. Thanks for the additional context!"
_PADDING = " so" * 300
"""It does not compact unless that makes the history shorter."""


class Screen:
    def __init__(self, terminal):
        self.terminal = terminal

    def wait_for(self, words):
        shown = b""
        while words not in _ESCAPES.sub("", shown.decode(errors="replace")):
            assert select.select([self.terminal], [], [], 60)[0], f"{words!r} was not shown: {shown[-3000:]}"
            shown += os.read(self.terminal, 65536)

    def press(self, keys, until=None):
        # Keys that come close together are taken for a paste.
        while select.select([self.terminal], [], [], 0.3)[0]:
            os.read(self.terminal, 65536)
        os.write(self.terminal, keys.encode())
        if until:
            self.wait_for(until)


class GeminiDriver(Driver, Gemini):
    chosen = Gemini.models[0]
    prompts = 0
    """How many there have been since the last compaction."""

    @property
    def actions(self):
        always = (*Driver.actions, "slash_command", "attach", "subagent", "own_command", "interrupt")
        always += ("switch_model", "fork", "checkpoint", "move")
        return (*always, "undo", "compact") if self.prompts > 1 else always

    def send(self, prompt):
        option = "--resume" if self.session_id else "--session-id"
        self.session_id = self.session_id or str(uuid.uuid4())
        self.ask(prompt, "--yolo", "--model", self.chosen, option, self.session_id)
        self.prompts += 1

    def elsewhere(self, home):
        twin = super().elsewhere(home)
        twin.chosen = self.chosen
        return twin

    def shell(self, command):
        return Call("run_shell_command", {"command": command})

    def reply(self, conversation):
        if "<state_snapshot>" in conversation[-1].text and not conversation.request.get("tools"):
            return f"<state_snapshot>{self.script.word('reply')}</state_snapshot>"
        return super().reply(conversation)

    def comparable(self, sent):
        """It describes the machine afresh each time that it starts."""
        return [item for item in super().comparable(sent) if not item.text.startswith("<session_context>")]

    def due_abroad(self, sent):
        return [item for item in sent if item.text != _ACKNOWLEDGEMENT]

    def files(self):
        return set(self.sessions.glob("*/chats/session-*.jsonl"))

    def file(self):
        (file,) = (path for path in self.files() if path.stem.endswith(self.session_id[:8]))
        return file

    @contextmanager
    def screen(self):
        terminal, inside = pty.openpty()
        fcntl.ioctl(inside, termios.TIOCSWINSZ, struct.pack("4H", 50, 150, 0, 0))
        command = [self.program, "--yolo", "--model", self.chosen, "--resume", self.session_id]
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), inside)
        environment = {**self.environment, "TERM": "xterm-256color"}
        file = self.file()
        size = file.stat().st_size
        with subprocess.Popen(command, cwd=self.cwd, env=environment, start_new_session=True, **streams) as process:
            try:
                (screen := Screen(terminal)).wait_for("Type your message")
                # It takes keys before it has loaded the session, which it then notes in the file.
                while file.stat().st_size == size:
                    assert process.poll() is None
                    screen.press("")
                yield screen
            finally:
                process.kill()
                os.close(terminal)
                os.close(inside)
        # It began a second file before it loaded the first. Left there, that would have it delete both.
        for stub in self.files() - {file}:
            if stub.stem[-8:] == file.stem[-8:]:
                stub.unlink()

    def prompt(self):
        self.send(self.planned() + _PADDING)

    def slash_command(self):
        (self.folder / "commands").mkdir(exist_ok=True)
        (self.folder / "commands" / "fix.toml").write_text('prompt = "Fix this: {{args}}"')
        self.send(f"/fix {self.planned()}")

    def attach(self):
        path = self.cwd / f"{self.script.word('aside')}.md"
        path.write_text(self.script.word("file") + "\n")
        self.send(f"{self.planned()} @{path.name}")

    def subagent(self):
        task, answer = self.script.word("task"), {"response": self.script.word("reply")}
        self.script.plan(task, [self.printing("result")], [Call("complete_task", {"result": answer})])
        self.turn([Call("invoke_agent", {"agent_name": "generalist", "prompt": task})])

    def own_command(self):
        """A shell command that the user types after `!`."""
        command, output = self.printing("file").input["command"], self.script.words[-1]
        with self.screen() as screen:
            screen.press("!", "shell mode")
            screen.press(command, command)
            screen.press("\r", output)
            screen.press("")

    def interrupt(self):
        prompt = self.planned([reply := self.script.word("reply"), HANG])
        with self.screen() as screen:
            screen.press(prompt, prompt)
            screen.press("\r", reply)
            os.write(screen.terminal, b"\x03")
            screen.wait_for("cancelled")
            screen.press("")
        self.model.hanging.clear()

    def undo(self):
        with self.screen() as screen:
            screen.press("/rewind", "Jump back")
            screen.press("\r", "Stay at current position")
            screen.press("\x1b[A")
            screen.press("\r", "Confirm Rewind")
            screen.press("\r")
            screen.press("")
        self.prompts -= 1

    def compact(self):
        self.configure(compressionThreshold=1e-9)
        self.turn()
        self.configure()
        self.prompts = 1

    def switch_model(self):
        self.chosen = self.models[self.chosen != self.models[1]]
        self.prompt()

    def fork(self):
        before = self.files()
        self.ask(self.planned(), "--model", self.chosen, "--session-file", self.file())
        (new,) = self.files() - before
        self.session_id = re.search(r'"sessionId":"(.*?)"', new.read_text())[1]

    def checkpoint(self):
        """`/chat save`, and `/chat resume` in a new session."""
        before, tag = self.files(), self.script.word("aside")
        with self.screen() as screen:
            for command, answer in (
                (f"/chat save {tag}", "checkpoint saved"),
                ("/clear", None),
                (f"/chat resume {tag}", None),
            ):
                screen.press(command, command)
                screen.press("\r", answer)
            screen.press(prompt := self.planned(reply := self.script.word("reply")), prompt)
            screen.press("\r", reply)
            screen.press("")
        (new,) = (path for path in self.files() - before if prompt in path.read_text())
        self.session_id = re.search(r'"sessionId":"(.*?)"', new.read_text())[1]
        # It has joined the first prompt to its own context, and drops both as it next loads the session.
        self.prompt()

    def move(self):
        """It carries a session on in another folder only as a fork."""
        self.cwd = self.cwd.with_name(f"folder-{len(self.script.words)}-{self.cwd.name[-20:]}")
        self.cwd.mkdir(exist_ok=True)
        self.fork()
