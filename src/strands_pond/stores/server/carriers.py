"""Commits as rows on the server.

pond lets two writers both insert one message, but only one of them insert a session. So a commit is a row of its
`sessions` table, marked as a subagent's so that its search passes over it:

    session_id          strands-pond/<id>/<project>/<commit>      digests, so no user's text is in a key
    parent_session_id   the same, less the commit
    parent_message_id   equal for commits that set just the same values, of which only the last need be read
    options             the commit, compressed and in base64, since pond's JSON does not keep every value

A commit that is too large for one request is sent ahead in chunks.
"""

import base64
import json
import secrets
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ...errors import DamagedError
from ...log import Key, clock, codec
from ...log.limits import MIB
from ..frames import Frame
from .api import Api, Events, event

PREFIX = "strands-pond/"

_CHUNK = 3 * MIB


class Carrier(NamedTuple):
    log: str
    frame: Frame
    published_as: str
    """The id under which pond shows the conversation."""
    is_overlay: bool
    """Whether the records are those that pond imported, and this adds only info."""


def log_name(key: Key) -> str:
    return f"{_id_name(key.session_id)}/{key.digests[0]}"


def _id_name(session_id: str) -> str:
    return PREFIX + codec.digest(session_id)


def _commit_name(log: str, number: int) -> str:
    return f"{log}/{number:012}"


def pack(data: bytes) -> str:
    return base64.b64encode(zlib.compress(data, 1)).decode()


def unpack(text: str, where: str) -> bytes:
    try:
        return zlib.decompress(base64.b64decode(text))
    except (ValueError, zlib.error) as error:
        raise DamagedError(f"Row {where} on the server is damaged. Restore it from a copy.") from error


class Claim:
    """One attempt at a commit. The server stores the first row to arrive, whatever it tells the others."""

    def __init__(self, carrier: Carrier) -> None:
        frame, head = carrier.frame, carrier.frame.head
        assert head is not None
        self.name = _commit_name(carrier.log, frame.last)
        self.nonce = secrets.token_hex(16)
        text = pack(replace(frame, head=None).encode())
        chunks = [text[start : start + _CHUNK] for start in range(0, len(text), _CHUNK)]
        is_values = all(isinstance(record.slot, str) for record in frame.records)
        slots = sorted(f"{len(record.stream)} {record.stream}{record.slot}" for record in frame.records)
        common = {
            "source_agent": f"{PREFIX}log",
            "project": PREFIX + head.key.digests[0],
            "created_at": clock.to_datetime(head.updated_at),
        }
        self.chunks = [
            Events(event("session", id=f"{PREFIX}chunk/{self.nonce}/{index:06}", options={"text": chunk}, **common))
            for index, chunk in enumerate(chunks[1:])
        ]
        self.row = Events(
            event(
                "session",
                id=self.name,
                parent_session_id=carrier.log,
                parent_message_id=codec.digest(carrier.log, *slots) if is_values else self.name,
                options={
                    "nonce": self.nonce,
                    "head": pack(Frame(frame.first, frame.last, head).encode()),
                    "records": chunks[0],
                    "chunks": len(self.chunks),
                    "published_as": carrier.published_as,
                    "overlay": carrier.is_overlay,
                },
                **common,
            )
        )


def winners(api: Api, claims: Sequence[Claim]) -> set[str]:
    """The nonces of the claims that the server kept."""
    names = ", ".join(f"'{claim.name}'" for claim in claims)
    rows = api.rows(
        f"SELECT session_id, json_get_string(options, 'nonce') AS nonce FROM sessions WHERE session_id IN ({names})"
    )
    return {row["nonce"] for row in rows}


def after(numbers: Mapping[str, int]) -> str:
    """A condition on `sessions` for the commits that each log needs after the one that it has."""
    begun = {log: number for log, number in numbers.items() if number or len(numbers) == 1}
    wanted = [f"(session_id > '{_commit_name(log, n)}' AND session_id < '{log}0')" for log, n in begun.items()]
    if whole := ", ".join(f"'{log}'" for log in numbers if log not in begun):
        wanted.append(f"parent_session_id IN ({whole})")
    return _latest(f"({' OR '.join(wanted)})", "parent_message_id")


def parse(api: Api, name: str, options_json: str) -> Carrier:
    options = json.loads(options_json)
    text = options["records"]
    if options["chunks"]:
        prefix = f"{PREFIX}chunk/{options['nonce']}"
        rows = api.rows(
            "SELECT session_id, json_get_string(options, 'text') AS text FROM sessions "
            f"WHERE session_id > '{prefix}/' AND session_id < '{prefix}0'"
        )
        text += "".join(row["text"] for row in rows)
    frame = Frame.decode(unpack(text, name), name)
    frame.head = Frame.decode(unpack(options["head"], name), name).head
    return Carrier(name.rpartition("/")[0], frame, options["published_as"], options["overlay"])


def newest(api: Api, project: str | None, session_id: str | None) -> Iterator[Carrier]:
    """Each log's last commit, without its records."""
    scope = f"source_agent = '{PREFIX}log' AND parent_session_id IS NOT NULL"
    if project is not None:
        scope += f" AND project = '{PREFIX}{codec.digest(project)}'"
    if session_id is not None:
        scope += f" AND session_id > '{_id_name(session_id)}/' AND session_id < '{_id_name(session_id)}0'"
    for row in api.rows(
        "SELECT session_id, json_get_string(options, 'head') AS head, json_get_bool(options, 'overlay') AS is_overlay "
        f"FROM sessions WHERE {_latest(scope, 'parent_session_id')}"
    ):
        name = row["session_id"]
        yield Carrier(name.rpartition("/")[0], Frame.decode(unpack(row["head"], name), name), "", row["is_overlay"])


def _latest(condition: str, group: str) -> str:
    return f"({condition} AND session_id IN (SELECT max(session_id) FROM sessions WHERE {condition} GROUP BY {group}))"
