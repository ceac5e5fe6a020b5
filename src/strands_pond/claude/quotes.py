"""Answers of our own MCP tools. The SDK gets them back as it sent them, until what they quote is removed."""

from contextlib import suppress

from .. import answers
from ..clients.claude.entries import to_message
from ..clients.shared.answers import AnswerFilter
from ..clients.shared.lines import Line
from ..errors import DamagedError
from ..log import Key
from ..operations import recalls
from ..operations.importing.known import Known
from ..operations.scope import Scope
from ..stores.base import Erasing, Listing

_MARK = answers.MARK.encode()


def without_answers(lines: list[Line]) -> list[Line]:
    return list(AnswerFilter(to_message)(lines))


def traced(scope: Scope, reader: Key, lines: list[Line]) -> list[Line]:
    """Note each answer on the sessions that it quotes. If one has been erased meanwhile, the lines come without any."""
    is_outdated = False
    for line in (line for line in lines if line.body.find(_MARK) >= 0 and isinstance(scope.store, Erasing)):
        message = to_message(line.entry)
        for part in (part for part in (message.parts if message else ()) if part.type == "tool_result"):
            names, message_ids = answers.quoted_in(part.text)
            for name in names:
                # Another session's damage must not cost this one its entries.
                with suppress(DamagedError):
                    is_outdated |= not _note(scope, name, recalls.Recall(reader, part.call_id, message_ids))
    return without_answers(lines) if is_outdated else lines


def _note(scope: Scope, name: str, recall: recalls.Recall) -> bool:
    """False if the session of that name was erased. One that is in another store cannot be followed."""
    if start := answers.SHORTENED.fullmatch(name):
        keys = [head.key for head in scope.store.heads(Listing(scope.project, id_prefix=start[1]))]
    else:
        keys = scope.store.find(name) if scope.project is None else [Key(scope.project, name)]
    heads = []
    for key in keys:
        with scope.store.read(key) as view:
            heads += [view.head] if view else []
    for head in heads:
        # An answer has the session's title, which may be its first prompt.
        titled_by = [head.info.first_prompt.message_id] if head.info.first_prompt else []
        recalls.note(scope.writer, head.key, recall._replace(message_ids=recall.message_ids + titled_by))
    return bool(heads) or not Known(scope, list_by_source=True).was_erased(name)
