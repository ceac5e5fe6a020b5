"""Users' SQL as a statement that is safe to run.

A setting or a role would not confine it, since a query can undo either. So it is cut into tokens, each name in it is
checked, and the server is sent those very tokens, with a space between each two.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from ...errors import InvalidInputError
from .. import results
from ..base import Params
from .schema import VIEWS

_LETTER = r"A-Za-z_\x80-\U0010ffff"
_TOKEN = re.compile(
    rf"""(?P<space>[ \t\n\r\f\v]+|--[^\n\r]*)
    |(?P<comment>/\*)
    |(?P<string>[eE]'(?:[^'\\]|\\.|'')*'|[bBxXnN]?'(?:[^']|'')*'|\$(?P<tag>(?:[{_LETTER}][{_LETTER}0-9]*)?)\$.*?\$(?P=tag)\$)
    |(?P<word>[{_LETTER}][{_LETTER}0-9$]*)
    |(?P<quoted>"(?:[^"]|"")+")
    |(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?![{_LETTER}]))
    |(?P<escaped>\?\?[|&]?|@\?)
    |(?P<mark>\?[0-9]{{0,5}}|\$[0-9]{{1,5}})
    |(?P<named>:[{_LETTER}][{_LETTER}0-9]*)
    |(?P<symbol>:[:=]|[()\[\],;.:]|(?:(?!--|/\*)[-+*/<>=~!@#%^&|])+)""",
    re.VERBOSE | re.DOTALL,
)
_COMMENT_EDGE = re.compile(r"/\*|\*/")
_NAMES = ("word", "quoted", "named")
_OPENINGS = ("select", "with", "values", "table", "(")
_HARMLESS_SYSTEM_NAMES = ("pg_size_pretty", "pg_column_size", "pg_sleep")


@dataclass
class Statement:
    text: str
    params: list[Any]
    names: set[str]
    """Any may be a function's, wherever it stands: PostgreSQL takes `x.f` and `treat(x AS f)` for `f(x)`."""
    qualifiers: set[str]
    """Those that may be schemas."""


def parse(query: str, params: Params, schema: str) -> Statement:
    tokens = _tokens(query)
    while tokens and tokens[-1][1] == ";":
        tokens.pop()
    names = [_name(*token) for token in tokens]
    # The views' own schema may be named, as a BI tool would. It is left out, since the names then mean the same.
    for at in reversed(range(len(names) - 2)):
        if names[at : at + 2] == [schema, "."] and names[at + 2] in VIEWS:
            del tokens[at : at + 2], names[at : at + 2]
    _check_form(tokens, names)
    return Statement(
        *_numbered(tokens, params),
        names={name for name, (kind, _) in zip(names, tokens, strict=True) if kind in _NAMES},
        qualifiers={name for name, after in pairwise(names) if after == "."},
    )


def refused(name: str) -> InvalidInputError:
    return InvalidInputError(f"{name!r} is out of a query's reach. {results.READ_ONLY}")


def _tokens(query: str) -> list[tuple[str, str]]:
    """Each with its kind."""
    if "\0" in query or re.search("[\ud800-\udfff]", query):
        raise results.failed("it has a NUL or a lone surrogate")
    tokens, at = [], 0
    while at < len(query):
        if (match := _TOKEN.match(query, at)) is None or match.lastgroup is None:
            raise results.failed(f"it cannot be read from {query[at : at + 20]!r} on")
        at = _after_comment(query, at) if match.lastgroup == "comment" else match.end()
        if match.lastgroup not in ("space", "comment"):
            tokens.append((match.lastgroup, match[0]))
    return tokens


def _after_comment(query: str, start: int) -> int:
    depth = 0
    for edge in _COMMENT_EDGE.finditer(query, start):
        if (depth := depth + (1 if edge[0] == "/*" else -1)) == 0:
            return edge.end()
    raise results.failed("a comment has no end")


def _name(kind: str, text: str) -> str:
    if kind == "quoted":
        return text[1:-1].replace('""', '"')
    # The server folds only ASCII.
    return text.removeprefix(":").encode().lower().decode() if kind in ("word", "named") else text


def _check_form(tokens: list[tuple[str, str]], names: list[str]) -> None:
    depth = 0
    for (_, text), name in zip(tokens, names, strict=True):
        depth += (text == "(") - (text == ")")
        if depth < 0 or text == ";":
            raise InvalidInputError(results.READ_ONLY)
        # The catalogs are all named so, and need no schema before them. `_pg_class` is an array of that one's rows.
        if name.startswith(("pg_", "_pg_")) and name not in _HARMLESS_SYSTEM_NAMES:
            raise refused(name)
    if not names or names[0] not in _OPENINGS:
        raise InvalidInputError(results.READ_ONLY)


def _numbered(tokens: list[tuple[str, str]], params: Params) -> tuple[str, list[Any]]:
    """The text with `$1`, `$2` and so on, and their values. Each use has its own number, and so its own type."""
    pieces, values, used, brackets = [], [], 0, 0
    for kind, text in tokens:
        brackets += (text == "[") - (text == "]")
        # In brackets, a colon may be that of a slice.
        if kind == "named" and isinstance(params, Mapping) and (text[1:] in params or not brackets):
            if text[1:] not in params:
                raise results.failed(f"it has no value for {text}")
            value = params[text[1:]]
        elif kind == "mark" and params and not isinstance(params, Mapping):
            number = int(text[1:] or used + 1)
            if not 0 < number <= len(params):
                raise results.failed(f"it has more parameters than the {len(params)} given")
            value, used = params[number - 1], max(used, number)
        elif kind == "mark" and text != "?":
            raise results.failed(f"it has no value for {text}")
        else:
            pieces.append(text.replace("??", "?") if kind == "escaped" else text)
            continue
        # As a parameter, a NULL would need a type even in `? IS NULL`.
        values += [] if value is None else [value]
        pieces.append("NULL" if value is None else f"${len(values)}")
    if not isinstance(params, Mapping) and used < len(params):
        raise results.failed(f"it has {used} parameters, and {len(params)} were given")
    return " ".join(pieces), values
