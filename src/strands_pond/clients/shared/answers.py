"""Putting a placeholder wherever a client has written down an answer of our own MCP tools."""

import operator
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import takewhile
from typing import Any

from ... import answers
from ...errors import InvalidInputError
from ...log import codec
from ...model import Message, leaves
from .fields import Json, as_object
from .lines import Line

_MARK = answers.MARK.encode()
_RECENT_LINES = 50

Read = Callable[[Json], Message | None]


def without_answers(value: Any, read: Read | None = None) -> Any:
    """Some JSON with a placeholder for each answer in its strings. If there is none, it comes back as the same object.

    `read` gives what it says. An answer that the user pasted is the user's own text, and reasoning has to match its
    signature, so those stay.
    """
    if not any(answers.MARK in leaf for leaf in leaves(value)):
        return value
    message = read(as_object(value)) if read else None
    return _edited(value, partial(answers.replaced, spared=_spared(message) if message else ()))


def document_without_answers(data: bytes, read: Read | None = None) -> bytes:
    """The same for the bytes of a file, which need not be JSON."""
    if _MARK not in data:
        return data
    try:
        old = codec.parse_input(data)
    except InvalidInputError:
        return answers.replaced(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")
    return data if (new := without_answers(old, read)) is old else codec.to_line(codec.encode(new)).rstrip()


def fingerprint_without_answers(line: Line) -> bytes:
    """The one that it has if an import stored it."""
    return codec.fingerprint(without_answers(line.entry)) if _MARK in line.body else line.fingerprint


class AnswerFilter:
    """The same for the lines of a transcript, in order.

    A script may print only parts of an answer, which have no seal. If its client has logged the whole answer first, as
    bookkeeping, those parts are known in the result that comes next. What a command printed is logged too, and stays
    though an answer may have the same words.
    """

    def __init__(self, read: Read, keeps_sizes: bool = False) -> None:
        self._read, self._keeps_sizes = read, keeps_sizes
        self._logged = ""
        self._recent = deque[Line](maxlen=_RECENT_LINES)

    @property
    def awaits_result(self) -> bool:
        return bool(self._logged)

    def __call__(self, lines: Iterable[Line]) -> Iterator[Line]:
        for line in lines:
            self._recent.append(self._filtered(line) if self._logged or line.body.find(_MARK) >= 0 else line)
            yield self._recent[-1]

    def _filtered(self, line: Line) -> Line:
        message, entry = self._read(as_object(line.entry)), without_answers(line.entry, self._read)
        if message is None or not message.parts:
            self._logged += "".join(answer for leaf in leaves(line.entry) for answer in answers.answers_in(leaf))
        elif self._logged:
            if message.role == "tool":
                result = self._read(entry) or message
                entry = _edited(entry, partial(_less_excerpts, result, self._logged, self._also_logged()))
            self._logged = ""
        if entry is line.entry:
            return line
        body = codec.encode(entry)
        if self._keeps_sizes:
            body = body[:-1].ljust(len(line.body) - 1) + body[-1:]
        return Line(entry, body, original=line.fingerprint)

    def _also_logged(self) -> str:
        """The text of the bookkeeping since the last message, as it is stored."""
        lines = takewhile(self._is_bookkeeping, reversed(self._recent))
        return "\n".join(leaf for line in lines for leaf in leaves(line.entry))

    def _is_bookkeeping(self, line: Line) -> bool:
        message = self._read(as_object(line.entry))
        return message is None or not message.parts


def _less_excerpts(result: Message, quoted: str, own: str, text: str) -> str:
    """Only in the result itself. An id or a type may well be in an answer too."""
    is_result = text == result.tool_text or (" " in text and text in result.tool_text)
    return answers.without_excerpts(text, quoted, own) if is_result else text


def _spared(message: Message) -> set[str]:
    said = [message.text] if message.role == "user" else []
    thought = [part.text for part in message.parts if part.type == "reasoning"]
    return {header for text in said + thought for header in answers.headers_in(text)}


def _edited(value: Any, edit: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return edit(value)
    if not isinstance(value, dict | list):
        return value
    old = list(value.values()) if isinstance(value, dict) else value
    new = [_edited(item, edit) for item in old]
    if all(map(operator.is_, new, old)):
        return value
    return dict(zip(value, new, strict=True)) if isinstance(value, dict) else new
