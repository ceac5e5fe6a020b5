"""opencode, driven through its server as its own screen drives it."""

import re
import sqlite3
from contextlib import closing
from functools import cached_property

from examples.model_server import HANG, Call, Item
from tests.support.clients import Opencode

from .driver import Driver
from .opencode_servers import Version1, Version2

VERSION_2 = "@opencode/cli@2.2.5"
JSON_FILES = "opencode-ai@1.1.53"
"""One of the last releases that kept sessions in JSON files."""

_CONVERSATION_TABLES = ("session", "message", "part", "session_v2", "session_message", "session_part")
_SUMMARY = "## Objective"
_QUOTED = re.compile(r"^\[([A-Za-z ]+)\]: ", re.MULTILINE)
_SPEAKERS = {"Assistant": "assistant", "Assistant tool call": "call", "Tool result": "result", "Tool error": "result"}


class OpencodeDriver(Driver, Opencode):
    releases = (None, VERSION_2, JSON_FILES)
    chosen = None
    """The model that the user switched to."""

    @cached_property
    def attached(self):
        return {}

    @cached_property
    def server(self):
        return (Version2 if self.is_version_2 else Version1)(self)

    @property
    def actions(self):
        always = (*Driver.actions, "slash_command", "attach", "subagent", "subtask_command", "own_command", "interrupt")
        always += ("rename", "switch_model", *(["move"] if self.is_version_2 else []))
        return (*always, "undo", "fork", "fork_earlier", "compact") if self.server.prompts() else always

    def close(self):
        if server := vars(self).pop("server", None):
            server.close()

    def send(self, prompt, **options):
        self.session_id = self.session_id or self.server.create()
        self.server.prompt(prompt, **options)

    def take_up(self, pond, session_id, **options):
        resumed = super().take_up(pond, session_id, **options)
        if self.is_version_2:
            # Its import goes through this server, where it would otherwise leave one of its own running.
            assert self.server
        self.import_session(resumed)
        return resumed

    def shell(self, command):
        return Call("shell" if self.is_version_2 else "bash", {"command": command, "description": "Run it"})

    def reply(self, conversation):
        asked = conversation[-1].text
        if "<template>" in asked or "continuing our conversation" in asked:
            return f"{_SUMMARY}\n- {self.script.word('reply')}"
        return super().reply(conversation)

    def stored_text(self):
        # An undo deletes a message's file, and leaves behind those of its parts.
        storage = self.sessions / "storage"
        messages = list(storage.glob("message/*/*.json"))
        parts = [part for message in messages for part in storage.glob(f"part/{message.stem}/*.json")]
        texts = [path.read_text() for path in (*storage.glob("session/*/*.json"), *messages, *parts)]
        if (path := self.sessions / "opencode.db").exists():
            with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as database:
                present = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
                for table in present.intersection(_CONVERSATION_TABLES):
                    texts += [str(value) for row in database.execute(f"SELECT * FROM {table}") for value in row]
        return "\n".join(texts)

    def comparable(self, sent):
        """Version 2 tells its model how the machine has changed since the last turn in this home."""
        return [item._replace(text=item.text.partition("\n<system-update>")[0]) for item in super().comparable(sent)]

    def due_abroad(self, sent):
        """Another client is given a summary on the user's side, and the turns that version 2 only quotes in it."""
        items = []
        for item in sent:
            summary, *quoted = _QUOTED.split(item.text) if "<recent-context>" in item.text else [item.text]
            items.append(item._replace(text=summary, kind="user" if summary.startswith(_SUMMARY) else item.kind))
            for label, text in zip(quoted[::2], quoted[1::2], strict=True):
                # It names an attachment there, and leaves out what is in it.
                files = [path.read_text() for name, path in self.attached.items() if name in text]
                items.append(Item(_SPEAKERS.get(label, "user"), " ".join([text, *files])))
        return items

    def slash_command(self):
        self.server.command("fix", self.planned())

    def subtask_command(self):
        """A slash command that hands its text to a subagent."""
        self.server.command("hand", self.script.word("task"))

    def own_command(self):
        """A shell command that the user types after `!`."""
        self.server.shell(self.printing("result").input["command"])

    def attach(self):
        path = self.cwd / f"{self.script.word('aside')}.md"
        path.write_text(self.script.word("file") + "\n")
        self.attached[path.name] = path
        self.send(self.planned(), files=[(path, "text/plain")])

    def subagent(self):
        task = self.script.word("task")
        self.script.plan(task, [self.printing("result")])
        tool, agent = ("subagent", "agent") if self.is_version_2 else ("task", "subagent_type")
        self.turn([Call(tool, {agent: "general", "description": "Look into it", "prompt": task})])

    def interrupt(self):
        self.send(self.planned([self.script.word("reply"), HANG]), wait=False)
        assert self.model.hanging.wait(60)
        self.server.interrupt()
        self.model.hanging.clear()

    def undo(self):
        self.server.undo(self.server.prompts()[-1])

    def fork(self):
        self.session_id = self.server.fork(None)

    def fork_earlier(self):
        prompts = self.server.prompts()
        self.session_id = self.server.fork(prompts[-1] if len(prompts) > 1 else None)

    def compact(self):
        self.server.compact()

    def rename(self):
        self.server.rename(self.script.word("aside"))

    def switch_model(self):
        self.chosen = self.models[self.chosen != self.models[1]]
        self.server.switch_model()
        self.prompt()

    def move(self):
        folder = self.cwd.with_name(f"folder-{len(self.script.words)}-{self.cwd.name[-20:]}")
        folder.mkdir()
        self.server.move(folder)
        self.cwd = folder
