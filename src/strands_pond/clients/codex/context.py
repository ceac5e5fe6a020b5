"""What Codex would send its model, as far as another model can use it."""

import re

from ...log import Record, View
from ...model import Message, Part
from ..shared.fields import Json, count, objects, text
from ..shared.turns import as_said
from .failures import Failures
from .items import ENCRYPTED_SUMMARIES, is_prompt, labels_of
from .lines import ITEM, Line, line_in, parse
from .messages import read_line
from .threads import Thread

_ASKED_FOR = re.compile(r"\s*<(?:skill|subagent_notification|user_action|user_shell_command)>")
"""Codex wrote these, but they hold what the user asked for: a skill, a subagent's answer, a review, a command."""

_Step = tuple[Record, Line, Message | None]


def context(view: View, before: Record | None) -> list[Message]:
    messages: list[Message] = []
    prompts: list[Message] = []
    for record, line, message in _not_rolled_back(Thread.of(view).history(before)):
        if message:
            message.id = record.message_id
            messages.append(message)
            prompts += [message] if is_prompt(message) else []
        elif not _is_encrypted(line.payload) or not prompts:
            messages = _after_compaction(line.payload, prompts)
            for kept in messages:
                kept.id = kept.id or record.message_id
    return [as_said(message) if _is_asked_for(message) else message for message in messages]


def _not_rolled_back(history: list[Record]) -> list[_Step]:
    """The messages and the compactions. Rolling back takes the last few prompts, and all that followed them."""
    kept: list[_Step] = []
    turn_starts: list[int] = []
    failures = Failures()
    for record in history:
        line = line_in(record)
        has_failed, message = failures.read(line), read_line(line)
        if line.event == "thread_rolled_back" and turn_starts and (turns := count(line.payload, "num_turns")):
            del kept[turn_starts[-turns:][0] :], turn_starts[-turns:]
        elif message or line.kind == "compacted":
            if message and message.parts and has_failed:
                message.parts[0].is_failure = True
            if message and is_prompt(message):
                turn_starts.append(len(kept))
            kept.append((record, line, message))
    return kept


def _is_encrypted(compaction: Json) -> bool:
    """Only the server that wrote such a summary can read it, so another model gets what was summarised."""
    return any(item.get("type") in ENCRYPTED_SUMMARIES for item in objects(compaction, "replacement_history"))


def _after_compaction(compaction: Json, prompts: list[Message]) -> list[Message]:
    summary = text(compaction, "message")
    written_out = [Message("user", [Part("text", summary)])] if summary else []
    if not (items := objects(compaction, "replacement_history")):
        # Early releases keep only the summary, and put the prompts back ahead of it as they load the rollout.
        return [*prompts, *written_out]
    messages = []
    for item in items:
        if message := read_line(parse({"type": ITEM, "payload": item})):
            is_summary = any(label.startswith("compaction") for label in labels_of(item))
            is_summary |= bool(summary) and message.role == "user" and any(summary in p.text for p in message.parts)
            messages.append(as_said(message) if is_summary else message)
            written_out = [] if is_summary else written_out
    return [*messages, *written_out]


def _is_asked_for(message: Message) -> bool:
    return message.injected and bool(message.parts) and all(_ASKED_FOR.match(part.text) for part in message.parts)
