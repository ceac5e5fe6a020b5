"""BM25 over any of a query's terms, for single documents and for whole sessions.

A database's own ranking visits every row that holds any term, and weighs terms by the whole store rather than the
project. Here the rarer terms score every document that has them, and the best of those are the *candidates*. A term so
common that it says little is only counted in the candidates.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from .arrays import Floats, Ints, look_up, sums_by
from .dates import day_of
from .index import Column, Documents, Postings, Turn
from .prefixes import Prefix
from .query import Query
from .scores import Scores
from .words import packed

# The usual values for short passages, where length says little about relevance, and then for long documents.
_K1, _B = 0.9, 0.4
_SESSION_K1, _SESSION_B = 1.2, 0.75

_FEW_DOCS = 10_000
"""In a corpus of no more documents, no term is too common."""
_MOST_POSTINGS = 20_000
"""In a larger one, the rarer terms are those with no more documents than this between them."""
_CANDIDATES = 100
_CANDIDATES_AMONG_FEW = 500
_MOST_CONFIRMED = 1000
_MOST_LOOKED_UP = 2000
_READ_TOGETHER = 100


class _Term(NamedTuple):
    """A rarer term, with the columns of its postings."""

    boost: float
    docs: Ints
    counts: Ints
    lengths: Ints
    sessions: Ints

    @classmethod
    def of(cls, boost: float, postings: Postings) -> "_Term":
        return cls(boost, *(np.asarray(column, np.int64) for column in postings))

    @classmethod
    def of_any(cls, lists: Sequence[Postings]) -> "_Term":
        """Several terms, taken as one."""
        docs, counts, lengths, sessions = (_joined(each[column] for each in lists) for column in range(4))
        docs, first, places = np.unique(docs, return_index=True, return_inverse=True)
        return cls(1, docs, np.bincount(places, counts).astype(np.int64), lengths[first], sessions[first])


class Matches:
    """The best documents for a query that pass the filters: at least `limit`, if that many match.

    With `any_role`, so are the best of every role, which may not be hits and yet lend to those that are.
    """

    def __init__(self, documents: Documents, query: Query, limit: int, any_role: bool = False) -> None:
        self._documents, self._query = documents, query
        self._passes = (False, True) if any_role else (False,)
        self._totals = documents.totals()
        self.is_wide = self._totals.docs <= _FEW_DOCS
        self._room = max(2 * limit, _CANDIDATES_AMONG_FEW if self.is_wide else _CANDIDATES)
        self._rare: dict[str | Prefix, _Term] = {}
        self._common: dict[str, float] = {}
        self.turns: dict[int, Turn] = {}
        self.likely_verbatim: list[int] = []
        """Those that have the rarer words of a verbatim term. A long log may well, and yet score low."""
        if self._totals.docs:
            self._weigh_terms()
        self.by_rare_terms = self._summed(self._rare.values())
        for of_any_role in self._passes:
            self._pick(of_any_role)
        self.scores = self._by_all_terms()

    def session_scores(self) -> dict[int, float]:
        """The candidates' sessions, each scored as one document. Common terms are in nearly all, and are left out."""
        lengths = dict(self._documents.session_lengths({turn.session for turn in self.turns.values()}))
        if not lengths:
            return {}
        wanted, among = np.array(list(lengths)), self._totals.sessions
        relative = np.array(list(lengths.values()), np.float64) * among / self._totals.words
        scores = np.zeros(len(wanted))
        for term in self._rare.values():
            sessions, counts = sums_by(term.sessions, term.counts)
            holds, places = look_up(wanted, sessions)
            gains = _gain(counts[places], relative[holds], _SESSION_K1, _SESSION_B)
            scores[holds] += term.boost * _idf(len(sessions), among) * gains
        return dict(zip(lengths, scores.tolist(), strict=True))

    def _weigh_terms(self) -> None:
        documents, terms = self._documents, self._query.terms
        rare, taken = [term for term in terms if " " in term], 0
        tokens = [term for term in terms if " " not in term]
        frequencies = [0] * len(tokens) if self.is_wide or not tokens else documents.frequencies(tokens)
        for docs, term in sorted(zip(frequencies, tokens, strict=True)):
            if (taken := taken + docs) > _MOST_POSTINGS:
                self._common[term] = terms[term] * _idf(docs, self._totals.docs)
            else:
                rare.append(term)
        for term, postings in zip(rare, documents.postings(rare), strict=True):
            self._rare[term] = _Term.of(terms[term], postings)
        for prefix in self._query.prefixes:
            certain, doubtful = prefix.postings(documents)
            self._rare[prefix] = _Term.of_any([*certain, self._confirmed(prefix, _Term.of_any(doubtful))])

    def _confirmed(self, prefix: Prefix, doubtful: _Term) -> Postings:
        """Those that pass the filters and whose text has the prefix. If they are many, the ones that promise most."""
        promise = self._summed([*self._rare.values(), doubtful])
        promise = Scores(doubtful.docs, promise.values[promise.docs.searchsorted(doubtful.docs)])
        found: dict[Turn, int] = {}
        most = max(self._room, _MOST_CONFIRMED)
        for any_role in self._passes:
            turns = passing(self._documents, promise.best_first(), most, any_role)
            found.update(islice(_with_prefix(self._documents, prefix, turns), most))
        docs, lengths = [turn.doc for turn in found], [turn.length for turn in found]
        return Postings(docs, list(found.values()), lengths, [turn.session for turn in found])

    def _summed(self, terms: Iterable[_Term]) -> Scores:
        terms = list(terms)
        gains: list[Floats] = [np.zeros(0)]
        for term in terms:
            gain = _gain(term.counts, term.lengths * self._per_word, _K1, _B)
            gains.append(term.boost * _idf(len(term.docs), self._totals.docs) * gain)
        return Scores(*sums_by(_joined(term.docs for term in terms), np.concatenate(gains)))

    @property
    def _per_word(self) -> float:
        """What a word adds to a document's length, where the average one has 1."""
        return self._totals.docs / (self._totals.words or 1)

    def _pick(self, any_role: bool) -> None:
        def best_first(expected: int) -> Iterator[Turn]:
            docs = chain(self.by_rare_terms.best_first(), self._holding_common())
            return passing(self._documents, docs, expected, any_role)

        room, days = self._room, self._query.days
        picked = _filled({}, best_first(room), room)
        if days and len(picked) == room:
            _filled(picked, (turn for turn in best_first(_MOST_LOOKED_UP) if day_of(turn.at) in days), 2 * room)
        verbatim = _filled({}, passing(self._documents, self._with_words_of_verbatim(), room, any_role), room)
        self.turns |= picked | verbatim
        self.likely_verbatim += verbatim

    def _by_all_terms(self) -> dict[int, float]:
        scores = dict.fromkeys(self.turns, 0.0) | self.by_rare_terms.of(self.turns)
        if self._common and (tokens := dict(self._documents.tokens(self.turns))):
            common = [packed([term]) for term in self._common]
            counts = np.array([[each.count(term) for each in tokens.values()] for term in common])
            lengths = np.array([self.turns[doc].length for doc in tokens]) * self._per_word
            gains = np.array(list(self._common.values()))[:, None] * _gain(counts, lengths, _K1, _B)
            for doc, gain in zip(tokens, gains.sum(axis=0).tolist(), strict=True):
                scores[doc] += gain
        return scores

    def _with_words_of_verbatim(self) -> Iterator[int]:
        """Those with the words of the most such terms come first. One word of a phrase alone says too little."""
        holders = []
        for phrase in self._query.verbatim:
            lists = [term.docs for part, term in self._rare.items() if isinstance(part, str) and part in phrase]
            if len(lists) > 1 or phrase in self._rare:
                docs, *others = sorted(lists, key=len)
                for other in others:
                    docs = docs[look_up(docs, np.sort(other, kind="stable"))[0]] if len(docs) else docs
                holders.append(docs)
        docs = _joined(holders)
        docs, counts = sums_by(docs, np.ones(len(docs)))
        scores = self.by_rare_terms.values[np.searchsorted(self.by_rare_terms.docs, docs)]
        return Scores(docs, counts + scores / (1 + scores)).best_first()

    def _holding_common(self) -> Iterator[int]:
        """What fills the room that the rarer terms leave: first documents with all the common ones, then with each."""
        common = list(self._common)
        for terms in [common] * (len(common) > 1) + [[term] for term in common]:
            yield from self._documents.holding(terms)


