"""Taking back the end of a conversation, in place. The entries stay where they are, with a mark."""

from operator import attrgetter

from .. import clients
from ..errors import ConflictError
from ..log import Change, Record, View, backwards, existing, find_message
from ..model import Message
from .reading import messages_of
from .scope import Scope
from .writer import Decision


def rewind(scope: Scope, session_id: str, message_id: str) -> list[Message]:
    key = scope.key(session_id)

    def plan(found: View | None) -> Decision[list[Message]]:
        view = existing(found, key)
        before = find_message(view, message_id)
        if before.is_rewound:
            _require_nothing_since(view, before)
            return Decision(None, [])
        records = clients.require(view.head).rewind(view, before)
        entries = sorted((record for record in records if record.is_rewound), key=attrgetter("seq"))
        info = view.head.info.but(rewinds=view.head.info.rewinds + 1)
        return Decision(Change(records, info), list(messages_of(view, entries, rewound=True)))

    return scope.writer.decide(key, plan)[1]


def _require_nothing_since(view: View, before: Record) -> None:
    """A repeat of the same call does no harm. A late one would take back turns that its caller has not seen."""
    for record in backwards(view):
        if record.seq <= before.seq:
            return
        if any(messages_of(view, [record])):
            raise ConflictError(
                f"Message {before.message_id!r} of session {view.head.key.session_id!r} has already been taken back, "
                "and the conversation has gone on. Read its history again."
            )
