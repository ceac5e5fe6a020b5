"""Which tool results, in other sessions, quote a session. They go when what they quote does."""

from typing import NamedTuple

import msgspec

from ..clients.shared.ledger import LEDGER
from ..log import MAIN, Change, Key, Record, View, codec, value_of
from .redacting.descriptions import RECALLED
from .writer import Decision, Writer


class Recall(NamedTuple):
    reader: Key
    call_id: str
    message_ids: list[str]


def state_of(view: View | None) -> tuple[int, int] | None:
    """It changes when the session is erased or redacted."""
    if view is None:
        return None
    ledger = view.get(MAIN, LEDGER)
    return view.head.epoch, ledger.seq if ledger else 0


def note(writer: Writer, source: Key, recall: Recall) -> tuple[int, int] | None:
    """Note a recall on its source, and give the source's state at that moment."""
    body = codec.encode(recall)
    record = Record(MAIN, RECALLED + codec.digest(body), body)

    def plan(view: View | None) -> Decision[tuple[int, int] | None]:
        if view is None or view.get(MAIN, record.slot):
            return Decision(None, state_of(view))
        return Decision(Change([record], view.head.info.but(recalled=True), view.head.updated_at), state_of(view))

    return writer.decide(source, plan)[1]


def of(view: View) -> list[Recall]:
    return [msgspec.convert(value_of(view, MAIN, name), Recall) for name in view.names(MAIN, RECALLED)]
