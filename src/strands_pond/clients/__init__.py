"""All that is known about each program whose sessions a pond keeps: one folder each, and one line here."""

from collections.abc import Callable
from pathlib import Path

from ..errors import UnsupportedError
from ..log import INHERITED, INJECTED, REPEAT, REWOUND, Head, Record, View, annotations, codec
from ..model import Message
from .base import Client
from .canonical import Canonical
from .claude import Claude
from .codex import Codex
from .conversion import note
from .gemini import Gemini
from .opencode import Opencode
from .pi import Pi
from .resumer import Resumer
from .shared.rewriting import Editor, Rewriter
from .strands import Strands

CLIENTS: list[Client] = [
    Strands(),
    Claude(),
    Codex(),
    Opencode(),
    Pi(),
    Gemini(),
]

PRESUMED = CLIENTS[0]
"""Whose a session is taken to be, until a client writes to it."""

_BY_FORMAT = {client.source: client for client in (*CLIENTS, Canonical())}
_UNKNOWN = Client()

Reader = Callable[[Record], Message | None]


def of(format_name: str) -> Client:
    """The client whose records these are. A later version's format gets one that finds no meaning in any."""
    return _BY_FORMAT.get(format_name, _UNKNOWN)


def is_known(format_name: str) -> bool:
    return format_name in _BY_FORMAT


def require(head: Head) -> Client:
    """The client of a session that has to be understood, and not merely kept."""
    if not is_known(head.format):
        raise UnsupportedError(f"This version cannot read {head.format!r} sessions. Upgrade strands-pond.")
    return of(head.format)


def targets() -> dict[str, tuple[Client, Resumer]]:
    """The clients that a session can be resumed in, by the name that `to` takes."""
    return {client.resumer.name: (client, client.resumer) for client in CLIENTS if client.resumer}


def usual_places() -> list[Path]:
    """Where the clients on this machine keep their sessions."""
    return [place for client in CLIENTS for place in client.importer().usual_places() if place.exists()]


def read(format_name: str, record: Record) -> Message | None:
    """What a record says by itself, or None if it is bookkeeping. Prefer `reader` where the session is at hand."""
    return _read(of(format_name).read, record)


def rewrite(format_name: str, record: Record, editor: Editor) -> tuple[bytes, Rewriter]:
    """The record's body as the editor leaves it, and an account of what was done."""
    client = of(format_name)
    rewriter = Rewriter(editor, client.free_fields, client.mend, client.id_fields, client.owner_of)
    if annotations.are_in(record):
        new = rewriter.visit(codec.decode(record.body), is_free=True)
        return codec.encode(new) if rewriter.edits else record.body, rewriter
    return client.rewrite(record, rewriter), rewriter


def reader(view: View) -> Reader:
    """Gives what each of a session's records says, in the light of those around it."""
    read_in_session = of(view.head.format).reader(view)
    return lambda record: _read(read_in_session, record)


def context(view: View, before: Record | None, agent_id: str | None) -> list[Message]:
    """What the session's client would send its model now, or just before that record."""
    messages = require(view.head).context(view, before, agent_id)
    for message in messages:
        note.mark(message)
    return messages


def _read(read: Reader, record: Record) -> Message | None:
    if record.marks & REPEAT or not record.body or (type(record.slot) is str and annotations.are_in(record)):
        return None
    message = read(record)
    if message:
        note.mark(message)
        message.id, message.stream = record.message_id, record.stream
        if record.marks:
            message.inherited, message.rewound = bool(record.marks & INHERITED), bool(record.marks & REWOUND)
            for part in message.parts if record.marks & INJECTED else ():
                part.injected = True
    return message
