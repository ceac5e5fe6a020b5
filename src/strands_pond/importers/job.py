"""One import: what it has written, what it is about to, and which files it need not read."""

import os
from collections.abc import Callable, Sequence
from functools import cached_property, partial

from .. import codec
from ..backends.base import Listing
from ..errors import ConflictError, ErasedError
from ..limits import MIB
from ..log import Change, Info, Key, Plan, View
from ..operations import lineage
from ..reports import ImportReport
from ..scope import Scope

BATCH_BYTES = 4 * MIB
_BATCH_WRITES = 500

Stamp = tuple[str, list[int]]
"""A source's name, and numbers that change when it does."""


def stamp_of(name: object, *numbers: int) -> Stamp:
    return codec.digest(str(name)), list(numbers)


def file_stamp(path: os.PathLike[str]) -> Stamp:
    status = os.stat(path)
    return stamp_of(path, status.st_size, status.st_mtime_ns)


def stamped(info: Info, stamp: Stamp | None) -> Info:
    return info.but(imported={**info.imported, stamp[0]: stamp[1]}) if stamp else info


class Job:
    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.problems: list[str] = []
        self._writes: list[tuple[Key, Plan]] = []
        self._size = 0
        self._added: dict[int, int] = {}
        self._links: list[tuple[Key, Key]] = []
        self._records: dict[Key, int] = {}
        self._erased: set[Key] = set()

    def key(self, usual_project: str, session_id: str) -> Key:
        return Key(self.scope.project or usual_project, session_id)

    def is_unchanged(self, stamp: Stamp) -> bool:
        key, numbers = self._stamps.get(stamp[0], (None, None))
        if key and numbers == stamp[1]:
            self.count(key, 0)
            return True
        return False

    def add(self, key: Key, source: str, plan: Plan, size: int) -> None:
        self._writes.append((key, partial(self._checked, len(self._writes), source, plan)))
        self._size += size
        if self._size >= BATCH_BYTES or len(self._writes) >= _BATCH_WRITES:
            self.flush()

    def link(self, parent: Key, child: Key) -> None:
        self._links.append((parent, child))

    def count(self, key: Key, records: int) -> None:
        self._records[key] = self._records.get(key, 0) + records

    def count_erased(self, key: Key) -> None:
        self._erased.add(key)

    def flush(self) -> None:
        writes, self._writes, self._size, self._added = self._writes, [], 0, {}
        for index, outcome in enumerate(self.scope.journal.write_many(writes) if writes else ()):
            if isinstance(outcome, ErasedError):
                self.count_erased(writes[index][0])
            else:
                self.count(writes[index][0], self._added.get(index, 0))
        links, self._links = self._links, []
        for parent, child in links:
            lineage.link(self.scope.journal, parent, child)

    def finish(self) -> ImportReport:
        self.flush()
        counts = [records for key, records in self._records.items() if key.session_id]
        unchanged = counts.count(0)
        problems = list(dict.fromkeys(self.problems))
        return ImportReport(
            len(counts) - unchanged, sum(self._records.values()), unchanged, len(self._erased), problems
        )

    @cached_property
    def _stamps(self) -> dict[str, tuple[Key, Sequence[int]]]:
        heads = self.scope.backend.heads(Listing(self.scope.project))
        return {name: (head.key, numbers) for head in heads for name, numbers in head.info.imported.items()}

    def _checked(
        self, index: int, source: str, plan: Callable[[View | None], Change | None], view: View | None
    ) -> Change | None:
        try:
            if view and view.head.format != source:
                raise ConflictError(f"Session {view.head.key.session_id!r} is already one of {view.head.info.source}.")
            change = plan(view)
        except ConflictError as error:
            self.problems.append(str(error))
            return None
        self._added[index] = len(change.records) if change else 0
        return change
