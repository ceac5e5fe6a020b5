"""Doing in a real client what its users do."""

import re

from .script import Script, words_in


class Driver:
    """Mixed in ahead of a `Client`, as in `class CodexDriver(Driver, Codex)`.

    An action is a method with no arguments, which returns once the client has written everything. The usual ones are
    `prompt`, `tool_call`, `failing_command`, `slash_command`, `attach`, `subagent`, `interrupt`, `undo`, `fork`,
    `compact`, `rename`, `move` and `switch_model`. The first of a sequence is `prompt`, and the rest come in any order.
    Each leaves `session_id` and `cwd` at the session that the user would carry on.
    """

    releases = (None,)
    """The releases to judge, as `require` takes them."""

    actions = ("prompt", "tool_call", "failing_command")
    """Those that this release has, and that can be done now. It is read before each step, so may be a property."""

    records_usage = True

    def __init__(self, model, home, cwd, release=None, script=None):
        super().__init__(model, home, cwd, release)
        self.script = script or Script()
        self.session_id = None
        model.reply = self.reply

    def send(self, prompt):
        """Type `prompt` in the current session, or in a new one if there is none, and wait for the turn to end."""
        raise NotImplementedError

    def shell(self, command):
        """The `Call` with which this release's model runs a shell command."""
        raise NotImplementedError

    def take_up(self, pond, session_id, **options):
        """Resume a stored session in this home, as the docs say to, so that `send` carries it on."""
        resumed = self.resume(pond, session_id, **options)
        self.session_id = resumed.session_id
        return resumed

    def elsewhere(self, home):
        """The same release with the same settings, in a home that holds no session."""
        return type(self)(self.model, home, self.cwd, self.release, self.script)

    def close(self):
        """End any process that is still running."""

    def reply(self, conversation):
        """The model's reply. A request with no tools is the client's own, such as for a title."""
        return self.script.reply(conversation) if conversation.request.get("tools") else self.script.word("aside")

    def stored_text(self):
        """All that the client's session files hold now. It tells which words and responses an import can see."""
        return "\n".join(path.read_text() for path in self.sessions.rglob("*.jsonl"))

    def comparable(self, sent):
        """What was sent, less what rightly differs between two homes."""
        homes = re.compile(rf"{re.escape(str(self.home.parent))}/[\w-]*home")
        items = (item for item in sent if item.kind != "system" or words_in(item))
        return [item._replace(text=homes.sub("~", item.text)) for item in items]

    def due_abroad(self, sent):
        """What another client should be given, when this one sends `sent`. Only the marker words are compared."""
        return sent

    def prompt(self):
        self.turn()

    def tool_call(self):
        self.turn([self.script.word("reply"), self.printing("result"), self.printing("result")])

    def failing_command(self):
        self.turn([self.printing("failure", "; exit 3")])

    def turn(self, *replies):
        """Send a new prompt, which the model meets with `replies`."""
        self.send(self.planned(*replies))

    def planned(self, *replies):
        """A new prompt that the model will meet with `replies`."""
        word = self.script.word("prompt")
        self.script.plan(word, *replies)
        return word

    def printing(self, kind, then=""):
        """A call that prints a new word. The word is in a file, so that only the result holds it."""
        name = self.script.word("call")
        (self.cwd / name).write_text(self.script.word(kind) + "\n")
        return self.shell(f"cat {name}{then}")

    def ask_model(self, prompt):
        """Send `prompt`. Returns the conversation that the model was sent with it."""
        start = len(self.model.conversations)
        self.send(prompt)
        asked = [sent for sent in self.model.conversations[start:] if any(prompt in item.text for item in sent)]
        assert asked, f"{self.name} did not send the prompt to its model"
        # A request for a title holds the prompt too, but not the history.
        return max(asked, key=len)