def passing(documents: Documents, docs: Iterable[int], expected: int, any_role: bool = False) -> Iterator[Turn]:
    """Those that pass the filters, looked up a few at a time."""
    docs, size = iter(docs), min(expected, _MOST_LOOKED_UP)
    while batch := list(islice(docs, size)):
        yield from documents.turns(batch, any_role)
        size = min(2 * size, _MOST_LOOKED_UP)


def _with_prefix(documents: Documents, prefix: Prefix, turns: Iterator[Turn]) -> Iterator[tuple[Turn, int]]:
    """Those whose text has the prefix, each with how often."""
    while batch := list(islice(turns, _READ_TOGETHER)):
        for turn, text in zip(batch, documents.texts([turn.doc for turn in batch]), strict=True):
            if count := prefix.count_in(text):
                yield turn, count


def _filled(picked: dict[int, Turn], turns: Iterable[Turn], room: int) -> dict[int, Turn]:
    for turn in turns:
        picked[turn.doc] = turn
        if len(picked) == room:
            break
    return picked


def _joined(columns: Iterable[Column]) -> Ints:
    return np.concatenate([np.zeros(0, np.int64), *(np.asarray(column, np.int64) for column in columns)])


def _gain(counts: Ints, lengths: Floats, k1: float, b: float) -> Floats:
    """Lengths are relative to the average."""
    gains: Floats = counts * (k1 + 1) / (counts + k1 * (1 - b) + k1 * b * lengths)
    return gains


def _idf(holding: int, among: int) -> float:
    return math.log(1 + (max(among - holding, 0) + 0.5) / (holding + 0.5))
