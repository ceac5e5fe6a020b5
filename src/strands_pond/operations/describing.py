"""Titles, metadata and annotations. Each is merged inside its write, so two hosts keep each other's keys.

None of them counts as activity, or touches what an agent has read.
"""

from collections.abc import Mapping
from itertools import chain
from typing import Any

from .. import clients
from ..errors import InvalidInputError, NotFoundError
from ..log import Change, Info, View, amend, annotations, clock, codec, existing, find_message
from ..log.limits import MAX_METADATA_BYTES, check_id
from ..model import Message, Session
from .reading import messages_of
from .scope import Scope
from .writer import Decision


def update(
    scope: Scope, session_id: str, title: str | None, metadata: Mapping[str, Any] | None, merge: bool
) -> Session:
    titled = {} if title is None else {"title": None if title == "" else check_id(title, "title")}
    given = None if metadata is None else _checked(metadata, "metadata")
    try:
        key = scope.key(session_id)
    except NotFoundError as error:
        raise NotFoundError(f"{error} If it has not begun, say whose it is: `project(name).update(...)`.") from None

    def plan(view: View | None) -> Change | None:
        changes: dict[str, Any] = dict(titled)
        if given is not None:
            changes["metadata"] = _checked(view.head.info.metadata | given, "metadata") if view and merge else given
        if not any(changes.values()) or (view and not view.head.info.cleared):
            return _dated(amend(**changes)(view))
        return Change(info=Info(clients.PRESUMED.source, clock.now(), unclaimed=True, **changes))

    if (head := scope.writer.write(key, plan)) is None:
        raise NotFoundError.of(key)
    return head.session()


def _dated(change: Change | None) -> Change | None:
    """By this time a copy tells the later of two titles. The first write of a client makes a session's info anew."""
    if change and (info := change.info) and not info.unclaimed:
        change.info = info.but(described_at=max(clock.now(), info.described_at + 1))
    return change


def annotate(scope: Scope, session_id: str, message_id: str, values: Mapping[str, Any]) -> Message:
    given = _checked(values, "annotations")
    key = scope.key(session_id)

    def plan(found: View | None) -> Decision[Message]:
        view = existing(found, key)
        entry = find_message(view, message_id)
        readings = (messages_of(view, [entry], injected, rewound=True) for injected in (False, True))
        message = next(chain.from_iterable(readings), None)
        if message is None:
            raise NotFoundError(f"Entry {message_id!r} of session {session_id!r} is no message.")
        earlier = annotations.record(entry, message.annotations)
        message.annotations = _checked(message.annotations | given, "annotations")
        record = annotations.record(entry, message.annotations)
        change = Change([record], view.head.info.but(annotated=True), view.head.updated_at)
        return Decision(None if record == earlier else change, message)

    return scope.writer.decide(key, plan)[1]


def _checked(values: Mapping[str, Any], what: str) -> Any:
    """The values as they will be read back."""
    if not isinstance(values, Mapping):
        raise InvalidInputError(f"The {what} must be a dictionary, not a {type(values).__name__}.")
    # Nested as it will be stored, so that the nesting limit is met here and not half way through the write.
    body = codec.encode([dict(values)], what, skip=1)
    if len(body) > MAX_METADATA_BYTES:
        raise InvalidInputError(f"The {what} would take {len(body):,} bytes; the limit is {MAX_METADATA_BYTES:,}.")
    return codec.decode(body)[0]
