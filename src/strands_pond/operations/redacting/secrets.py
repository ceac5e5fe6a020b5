"""Finding a secret in text, however many times JSON has escaped it."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Any

from ...clients.shared.rewriting import DISTINCTIVE, Edit, Editor, Place, Span, merged, without_fork_suffix
from ...errors import InvalidInputError
from ...log import Record, codec
from ...model import Part
from .pieces import Pieces

_ESCAPE = re.compile(r'\\(?:u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|["\\/bfnrt])')
_LOOKS_BEYOND_ITS_MATCH = re.compile(r"(?<![\[\\])\^|(?<!\\)\$|\\[AZz]|\(\?<?[=!]")
_SHORT_ESCAPES = {f"\\{letter}": json.loads(f'"\\{letter}"') for letter in '"\\/bfnrt'}
_ENCODED_FILE = (b"base64", b'"mime"', b"__bytes_encoded__")
_UNICODE_ESCAPES = re.compile(r"(?:\\u[0-9a-fA-F]{4})+")
_WORD = re.compile(r"[\w-]+", re.ASCII)
_ESCAPED_ASCII = re.compile(rb"\\u00[2-7]")
_DEEPEST_ESCAPE = 8
_SHORTEST_IN_BINARY = 8
"""Anything shorter turns up in compressed data by chance, and the file would be lost for nothing."""
_SHORTEST_START = 8
"""A title that ends with less of the secret may do so by chance."""


class Secret:
    """The removal that `scrub` makes: each occurrence, and nothing else."""

    takes_whole_parts = False

    def __init__(self, secret: str | re.Pattern[str], replacement: str) -> None:
        # No error quotes the secret, since errors are logged.
        if not isinstance(secret.pattern if isinstance(secret, re.Pattern) else secret, str):
            raise InvalidInputError("The secret is a string, or a pattern compiled from one.")
        self._pattern = re.compile(re.escape(secret)) if isinstance(secret, str) else secret
        if self._pattern.search(""):
            raise InvalidInputError("The secret is empty, or is a pattern that matches the empty string.")
        if isinstance(secret, str) and secret in replacement:
            raise InvalidInputError("The replacement has the secret in it. Choose another.")
        self.is_literal = isinstance(secret, str)
        self._replacement = replacement
        self._looks_beyond = not isinstance(secret, str) and bool(_LOOKS_BEYOND_ITS_MATCH.search(secret.pattern))
        self._one_line = " ".join(secret.split()) if isinstance(secret, str) else ""
        self._start = self._one_line[:_SHORTEST_START]
        self._pieces = Pieces(secret) if isinstance(secret, str) and len(secret) > DISTINCTIVE else None
        telltales = [self._start, self._pieces.end] if self._pieces else [self._start]
        self._words = [max(_WORD.findall(text), key=len, default="").encode() for text in telltales]

    def may_be_in(self, record: Record) -> bool:
        """A quick look at the body, which rules most records out."""
        body = record.body
        if self._looks_beyond or any(marker in body for marker in _ENCODED_FILE):
            return True
        if self.is_literal:
            return any(word in body for word in self._words) or _ESCAPED_ASCII.search(body) is not None
        return self.is_in("\n".join(_texts_in(codec.decode(body))))

    def is_in(self, text: str) -> bool:
        for _ in range(_DEEPEST_ESCAPE):
            if next(self._matches(text), None):
                return True
            if "\\" not in text or (plain := _unescape(text)) == text:
                break
            text = plain
        return False

    def of_parts(self, parts: Sequence[Part], doomed: set[int]) -> Editor:
        return self.edit

    def of_repeats(self, only_distinctive: bool) -> Editor:
        return self.edit

    def of_results(self) -> Editor:
        return self.edit

    def of_quotes(self) -> Editor:
        return self.edit

    def edit(self, value: Any, place: Place) -> Edit | None:
        if not isinstance(value, str):
            return None
        found = self._spans(value, 0) if self.is_in(value) else []
        if place.is_title and self._start:
            found = merged([*found, *self._spans_in_title(value)])
        shortest = _SHORTEST_IN_BINARY if place.is_binary and place.is_file else 1
        # A pattern may match the replacement, which must not be replaced again.
        spans = [span for span in found if span.stop - span.start >= shortest and not self._is_replacement(value, span)]
        return Edit(self._replacement, spans) if spans else None

    def _matches(self, text: str) -> Iterator[tuple[int, int]]:
        yield from (match.span() for match in self._pattern.finditer(text))
        yield from self._pieces.find(text) if self._pieces else ()

    def _spans_in_title(self, title: str) -> Iterator[Span]:
        """There its line breaks are spaces, and it may be cut off."""
        kept = uncut(title)
        for start in (match.start() for match in re.finditer(re.escape(self._start), title)):
            if title.startswith(self._one_line, start):
                yield Span(start, start + len(self._one_line))
            elif self._one_line.startswith(kept[start:]):
                yield Span(start, len(kept))

    def _is_replacement(self, text: str, span: Span) -> bool:
        size = len(self._replacement)
        return text.find(self._replacement, max(span.stop - size, 0), span.start + size) >= 0

    def _spans(self, text: str, escapes: int) -> list[Span]:
        spans = [Span(*match, escapes) for match in self._matches(text)]
        if escapes < _DEEPEST_ESCAPE and (found := list(_ESCAPE.finditer(text))):
            # Each escape becomes one character. `places` has where, and `saved` how much shorter the text is by then.
            places, saved = [], [0]
            for escape in found:
                places.append(escape.start() - saved[-1])
                saved.append(saved[-1] + len(escape[0]) - 1)
            for start, stop, depth in self._spans(_ESCAPE.sub(_unescaped, text), escapes + 1):
                spans.append(
                    Span(start + saved[bisect_left(places, start)], stop + saved[bisect_left(places, stop)], depth)
                )
        return merged(spans)


def uncut(title: str) -> str:
    """The piece of a prompt that a title was made from."""
    return without_fork_suffix(title).removesuffix("…").removesuffix("...").rstrip()


def _texts_in(value: Any) -> Iterator[str]:
    """Its keys, strings, numbers and bytes, in no order."""
    waiting = [value]
    for item in waiting:
        if isinstance(item, str):
            yield item
        elif isinstance(item, dict):
            waiting += item
            waiting += item.values()
        elif isinstance(item, list):
            waiting += item
        else:
            yield item.decode(errors="surrogateescape") if isinstance(item, bytes) else str(item)


def _unescape(text: str) -> str:
    """One level less. It is `_ESCAPE.sub` made fast."""
    pieces = text.split("\\\\")
    for escape, character in _SHORT_ESCAPES.items():
        if escape in text:
            pieces = [piece.replace(escape, character) for piece in pieces]
    if "\\u" in text:
        pieces = [_UNICODE_ESCAPES.sub(_unescaped, piece) for piece in pieces]
    return "\\".join(pieces)


def _unescaped(escape: re.Match[str]) -> str:
    character: str = _SHORT_ESCAPES.get(escape[0]) or json.loads(f'"{escape[0]}"')
    return character
