"""Finding what is left of a secret where a client cut a long text short, as for a preview."""

import os
import re
from collections.abc import Iterator

from ...clients.shared.rewriting import DISTINCTIVE

_CUT_FOLLOWS = re.compile(r"\s{0,2}(?:…|\.\.\.)|\n\n?\[| \[ref: ")
_CUT_PRECEDES = re.compile(r"(?:…|\.\.\.)\]?\s{0,2}\Z")
_LONGEST_MARK = 6


class Pieces:
    """A piece counts if it is at least half of the secret. Less may be a prefix that every key of its kind has."""

    def __init__(self, secret: str) -> None:
        self._secret = secret
        least = max(DISTINCTIVE, (len(secret) + 1) // 2)
        self.start, self.end = secret[:least], secret[-least:]

    def find(self, text: str) -> Iterator[tuple[int, int]]:
        size = len(self._secret)
        for start in _places(self.start, text):
            stop = start + _shared_length(text[start : start + size], self._secret)
            # The mark's first dot may pass for the secret's next character.
            if cut := next((at for at in (stop, stop - 1) if _CUT_FOLLOWS.match(text, at)), None):
                yield start, cut
        for stop in (place + len(self.end) for place in _places(self.end, text)):
            start = stop - _shared_length(text[max(stop - size, 0) : stop][::-1], self._secret[::-1])
            cuts = (at for at in (start, start + 1) if _CUT_PRECEDES.search(text, max(at - _LONGEST_MARK, 0), at))
            if cut := next(cuts, None):
                yield cut, stop


def _places(piece: str, text: str) -> Iterator[int]:
    place = text.find(piece)
    while place >= 0:
        yield place
        place = text.find(piece, place + len(piece))


def _shared_length(one: str, other: str) -> int:
    return len(os.path.commonprefix([one, other]))  # noqa: RUF071 - these are no paths
