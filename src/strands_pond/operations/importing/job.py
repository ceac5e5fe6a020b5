"""One import: what it has written, what it is about to, and which files it need not read."""

from collections import Counter
from collections.abc import Callable, Collection, MutableMapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from cachetools import LRUCache

from ... import clients
from ...clients.importer import ErasedRelatives, ReadChange
from ...clients.shared.projects import is_folder_key
from ...clients.shared.stamps import Stamp
from ...clients.shared.transcripts import BATCH_BYTES
from ...errors import ConflictError, ErasedError, InvalidInputError
from ...log import INHERITED, Change, Head, Info, Key, Kind, Plan, Record, Tombstone, View, clock
from ...model import Message
from .. import erasing, families
from ..redacting.calls import carry_ahead, redacted_in
from ..reports import ImportReport
from ..scope import Scope
from ..writer import Decision
from .known import Known

_BATCH_WRITES = 500
_SAMPLE_BYTES = 250_000
"""So much has to be queued before it says anything of the files that are still to come."""
_COPYING_MICROS = 2_000_000
"""A client has written a fork's copy within this time of starting it."""


class _Outcome(NamedTuple):
    records: int | None = None
    """How many were added, if the session exists."""
    unknown: Sequence[str] = ()
    problem: str | None = None
    is_erased: bool = False


class _Erased(NamedTuple):
    """What is known of earlier sessions with the same id."""

    for_good: bool
    last_active: int

    def owns(self, change: Change, messages: Sequence[Message], is_new: bool) -> bool:
        """Whether a change is from such a session's files. An application may have given the id to a new chat."""
        times = [clock.to_micros(message.created_at) for message in messages if message.created_at]
        times += [change.info.created_at] if is_new and change.info else []
        return bool(times) and min(times) <= self.last_active


def _messages_in(source: str, change: Change) -> list[Message]:
    added = (record for record in change.records if isinstance(record.slot, int) and not record.marks & INHERITED)
    return list(filter(None, (clients.read(source, record) for record in added)))


