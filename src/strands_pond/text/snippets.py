"""The part of a text that shows why it matched."""

import re
from itertools import islice

from .query import Query
from .words import WORD, humps, token

WIDTH = 240

_MOST_MATCHES = 200
_SPACE = re.compile(r"\s")


def snippet(text: str, query: Query, width: int = WIDTH) -> tuple[str, list[tuple[int, int]]]:
    """About `width` characters on one line, around the most matches; and where those are in it."""
    wanted = {piece for term in query.terms for piece in term.split()}
    matching = (m for m in WORD.finditer(text) if token(m[0]) in wanted or _has_hump(m[0], wanted))
    spans = [match.span() for match in islice(matching, _MOST_MATCHES)]

    start = 0
    if spans and len(text) > width:
        lead = width // 4
        best, _ = max(spans, key=lambda span: sum(span[0] <= other < span[0] + width - lead for other, _ in spans))
        start = max(0, min(best - lead, len(text) - width))
        if start and (space := _SPACE.search(text, start, best)):
            start = space.end()
    stop = start + width

    opening, closing = "…" if start else "", "…" if stop < len(text) else ""
    shift = len(opening) - start
    highlights = [(low + shift, high + shift) for low, high in spans if start <= low and high <= stop]
    return opening + _SPACE.sub(" ", text[start:stop]) + closing, highlights


def _has_hump(word: str, wanted: set[str]) -> bool:
    return not word.islower() and not wanted.isdisjoint(map(token, humps(word)))
