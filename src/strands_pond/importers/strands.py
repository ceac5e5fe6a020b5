"""What Strands' own managers wrote: the file and S3 managers' sessions, and the files of `LocalFileStorage`."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from .. import clock, codec
from ..errors import ConflictError, ErasedError, InvalidInputError
from ..formats.fields import Json, as_object, obj, text
from ..formats.lines import parse_document, read_bytes
from ..formats.strands import agent, slots
from ..formats.strands.snapshots import route
from ..limits import check_id
from ..log import MAIN, REDACTED, Change, Info, Record, View
from ..operations.values import Values
from ..scope import DEFAULT_PROJECT
from .job import Job, Stamp, stamped

SESSION_FILE = "session.json"

_AGENT_FILE = re.compile(r"agents/agent_([^/]+)/(?:agent|messages/message_(\d{1,15}))\.json")
_MULTI_AGENT_FILE = re.compile(r"multi_agents/multi_agent_([^/]+)/multi_agent\.json")


@dataclass
class _Agent:
    saved: Json = field(default_factory=dict)
    messages: dict[int, Json] = field(default_factory=dict)


def is_session_file(name: str) -> bool:
    return name == SESSION_FILE or bool(_AGENT_FILE.fullmatch(name) or _MULTI_AGENT_FILE.fullmatch(name))


def import_session(job: Job, where: str, files: Callable[[], Iterable[tuple[str, bytes]]], stamp: Stamp) -> None:
    """Import one `session_<id>` folder whole, or not at all: with a message missing, its window would be wrong."""
    if job.is_unchanged(stamp):
        return
    session: Json = {}
    agents: defaultdict[str, _Agent] = defaultdict(_Agent)
    values: dict[str, bytes] = {}
    size = 0
    for name, data in files():
        size += len(data)
        document = as_object(slots.with_bytes(parse_document(data, f"{where}/{name}")))
        if match := _MULTI_AGENT_FILE.fullmatch(name):
            values[slots.MULTI_AGENT + match[1]] = codec.encode(document)
        elif not (match := _AGENT_FILE.fullmatch(name)):
            session = document
        elif match[2] is None:
            agents[match[1]].saved = document
        elif slots.is_message(document.get("redact_message") or document.get("message")):
            agents[match[1]].messages[int(match[2])] = document
        else:
            raise InvalidInputError(f"{where}/{name}: it holds no message.")

    key = job.key(DEFAULT_PROJECT, check_id(session.get("session_id"), f"session id in {where}"))
    values[slots.SESSION] = codec.encode(session)
    entries = {agent_id: _entries(agent_id, found.messages) for agent_id, found in agents.items()}
    documents = [session, *(d for found in agents.values() for d in (found.saved, *found.messages.values()))]
    updated = max((_micros(document, "updated_at") for document in documents), default=0) or clock.now()

    def plan(view: View | None) -> Change:
        is_newer = view is None or updated >= view.head.updated_at
        records = [record for agent_id in agents for record in _new_entries(view, agent_id, entries[agent_id])]
        records.sort(key=lambda record: record.slot if len(agents) == 1 else codec.decode(record.body)[1])
        named = [Record(MAIN, name, body) for name, body in values.items()]
        named += [r for agent_id, found in agents.items() for r in _agent_values(agent_id, found)]
        for record in named:
            old = view.get(record.stream, record.slot) if view else None
            if old is None or (is_newer and old.body != record.body):
                records.append(record)
        info = view.head.info if view else Info(slots.SOURCE, _micros(session, "created_at") or updated)
        purge = view is not None and any(record.marks & REDACTED for record in records)
        return Change(records, stamped(info, stamp), max(updated, view.head.updated_at if view else 0), purge)

    job.add(key, slots.SOURCE, plan, size)


def _micros(document: Json, name: str) -> int:
    moment = clock.parse(document.get(name))
    return clock.to_micros(moment) if moment else 0


def _entries(agent_id: str, messages: dict[int, Json]) -> list[Record]:
    # The file manager leaves the original in earlier copies of a redacted message.
    redacted = {
        (text(replacement, "tracking_id"), replacement["role"]): replacement
        for stored in messages.values()
        if text(replacement := obj(stored, "redact_message"), "tracking_id")
    }
    records = []
    for position, stored in sorted(messages.items()):
        message = obj(stored, "message")
        final = obj(stored, "redact_message") or redacted.get((text(message, "tracking_id"), message["role"]))
        times = text(stored, "created_at"), text(stored, "updated_at")
        records.append(slots.entry(agent_id, position, final or message, *times, REDACTED if final else 0))
    return records


def _new_entries(view: View | None, agent_id: str, entries: list[Record]) -> list[Record]:
    held = {record.slot: record for record in view.entries(agent_id)} if view else {}
    new = []
    for record in entries:
        old = held.get(record.slot)
        if old is None or (record.marks & REDACTED and not old.marks & REDACTED and _same_message(old, record)):
            new.append(record)
        elif view and not _same_message(old, record):
            raise ConflictError(
                f"Session {view.head.key.session_id!r} has gone on differently in the store and its source."
            )
    return new


def _same_message(first: Record, second: Record) -> bool:
    return bool(
        codec.decode(first.body)[1] == codec.decode(second.body)[1]
        or slots.message_in(first) == slots.message_in(second)
    )


def _agent_values(agent_id: str, found: _Agent) -> list[Record]:
    saved = found.saved
    internals = agent.counted_internals(
        obj(saved, agent.MANAGER_STATE),
        obj(saved, "_internal_state"),
        text(saved, "created_at"),
        text(saved, "updated_at"),
    )
    values = {slots.STATE: obj(saved, "state"), slots.INTERNALS: internals, slots.GAPS: slots.gaps_in(found.messages)}
    return [Record(agent_id, name, codec.encode(value)) for name, value in values.items()]


def storage_root(path: Path, given: Path) -> Path | None:
    """The base folder of the `LocalFileStorage` that a file is a snapshot in."""
    if not path.name.startswith("snapshot_") or not route(path.as_posix()):
        return None
    session = next(up.parent for up in path.parents if up.name == "scopes")
    if session.parent.name == "session":
        return session.parent.parent
    # Under a namespace, nothing marks the base, so it is the folder that was named.
    return given if given in session.parents else session.parent.parent


def storage_key(path: Path, roots: Iterable[Path]) -> str | None:
    for root in roots:
        if root in path.parents and not path.name.startswith(".__strands_"):
            key = path.relative_to(root).as_posix()
            if route(key) or key.startswith(("offloader/", "memory/")):
                return key
    return None


def import_value(job: Job, path: Path, name: str) -> None:
    """Copy one file of a `LocalFileStorage`, unless the store has a value for it that may be later."""
    values = Values(job.scope.journal, job.scope.project or DEFAULT_PROJECT)
    key, to = values.place(name)
    held = values.read(name)
    if held is not None:
        with job.scope.backend.read(key) as view:
            is_older = view is not None and path.stat().st_mtime_ns // 1000 <= view.head.updated_at
        if is_older and not to.agent_id:
            return job.count(key, 0)
    data = read_bytes(path)
    if to.agent_id:
        taken = _micros(as_object(parse_document(data, path)), "created_at")
        if held is not None and taken <= _micros(as_object(parse_document(held, name)), "created_at"):
            return job.count(key, 0)
    try:
        values.write(name, data)
    except ErasedError:
        return job.count_erased(key)
    return job.count(key, int(data != held))
