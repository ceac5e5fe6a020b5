"""Keeping redacted text out of later writes: an import of the same file, or an agent that still has the original."""

from operator import attrgetter

from msgspec.structs import replace

from ... import clients
from ...clients.shared.fields import object_in
from ...clients.shared.ledger import LEDGER, Ledger
from ...clients.shared.rewriting import Rewriter
from ...log import MAIN, REPEAT, Change, Record, View
from . import echoes
from .descriptions import is_bookkeeping, rewrite_info


def guard(view: View, change: Change) -> None:
    """Edit a change to a session that has a ledger. What is said anew is left as it is."""
    format_name = view.head.format
    if not clients.is_known(format_name) or any((r.stream, r.slot) == (MAIN, LEDGER) for r in change.records):
        return
    client, ledger = clients.of(format_name), Ledger.of(view)
    copies = set(client.copies_of_redacted(view, change.records))
    for message_id in copies:
        ledger.note_identity(message_id)
    new = {(record.stream, record.slot): record for record in change.records}

    def is_of_another(echo: Record, rewriter: Rewriter) -> bool:
        def at(position: int) -> Record | None:
            return view.get(echo.stream, position) or new.get((echo.stream, position))

        return echoes.is_of_another(format_name, echo, rewriter, at, attrgetter("is_redaction"))

    records, has_originals = [], False
    for record in change.records:
        if not record.body or record.is_replacement or is_bookkeeping(record.stream, record.slot):
            records.append(record)
            continue
        is_entry, old = isinstance(record.slot, int), view.get(record.stream, record.slot)
        if client.is_outdated(view, record):
            continue
        was_replaced = bool(old and old.is_replacement)
        is_copy = bool(copies) and old is None and client.owner_of(object_in(record)) in copies
        is_new = is_entry and not (was_replaced or is_copy)
        if is_new and _is_said(format_name, record):
            records.append(record)
            continue
        editor = ledger.editor(only_distinctive=not is_entry, is_traced=was_replaced)
        body, rewriter = clients.rewrite(format_name, record, editor)
        if body == record.body or (is_new and is_of_another(record, rewriter)):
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
