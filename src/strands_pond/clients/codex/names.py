"""Threads' names. Codex keeps them apart from the rollouts, in one file for all, where the last line wins."""

from functools import cached_property, partial
from pathlib import Path

from ...log import Change, Info, View
from ..importer import Job
from ..shared.fields import text
from ..shared.lines import read_lines
from ..shared.stamps import Stamp, file_stamp, stamp_of, stamped
from .lines import SOURCE


class Names:
    def __init__(self, job: Job, path: Path) -> None:
        self._job, self._path = job, path
        self._stamp: Stamp | None = None
        """Set once the sessions in the store have these names. Any one of them can then vouch for the file."""

    def update_stored(self) -> None:
        # Each state of the file has a stamp of its own, since another session may still hold that of an earlier one.
        if self._job.is_unchanged(stamp := stamp_of(file_stamp(self._path))):
            return
        self._job.flush()
        stored = [(key, name) for thread, name in self._by_thread.items() if (key := self._job.find(SOURCE, thread))]
        for key, name in stored:
            self._job.add(self._path, key, SOURCE, partial(_rename, name, stamp if key == stored[-1][0] else None), 0)
        self._stamp = None if stored else stamp

    def given_to(self, info: Info, thread_id: str) -> Info:
        name = self._by_thread.get(thread_id)
        return stamped(info.but(generated_title=name), self._stamp) if name else info

    @cached_property
    def _by_thread(self) -> dict[str, str]:
        """The most lately named last."""
        names: dict[str, str] = {}
        for line in read_lines(self._path, self._job.problems) if self._path.is_file() else ():
            names.pop(thread_id := text(line.entry, "id"), None)
            names[thread_id] = text(line.entry, "thread_name").strip()
        return names


def _rename(name: str, stamp: Stamp | None, view: View | None) -> Change | None:
    if view is None:
        return None
    info = stamped(view.head.info.but(generated_title=name or None), stamp)
    return None if info == view.head.info else Change(info=info, at=view.head.updated_at)
