"""The SDK's snapshots, taken apart so that each message is stored once and joins the history.

A snapshot is stored as `{"pieces": [...], "end": n}`, where `end` is the stream's end when it was saved. Joined, the
pieces are its exact bytes. A piece is bytes, or a `Reference` to them.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from ...errors import DamagedError
from ...log import LOOSE, MAIN, View, codec, value_of
from ...log.limits import check_id
from ..shared.fields import Json, as_object, obj
from . import slots

_SCOPED_KEY = re.compile(r"(?:(?P<space>.*?)/)??(?P<session>[^/]+)/scopes/(?P<scope>agent|multiAgent)/", re.DOTALL)
_SNAPSHOT_KEY = re.compile(r"([^/]+)/snapshots/(snapshot_latest|immutable_history/snapshot_[\w-]+)\.json")
_LARGE_FIELD = 2048
_LARGE_ENTRY = 256


class Reference(msgspec.Struct):
    """The blob with this digest. Where there is none: the entry at this position, written as the SDK writes it."""

    position: int | None
    digest: str


Piece = bytes | Reference


class Route(NamedTuple):
    """Where a `Storage` key belongs."""

    session_id: str
    agent_id: str | None = None
    """Set if the key is an agent's snapshot."""
    is_latest: bool = False


def route(key: str) -> Route | None:
    """The session that a key, or any key with this prefix, names. A user's namespace is part of the session's id."""
    if not (match := _SCOPED_KEY.match(key)):
        return None
    space, session = match["space"] or "", match["session"]
    snapshot = _SNAPSHOT_KEY.fullmatch(key, match.end())
    # The context manager's archive is under `context/`, then a session id that may have slashes in it.
    if space.startswith("context/") and "/snapshots/" not in key[match.end() :]:
        return Route(f"{space.removeprefix('context/')}/{session}")
    # A namespace goes in front of `context/`.
    session_id = session if space in ("session", "context") else f"{space.removesuffix('/context')}/{session}"
    if snapshot and match["scope"] == "agent" and space.rpartition("/")[2] != "context":
        return Route(session_id, snapshot[1], snapshot[2] == "snapshot_latest")
    return Route(session_id)


def place(key: str) -> Route:
    return route(check_id(key, "storage key")) or Route(LOOSE)


class _Document(msgspec.Struct):
    data: dict[str, msgspec.Raw]


class _Archive(msgspec.Struct):
    entries: dict[str, msgspec.Raw]


def split(data: bytes) -> list[tuple[str, bytes]] | None:
    """The bytes in order, each run labelled `text`, `field` (a large one) or `message`. None if it is no snapshot."""
    try:
        fields = msgspec.json.decode(data, type=_Document).data
        messages = msgspec.json.decode(fields["messages"], type=list[msgspec.Raw])
    except (ValueError, KeyError, RecursionError):
        return _split_slowly(data)
    spans = []
    for name, raw in fields.items():
        if name == "messages":
            spans += [("message", bytes(message)) for message in messages]
        elif name == "archive" and (entries := _entries_of(raw)):
            # The archive grows at every save, so as one field it would never be the same twice.
            spans += [("field", bytes(entry)) for entry in entries if len(entry) >= _LARGE_ENTRY]
        elif len(raw) >= _LARGE_FIELD:
            spans.append(("field", bytes(raw)))
    return _cut(data, spans)


def _entries_of(archive: msgspec.Raw) -> list[msgspec.Raw]:
    try:
        return list(msgspec.json.decode(archive, type=_Archive).entries.values())
    except ValueError:
        return []


def _split_slowly(data: bytes) -> list[tuple[str, bytes]] | None:
    """For a snapshot with NaN in it, which is not strictly JSON."""
    try:
        return _cut(data, [("message", as_written(item)) for item in codec.parse_input(data)["data"]["messages"]])
    except (ValueError, LookupError, TypeError):
        return None


def _cut(data: bytes, spans: list[tuple[str, bytes]]) -> list[tuple[str, bytes]] | None:
    runs, offset = [], 0
    for label, span in spans:
        if (start := data.find(span, offset)) < 0:
            return None
        runs += [("text", data[offset:start]), (label, span)]
        offset = start + len(span)
    return [*runs, ("text", data[offset:])]


def as_written(message: Any) -> bytes:
    return codec.to_bytes(json.dumps(message, ensure_ascii=False, default=slots.wrap_bytes))


def as_stored(piece: Piece) -> Any:
    return piece if isinstance(piece, bytes) else msgspec.structs.astuple(piece)


def _pieces(stored: Any) -> Iterator[Piece]:
    return (piece if isinstance(piece, bytes) else Reference(*piece) for piece in as_object(stored).get("pieces", ()))


def references(stored: Any) -> Iterator[Reference]:
    return (piece for piece in _pieces(stored) if isinstance(piece, Reference))


def join(view: View, agent_id: str, stored: Json, with_messages: bool = True) -> bytes:
    blobs = set(view.names(MAIN, slots.BLOB))

    def content(piece: Piece) -> bytes:
        if isinstance(piece, bytes):
            return piece
        position, name = piece.position, slots.BLOB + piece.digest
        if position is not None and not with_messages:
            return b"null"
        record = view.get(MAIN, name) if name in blobs or position is None else view.get(agent_id, position)
        if record is None:
            raise DamagedError(f"A snapshot of session {view.head.key.session_id!r} has lost a piece.")
        return bytes(codec.decode(record.body)) if record.slot == name else as_written(slots.message_in(record))

    return b"".join(map(content, _pieces(stored)))


def keys(view: View, agent_id: str | None = None) -> dict[str, Route]:
    """The session's snapshot keys, or one agent's."""
    names = (name.removeprefix(slots.STORAGE) for name in view.names(MAIN, slots.STORAGE))
    routes = ((key, route(key)) for key in names if key.endswith(".json"))
    return {key: to for key, to in routes if to and to.agent_id and agent_id in (None, to.agent_id)}


def read_value(view: View, key: str, to: Route) -> bytes | None:
    """The bytes under a `Storage` key, whether or not they are a snapshot."""
    stored = value_of(view, MAIN, slots.STORAGE + key)
    return join(view, to.agent_id or "", stored) if isinstance(stored, dict) else stored


def team_state(view: View, team_id: str) -> Any:
    """The state in a Graph's or Swarm's snapshot, if it has one."""
    ending = f"/scopes/multiAgent/{team_id}/snapshots/snapshot_latest.json"
    name = next((name for name in view.names(MAIN, slots.STORAGE) if name.endswith(ending)), None)
    document = slots.with_bytes(codec.parse_input(value_of(view, MAIN, name))) if name else None
    return obj(as_object(document), "data").get("state")


def latest(view: View, agent_id: str) -> tuple[Json, list[int], int] | None:
    """The agent's latest snapshot: its data less the messages, their positions, and where later entries start."""
    # The key is worked out, not searched for: a session may have a key for each message in its archive.
    session_id = view.head.key.session_id
    folder = session_id.removeprefix("/") if "/" in session_id else f"session/{session_id}"
    stored = value_of(view, MAIN, f"{slots.STORAGE}{folder}/scopes/agent/{agent_id}/snapshots/snapshot_latest.json")
    if not isinstance(stored, dict):
        return None
    document = as_object(slots.with_bytes(codec.parse_json(join(view, agent_id, stored, with_messages=False))))
    return (
        obj(document, "data"),
        [piece.position for piece in references(stored) if piece.position is not None],
        stored["end"],
    )
