"""The sessions of Strands' `FileSessionManager`, whose layout `S3SessionManager` shares."""

import heapq
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from ...errors import InvalidInputError
from ...log import MAIN, REDACTED, Change, Info, Record, View, clock, codec
from ...log.limits import check_id
from ..importer import Job
from ..shared.answers import document_without_answers
from ..shared.fields import Json, as_object, obj, text
from ..shared.lines import parse_document, read_bytes
from ..shared.projects import DEFAULT_PROJECT
from ..shared.stamps import Stamp, file_stamp, is_worked_on, last_left_at, left_at, micros, stamp_of, stamped
from . import agent, slots
from .messages import to_message

SESSION_FILE = "session.json"

_AGENT_FILE = re.compile(r"agents/agent_([^/]+)/(?:agent|messages/message_(\d{1,15}))\.json")
_MULTI_AGENT_FILE = re.compile(r"multi_agents/multi_agent_([^/]+)/multi_agent\.json")


@dataclass
class _Agent:
    saved: Json = field(default_factory=dict)
    messages: dict[int, Json] = field(default_factory=dict)


@dataclass
class _Session:
    session_id: object
    created_at: int
    updated_at: int
    entries: list[Record]
    values: list[Record]


def is_session_file(name: str) -> bool:
    return name == SESSION_FILE or bool(_AGENT_FILE.fullmatch(name) or _MULTI_AGENT_FILE.fullmatch(name))


def import_folder(job: Job, folder: Path) -> None:
    named = ((path.relative_to(folder).as_posix(), path) for path in folder.rglob("*.json"))
    files = {name: path for name, path in named if is_session_file(name)}
    numbers = [file_stamp(path).numbers for path in files.values()]
    stamp = stamp_of(folder, len(files), *(sum(column) % 2**63 for column in zip(*numbers, strict=True)))
    import_session(job, str(folder), lambda: ((name, read_bytes(path)) for name, path in files.items()), stamp, folder)


def import_session(
    job: Job, where: str, files: Callable[[], Iterable[tuple[str, bytes]]], stamp: Stamp, folder: Path | None = None
) -> None:
    """Import one `session_<id>` folder whole, or not at all: with a message missing, its window would be wrong."""
    if job.is_unchanged(stamp):
        return
    source = _read(where, files())
    key = job.key(slots.SOURCE, DEFAULT_PROJECT, check_id(source.session_id, f"session id in {where}"))

    if any(entry.is_redaction for entry in source.entries):
        with job.read(key) as stored:
            is_ours = stored is not None and stored.head.format == slots.SOURCE
            new_redactions = _compare(stored, source.entries)[1] if stored and is_ours else []
        job.redact(key, slots.SOURCE, new_redactions)

    def plan(view: View | None) -> Change | None:
        if view is None:
            at = source.updated_at or clock.now()
            info = Info(slots.SOURCE, source.created_at or at)
            return Change(source.entries + source.values, stamped(left_at(info, at), stamp), at)
        head = view.head
        lacking, redactions, agrees = _compare(view, source.entries)
        is_newer = source.updated_at > last_left_at(head)
        if not agrees or (is_worked_on(head) and (lacking or is_newer)):
            job.report_diverged(where, key)
            return Change(redactions, at=head.updated_at, purge=True) if redactions else None
        if is_worked_on(head):
            return Change(redactions, stamped(head.info, stamp), head.updated_at, bool(redactions))
        # An older copy of the folder adds what is missing, and changes nothing.
        values = [
            value
            for value in source.values
            if (old := view.get(value.stream, value.slot)) is None
            or (old.body != value.body and source.updated_at >= head.updated_at)
        ]
        at = max(source.updated_at, head.updated_at)
        return Change(redactions + lacking + values, stamped(left_at(head.info, at), stamp), at, bool(redactions))

    job.add(
        folder or where, key, slots.SOURCE, plan, sum(len(record.body) for record in source.entries + source.values)
    )


def _read(where: str, files: Iterable[tuple[str, bytes]]) -> _Session:
    session: Json = {}
    agents: defaultdict[str, _Agent] = defaultdict(_Agent)
    values, updated_at = [], 0
    for name, data in files:
        data = document_without_answers(data, lambda saved: to_message(obj(saved, "message")))
        document = as_object(slots.with_bytes(parse_document(data, f"{where}/{name}")))
        updated_at = max(updated_at, micros(document, "updated_at"))
        if match := _MULTI_AGENT_FILE.fullmatch(name):
            values.append(Record(MAIN, slots.MULTI_AGENT + match[1], codec.encode(document)))
        elif not (match := _AGENT_FILE.fullmatch(name)):
            session = document
        elif match[2] is None:
            agents[match[1]].saved = document
        elif slots.is_message(document.get("redact_message") or document.get("message")):
            agents[match[1]].messages[int(match[2])] = document
        else:
            raise InvalidInputError(f"{where}/{name}: it holds no message.")

    values.append(Record(MAIN, slots.SESSION, codec.encode(session)))
    values += [record for agent_id, found in agents.items() for record in _agent_values(agent_id, found)]
    # Times only interleave the agents. Each one's messages stay in their own order.
    streams = [_entries(agent_id, found.messages) for agent_id, found in sorted(agents.items())]
    entries = list(heapq.merge(*streams, key=_created_at))
    return _Session(session.get("session_id"), micros(session, "created_at"), updated_at, entries, values)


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


def _compare(view: View, entries: list[Record]) -> tuple[list[Record], list[Record], bool]:
    """The entries that the store lacks, the redactions that it lacks, and whether the two agree on the rest."""
    lacking, agrees = [], True
    redactions: dict[tuple[str, int | str], Record] = {}
    for entry in entries:
        if (old := view.get(entry.stream, entry.slot)) is None:
            lacking.append(entry)
        elif _created_at(old) != _created_at(entry) and slots.message_in(old) != slots.message_in(entry):
            agrees = False
        elif entry.is_redaction and not _has_redaction(old, entry):
            found = agent.redactions(view, entry.stream, [entry.position], slots.message_in(entry))
            redactions.update({(record.stream, record.slot): record for record in found})
    return lacking, list(redactions.values()), agrees


def _has_redaction(stored: Record, redaction: Record) -> bool:
    """A scrub changes a stored entry without changing its time, and the file may have a redaction besides."""
    ours, theirs = slots.entry_in(stored), slots.entry_in(redaction)
    return stored.is_replacement and (ours.message == theirs.message or ours.updated_at >= theirs.updated_at)


def _created_at(entry: Record) -> str:
    return str(slots.entry_in(entry).created_at)


def _agent_values(agent_id: str, found: _Agent) -> list[Record]:
    saved = found.saved
    internals = agent.counted_internals(
        obj(saved, agent.MANAGER_STATE),
        obj(saved, agent.INTERNAL_STATE),
        agent.Times(text(saved, "created_at"), text(saved, "updated_at")),
    )
    values = {slots.STATE: obj(saved, "state"), slots.INTERNALS: internals, slots.GAPS: slots.gaps_in(found.messages)}
    return [Record(agent_id, name, codec.encode(value)) for name, value in values.items()]
