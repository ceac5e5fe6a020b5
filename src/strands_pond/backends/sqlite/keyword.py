"""BM25 over any of a query's terms.

FTS5 is used for its posting lists only. Its own ranking visits every row that holds any term, and weighs terms by the
whole store rather than the project. Here the rarer terms pick the candidates, and all the terms score them.
"""

import json
import math
from collections import defaultdict

import apsw
import msgspec

from ...text.query import Query
from .filters import Filters
from .index_tables import Scope

# The usual values for short passages, where length says little about relevance.
_K1 = 0.9
_B = 0.4

_FEW_DOCS = 5000
"""A term in no more documents than this, or than a twentieth of them, is rare enough to pick candidates."""
_CANDIDATES = 120
_CANDIDATE_TERMS = 1200
"""Short queries are cheaper to score, so they get more candidates: this many, shared among their terms."""

Shares = dict[tuple[Scope, str], tuple[int, float]]
"""Common terms are few and slow to count, so each one's share is kept until its scope has grown by a tenth."""


class KeywordRanker:
    def __init__(self, connection: apsw.Connection, scope: Scope, filters: Filters, shares: Shares) -> None:
        self._connection = connection
        self._scope = scope
        self._filters = filters
        self._docs, self._length = connection.execute(
            "SELECT coalesce(sum(docs), 0), sum(length) FROM index_totals WHERE base BETWEEN ? AND ?", scope
        ).get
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
            elif docs := self._postings([term]):
                weights[term] = weight = boost * self._idf(len(docs))
                for doc in self._filters.passing(self._connection, docs):
                    promise[doc] += weight
        if not weights:
            return {}

        room = max(2 * limit, _CANDIDATES, _CANDIDATE_TERMS // len(weights))
        candidates = set(sorted(promise, key=promise.__getitem__, reverse=True)[:room])
        # Common terms fill what room is left: first documents with all of them, then with each.
        common.sort(key=weights.__getitem__, reverse=True)
        for terms in ([common] if len(common) > 1 else []) + [[term] for term in common]:
            if len(candidates) < room:
                candidates.update(self._postings(terms, room - len(candidates)))
        return self._bm25(candidates, weights)

    def _bm25(self, candidates: set[int], weights: dict[str, float]) -> dict[int, float]:
        per_word = _K1 * _B * self._docs / self._length
        scores = {}
        for doc, length, tokens in self._connection.execute(
            "SELECT doc, length, tokens FROM json_each(?) CROSS JOIN index_docs ON doc = value",
            (json.dumps(sorted(candidates)),),
        ):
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

    def _postings(self, terms: list[str], latest: int | None = None) -> list[int]:
        """The documents that hold all the terms: every one, or the `latest` that pass the filters."""
        source, params = self._matching(terms, self._scope)
        if latest is not None:
            source += f" AND {self._filters.on('hit.rowid')} ORDER BY hit.rowid DESC LIMIT {latest}"
            params += self._filters.params
        docs = self._connection.execute(f"SELECT json_group_array(doc) FROM (SELECT hit.rowid AS doc {source})", params)
        return list(reversed(msgspec.json.decode(docs.get)))

    def _common_share(self, term: str) -> float | None:
        """The share of the documents that hold a common term, or None if the term is rare."""
        if self._docs <= self._few:
            return None
        counted_among, share = self._shares.get((self._scope, term), (0, 0.0))
        if abs(self._docs - counted_among) <= self._docs // 10:
            return share
        source, params = self._matching([term], self._scope)
        if self._connection.execute(f"SELECT 1 {source} LIMIT 1 OFFSET ?", (*params, self._few)).get is None:
            return None
        share = self._connection.execute(f"SELECT count(*) {source}", params).get / self._docs
        self._shares[self._scope, term] = (self._docs, share)
        return float(share)

    @staticmethod
    def _matching(terms: list[str], scope: Scope) -> tuple[str, list[str | int]]:
        # A few of a phrase's words narrow it down, and the tokens in order then confirm it.
        tokens = list(dict.fromkeys(token for term in terms for token in term.split()))[:32]
        phrases = [term for term in terms if " " in term][:8]
        source = "FROM index_postings AS hit WHERE index_postings MATCH ? AND hit.rowid BETWEEN ? AND ?"
        source += " AND instr((SELECT tokens FROM index_docs WHERE doc = hit.rowid), ?)" * len(phrases)
        return source, [" ".join(f'"{token}"' for token in tokens), *scope, *phrases]
