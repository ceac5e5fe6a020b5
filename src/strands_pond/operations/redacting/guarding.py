"""Keeping redacted text out of later writes: an import of the same file, or an agent that still has the original."""

from msgspec.structs import replace

from ... import clients
from ...clients.shared.ledger import LEDGER, Ledger
from ...log import MAIN, REPEAT, Change, Record, View
from .descriptions import is_bookkeeping, rewrite_info


def guard(view: View, change: Change) -> None:
    """Edit a change to a session that has a ledger. What is said anew is left as it is."""
    format_name = view.head.format
    if not clients.is_known(format_name) or any((r.stream, r.slot) == (MAIN, LEDGER) for r in change.records):
        return
    client, ledger = clients.of(format_name), Ledger.of(view)
    for message_id in client.copies_of_redacted(view, change.records):
        ledger.note_identity(message_id)
    records, has_originals = [], False
    for record in change.records:
        if not record.body or record.is_replacement or is_bookkeeping(record.stream, record.slot):
            records.append(record)
            continue
        is_entry, old = isinstance(record.slot, int), view.get(record.stream, record.slot)
        if client.is_outdated(view, record):
            continue
        was_replaced = bool(old and old.is_replacement)
        if is_entry and not was_replaced and _is_said(format_name, record):
            records.append(record)
            continue
        editor = ledger.editor(only_distinctive=not is_entry, is_traced=was_replaced)
        body, _ = clients.rewrite(format_name, record, editor)
        if body == record.body:
            records.append(record)
        elif not (old and old.body == body):
            records.append(replace(record, body=body, marks=record.redaction_marks if is_entry else record.marks))
            if is_entry and client.repeats_text:
                ledger.note_original(record)
                has_originals = True
    change.records = [*records, ledger.record()] if has_originals else records
    if change.info:
        change.info = rewrite_info(change.info, ledger.editor())[0]


def _is_said(format_name: str, record: Record) -> bool:
    message = None if record.marks & REPEAT else clients.read(format_name, record)
    return message is not None and message.is_said
