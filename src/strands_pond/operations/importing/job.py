"""One import: what it has written, what it is about to, and which files it need not read."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cached_property, partial

from ... import clients
from ...clients.shared.stamps import Stamp
from ...clients.shared.transcripts import BATCH_BYTES
from ...errors import ConflictError, ErasedError, InvalidInputError
from ...log import Key, Plan, View
from ...stores.base import Listing
from .. import lineage
from ..reports import ImportReport
from ..scope import Scope
from ..writer import Decision

_BATCH_WRITES = 500


class StoreJob:
    """The store's side of the `Job` that importers are given."""

    def __init__(self, scope: Scope, is_one_transcript: bool = False) -> None:
        self._is_one_transcript = is_one_transcript
        self.scope = scope
        self.problems: list[str] = []
        self._writes: list[tuple[Key, Callable[[View | None], Decision[int | str | None]]]] = []
        self._size = 0
        self._records = Counter[Key]()
        self._erased: set[Key] = set()

    def key(self, usual_project: str, session_id: str) -> Key:
        return Key(self.scope.project or usual_project, session_id)

    def is_unchanged(self, stamp: Stamp) -> bool:
        key, numbers = self._stamps.get(stamp.name, (None, None))
        if key and numbers == stamp.numbers:
            self.count(key, 0)
            return True
        return False

    def add(self, where: object, key: Key, source: str, plan: Plan, size: int) -> None:
        self._writes.append((key, partial(_checked, where, source, plan)))
        self._size += size
        if self._size >= BATCH_BYTES or len(self._writes) >= _BATCH_WRITES:
            self.flush()

    def count(self, key: Key, records: int) -> None:
        self._records[key] += records

    def report_diverged(self, where: object, key: Key) -> None:
        self.problems.append(
            f"{where}: it has changed, and so has the store's copy, which was kept. "
            f"To have both, import it into a project other than {key.project!r}."
        )

    def read(self, key: Key) -> AbstractContextManager[View | None]:
        return self.scope.store.read(key)

    def find(self, guess: Key, source: str) -> Key | None:
        elsewhere = self.scope.store.find(guess.session_id) if self.scope.project is None else []
        for key in [guess, *elsewhere]:
            with self.read(key) as view:
                if view and view.head.format == source:
                    return key
        return None

    def was_erased(self, session_id: str) -> bool:
        return any(tombstone.had_id(session_id) for tombstone in self.scope.store.tombstones(self.scope.project))

    def flush(self) -> None:
        writes, self._writes, self._size = self._writes, [], 0
        for (key, _), (head, result) in zip(writes, self.scope.writer.decide_many(writes), strict=True):
            if isinstance(head, ErasedError):
                self._erased.add(key)
            elif isinstance(result, str):
                self.problems.append(result)
            elif result is not None:
                self.count(key, result)

    def finish(self) -> ImportReport:
        self.flush()
        self._link_children()
        counts = [records for key, records in self._records.items() if key.session_id]
        unchanged = counts.count(0)
        problems = list(dict.fromkeys(self.problems))
        return ImportReport(len(counts) - unchanged, self._records.total(), unchanged, len(self._erased), problems)

    @cached_property
    def _stamps(self) -> dict[str, tuple[Key, Sequence[int]]]:
        # Looking stamps up lists the store, which is more work than reading one transcript again.
        heads = [] if self._is_one_transcript else self.scope.store.heads(Listing(self.scope.project))
        return {name: (head.key, numbers) for head in heads for name, numbers in head.info.imported.items()}

    def _link_children(self) -> None:
        """Done from the store, since a parent may come after its child: in a later file, or a later import."""
        for client in clients.CLIENTS:
            if not client.importer().finds_parents:
                continue
            heads = self.scope.store.heads(Listing(self.scope.project, client.source))
            infos = {head.key: head.info for head in heads}
            for child, info in infos.items():
                if info.parent and info.parent in infos and child not in infos[info.parent].children:
                    lineage.link(self.scope.writer, info.parent, child)


def _checked(where: object, source: str, plan: Plan, view: View | None) -> Decision[int | str | None]:
    """The result is how many records are added, or why none can be: a refusal must not fail the rest of its batch."""
    try:
        if view and view.head.format != source:
            raise ConflictError(f"Session {view.head.key.session_id!r} is already one of {view.head.info.source}.")
        change = plan(view)
    except (ConflictError, InvalidInputError) as error:
        return Decision(None, f"{where}: {error}")
    return Decision(change, len(change.records) if change else 0 if view else None)
