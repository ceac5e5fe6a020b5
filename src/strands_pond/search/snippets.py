"""The part of a text that shows why it matched."""

import heapq
import re
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator
from itertools import islice

from .query import Query
from .spotting import chunks_holding
from .words import UNSPACED_RUN, WORD, humps, normalized, token

WIDTH = 240

_MOST_MATCHES = 200
_LONGEST_PHRASE = 50
_SPACE = re.compile(r"\s")

_Span = tuple[int, int]


def snippet(text: str, query: Query, width: int = WIDTH) -> tuple[str, list[_Span]]:
    """About `width` characters on one line, around the most matches; and where those are in it."""
    spans = _spans(text, query) or (_spans(text, query.otherwise) if query.otherwise else [])

    start = 0
    if spans and len(text) > width:
        lead = width // 4
        best = _richest(text, spans, width - lead)
        start = max(0, min(best - lead, len(text) - width))
        if start and (space := _SPACE.search(text, start, best)):
            start = space.end()
    stop = start + width

    opening, closing = "…" if start else "", "…" if stop < len(text) else ""
    shift = len(opening) - start
    highlights = [(low + shift, min(high, stop) + shift) for low, high in spans if start <= low < stop]
    return opening + _SPACE.sub(" ", text[start:stop]) + closing, highlights


def _richest(text: str, spans: list[_Span], reach: int) -> int:
    """The start of the best stretch. Different words say more about a match than one word many times."""
    starts = [low for low, _ in spans]
    found = [token(text[low:high]) for low, high in spans]
    stretches = (found[first : bisect_left(starts, low + reach)] for first, low in enumerate(starts))
    worth = [(len(set(stretch)), len(stretch)) for stretch in stretches]
    return starts[worth.index(max(worth))]


def _spans(text: str, query: Query) -> list[_Span]:
    found = [_phrases(text, query) if query.exact else _matches(text, query)] if query.terms else []
    found += [prefix.spans(text) for prefix in query.prefixes]
    spans: list[_Span] = []
    for low, high in islice(heapq.merge(*found), _MOST_MATCHES):
        if spans and low <= spans[-1][1]:
            low, high = spans[-1][0], max(spans.pop()[1], high)
        spans.append((low, high))
    return spans


def _phrases(text: str, query: Query) -> Iterator[_Span]:
    """Where the query's one term is whole, or failing that, where its words are."""
    [term] = query.terms
    wanted, found = term.split(), False
    recent: deque[tuple[str, int]] = deque(maxlen=len(wanted))
    if 1 < len(wanted) <= _LONGEST_PHRASE:
        for match in WORD.finditer(text):
            recent.append((last := token(match[0]), match.start()))
            if last == wanted[-1] and [seen for seen, _ in recent] == wanted:
                found = True
                yield recent[0][1], match.end()
    if not found:
        yield from _matches(text, query)


def _matches(text: str, query: Query) -> Iterator[_Span]:
    wanted, chunks = query.tokens, chunks_holding(query.packed_tokens, query.openings, text)
    for match in (word for span in chunks for word in WORD.finditer(text, *span)):
        word = match[0]
        if token(word) in wanted or _has_hump(word, wanted):
            yield match.span()
        if len(word) == 1 and not word.isascii():
            start = match.start()
            pair = normalized(text[start : start + 2])
            if UNSPACED_RUN.fullmatch(pair) and token(pair) in wanted:
                yield start, min(start + 2, len(text))


def _has_hump(word: str, wanted: set[str]) -> bool:
    return not word.islower() and not wanted.isdisjoint(map(token, humps(word)))
