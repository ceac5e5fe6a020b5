"""Small rollouts, in the shapes that Codex's releases write."""

import json
from datetime import datetime, timedelta, timezone

START = datetime(2026, 6, 1, 10, tzinfo=timezone.utc)


def at(minute, millisecond=0):
    moment = START + timedelta(minutes=minute, milliseconds=millisecond)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def id_at(minute):
    """A UUID of version 7, as threads, rollouts and turns have."""
    time = f"{int((START + timedelta(minutes=minute)).timestamp() * 1000):012x}"
    return f"{time[:8]}-{time[8:]}-7000-8000-000000000000"


def say(role, *texts):
    kind = "output_text" if role == "assistant" else "input_text"
    return item("message", role=role, content=[{"type": kind, "text": text} for text in texts])


def item(kind, **fields):
    return "response_item", {"type": kind, **fields}


def event(kind, **fields):
    return "event_msg", {"type": kind, **fields}


def tokens(output):
    return {"input_tokens": 10 * output, "output_tokens": output, "total_tokens": 11 * output}


def token_count(last, total):
    return event("token_count", info={"last_token_usage": tokens(last), "total_token_usage": tokens(total)})


def turn(prompt, reply, last=1, total=1, minute=None):
    """With a `minute`, it has an id, as from 2026 on."""
    started = [] if minute is None else [event("task_started", turn_id=id_at(minute))]
    said = [say("user", prompt), event("user_message", message=prompt), say("assistant", reply)]
    return [*started, ("turn_context", {"model": "big"}), *said, token_count(last, total)]


class Rollout:
    """A file that was begun at this minute. `after` is the rollout that it goes on from, and how many lines of it."""

    def __init__(self, home, minute, lines, thread=None, numbered=False, after=None, **meta):
        self.id, self.minute = id_at(minute), minute
        self.thread, self.start, self.numbered = thread or self.id, 0, numbered or bool(after)
        if after:
            base, length = after
            self.start, offset = base.start + length, len("".join(base.texts()[:length]))
            meta["history_base"] = {
                "thread_id": base.id,
                "end_ordinal_exclusive": self.start,
                "end_byte_offset": offset,
            }
        self.header = "session_meta", {"id": self.thread, "timestamp": at(minute), "cwd": "/garden", **meta}
        self.lines = [(at(minute, number), *line) for number, line in enumerate([self.header, *lines])]
        name = "_".join(dict.fromkeys([self.thread, self.id]))
        self.path = home / f"sessions/2026/06/01/rollout-2026-06-01T10-{minute:02}-00-{name}.jsonl"
        self.save()

    def texts(self):
        entries = ({"timestamp": time, "type": kind, "payload": payload} for time, kind, payload in self.lines)
        numbered = ({**entry, "ordinal": n} if self.numbered else entry for n, entry in enumerate(entries, self.start))
        return [json.dumps(entry) + "\n" for entry in numbered]

    def save(self):
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_text("".join(self.texts()))

    def append(self, minute, lines):
        self.lines += [(at(minute, number), *line) for number, line in enumerate(lines)]
        self.save()

    def migrate(self, rolled_back=range(0)):
        self.lines = [line for number, line in enumerate(self.lines) if number not in rolled_back]
        self.numbered = True
        self.save()


def said(pond, session_id):
    return [message.text for message in pond.history(session_id) if message.text]


def carried_parts(pond, session_id, **options):
    """What another client is given."""
    resumed = pond.resume(session_id, "strands", **options)
    history = pond.project(resumed.project).history(resumed.session_id)
    return [part for message in history for part in message.parts if not part.injected]


def carried(pond, session_id, **options):
    return [part.text for part in carried_parts(pond, session_id, **options) if part.type == "text"]


def output_tokens(pond):
    rows = pond.sql("SELECT model, sum(output_tokens) AS n FROM messages WHERE output_tokens > 0 GROUP BY 1")
    return {row["model"]: row["n"] for row in rows}
