"""The answers to ranking that come from segments. This loads numpy."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from ...search.arrays import look_up, starts_of_runs
from ...search.index import Postings
from ...search.words import number_of, packed
from . import segments, shelves
from .segments import Segment

_MOST_TOKENS = 32
"""So many of a phrase's tokens narrow it down, and the documents' tokens in order then confirm it."""

_Places = dict[int, NDArray[np.uint16]]
"""By segment."""


class SegmentDocuments(ABC):
    """A database adds the rest of `Documents`. Each of its methods here is asked for many things at once."""

    def __init__(self, on_shelves: Iterable[Segment], logs: Sequence[int] | None) -> None:
        """`logs` are those that the search's session id names, if it has one."""
        self._segments = {segment.id: segment for segment in on_shelves}
        self._logs = logs
        self._columns: dict[int, NDArray[np.int64]] = {}

    @abstractmethod
    def _lists(self, numbers: Collection[int], segment_ids: Collection[int]) -> Iterable[tuple[int, int, bytes]]:
        """These tokens' lists in these segments, each after its segment's id and its token's number."""

    @abstractmethod
    def _load_columns(self, segment_ids: list[int]) -> Iterable[tuple[int, bytes]]:
        """Each segment's id with its columns."""

    @abstractmethod
    def tokens(self, docs: Iterable[int]) -> Iterable[tuple[int, bytes]]: ...

    def postings(self, terms: Sequence[str]) -> list[Postings]:
        found = self._places([term.split() for term in terms], self._segments)
        self._need_columns({segment for places in found for segment in places})
        return [self._postings(term, places) for term, places in zip(terms, found, strict=True)]

    def holding(self, tokens: Sequence[str]) -> Iterator[int]:
        self._need_columns(self._segments)
        for segment in sorted(self._segments, key=lambda segment: int(self._columns[segment][-1, 0]), reverse=True):
            docs, _, logs = self._columns[segment].T
            if self._logs is None or any(log in logs for log in self._logs):
                for places in self._places([tokens], [segment])[0].values():
                    yield from docs[places[starts_of_runs(places)][::-1]].tolist()

    def record_of(self, doc: int) -> int:
        return shelves.record_of(doc)

    def _postings(self, term: str, found: _Places) -> Postings:
        rows, times = [np.zeros((0, 3), np.int64)], [np.zeros(0, np.intp)]
        for segment, places in found.items():
            starts = starts_of_runs(places)
            rows.append(self._columns[segment].take(places[starts], axis=0))
            times.append(np.append(starts[1:], len(places)) - starts)
        docs, lengths, logs = np.concatenate(rows).T
        if " " not in term or not len(docs):
            return Postings(docs, np.concatenate(times), lengths, logs)
        phrase = packed(term.split())
        in_order = {doc: tokens.count(phrase) for doc, tokens in self.tokens(docs.tolist())}
        counts = np.array([in_order.get(doc, 0) for doc in docs.tolist()], np.int64)
        return Postings(*(column[counts > 0] for column in (docs, counts, lengths, logs)))

    def _places(self, groups: Sequence[Sequence[str]], segment_ids: Collection[int]) -> list[_Places]:
        """For each group of tokens, where the documents are that have them all. For one token, as often as they do."""
        wanted = [list(dict.fromkeys(map(number_of, tokens)))[:_MOST_TOKENS] for tokens in groups]
        lists: defaultdict[int, _Places] = defaultdict(dict)
        if wanted and segment_ids:
            for segment, number, blob in self._lists({number for group in wanted for number in group}, segment_ids):
                lists[number][segment] = np.frombuffer(blob, np.uint16)
        return [_in_all([lists[number] for number in group]) for group in wanted]

    def _need_columns(self, segment_ids: Iterable[int]) -> None:
        lacking = (self._segments[segment] for segment in segment_ids if segment not in self._columns)
        for segment, columns in segments.columns_of(lacking, self._load_columns).items():
            self._columns[segment] = np.frombuffer(columns, np.int64).reshape(-1, 3)


def _in_all(lists: list[_Places]) -> _Places:
    if len(lists) == 1:
        return lists[0]
    found = {}
    for segment in set(lists[0]).intersection(*lists[1:]):
        places, *others = sorted((each[segment] for each in lists), key=len)
        for other in others:
            places = places[look_up(places, other)[0]]
        found[segment] = places
    return found
