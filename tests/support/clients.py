"""The real coding clients, and a Strands agent, each talking to a scripted model."""

import asyncio
import base64
import json
import os
import re
import shlex
import subprocess
from pathlib import Path
from unittest import mock

import claude_agent_sdk
from strands import Agent
from strands.models import BedrockModel

from examples import claude_offline
from examples.model_server import Item, fault_in
from strands_pond import PondSessionManager
from strands_pond.claude import PondSessionStore

from .agents import agent_on, repository_manager
from .programs import RELEASES, bare_environment, free_port, require


class Client:
    """One client, with a home folder of its own, that works in `cwd`. `release` is as for `require`."""

    def __init__(self, model, home, cwd, release=None):
        self.model, self.home, self.cwd, self.release = model, home, cwd, release
        self.environment = bare_environment(home)

    def resume(self, pond, session_id, **options):
        return pond.resume(session_id, self.name, self.cwd, **options)

    def as_environment(self):
        """This process takes on the client's environment, by which the client's files are found."""
        return mock.patch.dict(os.environ, self.environment, clear=True)

    def carry_on(self, pond, resumed, prompt="What next?"):
        """Say `prompt` in the resumed session. Returns what the model was sent."""
        self.model.conversations.clear()
        self.say(pond, resumed, prompt)
        assert not self.model.refusals
        asked = [sent for sent in self.model.conversations if any(prompt in item.text for item in sent)]
        return [item for item in asked[-1] if item.kind != "system"]

    def run(self, *command):
        done = subprocess.run(
            list(map(str, command)),
            cwd=self.cwd,
            env={**self.environment, "PWD": str(self.cwd)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, f"{self.model.refusals}\n{done.stdout}\n{done.stderr}"
        return done.stdout


class Claude(Client):
    """Claude through the SDK, which reads and writes the store."""

    name = "claude"

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.environment = claude_offline.environment(self.model.url, self.home)
        self.sessions = self.home / ".claude" / "projects"

    def ask(self, prompt, store, **options):
        with self.as_environment():
            return asyncio.run(claude_offline.ask(prompt, **{"cwd": self.cwd, "session_store": store, **options}))

    def entries(self, store, session_id):
        key = {"project_key": claude_agent_sdk.project_key_for_directory(self.cwd), "session_id": session_id}
        return asyncio.run(store.load(key))

    def say(self, pond, resumed, prompt):
        assert self.ask(prompt, PondSessionStore(pond), resume=resumed.session_id).session_id == resumed.session_id


class ClaudeCode(Claude):
    """`claude --resume`, which reads and writes a file."""

    def resume(self, pond, session_id, **options):
        return super().resume(pond, session_id, folder=self.sessions, write_files=True, **options)

    def say(self, pond, resumed, prompt):
        program = Path(claude_agent_sdk.__file__).parent / "_bundled" / "claude"
        output = self.run(program, "--resume", resumed.session_id, "--output-format", "json", "--print", prompt)
        assert json.loads(output)["session_id"] == resumed.session_id


class Codex(Client):
    name = "codex"

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.program = require("codex", self.release)
        self.folder = self.home / ".codex"
        self.sessions = self.folder / "sessions"
        self.folder.mkdir()
        self.environment.update(CODEX_HOME=str(self.folder), SCRIPTED_KEY="dummy")
        (self.folder / "config.toml").write_text(
            f"""
            model_provider = "mock"
            check_for_update_on_startup = false
            analytics.enabled = false
            features.plugins = false

            [model_providers.mock]
            name = "mock"
            base_url = "{self.model.url}/v1"
            wire_api = "responses"
            env_key = "SCRIPTED_KEY"
            """
        )

    def resume(self, pond, session_id, **options):
        return super().resume(pond, session_id, folder=self.folder, **options)

    def say(self, pond, resumed, prompt):
        output = self.run(self.program, "exec", "--skip-git-repo-check", "--json", "resume", resumed.session_id, prompt)
        assert json.loads(output.splitlines()[0])["thread_id"] == resumed.session_id


class Opencode(Client):
    name = "opencode"
    models = ("scripted", "other")

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.use(self.release)
        self.sessions = self.home / ".local" / "share" / "opencode"
        abilities = {"modalities": {"input": ["text", "image"], "output": ["text"]}}
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{self.model.url}/v1", "apiKey": "dummy"},
            "models": dict.fromkeys(self.models, abilities),
        }
        settings = {
            "provider": {"mock": provider},
            "enabled_providers": ["mock"],
            "model": "mock/scripted",
            "snapshot": False,
            "command": {
                "fix": {"template": "Fix this: $ARGUMENTS"},
                "hand": {"template": "$ARGUMENTS", "subtask": True},
            },
        }
        switches = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "CLAUDE_CODE", "FREE_MODELS")
        self.environment.update({f"OPENCODE_DISABLE_{switch}": "1" for switch in switches})
        # It installs its plugin package on first start, unless npm is kept off the network.
        self.environment.update(OPENCODE_CONFIG_CONTENT=json.dumps(settings), npm_config_offline="true")
        # Version 2's commands talk to a server, which would otherwise be on the one port for every home.
        self.service = {"port": free_port(), "password": "dummy"}
        (folder := self.home / ".config" / "opencode").mkdir(parents=True, exist_ok=True)
        (folder / "service.json").write_text(json.dumps(self.service))

    def use(self, release):
        """Make this release the installed one."""
        self.release, self.program = release, require("opencode", release)
        self.is_version_2 = bool(release) and release.startswith("@opencode/cli")
        self.environment["PATH"] = os.pathsep.join([str(Path(self.program).parent), self.environment["PATH"]])

    def resume(self, pond, session_id, **options):
        with self.as_environment():
            return super().resume(pond, session_id, **options)

    def ask(self, prompt, *options):
        return self.run(self.program, "run", *options, prompt)

    def import_session(self, resumed):
        """Run the printed command, up to where it opens opencode's screen. Returns that step's options."""
        importing, _, opening = resumed.next.rpartition(" && opencode ")
        self.run("sh", "-c", importing)
        return shlex.split(opening)

    def say(self, pond, resumed, prompt):
        try:
            self.ask(prompt, *self.import_session(resumed))
        finally:
            if self.is_version_2:
                self.run(self.program, "service", "stop")


