"""Which sessions are idle only in the pond, and have gone on in their clients since the last import.

Their files are offered to the importers as usual, but what those would write is only looked at.
"""

import os
from collections import ChainMap, defaultdict, deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from .. import clients
from ..clients.shared.projects import is_folder_key
from ..clients.shared.stamps import Stamp
from ..errors import ConflictError, DamagedError, InvalidInputError
from ..log import INHERITED, Change, Head, Info, Key, Plan, Record, clock
from ..stores.base import Listing
from .importing.walk import Walk, absolute
from .scope import Scope

_Stamps = dict[str, list[int]]


def gone_on(scope: Scope, heads: Iterable[Head], since: int) -> set[Key]:
    """Those whose files have a message from that time or later, which no import has taken."""
    by_place, usual_places = defaultdict[tuple[Path, str], list[Head]](list), cache(_usual_places)
    for head in (head for head in heads if head.info.sources or head.info.files):
        for place in _places(head, usual_places(head.format)):
            # Projects that people named may each have a session of the same id.
            by_place[place, "" if is_folder_key(head.key.project) else head.key.project].append(head)
    listed = scope.store.heads(Listing(scope.project)) if by_place else []
    stamps = {name: numbers for head in listed for name, numbers in head.info.imported.items()}
    found = set[Key]()
    for (place, _), wanted in by_place.items():
        trial = _Trial(scope, place, wanted, stamps, since)
        # A file that no importer takes any longer has no turn to lose.
        with suppress(InvalidInputError):
            deque(trial.through_files(), maxlen=0)
        found |= trial.gone_on
    return found


def _usual_places(format_name: str) -> list[Path]:
    return list(map(absolute, clients.of(format_name).importer().usual_places()))


def _places(head: Head, usual: list[Path]) -> set[Path]:
    """Within its own folders, a client may have moved a session's file, or gone on in another."""
    places = set[Path]()
    for path in map(absolute, (*head.info.sources, *head.info.files)):
        places.update(usual if any(map(path.is_relative_to, usual)) else [path])
    return set(filter(os.path.exists, places))


class _Trial(Walk):
    """An import that writes nothing, and knows only these sessions."""

    def __init__(self, scope: Scope, given: Path, heads: list[Head], stamps: _Stamps, since: int) -> None:
        super().__init__(scope, given)
        self.gone_on = set[Key]()
        self._wanted = {(head.format, head.key.session_id): head.key for head in heads}
        # A file that two projects have imported has a stamp in each.
        self._taken_as = ChainMap({name: n for head in heads for name, n in head.info.imported.items()}, stamps)
        self._since = since

    def take(self, path: Path) -> None:
        # A session that cannot be read cannot be added to either.
        with suppress(DamagedError):
            super().take(path)

    def key(self, source: str, usual_project: str, session_id: str) -> Key:
        return self.find(source, session_id) or Key(self._scope.project or usual_project, session_id)

    def find(self, source: str, session_id: str) -> Key | None:
        return self._wanted.get((source, session_id))

    def passes_over(self, source: str, key: Key) -> bool:
        return self.find(source, key.session_id) is None or key in self.gone_on

    def is_unchanged(self, stamp: Stamp) -> bool:
        return self._taken_as.get(stamp.name) == stamp.numbers

    def was_erased(self, session_id: str) -> bool:
        return False

    def erased_relatives(self, key: Key, info: Info) -> None:
        return None

    def redact(self, key: Key, source: str, records: Sequence[Record]) -> None:
        pass

    def add(self, where: object, key: Key, source: str, plan: Plan, size: int) -> None:
        if self.passes_over(source, key):
            return
        with suppress(ConflictError, DamagedError), self.read(key) as view:
            if view and (change := plan(view)) and self._is_recent(source, change):
                self.gone_on.add(key)

    def _is_recent(self, source: str, change: Change) -> bool:
        own = (record for record in change.records if isinstance(record.slot, int) and not record.marks & INHERITED)
        return (change.at or clock.now()) >= self._since and any(clients.read(source, record) for record in own)
