"""One import: what it has written, what it is about to, and which files it need not read."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property, partial

from ..backends.base import Listing
from ..errors import ConflictError, ErasedError, InvalidInputError
from ..formats import codex, opencode
from ..limits import MIB
from ..log import Change, Key, Plan, View
from ..operations import lineage
from ..reports import ImportReport
from ..scope import Scope
from .stamps import Stamp

BATCH_BYTES = 4 * MIB
_BATCH_WRITES = 500


class Job:
    def __init__(self, scope: Scope, is_one_transcript: bool = False) -> None:
        self._is_one_transcript = is_one_transcript
        self.scope = scope
        self.problems: list[str] = []
        self._writes: list[tuple[Key, Plan]] = []
        self._size = 0
        self._added: dict[int, int] = {}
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
        """Queue a write of about `size` bytes. `where` names its origin in any problem."""
        self._writes.append((key, partial(self._checked, len(self._writes), where, source, plan)))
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

    def flush(self) -> None:
        writes, self._writes, self._size, self._added = self._writes, [], 0, {}
        for index, outcome in enumerate(self.scope.journal.write_many(writes) if writes else ()):
            if isinstance(outcome, ErasedError):
                self._erased.add(writes[index][0])
            elif index in self._added:
                self.count(writes[index][0], self._added[index])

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
        heads = [] if self._is_one_transcript else self.scope.backend.heads(Listing(self.scope.project))
        return {name: (head.key, numbers) for head in heads for name, numbers in head.info.imported.items()}

    def _checked(self, index: int, where: object, source: str, plan: Plan, view: View | None) -> Change | None:
        """A plan that is refused must not fail the others in its batch."""
        try:
            if view and view.head.format != source:
                raise ConflictError(f"Session {view.head.key.session_id!r} is already one of {view.head.info.source}.")
            change = plan(view)
        except (ConflictError, InvalidInputError) as error:
            self.problems.append(f"{where}: {error}")
            return None
        if view or change:
            self._added[index] = len(change.records) if change else 0
        return change

    def _link_children(self) -> None:
        """Done from the store, since a parent may come after its child: in a later file, or a later import."""
        for source in (codex.SOURCE, opencode.SOURCE):
            infos = {head.key: head.info for head in self.scope.backend.heads(Listing(self.scope.project, source))}
            for child, info in infos.items():
                parent = Key(*info.parent) if info.parent else None
                if parent and parent in infos and child not in map(tuple, infos[parent].children):
                    lineage.link(self.scope.journal, parent, child)
