"""Carrying a redaction into the sessions that inherited the message."""

from functools import partial

from .. import clients
from ..clients.shared.redaction import Redaction
from ..log import INHERITED, REDACTED, Change, Head, Record, View, all_records, codec
from .lineage import children
from .writer import Decision, Writer


def carry_redaction(writer: Writer, parent: Head, replacements: dict[str, str]) -> None:
    """Replace redacted texts in what other sessions inherited from this one, whatever their format."""
    for child, _ in list(children(writer.store, parent)):
        _, more = writer.decide(child.key, partial(_redact_inherited, Redaction(replacements)))
        carry_redaction(writer, child, replacements | more)


def _redact_inherited(redaction: Redaction, view: View | None) -> Decision[dict[str, str]]:
    """A format may read one text as several, and those are what the next conversion copied. They are the result."""
    if view is None or not clients.is_known(view.head.format):
        return Decision(None, {})
    redact, records, more = clients.of(view.head.format).redact, [], dict[str, str]()
    for record in all_records(view):
        if record.marks & INHERITED and (new := redaction.applied(old := codec.decode(record.body), redact)) != old:
            records.append(Record(record.stream, record.slot, codec.encode(new), record.marks | REDACTED))
            was, now = (_texts(view.head.format, version) for version in (record, records[-1]))
            more.update((text, redaction.replacement) for text in was if text not in now)
    change = Change(records, view.head.info.but(summary=None), view.head.updated_at, purge=True)
    return Decision(change if records else None, more)


def _texts(format_name: str, record: Record) -> list[str]:
    message = clients.read(format_name, record)
    return [part.text for part in message.parts if part.text.strip()] if message else []
