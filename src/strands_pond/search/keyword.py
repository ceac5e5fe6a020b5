"""BM25 over any of a query's terms.

A database's own ranking visits every row that holds any term, and weighs terms by the whole store rather than the
project. Here the rarer terms pick the candidates, and all the terms score them.
"""

import math
from collections import defaultdict
from collections.abc import Hashable

from .index import Documents
from .query import Query

# The usual values for short passages, where length says little about relevance.
_K1 = 0.9
_B = 0.4

_FEW_DOCS = 5000
"""A term in no more documents than this, or than a twentieth of them, is rare enough to pick candidates."""
_CANDIDATES = 120
_CANDIDATE_TERMS = 1200
"""Short queries are cheaper to score, so they get more candidates: this many, shared among their terms."""

Shares = dict[tuple[Hashable, str], tuple[int, float]]
"""Common terms are few and slow to count, so each one's share is kept until the corpus has grown by a tenth."""


class KeywordRanker:
    def __init__(self, documents: Documents, shares: Shares) -> None:
        self._documents = documents
        self._docs, self._length = documents.totals()
        self._few = max(_FEW_DOCS, self._docs // 20)
        self._shares = shares

    def scores(self, query: Query, limit: int) -> dict[int, float]:
        """Scores by document id, for at least `limit` documents if that many match."""
        if not self._docs or not query.terms:
            return {}
        weights: dict[str, float] = {}
        promise: defaultdict[int, float] = defaultdict(float)
        common = []
        for term, boost in query.terms.items():
            if (share := self._common_share(term)) is not None:
                weights[term] = boost * self._idf(share * self._docs)
                common.append(term)
            elif docs := self._documents.postings(term):
                weights[term] = weight = boost * self._idf(len(docs))
                for doc in self._documents.passing(docs):
                    promise[doc] += weight
        if not weights:
            return {}

        room = max(2 * limit, _CANDIDATES, _CANDIDATE_TERMS // len(weights))
        candidates = set(sorted(promise, key=promise.__getitem__, reverse=True)[:room])
        # Common terms fill what room is left: first documents with all of them, then with each.
        common.sort(key=weights.__getitem__, reverse=True)
        for terms in ([common] if len(common) > 1 else []) + [[term] for term in common]:
            if len(candidates) < room:
                candidates.update(self._documents.latest(terms, room - len(candidates)))
        return self._bm25(candidates, weights)

    def _bm25(self, candidates: set[int], weights: dict[str, float]) -> dict[int, float]:
        per_word = _K1 * _B * self._docs / self._length
        scores = {}
        for doc, length, tokens in self._documents.tokens(candidates):
            damping = _K1 * (1 - _B) + per_word * length
            score = 0.0
            for term, weight in weights.items():
                if count := tokens.count(term):
                    score += weight * count * (_K1 + 1) / (count + damping)
            if score:
                scores[doc] = score
        return scores

    def _idf(self, docs: float) -> float:
        return math.log(1 + (max(self._docs - docs, 0) + 0.5) / (docs + 0.5))

    def _common_share(self, term: str) -> float | None:
        """The share of the documents that hold a common term, or None if the term is rare."""
        if self._docs <= self._few:
            return None
        counted_among, share = self._shares.get((self._documents.name, term), (0, 0.0))
        if abs(self._docs - counted_among) <= self._docs // 10:
            return share
        if (count := self._documents.count(term, above=self._few)) is None:
            return None
        self._shares[self._documents.name, term] = (self._docs, count / self._docs)
        return count / self._docs
