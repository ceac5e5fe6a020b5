"""Taking text out of a record, and leaving its ids and structure as they are."""

import base64
import binascii
import json
import operator
import re
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from ...log import codec
from .fields import Json

DISTINCTIVE = 12
"""Text this long is taken for a copy, where there is nothing else to tell by."""
REWRITING_COST = 40
"""How many times longer rewriting may take than parsing. JSON with many small values is the slowest."""

_STRUCTURAL_FIELD = re.compile(
    r"(.*_)?((uu)?ids?|type|kinds?|mode|reason|version|at)|.*[a-z](Uuid|Id|ID|Type|Mode)s?"
    r"|subtype|role|status|format|model|mime|timestamp|signature|encrypted_content"
    r"|.*_nodes?|next_nodes_to_execute|execution_order|node_history"
)
_KEYED_BY_ID = frozenset({"node_results", "interrupts", "context"})
_SETTING_FIELDS = frozenset({"cwd", "root", "directory", "gitBranch", "agent", "entrypoint", "finish", "phase"})
_TITLE_FIELDS = frozenset({"title", "customTitle", "aiTitle", "lastPrompt", "thread_name"})
_FORK_SUFFIX = re.compile(r" \([\w #]+\)\Z")
_MCP_RESULT = "structuredContent"
_FIELD_NAME = re.compile(r"\$?[A-Za-z_-]{1,60}")
_DATA_URL = re.compile(r"data:[\w./+;=-]*;base64,")
_JSON_TOKEN = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*')
_DEEPEST_JSON_IN_A_STRING = 8
_NOT_TEXT = re.compile(rb"\A%PDF-|[\0-\6\x0e-\x1a]")
_MOST_PASSES = 100
_NAMED = "\0named "


class Span(NamedTuple):
    start: int
    stop: int
    escapes: int = 0
    """How many times over the text there is JSON-escaped."""


class Edit(NamedTuple):
    replacement: str
    spans: list[Span] | None = None
    """None to replace the whole value."""
    is_distinctive: bool = True
    """Whether any equal value must be a copy. A "yes" that was redacted says nothing of another "yes"."""
    is_remembered: bool = False
    """Whether it was made before. A later redaction may then have edited what it leaves."""


class Place(NamedTuple):
    field: str = ""
    """Empty inside a free value, where names mean nothing to us."""
    is_free: bool = False
    """Whether its shape is the user's own, as a tool's input is. Keys and numbers there are content too."""
    is_file: bool = False
    is_binary: bool = False
    owner: str = ""
    """The id of the message that it is in, if its client says. A short text there is no copy of another message's."""

    @property
    def is_whole_value(self) -> bool:
        return self.is_free and bool(self.field)

    @property
    def is_setting(self) -> bool:
        """A prompt may be just "build", or a folder's path. The setting that has the same value is no copy of it."""
        return self.field in _SETTING_FIELDS

    @property
    def is_title(self) -> bool:
        """A client may make one from a prompt: on one line, and cut short."""
        return self.field in _TITLE_FIELDS


Editor = Callable[[Any, Place], Edit | None]
"""Decides on a string, or on the whole of a free value. Bytes and numbers reach it as strings."""

Mend = Callable[[Json, Json, str], Json]


