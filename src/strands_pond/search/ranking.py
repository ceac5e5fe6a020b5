"""Putting the signals together: keywords, the turns and the session around a match, dates and meaning.

Each signal is scaled so that its best is 1, and then counts for its weight.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cache
from itertools import islice, pairwise
from typing import TYPE_CHECKING, TypeVar

from .dates import Days, day_of
from .index import Asks, Corpus, Documents, Search, Turn
from .keyword import Matches, passing
from .query import Query, parse
from .words import packed

if TYPE_CHECKING:
    from .semantic import Cosines, Meaning

# The answer is often in a turn beside the one that matches. The next turn gets its share only as a question's reply.
_TO_REPLY, _TO_SECOND_AFTER = 0.6, 0.3
_TO_TURN_BEFORE, _TO_SECOND_BEFORE = 0.15, 0.2
_SESSION = 0.7
_DATE = 1.0
_ENDS_IN_QUESTION = -0.2
_LOG_LENGTH = 0.15
_SHORTEST, _LONGEST = 3, 60
"""Without a floor, a second word that does not match would put a message above one that is only the match."""
_MEANING = 0.6
_VERBATIM = 3.0
"""More than a turn can get from those around it."""

_LENDERS, _LENDERS_AMONG_FEW = 50, 120
"""The turns around only so many matches are looked at, in a large corpus and in a small one."""
_VERBATIM_CHECKED = 30
_NEAREST = 100
_RANK_DAMPING = 60

_Hit = TypeVar("_Hit", bound=Hashable)


def rank(
    search: Search, documents_in: Callable[[Corpus], Documents], meaning: "Meaning | None"
) -> Iterator[tuple[int, float]]:
    """Records by their numbers in the index, each with its score, the best first.

    There may be more than the limit, and a record may come once for each corpus.
    """
    corpora = {corpus: documents_in(corpus) for corpus in search.corpora}
    cosines = {corpus: meaning.cosines(documents) for corpus, documents in corpora.items()} if meaning else {}
    if search.mode == "semantic":
        scores = {
            corpus: cosines[corpus].of(turn.doc for turn in _nearest(documents, cosines[corpus], 2 * search.limit))
            for corpus, documents in corpora.items()
        }
    else:
        scores = _scores(search, parse(search.text), corpora, cosines)
    ranked = [(score, doc, corpus) for corpus in corpora for doc, score in scores[corpus].items()]
    ranked.sort(reverse=True)
    return ((corpora[corpus].record_of(doc), score) for score, doc, corpus in ranked)


def fuse_ranks(rankings: Iterable[Iterable[_Hit]]) -> dict[_Hit, float]:
    """Reciprocal rank fusion, for a store that gives only its best few of each kind, on scales of its own."""
    fused: defaultdict[_Hit, float] = defaultdict(float)
    for ranking in rankings:
        for place, hit in enumerate(ranking):
            fused[hit] += 1 / (_RANK_DAMPING + place)
    return fused


def _scores(
    search: Search, query: Query, corpora: dict[Corpus, Documents], cosines: "dict[Corpus, Cosines]"
) -> dict[Corpus, dict[int, float]]:
    in_context = search.neighbours and not (query.exact or search.values)
    # A user's question lends to the assistant's reply, even if only replies are wanted.
    any_role = in_context and search.role is not None
    matches = {corpus: Matches(documents, query, search.limit, any_role) for corpus, documents in corpora.items()}
    best = max((score for found in matches.values() for score in found.scores.values()), default=0.0)
    named = {day: fit for day, fit in query.days.items() if fit == 1}
    # "What did we do yesterday?" shares no word with its answer. Failing that day, the week after may tell of it.
    for days in (named, query.days):
        if days and not _has_turn(matches.values(), days):
            for corpus, documents in corpora.items():
                turns = documents.said_on(days, max(2 * search.limit, _NEAREST))
                matches[corpus].turns.update((turn.doc, turn) for turn in turns)
    if query.otherwise and not _has_turn(matches.values(), query.days):
        return _scores(search, query.otherwise, corpora, cosines)

    if not (in_context or cosines):
        return {corpus: found.scores for corpus, found in matches.items()}
    scores: dict[Corpus, dict[int, float]] = {}
    for corpus, found in matches.items():
        blend = _Blend(corpora[corpus], found, best, search.limit)
        if cosines:
            blend.add_nearest(cosines[corpus])
        if in_context:
            blend.add_context(query, with_neighbours=corpus is Corpus.SPOKEN)
        if cosines:
            blend.add_meaning(cosines[corpus])
        hits = corpora[corpus].turns(list(found.turns)) if any_role else found.turns.values()
        scores[corpus] = {turn.doc: blend.scores[turn.doc] for turn in hits}
    return scores


def _has_turn(matches: Iterable[Matches], days: Days) -> bool:
    """Whether there is a candidate: on one of these days, if any are given."""
    return any(not days or day_of(turn.at) in days for found in matches for turn in found.turns.values())


class _Blend:
    """One corpus's candidates, and their scores so far."""

    def __init__(self, documents: Documents, matches: Matches, best: float, limit: int) -> None:
        self._documents, self._matches, self._best, self._limit = documents, matches, best, limit
        self._turns = matches.turns
        self._own = {doc: score / best for doc, score in matches.scores.items()}
        self.scores = defaultdict(float, self._own)

    def add_nearest(self, cosines: "Cosines") -> None:
        turns = {turn.doc: turn for turn in _nearest(self._documents, cosines, max(2 * self._limit, _NEAREST))}
        self._turns.update((doc, turns[doc]) for doc in cosines.above_mean(turns))

    def add_meaning(self, cosines: "Cosines") -> None:
        for doc, likeness in cosines.above_mean(self._turns).items():
            self.scores[doc] += _MEANING * likeness

    def add_context(self, query: Query, with_neighbours: bool) -> None:
        sessions = self._matches.session_scores()
        per_session = _SESSION / (max(sessions.values(), default=0.0) or 1.0)

        days, turns, scores, own = query.days, self._turns, self.scores, self._own

        def settings(among: Iterable[Turn]) -> dict[int, float]:
            found = {doc: per_session * sessions.get(session, 0.0) for doc, session, _, _, _ in among}
            return {doc: found[doc] + _DATE * days.get(day_of(turns[doc].at), 0.0) for doc in found} if days else found

        setting = settings(turns.values())
        if with_neighbours:
            promise = {doc: score + setting[doc] for doc, score in own.items()}
            count = max(2 * self._limit, _LENDERS_AMONG_FEW if self._matches.is_wide else _LENDERS)
            self._lend(sorted(promise, key=promise.__getitem__, reverse=True)[:count])
            setting |= settings(turns[doc] for doc in turns.keys() - setting.keys())
        for doc, _, length, _, asks in turns.values():
            scores[doc] += setting[doc] + _form(length if length < _LONGEST else _LONGEST, asks)
        if query.verbatim:
            best = sorted(own, key=own.__getitem__, reverse=True)[: max(2 * self._limit, _VERBATIM_CHECKED)]
            verbatim = [packed(term.split()) for term in query.verbatim]
            for doc, tokens in self._documents.tokens({*best, *self._matches.likely_verbatim}):
                self.scores[doc] += _VERBATIM * sum(term in tokens for term in verbatim)

    def _lend(self, matches: list[int]) -> None:
        """Among each of these matches and the turns around it, all lend to one another."""
        adjacent, one_apart = set[tuple[int, int]](), set[tuple[int, int]]()
        near = set[int]()
        for doc, later, earlier in self._documents.neighbours(matches):
            run = [*reversed(earlier), doc, *later]
            near.update(run)
            adjacent.update(pairwise(run))
            one_apart.update(zip(run, run[2:], strict=False))
        turns, scores, own = self._turns, self.scores, defaultdict(float, self._own)
        turns.update((turn.doc, turn) for turn in self._documents.turns(list(near - turns.keys()), any_role=True))
        for doc, score in self._matches.by_rare_terms.of((near & turns.keys()) - own.keys()).items():
            own[doc] = scores[doc] = score / self._best
        for first, second in sorted(adjacent):
            scores[first] += _TO_TURN_BEFORE * own[second]
            if first in turns and turns[first].asks:
                scores[second] += _TO_REPLY * own[first]
        for first, third in sorted(one_apart):
            scores[first] += _TO_SECOND_BEFORE * own[third]
            scores[third] += _TO_SECOND_AFTER * own[first]


@cache
def _form(length: int, asks: int) -> float:
    return _LOG_LENGTH * math.log(max(length, _SHORTEST)) + _ENDS_IN_QUESTION * (asks == Asks.AT_END)


def _nearest(documents: Documents, cosines: "Cosines", count: int) -> Iterable[Turn]:
    return islice(passing(documents, cosines.best_first(), count), count)
