"""A real session of pi's, and ways to make more like it."""

from itertools import count

from ..importing.samples import jsonl
from ..support.stores import TRANSCRIPTS

SESSIONS = TRANSCRIPTS.parent / "pi" / "sessions"
(REAL,) = SESSIONS.rglob("*.jsonl")
REAL_ID = REAL.stem.partition("_")[2]
FIRST, SECOND, THIRD = (f"01a2d59a-0000-7000-8000-00000000000{number}" for number in (1, 2, 3))

_seconds = count()


def now():
    second = next(_seconds)
    return f"2026-01-01T{second // 3600:02}:{second // 60 % 60:02}:{second % 60:02}.000Z"


def usage(tokens):
    counts = {"input": tokens, "output": 1, "cacheRead": 0, "cacheWrite": 0}
    return {**counts, "totalTokens": tokens + 1, "cost": {**dict.fromkeys(counts, 0), "total": 0}}


class Session:
    """Writes a file as pi does."""

    def __init__(self, folder, session_id=FIRST, version=3, cwd="/home/dev/project", **fields):
        self.folder, self.version, self.leaf = folder, version, None
        header = {"type": "session", "id": session_id, "timestamp": now(), "cwd": str(cwd), **fields}
        self.entries = [header | ({"version": version} if version > 1 else {})]
        self.path = folder / f"{header['timestamp'].replace(':', '-').replace('.', '-')}_{session_id}.jsonl"

    def add(self, kind, /, **fields):
        links = {"id": f"{next(_seconds):08x}", "parentId": self.leaf} if self.version > 1 else {}
        self.entries.append({"type": kind, **links, "timestamp": now(), **fields})
        self.leaf = links.get("id")
        self.save()
        return self.leaf

    def message(self, role, **fields):
        return self.add("message", message={"role": role, **fields})

    def turn(self, prompt, reply, tokens=10):
        """Returns the id of the prompt."""
        prompt_id = self.message("user", content=prompt)
        content = [{"type": "text", "text": reply}]
        self.message("assistant", content=content, provider="mock", model="m1", usage=usage(tokens), stopReason="stop")
        return prompt_id

    def fork(self, session_id):
        origin = {"parentSession" if self.version > 1 else "branchedFrom": str(self.path)}
        fork = Session(self.folder, session_id, self.version, self.entries[0]["cwd"], **origin)
        fork.entries, fork.leaf = fork.entries + self.entries[1:], self.leaf
        fork.save()
        return fork

    def save(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        self.path.write_bytes(jsonl(self.entries))
