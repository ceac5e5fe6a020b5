"""The ids that a session's rows have in pond. For Claude and Codex they are those that pond's own importer gives."""

import re
import uuid
from typing import Any

from ... import codec
from ...codec import well_formed
from ...log import CANONICAL, MAIN, Head, Key, Record
from ...projects import project_key

CLAUDE = "claude-code"
CODEX = "codex-cli"
STRANDS = "strands"

OURS = "strands_pond"
"""The option that marks a published session, and holds its key."""

_CODEX_TURNS = (
    "message",
    "reasoning",
    "function_call",
    "function_call_output",
    "custom_tool_call",
    "custom_tool_call_output",
)
_PLAIN_ID = re.compile(r"[\w.-]{1,200}", re.ASCII)


def is_plain(session_id: str) -> bool:
    return bool(_PLAIN_ID.fullmatch(session_id))


def private_id(key: Key) -> str:
    """An id that no other project can have. It is a UUID, since `pond resume` names Claude's file after it."""
    return _uuid(*key.digests)


def stream_id(published_as: str, format_name: str, stream: str) -> str:
    """A Claude subagent is a child session."""
    if format_name != CLAUDE or stream == MAIN:
        return published_as
    name = stream.removeprefix("subagents/")
    is_usual = stream != name and all(map(is_plain, name.split("/")))
    return f"{published_as}/{name if is_usual else codec.digest(stream)}"


def message_id(published_as: str, format_name: str, record: Record) -> str:
    session = stream_id(published_as, format_name, record.stream)
    if format_name == CODEX and record.stream == MAIN:
        payload = _fields(record).get("payload")
        is_turn = isinstance(payload, dict) and payload.get("type") in _CODEX_TURNS
        return f"{session}:{record.position + 1:06}{'' if is_turn else ':raw'}"
    if format_name in (CLAUDE, CANONICAL):
        own = _fields(record).get("uuid" if format_name == CLAUDE else "id")
        return well_formed(own) if isinstance(own, str) and 0 < len(own) < 500 else f"{session}:{record.position + 1}"
    # The content is part of the id, so that a message that is superseded no longer answers to it.
    return _uuid(session, record.message_id, record.body)


def _fields(record: Record) -> dict[str, Any]:
    entry = codec.decode(record.body)
    return entry if isinstance(entry, dict) else {}


def _uuid(*pieces: str | bytes) -> str:
    return str(uuid.UUID(codec.digest(*pieces), version=5))


def project_dir(head: Head) -> str:
    """The folder that `pond resume` puts a Claude transcript in."""
    return project_key(head.info.cwd or head.key.project)


def project_pattern(project: str) -> str:
    """Matches the `project` of rows that may be this project's: its name, or a folder with that key."""
    stem = well_formed(project)[:200]
    pattern = "".join(
        c if c.isascii() and c.isalnum() else "[^a-zA-Z0-9]" if c == "-" else f"\\x{{{ord(c):x}}}" for c in stem
    )
    return f"^{pattern}$" if stem == project else f"^{pattern}"
