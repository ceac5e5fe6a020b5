"""A real session of Gemini CLI's, and ways to make more like it."""

import hashlib
import json
import uuid

from ..importing.samples import jsonl
from ..pi.samples import now
from ..support.stores import TRANSCRIPTS

HOME = TRANSCRIPTS.parent / "gemini"
(REAL,) = HOME.rglob("*.jsonl")
REAL_ID = "f9ae3ed1-c8fb-43ed-abec-bde2855bf881"
FIRST, SECOND, THIRD = (f"0000000{number}-c8fb-43ed-abec-bde2855bf881" for number in (1, 2, 3))


def hash_of(cwd):
    return hashlib.sha256(str(cwd).encode()).hexdigest()


def tokens(number):
    return {"input": number + 2, "output": 1, "cached": 2, "thoughts": 0, "tool": 0, "total": number + 3}


def response(call_id, output, name="run_shell_command"):
    return {"functionResponse": {"id": call_id, "name": name, "response": {"output": output}}}


class Session:
    """Writes a file as Gemini CLI does."""

    def __init__(self, chats, session_id=FIRST, cwd="/home/dev/project", **fields):
        at = now()
        self.header = {"sessionId": session_id, "projectHash": hash_of(cwd), "startTime": at, "lastUpdated": at}
        self.lines, self.live = [self.header | fields], {}
        self.path = chats / f"session-{at[:16].replace(':', '-')}-{session_id[:8]}.jsonl"

    def add(self, line):
        self.lines.append(line)
        if "id" in line:
            self.live[line["id"]] = line
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_bytes(jsonl(self.lines))
        return line

    def message(self, kind, content, **fields):
        return self.add({"id": str(uuid.uuid4()), "timestamp": now(), "type": kind, "content": content, **fields})

    def turn(self, prompt, reply, **fields):
        asked = self.message("user", [{"text": prompt}])
        return asked, self.message("gemini", reply, **{"tokens": tokens(10), "model": "m1", **fields})

    def command(self, args, output):
        """The steps of a reply with a call. Each is taken when the next is asked for."""
        call = {"id": f"call-{len(self.lines)}", "name": "run_shell_command", "args": args, "status": "scheduled"}
        yield (reply := self.message("gemini", "Running", tokens=tokens(10), model="m1"))
        yield self.add({**reply, "toolCalls": [call]})
        yield self.add(
            {**reply, "toolCalls": [{**call, "status": "success", "result": [response(call["id"], output)]}]}
        )
        yield self.message("user", [response(call["id"], output)])

    def large_output(self, output):
        """A command whose output is saved apart. Returns the file."""
        name = f"tool-outputs/session-{self.header['sessionId']}/run_shell_command_call-{len(self.lines)}.txt"
        (path := self.path.parent.parent / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(output)
        list(self.command({}, f"Output too large. For full output see: /home/dev/.gemini/tmp/p/{name}\n{output[:5]}"))
        return path

    def compact(self, summary, kept):
        """`kept` is how many of the last messages it writes again."""
        old = list(self.live.values())
        self.live.clear()
        self.message("user", [{"text": f"<state_snapshot>{summary}</state_snapshot>"}])
        self.message("gemini", [{"text": "Got it. Thanks for the additional context!"}])
        for message in old[len(old) - kept :]:
            self.message(message["type"], as_loaded(message))
        self.add({"$patch": {"removeIds": [message["id"] for message in old]}})

    def load(self):
        """What resuming writes."""
        updates = [{"id": name, "content": as_loaded(message)} for name, message in self.live.items()]
        self.add({"$patch": {"updates": updates}})
        for update in updates:
            self.live[update["id"]] = self.live[update["id"]] | update

    def fork(self, session_id=SECOND, **fields):
        preview = "".join(part["text"] for part in next(iter(self.live.values()))["content"])
        fork = Session(self.path.parent, session_id, firstUserMessage=f"{preview}.", **fields)
        fork.path = fork.path.with_name(f"session-1-{session_id[:8]}.jsonl")
        fork.add({"id": "import-1", "type": "info", "content": f"Imported session from {self.path}"})
        for message in self.live.values():
            fork.add(message)
        del fork.live["import-1"]
        return fork

    def from_checkpoint(self, session_id=SECOND):
        """What `/chat resume` writes in a new session."""
        other = Session(self.path.parent, session_id)
        context = other.message("user", [{"text": "<session_context>Today</session_context>"}])
        for number, message in enumerate(self.live.values()):
            made_up = {"thoughts": [], "tokens": None} if message["type"] == "gemini" else {}
            other.message(message["type"], (context["content"] if number == 0 else []) + as_loaded(message), **made_up)
        other.add({"$patch": {"removeIds": [context["id"]]}})
        return other

    def save_as_document(self, chats):
        """As older releases did."""
        chats.mkdir(parents=True, exist_ok=True)
        document = {**self.lines[0], "lastUpdated": now(), "messages": list(self.live.values())}
        (path := chats / self.path.with_suffix(".json").name).write_text(json.dumps(document, indent=2))
        return path


def as_loaded(message):
    if isinstance(message["content"], list):
        return message["content"]
    thoughts = [
        {"text": "**{subject}** {description}".format(**t), "thought": True} for t in message.get("thoughts", ())
    ]
    calls = [{"functionCall": {name: c[name] for name in ("id", "name", "args")}} for c in message.get("toolCalls", ())]
    return [*thoughts, {"text": message["content"] + "\n"}, *calls]
