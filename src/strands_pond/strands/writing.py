"""An agent's write may reach beyond its session: with a redaction, or with a result that quotes another."""

# Every append makes the inner functions again, and would evaluate their annotations too.
from __future__ import annotations

import logging
from collections.abc import Callable
from typing import NamedTuple, TypeVar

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


class _Reach(NamedTuple):
    redacted: list[Redacted]
    quoted: list[quotes.Quote]


def write(writer: Writer, key: Key, plan: Callable[[View | None], Decision[_Result]]) -> tuple[Head | None, _Result]:
    """The other sessions are seen to first, so that no crash can leave them out. The plan is then run again."""

    def look_first(view: View | None) -> Decision[_Result | _Reach]:
        decision = plan(view)
        records = decision.change.records if decision.change else ()
        redacted, quoted = redacted_in(view, records), quotes.found_in(writer, records)
        if redacted or quoted:
            return Decision(None, _Reach(redacted, quoted))
        return Decision(decision.change, decision.result)

    head, result = writer.decide(key, look_first)
    if not isinstance(result, _Reach):
        return head, result
    redacted, quoted = result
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
