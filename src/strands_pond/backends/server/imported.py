"""The sessions that pond imported itself, read as logs."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec

from ... import clock, codec
from ...log import CANONICAL, INHERITED, MAIN, Head, Info, Key, Record
from ...model import Message, Part
from ...projects import project_key
from . import naming
from .client import Client, Row, literal

_IS_NOT_OURS = f"json_get_string(options, '{naming.OURS}') IS NULL"
_IS_IMPORTED = f"source_agent NOT LIKE '%/%' AND {_IS_NOT_OURS}"
_ROW_KEY = "session_id || ' ' || message_id"
_CODEX_LINE = re.compile(r":(\d{6,9})(:raw)?$")
_CODEX_BASE = "history-base"
_DEEPEST_FORK = 100


def key_of(session_id: str, folder: str) -> Key:
    return Key(project_key(folder), session_id)


def messages_of(project: str) -> str:
    """A condition on `messages`: published under this project's name, or imported from a folder with its key."""
    folders = f"project ~ {literal(naming.project_pattern(project))} AND {_IS_NOT_OURS}"
    return f"session_id IN (SELECT session_id FROM sessions WHERE project = {literal(project)} OR ({folders}))"


def heads(client: Client, project: str | None, session_id: str | None) -> Iterator[Head]:
    scope = "true" if project is None else f"project ~ {literal(naming.project_pattern(project))}"
    scope += "" if session_id is None else f" AND session_id = {literal(session_id)}"
    for row in client.rows(f"""
        SELECT s.session_id, source_agent, project, created_at, parent_session_id, updated_at, messages, prompt
        FROM (SELECT * FROM sessions WHERE {scope} AND {_IS_IMPORTED}) AS s LEFT JOIN (
            SELECT session_id, max(timestamp) AS updated_at, count(*) AS messages,
                first_value(left(search_text, 200) ORDER BY timestamp, message_id)
                    FILTER (WHERE role = 'user' AND search_text IS NOT NULL) AS prompt
            FROM messages WHERE {scope} AND session_id IN (SELECT session_id FROM sessions WHERE {_IS_IMPORTED})
            GROUP BY session_id) AS m ON s.session_id = m.session_id"""):
        key = key_of(row["session_id"], row["project"])
        if project in (None, key.project):
            yield _head(key, row)


def records(client: Client, head: Head) -> list[Record]:
    session_id = head.key.session_id
    if head.format == naming.CLAUDE:
        found = list(_claude(client, session_id))
    elif head.format == naming.CODEX:
        found = _codex(client, session_id, _DEEPEST_FORK)
    else:
        found = list(_canonical(client, session_id))
    for seq, record in enumerate(found, 1):
        record.seq = seq
    return found


def _head(key: Key, row: Row) -> Head:
    created_at, updated_at = (clock.parse(row.get(name, row["created_at"])) for name in ("created_at", "updated_at"))
    assert created_at is not None and updated_at is not None
    source = row["source_agent"]
    info = Info(
        source,
        clock.to_micros(created_at),
        format=None if source in (naming.CLAUDE, naming.CODEX) else CANONICAL,
        cwd=row["project"],
        first_prompt=["", " ".join(row["prompt"].split())] if row.get("prompt") else None,
        parent=(key.project, row["parent_session_id"]) if row.get("parent_session_id") else None,
    )
    epoch = int(key.digests[1][:12], 16) + 1
    # Well above any record's seq, subagents' included, and it grows with the session.
    return Head(key, epoch, (1 << 32) + row.get("messages", 0), clock.to_micros(updated_at), info)


def _raw_rows(client: Client, condition: str) -> Iterator[Row]:
    rows = client.rows(
        f"SELECT {_ROW_KEY} AS row_key, session_id, message_id, json_get_int(options, 'source', 'line') AS line, "
        f"json_extract(options, '$.source.raw_record') AS raw FROM messages WHERE {condition}",
        by="row_key",
    )
    return (row for row in rows if row.get("raw", "null") != "null")


