"""Finding a few words in a long text, without working out the token of every word in it."""

import heapq
import re
from collections.abc import Iterable, Iterator
from itertools import groupby

from .english import BASE_FORMS
from .words import spaced, tokens_in

_NOT_ASCII = re.compile(r"[^\0-\x7f][^ ]*")
_MOST_OPENINGS = 40


def openings_of(stems: Iterable[str]) -> set[str]:
    """A word that is all ASCII, and whose stem starts with one of these, starts with one of the result."""
    # The stemmer changes at most two letters at the end of what it keeps, as when "dying" becomes "die".
    openings = {stem[: max(len(stem) - 2, 1)] for stem in stems if stem.isascii()}
    regular = tuple(openings)
    openings.update(
        form for form, base in BASE_FORMS.items() if base.startswith(regular) and not form.startswith(regular)
    )
    # Each costs a pass over the text.
    return openings if len(openings) <= _MOST_OPENINGS else {opening[0] for opening in openings}


def chunks_holding(wanted: set[bytes], openings: set[str], text: str) -> Iterator[tuple[int, int]]:
    """Where the chunks with any of these packed tokens are, in order. `openings` are those of the tokens' stems."""
    text = spaced(text) + " "
    lowered = text.encode("ascii", "replace").lower().decode()
    searches = [_ends_of_chunks_with(opening, lowered) for opening in openings if opening in lowered]
    if not text.isascii():
        searches.append(match.end() for match in _NOT_ASCII.finditer(text))
    for end, _ in groupby(heapq.merge(*searches)):
        start = text.rfind(" ", 0, end) + 1
        if not wanted.isdisjoint(tokens_in(text[start:end])):
            yield start, end


def _ends_of_chunks_with(letters: str, text: str) -> Iterator[int]:
    end = 0
    while (start := text.find(letters, end)) >= 0:
        yield (end := text.index(" ", start))
