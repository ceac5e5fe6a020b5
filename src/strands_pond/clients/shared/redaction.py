"""Taking redacted texts out of a record that inherited them."""

from collections.abc import Callable
from typing import Any

from ...log import codec

_TEXT_FIELDS = ("text", "content", "message", "output", "error", "title")
"""Where the formats keep what a user or a tool said."""


class Redaction:
    def __init__(self, replacements: dict[str, str]) -> None:
        self.replacements = {codec.well_formed(old): new for old, new in replacements.items()} | replacements
        """What takes the place of each text. A file counts as its base64."""
        self.replacement = next(iter(replacements.values()), "")
        self.on_one_line = codec.well_formed(" ".join(" ".join(replacements).split()))

    def has_file(self, url: str) -> bool:
        return url.partition(";base64,")[2] in self.replacements

    def applied(self, value: Any, redact: Callable[[Any, Any, "Redaction"], Any], field: object = None) -> Any:
        """The JSON without the texts. `redact` is the `Client`'s, and is given every value that is not one of them."""
        if isinstance(value, str) and field in _TEXT_FIELDS and value in self.replacements:
            return self.replacements[value]
        value = redact(value, field, self)
        if isinstance(value, dict):
            return {name: self.applied(item, redact, name) for name, item in value.items()}
        return [self.applied(item, redact, field) for item in value] if isinstance(value, list) else value
