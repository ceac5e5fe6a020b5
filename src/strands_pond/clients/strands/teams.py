"""A Graph's or a Swarm's conversation: its tasks in the stream of its id, and each node's messages in the node's.

A node's prompt is made from the task, so the two have the same `task_id` in their notes and are redacted together.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from ...log import MAIN, Record, View, codec, last_entry, stream_backwards, stream_forwards, value_of
from ..shared.fields import Json, as_object, obj, objects, text
from . import agent, interrupts, slots

TASK_ID = "task_id"
NESTED = "nested_teams"
"""In a team's state: that of each of its nodes which is an interrupted team. Strands leaves them out."""


def node_stream(view: View | None, team_id: str, path: str) -> str:
    """A node's stream is its path, unless that belongs to the team itself or to an agent of the session."""
    is_taken = path == team_id or (view and view.get(path, slots.INTERNALS))
    return f"{team_id}/{path}" if is_taken else path


def appended(view: View | None, stream: str, entry: slots.Entry, marks: int = 0) -> Record:
    """The entry at the end of the stream. If an earlier try has put it there, it is not doubled."""
    last = last_entry(view, stream)
    if last and entry.created_at.encode() in last.body and slots.entry_in(last).created_at == entry.created_at:
        return last
    return entry.record(stream, last.position + 1 if last else 0, marks)


def prompt(view: View | None, team_id: str, stream: str, entry: slots.Entry) -> Record:
    """A node's prompt, as part of the latest task. If that is redacted by now, so is the prompt."""
    if (stored := last_entry(view, team_id)) is None:
        return appended(view, stream, entry)
    task = slots.entry_in(stored)
    entry = entry._replace(notes={**entry.notes, TASK_ID: task.notes.get(TASK_ID)})
    if stored.is_redaction:
        return appended(view, stream, _saying(entry, task.message["content"]), stored.redaction_marks)
    return appended(view, stream, entry)


def of_same_task(view: View, entry: Record) -> list[Record]:
    """If the entry is a task or a node's prompt: the task, and every prompt that was made from it."""
    if not (task_id := task_of(entry)):
        return []
    records = (record for stream in view.streams() for record in stream_forwards(view, stream))
    return [record for record in records if task_id.encode() in record.body and task_of(record) == task_id]


def prompts_after(view: View, entry: Record) -> list[Record]:
    """If the entry is a node's: the prompts that the team made after it, for the same task."""
    own_prompt = next(filter(task_of, stream_backwards(view, entry.stream, entry.position)), None)
    return [other for other in of_same_task(view, own_prompt) if other.seq > entry.seq] if own_prompt else []


def task_of(entry: Record) -> str:
    """The task's id, if the entry is a task or a node's prompt."""
    return text(slots.entry_in(entry).notes, TASK_ID) if TASK_ID.encode() in entry.body else ""


def redactions(view: View, team_id: str, stream: str, replacement: Json) -> list[Record]:
    """What redacts a node's message: in its stream, in the task if it was made from one, and in the team's state."""
    records = {record.message_id: record for record in agent.redactions(view, stream, [], replacement)}
    for original in agent.copies_of(view, stream, [], replacement).values():
        for other in of_same_task(view, original):
            entry = _saying(slots.entry_in(other), replacement["content"])
            records.setdefault(other.message_id, entry.record(other.stream, other.position, other.redaction_marks))
    entries = list(records.values())
    name = slots.MULTI_AGENT + team_id
    if (state := value_of(view, MAIN, name)) and (new := without_redacted(view, team_id, state, entries)) != state:
        return [*entries, Record(MAIN, name, codec.encode(new))]
    return entries


def without_redacted(view: View, team_id: str, state: Json, pending: Sequence[Record] = (), path: str = "") -> Json:
    """A team's state has its task, and the messages of each interrupted node. The live team keeps the originals."""
    if task := last_entry(view, team_id):
        task = next((record for record in pending if record.message_id == task.message_id), task)
    if task and task.is_redaction:
        content = slots.message_in(task)["content"]
        is_text = isinstance(state.get("current_task"), str)
        state = {**state, "current_task": "".join(text(block, "text") for block in content) if is_text else content}
    if nested := obj(state, NESTED):
        nested = {
            node: without_redacted(view, team_id, each, pending, f"{path}{node}/") for node, each in nested.items()
        }
        state = {**state, NESTED: nested}
    internals = obj(state, agent.INTERNAL_STATE)
    saved = obj(internals, "interrupt_state")
    context = dict(obj(saved, "context"))
    nodes = {node: held for node, held in context.items() if objects(as_object(held), "messages")}
    for node, held in nodes.items():
        entries = [*stream_forwards(view, node_stream(view, team_id, path + node)), *pending]
        redacted = {m.get("tracking_id"): m for m in (slots.message_in(r) for r in entries if r.is_redaction)}
        context[node] = {**held, "messages": [redacted.get(m.get("tracking_id", ""), m) for m in held["messages"]]}
    if not nodes:
        return state
    return {**state, agent.INTERNAL_STATE: {**internals, "interrupt_state": {**saved, "context": context}}}


def closings(view: View, streams: Iterable[str]) -> list[Record]:
    """Results for the calls that these streams end with."""
    ends = (last for stream in streams if (last := last_entry(view, stream)) and not last.is_rewound)
    closed = ((last, interrupts.closing(slots.message_in(last))) for last in ends)
    return [slots.entry(last.stream, last.position + 1, message) for last, message in closed if message]


def _saying(entry: slots.Entry, content: list[Any]) -> slots.Entry:
    return entry._replace(message={**entry.message, "content": content})
