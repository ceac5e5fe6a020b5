"""Recognising what `PondMemoryStore` returned, when it comes back as a tool's result to be stored.

A memory store is not told which session is asking. So it remembers what it has handed out, for the moment that passes
before the agent's session is written.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cachetools import LRUCache

from .. import clients
from ..clients.strands import slots
from ..log import Key, Record, View, codec
from ..model import leaves
from ..operations import recalls
from ..operations.writer import Writer
from ..stores.base import Erasing
from ..system import forks


class Quote(NamedTuple):
    source: Key
    state: tuple[int, int] | None
    message_ids: list[str]
    call_id: str = ""


_handed_out: LRUCache[tuple[str, str], list[Quote]] = LRUCache(20_000)
"""By store, and by the digest of the text or the id of the call."""


def remember(writer: Writer, view: View, message_ids: list[str], text: str) -> None:
    if isinstance(writer.store, Erasing):
        _add(writer, codec.digest(text), [Quote(view.head.key, recalls.state_of(view), message_ids)])


def found_in(writer: Writer, records: Sequence[Record]) -> list[Quote]:
    found = []
    for call_id, text in _results(records) if _handed_out else ():
        names = [(writer.store.identity, name) for name in (call_id, *map(codec.digest, _texts(text)))]
        with forks.barred:
            quotes = [quote._replace(call_id=call_id) for name in names for quote in _handed_out.get(name, ())]
        # An offloader stores the result first, and leaves the session only a preview under the same id.
        if quotes:
            _add(writer, call_id, quotes)
        found += quotes
    return found


def _add(writer: Writer, name: str, quotes: list[Quote]) -> None:
    key = (writer.store.identity, name)
    with forks.barred:
        known = {(quote.source, *quote.message_ids): quote for quote in (*_handed_out.get(key, ()), *quotes)}
        _handed_out[key] = list(known.values())


def _results(records: Sequence[Record]) -> Iterator[tuple[str, str]]:
    for record in records:
        if isinstance(record.slot, int) and b'"toolResult"' in record.body and not record.is_replacement:
            message = clients.read(slots.SOURCE, record)
            yield from (
                ((part.call_id, part.text) for part in message.parts if part.type == "tool_result") if message else ()
            )
        elif isinstance(record.slot, str) and record.body and (call_id := slots.offloaded_call(record.slot)):
            yield call_id, codec.decode(record.body).decode(errors="replace")


def _texts(result: str) -> list[str]:
    """`search_memory` gives its entries as JSON."""
    try:
        return (
            [result, *leaves(codec.parse_json(codec.to_bytes(result)))] if result.startswith(("[", "{")) else [result]
        )
    except (ValueError, RecursionError):
        return [result]
