"""Importing Codex's rollouts. A thread's files are taken together, and a fork brings its parent."""

from functools import cache, partial
from pathlib import Path

from ...errors import InvalidInputError
from ...log import MAIN, REMOVED, Change, Info, Key, Record, View, clock
from ...log.limits import check_id
from ...model import Message
from ..importer import Importer, Job
from ..shared.answers import AnswerFilter
from ..shared.fields import Json, obj, text
from ..shared.projects import project_key
from ..shared.stamps import file_stamp, micros
from ..shared.transcripts import LineFile, import_lines
from .copies import has_copy
from .documents import Document
from .erased import length_of_copy, without_erased
from .files import ARCHIVE, DOCUMENT_NAME, NAME_INDEX, SESSIONS, Catalogue, home_folder, home_of, ids_in, rollouts_in
from .headers import described, header_in
from .lines import EVENT, SOURCE, Line, line_in, parse
from .messages import read_line
from .migration import RolloutTally
from .names import Names
from .threads import BASE, NAMES, Thread, name_record


class CodexImporter(Importer):
    reads = "a Codex rollout"

    def __init__(self, job: Job, given: Path) -> None:
        super().__init__(job, given)
        self._names = cache(partial(Names, job))
        self._catalogues = cache(self._list)
        self._tallies: dict[str, RolloutTally] = {}
        """One for each thread that is being taken, for all of its files."""

    @staticmethod
    def usual_places() -> list[Path]:
        return [home_folder() / name for name in (SESSIONS, ARCHIVE)]

    @staticmethod
    def read_with(path: Path) -> list[Path]:
        return [path.with_name(SESSIONS)] if path.name == NAME_INDEX else []

    def survey(self, folder: Path, subfolders: list[str], files: list[str]) -> list[Path]:
        home = home_of(folder) if folder == self.given else None
        return [home / NAME_INDEX] if home and (home / NAME_INDEX).is_file() else []

    def take(self, path: Path) -> bool:
        if not ((path.name == NAME_INDEX or DOCUMENT_NAME.fullmatch(path.name)) and path.is_file()):
            return False
        if path.name == NAME_INDEX:
            self._names(path).update_stored()
        elif not self.job.is_unchanged(stamp := file_stamp(path)):
            self._take_document(Document(path, stamp))
        return True

    def take_lines(self, file: LineFile) -> bool:
        path, named = file.path, ids_in(file.path.name).thread
        if not named and all("payload" not in line.entry and line.entry.get("type") for line in file.opening):
            return False
        header = header_in(opening := [parse(line.entry) for line in file.opening])
        if not (opening and (named or (header.payload and not header.is_bare) or _is_bare_rollout(opening))):
            return False
        if not (thread_id := text(header.payload, "id") or named):
            raise InvalidInputError(f"{path}: its session_meta has no id.")
        if thread_id in self._tallies:
            self._import(file, thread_id, opening)
            return True

        # Only a paginated thread can have more files. A watcher is told of each, and has read the earlier ones.
        has_more = header.base_id or (header.ordinal is not None and not self.job.is_following)
        paths = self._catalogue(path).by_thread[thread_id] if has_more else []
        self._tallies[thread_id] = RolloutTally()
        try:
            for earlier in paths[: paths.index(path)] if path in paths else ():
                self.job.take(earlier)
            self._import(file, thread_id, opening)
            for later in paths:
                self.job.take(later)
        finally:
            del self._tallies[thread_id]
        return True

    def _take_document(self, document: Document) -> None:
        self.job.flush()
        if self.job.find(SOURCE, document.thread_id):
            # Its header has the time of the last save, so would be taken for that of another rollout.
            next(document.lines)
        self._import(document, document.thread_id, [parse(line.entry) for line in document.opening])

    def _import(self, file: LineFile, thread_id: str, opening: list[Line]) -> None:
        path, header = file.path, header_in(opening)
        info = described(Info(SOURCE, micros(header.payload, "timestamp")), opening)
        key = self.job.key(
            SOURCE, project_key(info.cwd or str(path.parent)), check_id(thread_id, f"session id in {path}")
        )
        ids, home = ids_in(path.name), home_of(path)
        is_later = ids.rollout != ids.thread or header.base_id == thread_id
        if home and not (self.given.is_dir() and self.job.find(SOURCE, thread_id)):
            info = self._names(home / NAME_INDEX).given_to(info, thread_id)

        ahead = [name_record(header, ids.rollout)] if ids.rollout != ids.thread else []
        if header.base_id and is_later:
            self._check_base(file, key, header)
        elif header.base_id:
            info, ahead = self._inherit(file, key, info, header)
        if info.origin and not file.skip_imported(self.job, key, MAIN):
            self._leave_out_erased(file, key, info, has_copy(header, opening))
        if ahead or info.generated_title or header.is_bare:
            size = sum(len(record.body) for record in ahead)
            self.job.add(path, key, SOURCE, partial(_prepare, info, ahead), size)
        # A fork, or an edit, names the byte at which it leaves this file.
        file.keeps_sizes = True
        import_lines(self.job, file, key, MAIN, info, _read, _noting_lost_items, tally=self._tallies.get(thread_id))

    def _inherit(self, file: LineFile, key: Key, info: Info, header: Line) -> tuple[Info, list[Record]]:
        """A fork's info, and the lines that it shares with its parent, unless the store has given it those."""
        base_file = self._catalogue(file.path).by_rollout.get(header.base_id)
        owner_id = ids_in(base_file.name).thread if base_file else header.base_id
        info = info.but(origin=info.origin or owner_id)
        with self.job.read(key) as view:
            if view and (last := view.get(BASE, header.start - 1)) and line_in(last).ordinal == last.slot:
                return info, []
            stored_end = view.end(BASE) if view else 0
        for thread_id in dict.fromkeys([owner_id, info.origin or ""]):
            self._take_thread(file.path, thread_id)
        self.job.flush()
        owner, parent = (self.job.find(SOURCE, thread_id or "") for thread_id in (owner_id, info.origin))
        shared = []
        if source := owner or parent:
            with self.job.read(source) as view:
                shared = Thread.of(view).shared_with(header) if view else []
            info = info.but(parent=parent or owner)
        if len(shared) < header.start and not self.job.erased_relatives(key, info):
            lack = "is not whole" if source else "was not found"
            file.problems.append(
                f"{file.path}:1: this is a fork of {info.origin}, which {lack}. Import that, then this."
            )
        # The first version gave a fork both versions of a migrated parent.
        surplus = range(header.start, stored_end) if len(shared) == header.start else ()
        return info, [*shared, *(Record(BASE, position, REMOVED) for position in surplus)]

    def _check_base(self, file: LineFile, key: Key, header: Line) -> None:
        """Without the rollout that an edit went on from, it is not known which earlier turns still count."""
        if header.base_id in self._catalogue(file.path).by_rollout or self.job.was_erased(key.session_id):
            return
        self.job.flush()
        with self.job.read(key) as view:
            thread = Thread.of(view) if view else Thread(key.session_id, [])
        is_inherited = bool(thread.rollouts and header.start <= thread.rollouts[0].start)
        if not is_inherited and header.base_id not in map(thread.name, thread.rollouts):
            file.problems.append(
                f"{file.path}:1: this goes on from rollout {header.base_id}, which was not found. "
                "Import that, then this."
            )

    def _leave_out_erased(self, file: LineFile, key: Key, info: Info, is_copy: bool) -> None:
        if not self.job.erased_relatives(key, info):
            return
        # The parent may be alive, and then holds the copy.
        self._take_thread(file.path, info.origin or "")
        self.job.flush()
        if relatives := self.job.erased_relatives(key, info):
            is_stored = self.job.find(SOURCE, key.session_id) is not None
            copied = length_of_copy(file.path, relatives.still_held, is_stored) if is_copy else 1
            file.lines = without_erased(AnswerFilter(_read, keeps_sizes=True)(file.lines), copied, relatives.still_held)

    def _take_thread(self, near: Path, thread_id: str) -> None:
        for path in self._catalogue(near).by_thread[thread_id]:
            self.job.take(path)

    def _catalogue(self, near: Path) -> Catalogue:
        return self._catalogues(home_of(near))

    def _list(self, home: Path | None) -> Catalogue:
        if home:
            return Catalogue(rollouts_in(home))
        return Catalogue(self.given.rglob("rollout-*") if self.given.is_dir() else self.given.parent.glob("rollout-*"))


