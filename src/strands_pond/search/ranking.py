"""Putting the signals together: keywords, meaning, and the turns around a match."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import TYPE_CHECKING, TypeVar

from .index import Corpus, Documents, Search
from .keyword import KeywordRanker, Shares
from .query import Query, parse

if TYPE_CHECKING:
    from .semantic import Meaning

# The answer is often in a turn beside the one that matches. These are the shares of a score that those turns get.
_TO_LATER = (0.5, 0.2)
_TO_EARLIER = (0.3, 0.2)
_MATCHES_SHARED = 40
_RANK_DAMPING = 60

_Hit = TypeVar("_Hit", bound=Hashable)


class Ranker:
    """Keep one for each store: it remembers which terms are common there."""

    def __init__(self) -> None:
        self._shares: Shares = {}

    def rank(
        self, search: Search, documents_in: Callable[[Corpus], Documents], meaning: "Meaning | None"
    ) -> list[tuple[int, float]]:
        """The best records, by their numbers in the index, each with its score."""
        query = parse(search.text)
        best: dict[int, float] = {}
        for corpus in search.corpora:
            documents = documents_in(corpus)
            for doc, score in self._scores(search, corpus, documents, query, meaning).items():
                record = documents.record_of(doc)
                best[record] = max(score, best.get(record, score))
        return heapq.nlargest(search.limit, best.items(), key=lambda item: item[::-1])

    def _scores(
        self, search: Search, corpus: Corpus, documents: Documents, query: Query, meaning: "Meaning | None"
    ) -> dict[int, float]:
        if meaning and search.mode == "semantic":
            return meaning.similarities(documents)
        keywords = KeywordRanker(documents, self._shares)
        scores = keywords.scores(query, search.limit)
        if not scores and query.otherwise:
            query = query.otherwise
            scores = keywords.scores(query, search.limit)
        if meaning:
            scores = _fuse_scores(scores, meaning.similarities(documents))
        if corpus is Corpus.SPOKEN and search.neighbours and not query.exact:
            return _with_neighbours(scores, documents, search.limit)
        return scores


def fuse_ranks(rankings: Iterable[Iterable[_Hit]]) -> dict[_Hit, float]:
    """Reciprocal rank fusion, for a store that gives only its best few of each kind, on scales of its own."""
    fused: defaultdict[_Hit, float] = defaultdict(float)
    for ranking in rankings:
        for rank, hit in enumerate(ranking):
            fused[hit] += 1 / (_RANK_DAMPING + rank)
    return fused


def _fuse_scores(keyword: dict[int, float], cosines: dict[int, float]) -> dict[int, float]:
    """Add the two kinds of score, each scaled so that its best is 1 and an unrelated document is 0."""
    if not cosines:
        return keyword
    floor = sum(cosines.values()) / len(cosines) if len(cosines) > 1 else 0.0
    spread = max(max(cosines.values()) - floor, 1e-6)
    fused = {doc: 0.8 * (cosine - floor) / spread for doc, cosine in cosines.items() if cosine > floor}
    best = max(keyword.values(), default=1.0)
    for doc, score in keyword.items():
        fused[doc] = fused.get(doc, 0.0) + score / best
    return fused


def _with_neighbours(scores: dict[int, float], documents: Documents, limit: int) -> dict[int, float]:
    best = sorted(scores, key=scores.__getitem__, reverse=True)[: max(_MATCHES_SHARED, 2 * limit)]
    boosts = defaultdict(list)
    for doc, later, earlier in documents.neighbours(best):
        for near, share in (*zip(later, _TO_LATER, strict=False), *zip(earlier, _TO_EARLIER, strict=False)):
            boosts[near].append(share * scores[doc])
    boosted = scores | dict.fromkeys(documents.passing(boosts.keys() - scores.keys()), 0.0)
    for doc in boosts.keys() & boosted.keys():
        # Boosts after the largest count half, or a run of turns that share one word would beat one that has them all.
        boosted[doc] += (max(boosts[doc]) + sum(boosts[doc])) / 2
    return boosted
