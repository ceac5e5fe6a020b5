"""An agent's write may reach beyond its session: with a redaction, or with a result that quotes another."""

import logging
from collections.abc import Callable
from typing import TypeVar

from ..clients.strands import slots
from ..log import Head, Key, View
from ..operations import recalls
from ..operations.redacting.calls import Redacted, blank_recalls, carry_ahead, redacted_in
from ..operations.scope import Scope
from ..operations.writer import Decision, Writer
from ..system.spans import span
from . import quotes

logger = logging.getLogger(__name__)

_Result = TypeVar("_Result")


def write(writer: Writer, key: Key, plan: Callable[[View | None], Decision[_Result]]) -> tuple[Head | None, _Result]:
    """The other sessions are seen to first, so that no crash can leave them out. The plan is then run again."""

    def look_first(view: View | None) -> Decision[tuple[_Result, list[Redacted], list[quotes.Quote]]]:
        decision = plan(view)
        records = decision.change.records if decision.change else ()
        redacted, quoted = redacted_in(view, records), quotes.found_in(writer, records)
        return Decision(None if redacted or quoted else decision.change, (decision.result, redacted, quoted))

    head, (result, redacted, quoted) = writer.decide(key, look_first)
    if not redacted and not quoted:
        return head, result
    scope = Scope(writer, key.project)
    if redacted:
        with span("redact", *key):
            for problem in carry_ahead(scope, key, redacted, slots.SOURCE).problems:
                logger.warning("%s", problem)
    noted = [(quote, recalls.Recall(key, quote.call_id, quote.message_ids)) for quote in quoted]
    # A source may have been erased or redacted since the tool read it.
    outdated = [recall for quote, recall in noted if recalls.note(writer, quote.source, recall) != quote.state]
    written = writer.decide(key, plan)
    blank_recalls(scope, outdated)
    return written