class Prompted(Client):
    """A program that answers the prompt after `-p`, and whose folder `resume` finds by the environment."""

    def resume(self, pond, session_id, **options):
        with self.as_environment():
            return super().resume(pond, session_id, **options)

    def ask(self, prompt, *options):
        return self.run(self.program, *options, "-p", prompt)

    def say(self, pond, resumed, prompt):
        self.run("sh", "-c", f"{resumed.next} -p {shlex.quote(prompt)}")


class Pi(Prompted):
    name = "pi"
    models = ("scripted", "other")

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.program = require("pi", self.release)
        self.folder = self.home / ".pi" / "agent"
        self.sessions = self.folder / "sessions"
        self.folder.mkdir(parents=True, exist_ok=True)
        models = [{"id": name, "input": ["text", "image"], "reasoning": True} for name in self.models]
        provider = {"baseUrl": self.model.url, "api": "anthropic-messages", "apiKey": "dummy", "models": models}
        settings = {"defaultProvider": "mock", "defaultModel": "scripted", "compaction": {"keepRecentTokens": 10}}
        (self.folder / "models.json").write_text(json.dumps({"providers": {"mock": provider}}))
        (self.folder / "settings.json").write_text(json.dumps(settings))
        # It needs Node 22, which CI installs beside the clients.
        path = os.pathsep.join([str(RELEASES.parent / "node" / "bin"), self.environment["PATH"]])
        self.environment.update(PATH=path, PI_OFFLINE="1")


class Gemini(Prompted):
    name = "gemini"
    models = ("gemini-3.1-pro-preview", "gemini-2.5-flash")

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.program = require("gemini", self.release)
        self.folder = self.home / ".gemini"
        self.sessions = self.folder / "tmp"
        self.folder.mkdir(exist_ok=True)
        self.configure()
        self.environment.update(
            GEMINI_API_KEY="dummy",
            GOOGLE_GEMINI_BASE_URL=self.model.url,
            GEMINI_CLI_TRUST_WORKSPACE="true",
            # It would otherwise start itself a second time, with more memory.
            GEMINI_CLI_NO_RELAUNCH="true",
        )

    def configure(self, **model):
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "privacy": {"usageStatisticsEnabled": False},
            "tools": {"useRipgrep": False},
            "model": {"name": self.models[0], **model},
        }
        (self.folder / "settings.json").write_text(json.dumps(settings))


class Strands(Client):
    name = "strands"
    manager = PondSessionManager

    def say(self, pond, resumed, prompt):
        agent = agent_on(self.manager(resumed.session_id, pond, project=resumed.project))
        agent(prompt)
        sent = [item for message in agent.model.requests[0] for item in _items(message["role"], message["content"])]
        assert fault_in(sent) is None
        self.model.conversations.append(sent)


class StrandsRepository(Strands):
    manager = staticmethod(repository_manager)


class Bedrock(Strands):
    """A Strands agent with the SDK's own Bedrock model."""

    model_id = "anthropic.claude-sonnet-4-20250514-v1:0"

    def say(self, pond, resumed, prompt):
        model = BedrockModel(model_id=self.model_id, endpoint_url=self.model.url, streaming=False)
        model.client.meta.events.register("before-parameter-build", _check_request)
        manager = self.manager(resumed.session_id, pond, project=resumed.project)
        Agent(model, session_manager=manager, callback_handler=None)(prompt)


class Llama(Bedrock):
    model_id = "meta.llama4-maverick-17b-instruct-v1:0"

    def say(self, *arguments):
        super().say(*arguments)
        # Strands mends the request only once it has been refused.
        self.model.refusals.clear()


class Mistral(Bedrock):
    model_id = "mistral.pixtral-large-2502-v1:0"


def _check_request(params, model, **_):
    _check_shape(params, model.input_shape)


def _check_shape(value, shape):
    """botocore checks types and what is required. Its service model also has limits, which it leaves to the server."""
    if shape.type_name == "structure" and not shape.is_document_type:
        for name, member in value.items():
            _check_shape(member, shape.members[name])
    elif shape.type_name == "list":
        for member in value:
            _check_shape(member, shape.member)
    elif shape.type_name == "string":
        limits = shape.metadata
        assert len(value) <= limits.get("max", len(value)) and value in limits.get("enum", [value]), (shape, value)
        assert "pattern" not in limits or re.fullmatch(limits["pattern"], value), (shape, value)


def _items(role, content):
    for block in content:
        if "text" in block:
            yield Item(role, block["text"])
        elif call := block.get("toolUse"):
            yield Item("call", call["name"], call["toolUseId"], call["input"])
        elif result := block.get("toolResult"):
            text, *files = _items(role, result["content"])
            yield from (Item("result", text.text, result["toolUseId"], failed=result["status"] == "error"), *files)
        elif thinking := block.get("reasoningContent"):
            yield Item("thinking", thinking["reasoningText"].get("signature", ""))
        else:
            yield Item("file", base64.b64encode((block.get("image") or block["document"])["source"]["bytes"]).decode())
