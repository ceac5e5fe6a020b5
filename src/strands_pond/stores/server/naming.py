"""The names that sessions and projects have in pond."""

import uuid

from ... import clients
from ...clients.shared.projects import project_key
from ...log import Head, Key, Record, codec
from ...log.codec import well_formed

OURS = "strands_pond"
"""The option that marks a published session, and holds its key."""


def private_id(key: Key) -> str:
    """An id that no other project can have. It is a UUID, since `pond resume` names Claude's file after it."""
    return str(uuid.UUID(codec.digest(*key.digests), version=5))


def message_ids(head: Head, published_as: str, record: Record) -> tuple[str, str]:
    """The ids of the pond session that an entry is published in, and of its message there."""
    layout = clients.of(head.format).on_server
    session_id = layout.session_id(published_as, record.stream)
    return session_id, layout.message_id(session_id, record)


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
