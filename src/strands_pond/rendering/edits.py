"""The changes to files that a tool call asks for. They are known by the call's shape, whoever's tool it is."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from ..model import leaves

_PATH_NAMES = ("filepath", "path", "absolutepath", "notebookpath", "filename", "file")
_OLD_NAMES = ("oldstring", "oldstr", "oldtext")
_NEW_NAMES = ("newstring", "newstr", "newtext")
_CONTENT_NAMES = ("content", "filetext", "inserttext", "newsource")
_DIFF_NAMES = ("diff", "patch")

_PATCH_START, _PATCH_END = "*** Begin Patch", "*** End Patch"
_PATCHED_FILE = re.compile(r"\*\*\* (Add|Update|Delete) File: (.*)")
_MOST_COMPARED = 1000
"""Comparing takes more than linear time. Beyond this many lines, all the old are shown, and then all the new."""


class Line(NamedTuple):
    sign: str
    """`+`, `-` or a space; or `@` for a line that is not of the file."""
    text: str


class Edit(NamedTuple):
    path: str
    lines: list[Line]


def strings_in(params: Any) -> dict[str, str]:
    """The parameters that are text, under names that are the same for `file_path` and `filePath`."""
    items = params.items() if isinstance(params, dict) else ()
    return {str(name).replace("_", "").lower(): value for name, value in items if isinstance(value, str)}


def first_of(strings: dict[str, str], names: tuple[str, ...]) -> str | None:
    return next((strings[name] for name in names if name in strings), None)


def path_in(strings: dict[str, str]) -> str:
    return first_of(strings, _PATH_NAMES) or ""


def edits_in(params: Any) -> list[Edit]:
    strings = strings_in(params)
    path = path_in(strings)
    if lines := _replacement(strings):
        return [Edit(path, lines)]
    if isinstance(params, dict) and isinstance(several := params.get("edits"), list):
        each = [Edit(path_in(own) or path, _replacement(own)) for own in map(strings_in, several)]
        return [edit for edit in each if edit.lines]
    if path and (content := first_of(strings, _CONTENT_NAMES + _NEW_NAMES)):
        return [Edit(path, _signed("+", _lines(content)))]
    if patched := [edit for text in leaves(params) for patch in _patches(text) for edit in _patched(patch)]:
        return patched
    diff = first_of(strings, _DIFF_NAMES)
    return [Edit(path, list(map(_diff_line, _lines(diff))))] if diff and "@@" in diff else []


def _replacement(strings: dict[str, str]) -> list[Line]:
    old, new = first_of(strings, _OLD_NAMES), first_of(strings, _NEW_NAMES)
    return [] if old is None else list(_compared(_lines(old), _lines(new or "")))


def _compared(old: list[str], new: list[str]) -> Iterator[Line]:
    if len(old) + len(new) > _MOST_COMPARED:
        yield from _signed("-", old) + _signed("+", new)
        return
    for kind, old_start, old_stop, new_start, new_stop in SequenceMatcher(None, old, new).get_opcodes():
        yield from _signed(" " if kind == "equal" else "-", old[old_start:old_stop])
        yield from _signed("+", [] if kind == "equal" else new[new_start:new_stop])


def _patches(text: str) -> Iterator[str]:
    """A patch may be the whole input, or be quoted in a command or a script."""
    for piece in text.split(_PATCH_START)[1:]:
        patch = piece.partition(_PATCH_END)[0]
        if patch.startswith("\\n"):
            with suppress(ValueError):
                patch = json.loads(f'"{patch}"')
        yield patch


def _patched(patch: str) -> list[Edit]:
    edits: list[Edit] = []
    for line in _lines(patch):
        if file := _PATCHED_FILE.match(line):
            edits.append(Edit(file[2], [Line("@", "Deleted")] if file[1] == "Delete" else []))
        elif edits and (edits[-1].lines or line != "@@"):
            edits[-1].lines.append(_diff_line(line))
    return edits


def _diff_line(line: str) -> Line:
    is_of_file = line[:1] in "+- " and not line.startswith(("+++ b/", "--- a/"))
    return Line(line[:1] or " ", line[1:]) if is_of_file else Line("@", line)


def _signed(sign: str, lines: list[str]) -> list[Line]:
    return [Line(sign, line) for line in lines]


def _lines(text: str) -> list[str]:
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []
