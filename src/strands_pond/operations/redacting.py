"""Carrying a redaction into the sessions that inherited the message."""

import base64
from typing import Any

from .. import codec, formats
from ..journal import Journal
from ..log import INHERITED, REDACTED, Change, Head, Record, View, all_records
from .lineage import children

_TEXT_FIELDS = ("text", "content", "message", "output", "error", "title")
"""Where the formats keep what a user or a tool said."""
_TEXT_TYPES = {"image": "text", "document": "text", "input_image": "input_text", "file": "text"}
"""For each format's type of file block, its type of text block. Strands' blocks have no type."""


def carry_redaction(journal: Journal, parent: Head, replacements: dict[str, str]) -> None:
    """Replace redacted texts in what other sessions inherited from this one, whatever their format."""
    redaction = _Redaction(replacements)

    def plan(view: View | None) -> Change | None:
        if view is None:
            return None
        records = []
        for record in all_records(view):
            if record.marks & INHERITED and (new := redaction.applied(old := codec.decode(record.body))) != old:
                records.append(Record(record.stream, record.slot, codec.encode(new), record.marks | REDACTED))
                # This format may read a text as several, and those are what the next conversion copied.
                was, now = (_texts(view.head.format, version) for version in (record, records[-1]))
                onward.update((text, redaction.replacement) for text in was if text not in now)
        return Change(records, view.head.info.but(summary=None), view.head.updated_at, True) if records else None

    for child, _ in list(children(journal.backend, parent)):
        onward = dict(replacements)
        journal.write(child.key, plan)
        carry_redaction(journal, child, onward)


def _texts(format_name: str, record: Record) -> list[str]:
    message = formats.read(format_name, record)
    return [part.text for part in message.parts if part.text.strip()] if message else []


class _Redaction:
    """Redacted texts, in the shapes that a conversion gives them."""

    def __init__(self, replacements: dict[str, str]) -> None:
        self._whole = {codec.well_formed(old): new for old, new in replacements.items()} | replacements
        self._on_one_line = codec.well_formed(" ".join(" ".join(replacements).split()))
        self.replacement = next(iter(replacements.values()), "")

    def applied(self, value: Any, field: object = None) -> Any:
        if isinstance(value, dict) and self._is_redacted_file(value):
            kind = {"type": _TEXT_TYPES[value["type"]]} if "type" in value else {}
            ids = {name: value[name] for name in ("id", "sessionID", "messageID") if name in value}
            return {**kind, **ids, "text": self.replacement}
        if isinstance(value, dict):
            return {name: self.applied(item, name) for name, item in value.items()}
        if isinstance(value, list):
            # opencode's attachments can only be files.
            kept = (item for item in value if field != "attachments" or not self._is_redacted_file(item))
            return [self.applied(item, field) for item in kept]
        if not isinstance(value, str) or field not in _TEXT_FIELDS:
            return value
        if value in self._whole:
            return self._whole[value]
        # A title is the opening of the first prompt.
        if field == "title" and (opening := value.removesuffix("…")) and self._on_one_line.startswith(opening):
            return self.replacement
        # Codex repeats a turn's texts for display, with line breaks between them.
        if field == "message":
            for old, new in self._whole.items():
                value = f"\n{value}\n".replace(f"\n{old}\n", f"\n{new}\n")[1:-1]
        return value

    def _is_redacted_file(self, block: Any) -> bool:
        match block:
            case {"type": "image" | "document", "source": {"data": str(data)}}:
                return data in self._whole
            case {"type": "input_image", "image_url": str(url)} | {"type": "file", "url": str(url)}:
                return url.partition(";base64,")[2] in self._whole
            case dict() if "type" not in block and len(block) == 1:
                match next(iter(block.values())):
                    case {"source": {"bytes": bytes(content)}}:
                        return base64.b64encode(content).decode() in self._whole
        return False
