"""BM25 over any of a query's terms, for single documents and for whole sessions.

A database's own ranking visits every row that holds any term, and weighs terms by the whole store rather than the
project. Here the rarer terms pick the candidates, and all the terms score them.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from .dates import day_of
from .index import Documents, Postings, Turn
from .query import Query

# The usual values for short passages, where length says little about relevance, and then for long documents.
_K1, _B = 0.9, 0.4
_SESSION_K1, _SESSION_B = 1.2, 0.75

_FEW_DOCS = 5000
"""In a corpus of no more documents, every term picks candidates. In a larger one, so does a rarest term in no more."""
_MOST_POSTINGS = 3000
"""The next rarest join in while they have no more documents than this between them."""
_CANDIDATES = 100
_CANDIDATES_AMONG_FEW = 500
_MOST_LOOKED_UP = 2000


class Matches:
    """The best documents for a query that pass the filters: at least `limit`, if that many match."""

    def __init__(self, documents: Documents, query: Query, limit: int) -> None:
        self._documents, self._query = documents, query
        self._totals = documents.totals()
        self.is_wide = self._totals.docs <= _FEW_DOCS
        self._rare: list[tuple[float, Postings]] = []
        self._holders: dict[str, list[int]] = {}
        self._common: dict[str, float] = {}
        self.turns: dict[int, Turn] = {}
        self.scores: dict[int, float] = {}
        self.likely_verbatim: list[int] = []
        """Those that have the rarer words of a verbatim term. A long log may well, and yet score low."""
        if self._totals.docs:
            self._weigh_terms()
            self._score(max(2 * limit, _CANDIDATES_AMONG_FEW if self.is_wide else _CANDIDATES))

    def session_scores(self) -> dict[int, float]:
        """The candidates' sessions, each scored as one document. Common terms are in nearly all, and are left out."""
        sessions, words = self._totals.sessions, self._totals.words
        dampings = {
            session: _SESSION_K1 * (1 - _SESSION_B + _SESSION_B * length * sessions / words)
            for session, length in self._documents.session_lengths({turn.session for turn in self.turns.values()})
        }
        scores = dict.fromkeys(dampings, 0.0)
        for boost, postings in self._rare:
            counts = dict.fromkeys(postings.sessions, 0)
            for session, count in zip(postings.sessions, postings.counts, strict=True):
                counts[session] += count
            weight = boost * _idf(len(counts), sessions) * (_SESSION_K1 + 1)
            for session in counts.keys() & dampings.keys():
                scores[session] += weight * counts[session] / (counts[session] + dampings[session])
        return scores

    def _weigh_terms(self) -> None:
        documents, terms = self._documents, self._query.terms
        self._rare += [(1, prefix.postings(documents)) for prefix in self._query.prefixes]
        rare = [term for term in terms if " " in term]
        frequencies = sorted((documents.frequency(term), term) for term in terms if " " not in term)
        taken = 0
        for docs, term in frequencies:
            most = _MOST_POSTINGS if taken else _FEW_DOCS
            if not self.is_wide and (taken := taken + docs) > most:
                self._common[term] = terms[term] * _idf(docs, self._totals.docs) * (_K1 + 1)
            else:
                rare.append(term)
        for term in rare:
            postings = documents.postings(term)
            self._rare.append((terms[term], postings))
            self._holders[term] = postings.docs

    def _score(self, room: int) -> None:
        base, per_word = _K1 * (1 - _B), _K1 * _B * self._totals.docs / self._totals.words
        scores: defaultdict[int, float] = defaultdict(float)
        for boost, (docs, counts, lengths, _) in self._rare:
            weight = boost * _idf(len(docs), self._totals.docs) * (_K1 + 1)
            for doc, count, length in zip(docs, counts, lengths, strict=True):
                scores[doc] += weight * count / (count + base + per_word * length)

        ranked = sorted(sorted(scores, reverse=True), key=scores.__getitem__, reverse=True)
        self._pick(passing(self._documents, chain(ranked, self._holding_common()), room), room)
        if (days := self._query.days) and len(self.turns) == room:
            turns = passing(self._documents, chain(ranked, self._holding_common()), _MOST_LOOKED_UP)
            self._pick((turn for turn in turns if day_of(turn.at) in days), 2 * room)
        for turn in islice(passing(self._documents, self._with_words_of_verbatim(ranked), room), room):
            self.turns[turn.doc] = turn
            self.likely_verbatim.append(turn.doc)

        self.scores = {doc: scores[doc] for doc in self.turns}
        for doc, tokens in self._documents.tokens(self.turns) if self._common else ():
            damping = base + per_word * self.turns[doc].length
            for term, weight in self._common.items():
                if count := tokens.count(term):
                    self.scores[doc] += weight * count / (count + damping)

    def _with_words_of_verbatim(self, ranked: list[int]) -> list[int]:
        """Those with the words of the most such terms come first. One word of a phrase alone says too little."""
        counts = Counter[int]()
        for term in self._query.verbatim:
            lists = sorted((docs for part, docs in self._holders.items() if part in term), key=len)
            if len(lists) > 1 or term in self._holders:
                counts.update(set(lists[0]).intersection(*lists[1:]))
        return sorted(filter(counts.__contains__, ranked), key=counts.__getitem__, reverse=True) if counts else []

    def _holding_common(self) -> Iterator[int]:
        """What fills the room that the rarer terms leave: first documents with all the common ones, then with each."""
        common = list(self._common)
        for terms in [common] * (len(common) > 1) + [[term] for term in common]:
            yield from self._documents.holding(terms)

    def _pick(self, turns: Iterable[Turn], room: int) -> None:
        for turn in turns:
            self.turns[turn.doc] = turn
            if len(self.turns) == room:
                return


def passing(documents: Documents, docs: Iterable[int], expected: int) -> Iterator[Turn]:
    """Those that pass the filters, looked up a few at a time."""
    docs, size = iter(docs), min(expected, _MOST_LOOKED_UP)
    while batch := list(islice(docs, size)):
        yield from documents.turns(batch)
        size = min(2 * size, _MOST_LOOKED_UP)


def _idf(holding: int, among: int) -> float:
    return math.log(1 + (max(among - holding, 0) + 0.5) / (holding + 0.5))
