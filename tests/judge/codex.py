"""What users do in Codex."""

import base64
import json
import re
import uuid
from contextlib import contextmanager

from examples.model_server import HANG, Call, Raw

from ..support.clients import Codex
from ..support.programs import require
from .codex_app import AppServer
from .driver import Driver

CURRENT = 177
_BARE = 20
"""It has no app server, and writes lines with no envelope."""

_SINCE = {
    _BARE: ("prompt", "tool_call", "failing_command"),
    63: ("attach", "editor_prompt", "interrupt", "move", "switch_model", "web_search"),
    104: ("compact", "compact_on_server", "fork", "rename", "slash_command", "subagent", "undo"),
    140: ("generate_image", "shell_command"),
}
_MODELS = ("gpt-5.1", "gpt-5.2")
_SCRIPTING_MODEL = "gpt-6.3-astra"
"""It calls every tool from a script."""

_SETTINGS = 'approval_policy = "never"\nsandbox_mode = "danger-full-access"\nfeatures.multi_agent = true\n'
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
_SURROUNDINGS = ("<environment_context>", "# AGENTS.md instructions")


class CodexDriver(Driver, Codex):
    releases = (None, *(f"@openai/codex@0.{minor}.0" for minor in _SINCE))

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.minor = int(self.release.split(".")[1]) if self.release else CURRENT
        self.records_usage = self.minor != _BARE
        self.is_paginated = self.minor == CURRENT
        self.model_name = _MODELS[0] if self.release else _SCRIPTING_MODEL
        self.is_taken_up = self.is_archived = False
        self.summaries = {}
        """For each encrypted summary, the conversation that it stands for."""
        self.turn_ids = []
        # All of it, since names and archived rollouts lie beside `sessions`.
        self.sessions = self.folder
        self._config = (self.folder / "config.toml").read_text()
        self._configure()

    @property
    def actions(self):
        offered = {action for minor, actions in _SINCE.items() if minor <= self.minor for action in actions}
        if self.minor != _BARE and not self.is_paginated:
            offered |= {"migrate", "upgrade"}
        if not self.turn_ids or (self.minor == CURRENT and not self.is_paginated):
            offered -= {"undo"}
        return offered

    def send(self, prompt, *attached):
        if self.minor == _BARE:
            self._send_bare(prompt)
        elif self.is_taken_up:
            self.run(self.program, "exec", "--skip-git-repo-check", "resume", self.session_id, prompt)
        else:
            with self._thread() as app:
                self._start_turn(app, prompt, *attached)
                app.wait_for_turn(self.session_id)

    def shell(self, command):
        if self.model_name == _SCRIPTING_MODEL:
            return Call("exec", f"text((await tools.exec_command({json.dumps({'cmd': command})})).output)")
        if self.minor == _BARE:
            # Of a command that fails, it keeps only the errors.
            return Call(
                "shell", {"command": ["bash", "-c", f"({command}) > out || {{ cat out >&2; exit 3; }}; cat out"]}
            )
        if self.minor < 104:
            return Call("shell_command", {"command": command})
        return Call("exec_command", {"cmd": command})

    def take_up(self, pond, session_id, **options):
        if self.minor == _BARE:
            # It has no command to resume with.
            self.upgrade()
        self.is_taken_up = True
        return super().take_up(pond, session_id, **options)

    def elsewhere(self, home):
        twin = super().elsewhere(home)
        twin.program, twin.minor, twin.model_name = self.program, self.minor, self.model_name
        twin._configure()
        return twin

    def reply(self, conversation):
        is_on_server = conversation.request["input"][-1].get("type") == "compaction_trigger"
        if is_on_server or conversation.path.endswith("/compact"):
            self.summaries[secret := f"encrypted{len(self.summaries)}"] = self.due_abroad(conversation)
            return [Raw({"type": "compaction", "encrypted_content": secret})]
        # A subagent's task is encrypted, so the script cannot tell it from its parent.
        tasks = [item for item in conversation.request["input"] if item.get("type") == "agent_message"]
        if tasks and tasks[-1]["recipient"] != "/root":
            return self.script.word("reply")
        return self.script.reply(conversation)

    def stored_text(self):
        return "\n".join(path.read_text() for path in self.folder.rglob("rollout-*.jsonl"))

    def comparable(self, sent):
        return [item for item in super().comparable(sent) if not item.text.startswith(_SURROUNDINGS)]

    def due_abroad(self, sent):
        """No other model can read an encrypted summary, so it gets what was summarised."""
        for position, item in reversed(list(enumerate(sent))):
            if item.kind == "compaction":
                return [*self.summaries[item.text], *sent[position + 1 :]]
        return sent

    def attach(self):
        (image := self.cwd / "pixel.png").write_bytes(base64.b64decode(PIXEL))
        self.send(self.planned(), {"type": "localImage", "path": str(image)})

    def editor_prompt(self):
        tabs = f"## Open tabs:\n- {self.script.word('aside')}.py"
        self.send(f"# Context from my IDE setup:\n\n{tabs}\n\n## My request for Codex:\n{self.planned()}\n")

    def slash_command(self):
        name = f"chore-{len(self.script.words)}"
        (skill := self.folder / "skills" / name / "SKILL.md").parent.mkdir(parents=True)
        skill.write_text(f"---\nname: {name}\ndescription: A chore.\n---\n{self.script.word('file')}\n")
        self.send(f"${name} {self.planned()}", {"type": "skill", "name": name, "path": str(skill)})

    def shell_command(self):
        (self.cwd / "notes").write_text(self.script.word("file"))
        with self._thread() as app:
            app.call("thread/shellCommand", threadId=self.session_id, command="cat notes")
            app.wait_for_turn(self.session_id)

    def web_search(self):
        action = {"type": "search", "query": self.script.word("call")}
        self.turn(
            [Raw({"type": "web_search_call", "status": "completed", "action": action}), self.script.word("reply")]
        )

    def generate_image(self):
        word = self.script.word("call")
        call = {"type": "image_generation_call", "id": f"ig_{len(self.script.words)}", "status": "completed"}
        self.turn([Raw({**call, "revised_prompt": word, "result": PIXEL}), self.script.word("reply")])

    def subagent(self):
        self.script.plan(task := self.script.word("task"))
        if self.model_name == _SCRIPTING_MODEL:
            spawn = _call_in("collaboration", "spawn_agent", task_name=self.script.word("aside"), message=task)
            self.turn([spawn], [_call_in("collaboration", "wait_agent")])
        elif self.minor == 104:
            self.turn([Call("spawn_agent", {"message": task})], lambda sent: [Call("wait", {"ids": _spawned(sent)})])
        else:
            spawn = _call_in("multi_agent_v1", "spawn_agent", message=task, fork_context=True)
            self.turn([spawn], lambda sent: [_call_in("multi_agent_v1", "wait_agent", targets=_spawned(sent))])

    def interrupt(self):
        with self._thread() as app:
            self._start_turn(app, self.planned([HANG]))
            assert self.model.hanging.wait(60)
            self.model.hanging.clear()
            app.call("turn/interrupt", threadId=self.session_id, turnId=self.turn_ids[-1])
            app.wait_for_turn(self.session_id)

    def undo(self):
        turn_id = self.turn_ids.pop()
        with self._thread() as app:
            if self.is_paginated:
                app.call("thread/revert", threadId=self.session_id, beforeTurnId=turn_id)
            else:
                app.call("thread/rollback", threadId=self.session_id, numTurns=1)

    def fork(self):
        with self._thread() as app:
            self.session_id = app.call("thread/fork", threadId=self.session_id)["thread"]["id"]

    def compact(self):
        with self._thread() as app:
            app.call("thread/compact/start", threadId=self.session_id)
            app.wait_for_turn(self.session_id)
        if not self.is_paginated:
            # No two releases agree on what is left after rolling back across a compaction.
            self.turn_ids = []

    def compact_on_server(self):
        """Codex asks that only of a provider with this name. The address is still the scripted model's."""
        self._configure(provider_name="OpenAI")
        self.compact()
        self._configure()

    def rename(self):
        with self._thread() as app:
            app.call("thread/name/set", threadId=self.session_id, name=self.script.word("aside"))

    def move(self):
        """Archiving moves the files to another folder. They are moved back before the thread is carried on."""
        with self._thread() as app:
            app.call("thread/archive", threadId=self.session_id)
        self.is_archived = True

    def switch_model(self):
        self.model_name = _MODELS[self.model_name == _MODELS[0]]
        self._configure()
        self.prompt()

    def upgrade(self):
        self.program, self.minor = require("codex"), CURRENT

    def migrate(self):
        self.upgrade()
        self.run(self.program, "migrate-rollouts", "--apply")
        # Its turns may have new ids.
        self.is_paginated, self.turn_ids = True, []

    def _configure(self, provider_name="mock"):
        config = self._config.replace('name = "mock"', f'name = "{provider_name}"')
        (self.folder / "config.toml").write_text(f'model = "{self.model_name}"\n{_SETTINGS}{config}')

    @contextmanager
    def _thread(self):
        """An app server that has the current thread open."""
        with AppServer(self.program, self.environment, self.cwd) as app:
            if self.is_archived:
                self._unarchive(app)
            if self.session_id:
                app.call("thread/resume", threadId=self.session_id, model=self.model_name)
            else:
                self.session_id = app.call("thread/start", cwd=str(self.cwd))["thread"]["id"]
            yield app

    def _unarchive(self, app):
        self.is_archived = False
        if self.minor >= 104:
            app.call("thread/unarchive", threadId=self.session_id)
        else:
            (path,) = self.folder.glob("archived_sessions/*")
            path.rename(next(self.folder.glob("sessions/*/*/*")) / path.name)

    def _start_turn(self, app, prompt, *attached):
        started = app.call("turn/start", threadId=self.session_id, input=[{"type": "text", "text": prompt}, *attached])
        self.turn_ids.append(started["turn"]["id"])

    def _send_bare(self, prompt):
        options = [f'--config=experimental_resume="{path}"' for path in self.folder.rglob("rollout-*")]
        self.run(self.program, "exec", "--skip-git-repo-check", *options, prompt)
        self.session_id = next(self.folder.rglob("rollout-*")).stem[-36:]


def _call_in(namespace, name, **arguments):
    call = {"type": "function_call", "call_id": f"call_{uuid.uuid4().hex}", "namespace": namespace, "name": name}
    return Raw({**call, "arguments": json.dumps(arguments)})


def _spawned(conversation):
    return re.findall(r'"agent_id":"(.+?)"', "".join(item.text for item in conversation))[-1:]
