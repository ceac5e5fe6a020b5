"""Marker words are planted, moved about and removed. None that was removed is left, and all the others are."""

import random
from dataclasses import dataclass, field

import pytest
from strands.agent.conversation_manager import SlidingWindowConversationManager
from strands.memory import MemoryManager

from strands_pond import ErasedError, Pond, PondMemoryStore, PondSessionManager
from strands_pond.testing import Call, ScriptedModel

from ..support.agents import agent_on, returning
from ..support.rounds import ROUNDS
from ..support.stores import bytes_under
from .support import MANAGERS, everything_in, killed_at


@dataclass
class Chat:
    manager: object = None
    """None for another client's session."""
    parent: str | None = None
    markers: set = field(default_factory=set)
    agent: object = None


class Machine:
    def __init__(self, store, folder, seed):
        self.store, self.folder, self.random = store, folder, random.Random(seed)
        self.pond = store.open(fsync=False).project("default")
        self.backup = Pond(folder / "backup" / "pond.db", fsync=False)
        self.chats, self.removed, self.files, self.steps = {}, set(), [], []

    def step(self):
        weights = {
            self.start: 2,
            self.say: 3,
            self.use_tool: 3,
            self.cut_down: 1,
            self.recall: 2,
            self.branch: 2,
            self.convert: 3,
            self.import_again: 1,
            self.copy: 1,
            self.redact: 2,
            self.scrub: 2,
            self.erase: 1,
        }
        has_agent = any(chat.manager for chat in self.chats.values())
        [action] = self.random.choices(list(weights), list(weights.values())) if has_agent else [self.start]
        self.steps.append(action.__name__)
        action()

    def start(self):
        self.chats[name := f"chat{len(self.steps)}"] = Chat(self.random.choice(MANAGERS))
        self.say(name)

    def say(self, name=None):
        name = name or self.pick_agent()
        self.turn(name, f"Remember {self.plant(name)} for later", f"I will, {self.plant(name)}.")

    def use_tool(self):
        name = self.pick_agent()
        marker = self.plant(name)
        content = [[{"json": {"found": marker}}], [{"text": marker + " filler" * 80}, {"text": "more"}]]
        call = Call("fetch", {"key": self.plant(name)})
        self.turn(name, "Fetch it", call, "Fetched.", content=self.random.choice(content))

    def cut_down(self):
        """A live agent truncates its own copy of a result."""
        chat = self.chats[name := self.pick_agent()]
        if chat.agent and (
            index := chat.agent.conversation_manager._find_oldest_message_with_tool_results(chat.agent.messages)
        ):
            chat.agent.conversation_manager._truncate_tool_results(chat.agent.messages, index)
            self.turn(name, "Carry on", keep_agent=True)

    def recall(self):
        name, source = self.pick_agent(), self.random.choice(list(self.chats))
        first = self.pond.history(source)[0].id
        calls = [
            ("search_memory", {"query": "remember later"}),
            ("conversations_read_on", {"session_id": source, "message_id": first}),
        ]
        self.turn(name, "Look it up", Call(*self.random.choice(calls)), "Recalled.")

    def branch(self):
        name = self.pick_agent()
        prompts = [message for message in self.pond.history(name) if message.role == "user"]
        if prompts[1:]:
            self.adopt(name, self.pond.resume(name, "strands", before=self.random.choice(prompts[1:])), "strands")

    def convert(self):
        name, to = self.random.choice(list(self.chats)), self.random.choice(["strands", "claude", "codex", "opencode"])
        resumed = self.pond.resume(name, to, self.folder, folder=self.folder / "clients", write_files=True)
        self.files += resumed.paths
        self.adopt(name, resumed, to)

    def import_again(self):
        for path in self.files:
            assert self.pond.import_path(path).problems == []

    def copy(self):
        self.pond.copy_to(self.backup)
        raw = bytes_under(self.folder / "backup")
        assert [marker for marker in self.removed if marker.encode() in raw] == []

    def redact(self):
        name = self.random.choice(list(self.chats))
        said = [(m, found) for m in self.pond.history(name) if (found := self.markers_in(m, name))]
        if said:
            message, markers = self.random.choice(said)
            self.remove(lambda pond: pond.redact(name, message.id), markers)

    def scrub(self):
        name = self.random.choice(list(self.chats))
        if markers := sorted(self.chats[name].markers):
            marker, only = self.random.choice(markers), self.random.choice([None, name])
            self.remove(lambda pond: pond.scrub(marker, session_id=only), {marker})

    def erase(self):
        going = [name := self.random.choice(list(self.chats))]
        for each in going:
            going += [other for other, chat in self.chats.items() if chat.parent == each]
        gone = [self.chats.pop(each) for each in going]
        kept = {marker for chat in self.chats.values() for marker in chat.markers}
        allow_reuse = self.random.random() < 0.5
        self.remove(
            lambda pond: pond.erase(name, allow_reuse, cascade=True), {m for c in gone for m in c.markers} - kept
        )
        for agent in filter(None, (chat.agent for chat in gone)):
            with pytest.raises(ErasedError):
                agent("Are you still there?")

    def remove(self, work, markers):
        if self.random.random() < 0.3:
            self.steps.append("kill")
            killed_at(self.random.randrange(5), self.store, lambda pond: work(pond.project("default")))
        work(self.pond)
        self.removed |= markers
        for chat in self.chats.values():
            chat.markers -= markers
        self.check()

    def check(self):
        raw = self.store.raw()
        assert [marker for marker in self.removed if marker.encode() in raw] == []
        assert {session.id for session in self.pond.sessions()} == set(self.chats)
        for name, chat in self.chats.items():
            stored = everything_in(self.pond, name)
            assert [marker for marker in chat.markers if marker not in stored] == [], name
            restored = str(self.new_agent(name).messages) if chat.manager else ""
            assert [marker for marker in self.removed if marker in restored] == [], name

    def turn(self, name, prompt, *replies, content=(), keep_agent=False):
        chat = self.chats[name]
        if not (chat.agent and (keep_agent or self.random.random() < 0.7)):
            chat.agent = self.new_agent(name)
        chat.agent.model = ScriptedModel(*replies)
        chat.agent.result_content[:] = content
        chat.agent(prompt)

    def new_agent(self, name):
        content = []
        agent = agent_on(
            self.chats[name].manager(name, self.pond),
            tools=[returning(content)],
            conversation_manager=SlidingWindowConversationManager(1000),
            memory_manager=MemoryManager(stores=[PondMemoryStore(self.pond, exclude_session=name)]),
        )
        agent.result_content = content
        return agent

    def adopt(self, source, resumed, to):
        if resumed.session_id not in self.chats:
            chat = Chat(PondSessionManager if to == "strands" else None, source, set(self.chats[source].markers))
            self.chats[resumed.session_id] = chat
            history = self.pond.history(resumed.session_id)
            chat.markers = {marker for message in history for marker in self.markers_in(message, resumed.session_id)}

    def markers_in(self, message, name):
        """Those said there. What was only recalled belongs to another chat."""
        own = [part for part in message.parts if "user: " not in part.text and "assistant: " not in part.text]
        return {marker for marker in self.chats[name].markers if marker in str(own)}

    def plant(self, name):
        self.chats[name].markers.add(marker := f"marker{self.random.getrandbits(40):010x}")
        return marker

    def pick_agent(self):
        return self.random.choice([name for name, chat in self.chats.items() if chat.manager])


@pytest.mark.parametrize(
    ("kind", "seed"),
    [
        (kind, seed)
        for kind, seeds in (("sqlite", 6), ("postgres", 2), ("pgbouncer", 1), ("minio", 2))
        for seed in range(seeds * ROUNDS)
    ],
)
def test_what_was_removed_is_nowhere_and_the_rest_is_kept(request, tmp_path, kind, seed):
    machine = Machine(request.getfixturevalue(f"{kind}_store"), tmp_path, seed)
    with machine.backup:
        try:
            for _ in range(40):
                machine.step()
            machine.import_again(), machine.copy(), machine.check()
        except Exception as error:
            raise AssertionError(f"After {' '.join(machine.steps)}") from error
    assert machine.removed
