"""The sessions that pond imported itself, read as logs."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec

from ... import clients
from ...clients.canonical import Canonical
from ...clients.server import RawRecord
from ...clients.shared.projects import project_key
from ...log import MAIN, FirstPrompt, Head, Info, Key, Record, clock, codec
from ...model import Message, Part
from . import naming
from .api import Api, Row, literal

_IS_NOT_OURS = f"json_get_string(options, '{naming.OURS}') IS NULL"
_IS_IMPORTED = f"source_agent NOT LIKE '%/%' AND {_IS_NOT_OURS}"
_FAMILY_COLUMNS = {
    path: f"family_{client_number}_{number}"
    for client_number, client in enumerate(clients.CLIENTS)
    for number, path in enumerate(client.on_server.family_fields)
}
_ROW_KEY = "session_id || ' ' || message_id"


def key_of(session_id: str, folder: str) -> Key:
    return Key(project_key(folder), session_id)


def messages_of(project: str) -> str:
    """A condition on `messages`: published under this project's name, or imported from a folder with its key."""
    folders = f"project ~ {literal(naming.project_pattern(project))} AND {_IS_NOT_OURS}"
    return f"session_id IN (SELECT session_id FROM sessions WHERE project = {literal(project)} OR ({folders}))"


def heads(api: Api, project: str | None, session_id: str | None) -> Iterator[Head]:
    scope = "true" if project is None else f"project ~ {literal(naming.project_pattern(project))}"
    scope += "" if session_id is None else f" AND session_id = {literal(session_id)}"
    # Not the whole header, which may hold the client's instructions.
    family = "".join(
        f", json_extract(options, '$.source.raw_record.{path}') AS {column}" for path, column in _FAMILY_COLUMNS.items()
    )
    for row in api.rows(f"""
        SELECT s.session_id, source_agent, project, created_at, parent_session_id, updated_at, messages, prompt{family}
        FROM (SELECT * FROM sessions WHERE {scope} AND {_IS_IMPORTED}) AS s LEFT JOIN (
            SELECT session_id, max(timestamp) AS updated_at, count(*) AS messages,
                first_value(left(search_text, 200) ORDER BY timestamp, message_id)
                    FILTER (WHERE role = 'user' AND search_text IS NOT NULL) AS prompt
            FROM messages WHERE {scope} AND session_id IN (SELECT session_id FROM sessions WHERE {_IS_IMPORTED})
            GROUP BY session_id) AS m ON s.session_id = m.session_id"""):
        key = key_of(row["session_id"], row["project"])
        if project in (None, key.project):
            yield _head(key, row)


def records(api: Api, head: Head) -> list[Record]:
    session_id = head.key.session_id
    layout = clients.of(head.format).on_server
    found = (
        layout.records(_Imported(api), session_id) if layout.keeps_raw_records else list(_canonical(api, session_id))
    )
    for seq, record in enumerate(found, 1):
        record.seq = seq
    return found


def _head(key: Key, row: Row) -> Head:
    created_at, updated_at = (clock.parse(row.get(name, row["created_at"])) for name in ("created_at", "updated_at"))
    assert created_at is not None and updated_at is not None
    source = row["source_agent"]
    client = clients.of(source)
    layout = client.on_server
    info = Info(
        source,
        clock.to_micros(created_at),
        format=None if layout.keeps_raw_records else Canonical.source,
        cwd=row["project"],
        # It is read afresh each time, so no import need describe it again.
        revision=client.revision,
        first_prompt=FirstPrompt("", " ".join(row["prompt"].split())) if row.get("prompt") else None,
    )
    info = layout.with_family(info, {p: json.loads(row.get(_FAMILY_COLUMNS[p], "null")) for p in layout.family_fields})
    if parent_id := row.get("parent_session_id") or info.origin:
        info = info.but(parent=Key(key.project, parent_id))
    epoch = int(key.digests[1][:12], 16) + 1
    # Well above any record's seq, subagents' included, and it grows with the session.
    return Head(key, epoch, (1 << 32) + row.get("messages", 0), clock.to_micros(updated_at), info)


class _Imported:
    def __init__(self, api: Api) -> None:
        self._api = api

    def raw_records(self, session_id: str) -> Iterator[RawRecord]:
        for row in self._api.rows(
            f"SELECT {_ROW_KEY} AS row_key, session_id, message_id, json_get_int(options, 'source', 'line') AS line, "
            f"json_extract(options, '$.source.raw_record') AS raw FROM messages WHERE {_with_subagents(session_id)}",
            by="row_key",
        ):
            if row.get("raw", "null") != "null":
                yield RawRecord(row["session_id"], row["message_id"], row.get("line", 0), row["raw"].encode())

    def options(self, session_id: str, path: str) -> dict[str, bytes]:
        rows = self._api.rows(
            f"SELECT session_id, json_extract(options, '$.{path}') AS found FROM sessions "
            f"WHERE {_with_subagents(session_id)}"
        )
        return {row["session_id"]: row["found"].encode() for row in rows if row.get("found", "null") != "null"}


def _with_subagents(session_id: str) -> str:
    # "0" is the character after "/".
    own, low, high = (literal(session_id + ending) for ending in ("", "/", "0"))
    return f"session_id = {own} OR (session_id > {low} AND session_id < {high})"


def _canonical(api: Api, session_id: str) -> Iterator[Record]:
    is_it = f"session_id = {literal(session_id)}"
    parts = defaultdict(list)
    rows = api.rows(
        "SELECT message_id || ' ' || id AS row_key, message_id, ordinal, type, provenance, variant_data "
        f"FROM parts WHERE {is_it}",
        by="row_key",
    )
    for row in sorted(rows, key=lambda row: row["ordinal"]):
        if part := _part(row["type"], json.loads(row["variant_data"]), row["provenance"] == "injected"):
            parts[row["message_id"]].append(part)
    rows = api.rows(f"SELECT message_id, role, timestamp FROM messages WHERE {is_it}", by="message_id")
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