def _read(entry: Json) -> Message | None:
    return read_line(parse(entry))


def _noting_lost_items(view: View | None, change: Change, entries: list[Json]) -> Change:
    """An event only repeats an item. If a reply was shown and no item says anything, the conversation was not read."""
    is_unread = view is None or view.head.info.silent
    if is_unread and any(_is_shown_reply(entry) for entry in entries):
        assert change.info is not None
        change.info = change.info.but(unreadable=True)
    return change


def _is_shown_reply(entry: Json) -> bool:
    return entry.get("type") == EVENT and obj(entry, "payload").get("type") == "agent_message"


def _is_bare_rollout(opening: list[Line]) -> bool:
    return bool(header_in(opening[:1]).payload) and any(line.kind == "state" for line in opening)


def _prepare(info: Info, records: list[Record], view: View | None) -> Change | None:
    """Store what a rollout's own lines do not hold: its name, its id, or the history that it shares."""
    if view is None:
        started = info.created_at or clock.now()
        return Change(records, info.but(created_at=started), started)
    was = view.head.info
    now = was.but(cwd=was.cwd or info.cwd, generated_title=info.generated_title or was.generated_title)
    changed = [r for r in records if not (stored := view.get(r.stream, r.slot)) or stored.body != r.body]
    if shared := [record for record in changed if record.stream != NAMES]:
        now, changed = now.but(parent=info.parent, origin=info.origin, first_prompt=None), records
        if shared[-1].position >= view.end(BASE):
            # The fork was imported first. Its own lines are written again, so that they follow the shared ones.
            own = view.entries(MAIN)
            changed = [*(Record(MAIN, record.slot, REMOVED) for record in own), *records, *own]
    return Change(changed, now, view.head.updated_at) if changed or now != was else None
