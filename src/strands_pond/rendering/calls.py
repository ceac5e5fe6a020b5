"""What a tool call does, at a glance."""

import json
import re
from typing import Any, NamedTuple

from ..model import Part, leaves, portable
from .edits import Edit, edits_in, first_of, path_in, strings_in

_COMMAND_NAMES = ("command", "cmd")
_TELLING_NAMES = ("pattern", "query", "url", "description")
_READS = re.compile(r"(?:read|view|cat)_?(?:file)?|file_?read", re.IGNORECASE)
_LONGEST_GIST = 160
_SHORT_EDIT = 30


class Call(NamedTuple):
    gist: str
    edits: list[Edit]
    file_read: str
    """The path of the file whose text is its result, if there is one."""

    @property
    def is_short_edit(self) -> bool:
        return 0 < sum(len(edit.lines) for edit in self.edits) <= _SHORT_EDIT

    def count_of(self, sign: str) -> int:
        return sum(line.sign == sign for edit in self.edits for line in edit.lines)


def call_of(part: Part, cwd: str | None, with_edits: bool) -> Call:
    def shortened(path: str) -> str:
        return path[len(cwd) + 1 :] if cwd and path.startswith((f"{cwd}/", f"{cwd}\\")) else path

    strings = strings_in(part.params)
    edits = [edit._replace(path=shortened(edit.path)) for edit in edits_in(part.params)] if with_edits else []
    path = shortened(path_in(strings))
    gist = (
        ", ".join(dict.fromkeys(edit.path for edit in edits))
        or first_of(strings, _COMMAND_NAMES)
        or first_of(strings, _TELLING_NAMES)
        or path
        or " ".join(leaves(part.params))
    )
    return Call(gist.strip()[:_LONGEST_GIST], edits, path if _READS.fullmatch(part.name) else "")


def input_of(params: Any) -> list[tuple[str, str]]:
    """A call's input as named blocks of text. Commands and long texts stand alone, free of JSON's escapes."""
    if not isinstance(params, dict):
        return [] if params is None else [("", params if isinstance(params, str) else as_json(params))]
    texts = {
        name: value
        for name, value in params.items()
        if isinstance(value, str) and (name in _COMMAND_NAMES or "\n" in value)
    }
    rest = {name: value for name, value in params.items() if name not in texts}
    return [*texts.items(), *([("", as_json(rest))] if rest else [])]


def as_json(value: Any) -> str:
    line = json.dumps(value := portable(value), ensure_ascii=False)
    return line if len(line) <= 100 else json.dumps(value, indent=2, ensure_ascii=False)
