"""`tokeni*`. The index holds hashes of stems, so it can only narrow such a search down. The records then settle it."""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from .english import BASE_FORMS, ENDINGS
from .index import Documents, Postings
from .spotting import chunks_holding, openings_of
from .words import UNSPACED_RUN, WORD, fold, humps, numbers_starting, packed, stem_of, token, words

_STARRED = re.compile(r"([^*]*\w)\*[?!.,;:)]*")
_TAILS = {"", *(ending[start:] for ending in ENDINGS for start in range(len(ending)))}


@dataclass(frozen=True)
class Prefix:
    lead: tuple[str, ...]
    """The tokens that must come just before it, as in `get_user_b*`."""
    letters: str

    @classmethod
    def of(cls, piece: str) -> "Prefix | None":
        match = _STARRED.fullmatch(piece)
        if not (match and (found := words(match[1]))) or UNSPACED_RUN.match(found[-1]):
            return None
        prefix = cls(tuple(map(token, found[:-1])), fold(found[-1]))
        return prefix if prefix.lead or len(prefix.letters) > 1 else None

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        recent: deque[re.Match[str]] = deque(maxlen=len(self.lead) + 1)
        for match in WORD.finditer(text):
            recent.append(match)
            if self._starts(match[0]) and tuple(token(word[0]) for word in recent)[:-1] == self.lead:
                yield recent[0].start(), match.end()

    def count_in(self, text: str) -> int:
        return sum(1 for _ in self.spans(text)) if self.letters in fold(text) else 0

    def postings(self, documents: Documents) -> tuple[list[Postings], list[Postings]]:
        """Those of the terms that are sure to match, and of those that only a document's text can confirm."""
        if self.lead:
            return [], list(documents.postings([" ".join(self.lead)]))
        terms = list(documents.tokens_among(numbers_starting(self.letters)))
        lists = dict(zip(terms, documents.postings(terms), strict=True))
        samples, openings = _samples(documents, lists), openings_of([self.letters])
        certain = [lists[term] for term, text in samples if _stem_in(text, term, openings).startswith(self.letters)]
        # "Tokenizer" has the stem "token", as does much that `tokeni*` should not find.
        forms = [self.letters + tail for tail in _TAILS] + [form for form in BASE_FORMS if self._starts(form)]
        doubtful = {token(form) for form in forms if not stem_of(form).startswith(self.letters)}
        return certain, list(documents.postings(list(doubtful)))

    def _starts(self, word: str) -> bool:
        pieces = [word] if word.islower() else [word, *humps(word)]
        return any(fold(piece).startswith(self.letters) for piece in pieces)


def _samples(documents: Documents, lists: dict[str, Postings]) -> Iterator[tuple[str, str]]:
    """Each token with the text of the first of its documents that can be read."""
    waiting, place = list(lists), 0
    while waiting := [term for term in waiting if place < len(lists[term].docs)]:
        unread = []
        for term, text in zip(
            waiting, documents.texts([int(lists[term].docs[place]) for term in waiting]), strict=True
        ):
            if text:
                yield term, text
            else:
                unread.append(term)
        waiting, place = unread, place + 1


def _stem_in(text: str, term: str, openings: set[str]) -> str:
    """The stem that a token stands for, if the text has it in a word that may start so."""
    for start, stop in chunks_holding({packed([term])}, openings, text):
        for word in (piece for whole in words(text[start:stop]) for piece in (whole, *humps(whole))):
            if token(word) == term:
                return stem_of(word)
    return ""