class Rewriter:
    """Applies an editor to JSON. What is unchanged comes back as the same object."""

    def __init__(
        self,
        editor: Editor,
        free_fields: Collection[str] = (),
        mend: Mend | None = None,
        id_fields: Collection[str] = (),
        owner_of: Callable[[Json], str] | None = None,
    ) -> None:
        self.edits: list[tuple[Any, Edit]] = []
        self.owners: set[str] = set()
        """The messages in which a whole text was replaced."""
        self.ids: list[str] = []
        """What was passed over as an id or a piece of structure."""
        self._editor = editor
        self._free_fields = {*free_fields, _MCP_RESULT}
        self._mend = mend
        self._id_fields = id_fields
        self._owner_of = owner_of
        self._owner = ""
        self._depth = 0

    def visit(self, value: Any, field: str = "", is_free: bool = False, owner: str = "") -> Any:
        self._owner = owner
        for _ in range(_MOST_PASSES):
            made, old = len(self.edits), value
            value = self._visit(old, field, is_free)
            if not any(edit.is_remembered for _, edit in self.edits[made:]) or value == old:
                break
        return value

    def remember(self, name: str, replacement: str) -> None:
        """Note that text was taken out of the thing of this name, which may come back in another form."""
        self.edits.append((_NAMED + name, Edit(replacement)))

    def recall(self, name: str) -> str | None:
        """The replacement that was used in the thing of this name, if an earlier redaction edited it."""
        edit = self._editor(_NAMED + name, Place())
        return edit.replacement if edit and edit.is_remembered else None

    def _edit(self, value: Any, place: Place) -> Edit | None:
        edit = self._editor(value, place._replace(owner=self._owner) if self._owner else place)
        if edit and edit.spans is None and self._owner:
            self.owners.add(self._owner)
        return edit

    def _visit(self, value: Any, field: str = "", is_free: bool = False) -> Any:
        if not is_free and field in self._free_fields and _has_content(field, value):
            is_free = True
            if (edit := self._edit(value, Place(field, True))) and edit.spans is None:
                self.edits.append((value, edit))
                return _in_place_of(value, edit.replacement)
        place = Place(field, is_free)
        if isinstance(value, dict):
            return self._object(value, place)
        if isinstance(value, list):
            return self._list(value, place)
        if isinstance(value, bytes):
            return self._bytes(value, place._replace(is_file=bool(field)))
        if isinstance(value, str):
            prefix = _DATA_URL.match(value)
            return self._base64(value, prefix.end()) if prefix else self._text(value, place)
        if is_free and type(value) in (int, float):
            digits = str(value)
            return value if (edited := self._text(digits, place)) is digits else edited
        return value

    def _object(self, old: dict[Any, Any], place: Place) -> Any:
        new, has_changed, is_free, outer = {}, False, place.is_free, self._owner
        if self._owner_of and not (outer or is_free):
            self._owner = self._owner_of(old)
        for name, item in old.items():
            is_field = not is_free and isinstance(name, str) and _FIELD_NAME.fullmatch(name)
            is_id = place.field in _KEYED_BY_ID and isinstance(name, str) and isinstance(item, dict)
            self.ids += [name] if is_id else []
            new_name = name if is_field or is_id else self._visit(name, is_free=is_free)
            if name == "data" and isinstance(item, str) and _holds_base64(old):
                new_item: Any = self._base64(item, 0)
            elif is_field and name not in self._free_fields and _is_structural(name, item, old, self._id_fields):
                new_item = item
                self.ids += [item] if isinstance(item, str) else item
            else:
                is_named = isinstance(name, str) and (not is_free or isinstance(item, bytes))
                new_item = self._visit(item, name if is_named else "", is_free)
            has_changed |= new_name is not name or new_item is not item
            # Two keys may have become the same.
            while new_name in new:
                new_name = f"{new_name}_"
            new[new_name] = new_item
        self._owner = outer
        if not has_changed:
            return old
        return new if is_free or self._mend is None else self._mend(old, new, self.edits[-1][1].replacement)

    def _list(self, old: list[Any], place: Place) -> list[Any]:
        new = [self._visit(item, place.field if isinstance(item, str) else "", place.is_free) for item in old]
        return old if all(map(operator.is_, new, old)) else new

    def _base64(self, encoded: str, start: int) -> str:
        try:
            data = base64.b64decode(encoded[start:])
        except (binascii.Error, ValueError):
            return self._text(encoded, Place(is_file=True))
        edited = self._bytes(data, Place(is_file=True))
        return encoded if edited is data else encoded[:start] + base64.b64encode(edited).decode() if edited else ""

    def _bytes(self, data: bytes, place: Place) -> bytes:
        """A file that cannot be edited as text is emptied, and its client then puts a note in its place."""
        text = data.decode(errors="surrogateescape")
        place = place._replace(is_binary=bool(_NOT_TEXT.search(data)))
        if (edited := self._text(text, place)) is text:
            return data
        is_lost = place.is_file and (place.is_binary or self.edits[-1][1].spans is None)
        return b"" if is_lost else edited.encode(errors="surrogateescape")

    def _text(self, text: str, place: Place) -> str:
        edit = self._edit(text, place) if text else None
        if not (edit and edit.spans is None) and self._depth < _DEEPEST_JSON_IN_A_STRING and _is_json(text):
            # Piece by piece, so that it is still JSON afterwards.
            self._depth += 1
            edited = _JSON_TOKEN.sub(self._token, text)
            self._depth -= 1
            if edited != text:
                text, edit = edited, self._edit(edited, place)
        if edit is None:
            return text
        self.edits.append((text, edit))
        return _applied(edit, text)

    def _token(self, token: re.Match[str]) -> str:
        value = json.loads(token[0]) if token[0].startswith('"') else token[0]
        edited = self._text(value, Place(is_free=True))
        return token[0] if edited is value else json.dumps(edited, ensure_ascii=token[0].isascii())


def merged(spans: list[Span]) -> list[Span]:
    """In order, with those that overlap made one."""
    result: list[Span] = []
    for span in sorted(spans):
        if result and span.start < result[-1].stop:
            result[-1] = result[-1]._replace(stop=max(span.stop, result[-1].stop))
        elif span.start < span.stop:
            result.append(span)
    return result


def without_fork_suffix(title: str) -> str:
    """A fork is named after its parent, as in "Fix the build (fork #1)"."""
    return _FORK_SUFFIX.sub("", title)


def _has_content(field: str, free_value: Any) -> bool:
    if type(free_value) in (int, float):
        # Under this name, a number is a count of tokens.
        return field != "input"
    if isinstance(free_value, dict) and field == "state" and "node_results" in free_value:
        # An agent's state is the user's. That of a Graph or a Swarm is the SDK's own.
        return False
    return bool(free_value) and isinstance(free_value, dict | list | str)


def _is_structural(name: str, value: Any, holder: Json, id_fields: Collection[str]) -> bool:
    is_tool_name = name in ("name", "tool") and not holder.keys().isdisjoint(("input", "arguments", "state"))
    values = value if isinstance(value, list) else [value]
    is_word = all(isinstance(item, str) and " " not in item for item in values)
    return is_word and bool(is_tool_name or name in id_fields or _STRUCTURAL_FIELD.fullmatch(name))


def _holds_base64(holder: Json) -> bool:
    return holder.get("type") == "base64" or not holder.keys().isdisjoint(("mime", "mimeType", "__bytes_encoded__"))


def _is_json(text: str) -> bool:
    if text[:64].lstrip()[:1] not in ("{", "["):
        return False
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _in_place_of(free_value: Any, replacement: str) -> Any:
    """A tool's input has to stay an object."""
    if isinstance(free_value, str):
        return codec.to_json({"redacted": replacement}) if _is_json(free_value) else replacement
    return {"redacted": replacement}


def _applied(edit: Edit, text: str) -> str:
    if edit.spans is None:
        return edit.replacement
    pieces, done = [], 0
    for start, stop, escapes in edit.spans:
        replacement = edit.replacement
        for _ in range(escapes):
            replacement = json.dumps(replacement)[1:-1]
        pieces += [text[done:start], replacement]
        done = stop
    return "".join([*pieces, text[done:]])
