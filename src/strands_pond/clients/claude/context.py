"""The conversation as Claude's model sees it, for another client to carry on."""

from ...log import MAIN, Record, View
from ...model import Message
from ..shared.fields import Json, obj, object_in, text
from ..shared.turns import as_said
from . import markup
from .chain import live_entries
from .entries import to_message


def context(view: View, before: Record | None) -> list[Message]:
    records = view.entries(MAIN, stop=before.position + 1) if before else view.entries(MAIN)
    entries = [object_in(record) for record in records]
    places = {id(entry): record.message_id for record, entry in zip(records, entries, strict=True)}
    live = live_entries(entries, before_last=before is not None)
    messages, prompt = [], ""
    for entry in [*live, *_unplaced(entries[:-1] if before else entries, live)]:
        if (message := to_message(entry)) is None:
            continue
        message.id = places[id(entry)]
        if message.parts and (message.is_said or not (entry.get("isMeta") or entry.get("type") == "attachment")):
            prompt = message.text if message.role == "user" else ""
        messages.append(_with_its_work(entry, message, prompt))
    return messages


def _with_its_work(entry: Json, message: Message, prompt: str) -> Message:
    """Much that no one typed is still part of the work, and the next model must have it.

    `prompt` is what the user typed, if the entry came with that.
    """
    if entry.get("isCompactSummary") or obj(entry, "origin").get("kind") == "task-notification":
        return as_said(message)
    is_attached = entry.get("type") == "attachment"
    # A command's expansion, a skill's text, or another agent's message.
    is_supplied = entry.get("isMeta") and (prompt.startswith("/") or "sourceToolUseID" in entry or "origin" in entry)
    for part in (part for part in message.parts if part.injected):
        if part.type == "file" or markup.is_work(part.text):
            part.injected = False
        elif (is_attached or is_supplied) and not markup.is_noise(part.text):
            # What Claude attaches by itself, as it does after a compaction, must not pass for the user's request.
            part.text = markup.as_reminder(part.text) if is_attached and "@" not in prompt else part.text
            part.injected = False
    return message


def _unplaced(entries: list[Json], live: list[Json]) -> list[Json]:
    """Entries of unknown kinds that are not on the chain. They may hold conversation, so they have to be counted."""
    on_chain = {text(entry, "uuid") for entry in live}
    others = (entry for entry in entries if entry.get("type") not in ("user", "assistant"))
    return [
        entry
        for entry in others
        if text(entry, "uuid") not in on_chain and (message := to_message(entry)) and not message.parts
    ]
