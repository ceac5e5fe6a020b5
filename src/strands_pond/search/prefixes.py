"""`tokeni*`. The index holds hashes of stems, so it can only narrow such a search down. The records then settle it."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from .english import BASE_FORMS, ENDINGS
from .index import Documents, Postings
from .words import UNSPACED_RUN, WORD, chunks_holding, fold, humps, numbers_starting, stem_of, token, words

_STARRED = re.compile(r"([^*]*\w)\*[?!.,;:)]*")
_TAILS = {"", *(ending[start:] for ending in ENDINGS for start in range(len(ending)))}
_MOST_CONFIRMED = 1000

_Row = tuple[int, int, int, int]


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

    def postings(self, documents: Documents) -> Postings:
        if self.lead:
            return _joined(self._confirmed(documents, [" ".join(self.lead)]))
        # "Tokenizer" has the stem "token", as does much that `tokeni*` should not find.
        forms = [self.letters + tail for tail in _TAILS] + [form for form in BASE_FORMS if self._starts(form)]
        doubtful = {token(form) for form in forms if not stem_of(form).startswith(self.letters)}
        rows = list(self._confirmed(documents, doubtful))
        for term in documents.tokens_among(numbers_starting(self.letters)):
            postings = documents.postings(term)
            if _stem_behind(term, map(documents.text, postings.docs)).startswith(self.letters):
                rows += zip(*postings, strict=True)
        return _joined(rows)

    def _starts(self, word: str) -> bool:
        pieces = [word] if word.islower() else [word, *humps(word)]
        return any(fold(piece).startswith(self.letters) for piece in pieces)

    def _confirmed(self, documents: Documents, terms: Iterable[str]) -> Iterator[_Row]:
        """The latest of the documents with these terms whose text has the prefix."""
        rows = {row[0]: row for term in terms for row in zip(*documents.postings(term), strict=True)}
        found = 0
        for doc, _, length, session in sorted(rows.values(), reverse=True):
            text = documents.text(doc)
            if self.letters in fold(text) and (count := sum(1 for _ in self.spans(text))):
                yield doc, count, length, session
                if (found := found + 1) == _MOST_CONFIRMED:
                    return


def _stem_behind(term: str, texts: Iterable[str]) -> str:
    """The stem that a token stands for, from the first of these texts that shows it."""
    for text in texts:
        for start, stop in chunks_holding({term}, text):
            for word in (piece for whole in words(text[start:stop]) for piece in (whole, *humps(whole))):
                if token(word) == term:
                    return stem_of(word)
        if text:
            break
    return ""


def _joined(rows: Iterable[_Row]) -> Postings:
    joined: dict[int, _Row] = {}
    for doc, count, length, session in rows:
        joined[doc] = (doc, count + (joined[doc][1] if doc in joined else 0), length, session)
    return Postings(*([row[column] for row in joined.values()] for column in range(4)))
