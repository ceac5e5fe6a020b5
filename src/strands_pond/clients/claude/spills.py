"""Tool output that is too large for a transcript. Claude saves it in a file, and gives its model a preview.

Each file is a value of the session, under its path from the session's folder.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

from ...log import MAIN, Record, View, backwards, codec, value_of
from .blocks import parts_of
from .layout import SPILLS

_NAME = re.compile(rf"{SPILLS}[/\\]+(\w[\w.-]*\w)")
_NOTICE = re.compile(rf"saved to:? [^\n]{{0,4096}}?{_NAME.pattern}")
_NOTICE_WITHIN = 5000
_TEXT_SUFFIXES = (".txt", ".json")


def record_of(name: str, data: bytes) -> Record:
    """Text is kept as text, so that it can be redacted like any other. Either way the bytes come back the same."""
    content = data.decode(errors="surrogateescape") if name.endswith(_TEXT_SUFFIXES) else data
    return Record(MAIN, name, codec.encode(content, name))


def files(view: View) -> Iterator[tuple[str, bytes]]:
    for name in view.names(MAIN, f"{SPILLS}/"):
        content = value_of(view, MAIN, name)
        yield name, content.encode(errors="surrogateescape") if isinstance(content, str) else content


def whole_output(view: View, preview: str) -> str:
    """The output that a tool's result stands for, if it is a preview and the session has the file."""
    notice = _NOTICE.search(preview, 0, _NOTICE_WITHIN) if SPILLS in preview else None
    content = value_of(view, MAIN, f"{SPILLS}/{notice[1]}") if notice else None
    if not notice or not isinstance(content, str):
        return preview
    if notice[1].endswith(".json"):
        with suppress(ValueError, RecursionError):
            parts = parts_of(codec.parse_json(codec.to_bytes(content)), [])
            return "\n".join(part.text for part in parts) or content
    return content


def names_in(record: Record) -> set[str]:
    """The files that an entry mentions."""
    if SPILLS.encode() not in record.body:
        return set()
    return {f"{SPILLS}/{name}" for name in _NAME.findall(codec.to_text(record.body))}


def results_in(view: View, files: Iterable[Record], within: int | None = None) -> list[Record]:
    """The entries that mention these files, oldest first. With `within`, only among the last so many."""
    names = {file.slot for file in files}
    return [record for record in islice(backwards(view), within) if names & names_in(record)][::-1] if names else []


def named_in(view: View, records: Iterable[Record]) -> list[Record]:
    """The session's files that these entries mention."""
    names = sorted({name for record in records for name in names_in(record)})
    return [value for name in names if (value := view.get(MAIN, name))]