def _claude(client: Client, session_id: str) -> Iterator[Record]:
    children = f"session_id > {literal(session_id + '/')} AND session_id < {literal(session_id + '0')}"
    streams: defaultdict[str, dict[int, bytes]] = defaultdict(dict)
    for row in _raw_rows(client, f"session_id = {literal(session_id)} OR ({children})"):
        child = row["session_id"].removeprefix(session_id)
        streams[f"subagents{child}" if child else MAIN][row["line"] - 1] = row["raw"].encode()
    if streams.keys() - {MAIN}:
        query = f"SELECT session_id, json_extract(options, '$.subagent.meta') AS meta FROM sessions WHERE {children}"
        for row in client.rows(query):
            lines = streams[f"subagents{row['session_id'].removeprefix(session_id)}"]
            if meta := json.loads(row.get("meta", "null")):
                lines[max(lines, default=-1) + 1] = codec.encode({**meta, "type": "agent_metadata"})
    for stream in sorted(streams):
        yield from (Record(stream, position, body) for position, body in sorted(streams[stream].items()))


def _codex(client: Client, session_id: str, forks_left: int) -> list[Record]:
    is_it = f"session_id = {literal(session_id)}"
    metas = client.rows(
        f"SELECT session_id, json_extract(options, '$.source.raw_record') AS raw FROM sessions WHERE {is_it}"
    )
    meta = next(metas, {}).get("raw", "null")
    lines = {} if meta == "null" else {0: meta.encode()}
    for row in _raw_rows(client, is_it):
        if line := _CODEX_LINE.search(row["message_id"]):
            lines[int(line[1]) - 1] = row["raw"].encode()
    own = [Record(MAIN, position, body) for position, body in sorted(lines.items())]

    base = (codec.decode(lines.get(0, b"{}")).get("payload") or {}).get("history_base") or {}
    if not base.get("thread_id") or not forks_left:
        return own
    earlier = _codex(client, base["thread_id"], forks_left - 1)
    shared = (r for r in earlier if codec.decode(r.body).get("ordinal", r.slot) < base.get("end_ordinal_exclusive", 0))
    return [Record(_CODEX_BASE, position, record.body, INHERITED) for position, record in enumerate(shared)] + own


def _canonical(client: Client, session_id: str) -> Iterator[Record]:
    is_it = f"session_id = {literal(session_id)}"
    parts = defaultdict(list)
    rows = client.rows(
        "SELECT message_id || ' ' || id AS row_key, message_id, ordinal, type, provenance, variant_data "
        f"FROM parts WHERE {is_it}",
        by="row_key",
    )
    for row in sorted(rows, key=lambda row: row["ordinal"]):
        if part := _part(row["type"], json.loads(row["variant_data"]), row["provenance"] == "injected"):
            parts[row["message_id"]].append(part)
    rows = client.rows(f"SELECT message_id, role, timestamp FROM messages WHERE {is_it}", by="message_id")
    for position, row in enumerate(sorted(rows, key=lambda row: row["timestamp"])):
        message = Message(row["role"], parts[row["message_id"]], clock.parse(row["timestamp"]), id=row["message_id"])
        yield Record(MAIN, position, msgspec.json.encode(message))


def _part(kind: str, data: dict[str, Any], injected: bool) -> Part | None:
    def text(name: str) -> str:
        value = data.get(name)
        return value if isinstance(value, str) else "" if value is None else codec.to_json(value)

    match kind:
        case "text" | "reasoning":
            return Part(kind, text("text"), injected)
        case "tool_call":
            return Part(kind, call_id=text("call_id"), name=text("name"), params=data.get("params"))
        case "tool_result":
            return Part(kind, text("result"), call_id=text("call_id"), is_failure=bool(data.get("is_failure")))
        case "file":
            return Part(kind, media_type=text("media_type"), name=text("file_name"))
    return None