class StoreJob:
    """The store's side of the `Job` that importers are given."""

    def __init__(
        self,
        scope: Scope,
        is_one_transcript: bool,
        memory: MutableMapping[Any, Any] | None,
        changed: Collection[Path] | None,
    ) -> None:
        self.problems: list[str] = []
        self.memory = LRUCache[Any, Any](1) if memory is None else memory
        self.is_following = changed is not None
        self.expect: Callable[[int], None] = lambda size: None
        """Is told, as each write is queued, how many bytes the import will likely write in all."""
        self._queued = 0
        self._share_reached = 1.0
        self._scope = scope
        self._is_one_transcript = is_one_transcript
        self._known = Known(scope, is_one_transcript) if memory is None else Known.kept_in(memory, scope, changed)
        self._writes: list[tuple[Key, Callable[[View | None], Decision[_Outcome]]]] = []
        self._size = 0
        self._records = Counter[Key]()
        self._unknown = Counter[str]()
        self._origins: dict[Key, object] = {}
        self._erased: set[Key] = set()
        self._related_to_erased: set[Key] = set()

    def key(self, source: str, usual_project: str, session_id: str) -> Key:
        key = Key(self._scope.project or usual_project, session_id)
        if not clients.of(source).has_global_ids:
            return key
        found = [other for other in self._known.find(source, session_id) if other == key or self._joins(source, other)]
        key = found[0] if found and key not in found else key
        self._known.reserve(source, key)
        return key

    def find(self, source: str, session_id: str) -> Key | None:
        return next((key for key in self._known.find(source, session_id) if key in self._known.heads(source)), None)

    def read(self, key: Key) -> AbstractContextManager[View | None]:
        return self._scope.store.read(key)

    def was_erased(self, session_id: str) -> bool:
        return self._known.was_erased(session_id)

    def was_any_erased(self) -> bool:
        return self._known.was_any_erased()

    def passes_over(self, source: str, key: Key) -> bool:
        is_gone = clients.of(source).has_global_ids and self.was_erased(key.session_id)
        if is_gone := is_gone and key not in self._known.heads(source):
            self._erased.add(key)
        return is_gone

    def erased_relatives(self, key: Key, info: Info) -> ErasedRelatives | None:
        if relatives := self._known.erased_relatives(key, info):
            self._related_to_erased.add(key)
            self.flush()
        return relatives

    def is_unchanged(self, stamp: Stamp) -> bool:
        key, numbers = self._stamps.get(stamp.name, (None, None))
        if key and numbers == stamp.numbers:
            self.count(key, 0)
            return True
        return False

    def add(self, where: object, key: Key, source: str, plan: Plan, size: int) -> None:
        is_global = clients.of(source).has_global_ids
        erased = _Erased(is_global and self.was_erased(key.session_id), self._known.last_active(key, is_global))
        self._origins.setdefault(key, where)
        self._writes.append((key, partial(self._checked, where, source, plan, size, erased)))
        self._size += size
        self._queued += size
        self.expect(self._queued if self._queued < _SAMPLE_BYTES else int(self._queued / self._share_reached))
        if self._size >= BATCH_BYTES or len(self._writes) >= _BATCH_WRITES:
            self.flush()

    def redact(self, key: Key, source: str, records: Sequence[Record]) -> None:
        self.flush()
        with self.read(key) as view:
            redacted = redacted_in(view, records)
        if redacted:
            self.problems += carry_ahead(self._scope, key, redacted, source).problems

    def count(self, key: Key, records: int) -> None:
        self._records[key] += records

    def report_diverged(self, where: object, key: Key) -> None:
        self.problems.append(
            f"{where}: it has changed, and so has the store's copy, which was kept. "
            f"To have both, import it into a project other than {key.project!r}."
        )

    def flush(self) -> None:
        writes, self._writes, self._size = self._writes, [], 0
        for (key, _), (head, outcome) in zip(writes, self._scope.writer.decide_many(writes), strict=True):
            if isinstance(head, ErasedError) or outcome.is_erased:
                self._erased.add(key)
                continue
            if head:
                self._known.note(head)
            if outcome.records is not None:
                self.count(key, outcome.records)
            self.problems += filter(None, [outcome.problem])
            self._unknown.update(outcome.unknown)

    def finish(self) -> ImportReport:
        self.flush()
        # Sessions whose files are all gone are brought up to date too.
        for source in self._known.sources if self._is_one_transcript else [client.source for client in clients.CLIENTS]:
            heads = self._known.heads(source)
            if clients.of(source).has_global_ids:
                self._erase_orphans(heads)
                grown = self._known.families_of(source, self._origins) if self.is_following else heads.values()
                families.compare(self._scope.writer, grown)
            for key in (key for key in self._records if key in heads and heads[key].info.unreadable):
                self.problems.append(
                    f"{self._origins.get(key, key.project)}: no conversation could be read in session "
                    f"{key.session_id!r}, whose records are of unknown kinds. They were kept. Upgrade strands-pond."
                )
            # A fork of which nothing is left was passed over, as its origin is.
            self._related_to_erased -= {key for key, head in heads.items() if not head.info.silent}
        counts = [records for key, records in self._records.items() if key.session_id]
        erased = len(self._erased | self._related_to_erased)
        unchanged, problems = counts.count(0), list(dict.fromkeys(self.problems))
        return ImportReport(
            len(counts) - unchanged, self._records.total(), unchanged, erased, problems, dict(self._unknown)
        )

    @cached_property
    def _stamps(self) -> dict[str, tuple[Key, Sequence[int]]]:
        # Looking stamps up lists the whole store, which is more work than reading one transcript again.
        sources = [] if self._is_one_transcript else [client.source for client in clients.CLIENTS]
        heads = (head for source in sources for head in self._known.heads(source).values())
        return {name: (head.key, numbers) for head in heads for name, numbers in head.info.imported.items()}

    def _checked(
        self, where: object, source: str, plan: Plan, size: int, erased: _Erased, view: View | None
    ) -> Decision[_Outcome]:
        """A plan that is refused must not fail the others in its batch."""
        if view is None and erased.for_good:
            return Decision(None, _Outcome(is_erased=True))
        self._scope.store.before_working_on(size)
        try:
            if view and view.head.format != source:
                raise ConflictError(f"Session {view.head.key.session_id!r} is already one of {view.head.info.source}.")
            change = plan(view)
        except (ConflictError, InvalidInputError) as error:
            return Decision(None, _Outcome(problem=f"{where}: {error}"))
        if change is None:
            return Decision(None, _Outcome(0 if view else None))
        info = change.info or (view.head.info if view else None)
        assert info is not None
        messages = change.messages if isinstance(change, ReadChange) else _messages_in(source, change)
        if (erased.last_active and erased.owns(change, messages, view is None)) or (not view and self._is_orphan(info)):
            return Decision(None, _Outcome(is_erased=True))
        if view is None:
            info = info.but(revision=clients.of(source).revision)
        if change.records and info.compared and not (view and self._is_own_turn(view.head, change, messages)):
            info = info.but(compared=False)
        if isinstance(where, Path) and str(where) not in info.sources:
            info = info.but(sources=[*info.sources, str(where)])
        change.info = info
        return Decision(
            change, _Outcome(len(change.records), [kind for message in messages for kind in message.unknown])
        )

    def _is_own_turn(self, head: Head, change: Change, added: Sequence[Message]) -> bool:
        """Whether these are too late to be a relative's copy or original. That spares a watcher reading the family."""
        before, after = (families.names_of(head.key, info) for info in (head.info, change.info or head.info))
        if not self.is_following or before != after:
            return False
        # A subagent copies only as it starts. Any other relative may have taken its copy at any time.
        times = [
            other.info.created_at + _COPYING_MICROS
            if other.key == head.key or other.info.subagent
            else other.updated_at
            for other in self._known.families_of(head.format, [head.key])
        ]
        said = [clock.to_micros(message.created_at) if message.created_at else 0 for message in added]
        return min(said, default=change.at or 0) > max(times, default=0)

    def _joins(self, source: str, key: Key) -> bool:
        """Whether a file with this session's id belongs to it, though its folder says another project.

        A project that a person named is joined only if `resume` wrote the file from there, or if a second session
        would bring back what was redacted in this one.
        """
        head = self._known.heads(source).get(key)
        return is_folder_key(key.project) or bool(head and (head.info.files or head.info.redacted))

    def _is_orphan(self, info: Info) -> bool:
        """Whether it is a subagent of an erased session."""
        if not (info.subagent and info.origin) or self.find(info.source, info.origin):
            return False
        return self.was_erased(info.origin) or any(key.session_id == info.origin for key in self._erased)

    def _erase_orphans(self, heads: dict[Key, Head]) -> None:
        """A subagent's own subagent is known for an orphan only once the one between them has been read."""
        if unmarked := [key for key in self._erased if not self.was_erased(key.session_id)]:
            erasing.require_erasure(self._scope).add_tombstones(
                [Tombstone(*key.digests, 0, Kind.BANNED) for key in unmarked]
            )
        while orphans := [head for head in heads.values() if self._is_orphan(head.info)]:
            for head in orphans:
                erasing.erase_head(self._scope, heads.pop(head.key), final=True)
                self._erased.add(head.key)
                self._records.pop(head.key, None)
