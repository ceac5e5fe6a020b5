"""pi, driven through its RPC mode."""

import json
import subprocess
from functools import cached_property

from examples.model_server import HANG, Call
from tests.support.clients import Pi

from .driver import Driver

_TREE_COMMAND = """
export default (pi) => pi.registerCommand("back", {
  handler: (words, context) => context.navigateTree(words.split(" ")[0], { summarize: words.includes(" ") }),
});
"""
"""What `/tree` does, which RPC mode has no command for."""


class PiDriver(Driver, Pi):
    chosen = Pi.models[0]
    options = ()

    @property
    def actions(self):
        always = (*Driver.actions, "slash_command", "skill", "attach", "own_command", "hidden_command", "interrupt")
        always += ("rename", "switch_model", "fork", "move")
        needs_history = ("undo", "undo_with_summary", "fork_earlier", "compact")
        return (*always, *needs_history) if len(self.prompts()) > 1 else always

    @cached_property
    def process(self):
        (self.folder / "extensions").mkdir(exist_ok=True)
        (self.folder / "extensions" / "back.js").write_text(_TREE_COMMAND)
        self.write("prompts/fix.md", "Fix this: $@")
        self.write("skills/count/SKILL.md", "---\nname: count\ndescription: Counts.\n---\nCount them.")
        options = self.options or (("--session", self.session_id) if self.session_id else ())
        command, self.options = [self.program, "--mode", "rpc", *options], ()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return subprocess.Popen(command, cwd=self.cwd, env=self.environment, text=True, **pipes)

    def write(self, name, content):
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            path.write_text(content)

    def close(self):
        if process := vars(self).pop("process", None):
            process.communicate(timeout=60)

    def call(self, kind, until=None, **fields):
        """Send a command, and wait for its response and for any event `until`. Returns the response's data."""
        print(json.dumps({"type": kind, **fields}), file=self.process.stdin, flush=True)
        response = None
        while response is None or until:
            event = json.loads(self.process.stdout.readline())
            until = None if event["type"] == until else until
            if event["type"] == "response":
                assert event["success"], event
                response = event
        return response.get("data")

    def note_session(self):
        self.session_id = self.call("get_state")["sessionId"]

    def prompts(self):
        """The ids of the prompts on the current branch, since it was last compacted."""
        found = self.call("get_entries")
        entries, ids, entry_id = {entry["id"]: entry for entry in found["entries"]}, [], found["leafId"]
        while entry_id and (entry := entries[entry_id])["type"] != "compaction":
            ids += [entry_id] if entry.get("message", {}).get("role") == "user" else []
            entry_id = entry["parentId"]
        return ids[::-1]

    def send(self, prompt):
        self.call("prompt", until="agent_settled", message=prompt)
        self.note_session()

    def shell(self, command):
        return Call("bash", {"command": command})

    def slash_command(self):
        self.send(f"/fix {self.planned()}")

    def skill(self):
        self.send(f"/skill:count {self.planned()}")

    def attach(self):
        self.close()
        path = self.cwd / f"{self.script.word('aside')}.md"
        path.write_text(self.script.word("file") + "\n")
        self.ask(self.planned(), "--session", self.session_id, f"@{path.name}")

    def own_command(self):
        """A shell command that the user types after `!`."""
        self.call("bash", command=self.printing("file").input["command"])

    def hidden_command(self):
        """The same after `!!`, which the model is not told of."""
        self.call("bash", command=self.printing("file").input["command"], excludeFromContext=True)

    def interrupt(self):
        self.call("prompt", message=self.planned([self.script.word("reply"), HANG]))
        assert self.model.hanging.wait(60)
        self.call("abort", until="agent_settled")
        self.model.hanging.clear()

    def undo(self, summary=""):
        """pi writes nothing of a move in the tree until something is added there."""
        self.call("prompt", message=f"/back {self.prompts()[-1]}{summary}")
        self.prompt()

    def undo_with_summary(self):
        self.undo(" summary")

    def fork(self):
        self.call("clone")
        self.note_session()

    def fork_earlier(self):
        self.call("fork", entryId=self.prompts()[-1])
        self.note_session()

    def compact(self):
        self.call("compact")

    def rename(self):
        self.call("set_session_name", name=self.script.word("aside"))

    def switch_model(self):
        self.chosen = self.models[self.chosen != self.models[1]]
        self.call("set_model", provider="mock", modelId=self.chosen)
        self.prompt()

    def move(self):
        """pi carries a session on in another folder as a fork of its whole tree."""
        self.close()
        self.cwd = self.cwd.with_name(f"folder-{len(self.script.words)}-{self.cwd.name[-20:]}")
        self.cwd.mkdir(exist_ok=True)
        self.options = ("--fork", self.session_id)
        self.note_session()
