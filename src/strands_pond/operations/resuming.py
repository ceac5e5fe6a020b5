"""Carrying a session on in any client."""

import os
from collections import Counter
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from .. import clients
from ..clients.conversion import convert
from ..clients.conversion.turns import has_content
from ..clients.resumer import Target
from ..clients.shared.ledger import Ledger
from ..clients.shared.projects import project_key
from ..errors import ErasedError, InvalidInputError
from ..log import INHERITED, Change, Info, Key, Record, View, all_records, clock, codec, existing, find_message
from . import lineage
from .origins import origins_record
from .redacting.calls import catch_up
from .redacting.descriptions import is_bookkeeping
from .reports import Resumed
from .restoring import restore
from .scope import Scope
from .writer import Decision


@dataclass(frozen=True)
class Request:
    to: str
    cwd: str | None
    before: str | None
    project: str | None
    agent_id: str | None
    folder: Path | None
    write_files: bool | None
    max_tokens: int | None


def resume(scope: Scope, session_id: str, request: Request) -> Resumed:
    if request.to not in clients.targets():
        raise InvalidInputError(f"Cannot resume in {request.to!r}. Choose one of {', '.join(clients.targets())}.")
    return _Resumption(scope, scope.key(session_id), request).run()


class _Resumption:
    def __init__(self, scope: Scope, source: Key, request: Request) -> None:
        self._scope = scope
        self._request = request
        self._client, self._resumer = clients.targets()[request.to]
        with scope.store.read(source) as view:
            self._source = existing(view, source).head
        self._is_native = self._source.format == self._client.source
        self._cwd = request.cwd or _resolved(self._source.info.cwd or os.getcwd())
        self._project = self._choose_project()
        self._max_tokens = request.max_tokens or self._resumer.max_tokens
        self._omitted = Counter[str]()

    def run(self) -> Resumed:
        source = self._source
        if self._can_stay() and (paths := self._write_files(source.key, in_place=True)) is not None:
            return self._result(source.key, paths)
        for attempt in count():
            key = self._derive(attempt)
            if key and (paths := self._write_files(key, in_place=False)) is not None:
                return self._result(key, paths)
        raise AssertionError

    def _can_stay(self) -> bool:
        """Whether the client can carry on in the source itself, with no new session."""
        request, key = self._request, self._source.key
        if (form := self._resumer.id_form) and not form.fullmatch(key.session_id):
            return False
        return self._is_native and request.before is None and self._project == key.project

    def _choose_project(self) -> str:
        request, source = self._request, self._source
        if request.project is not None:
            return self._scope.narrowed(request.project).project or request.project
        if self._scope.project is not None or self._resumer.is_library:
            return source.key.project
        has_moved = request.cwd not in (None, _resolved(source.info.cwd or ""))
        stays = self._is_native and not (has_moved and self._resumer.follows_folder)
        return source.key.project if stays else project_key(self._cwd)

    def _derive(self, attempt: int) -> Key | None:
        """Create the new session, or find it from an earlier run. None if that one cannot be used again."""
        source, request = self._source, self._request
        with self._scope.store.read(source.key) as found:
            view = existing(found, source.key)
            choices = f"{source.epoch} {request.to} {request.before} {request.agent_id} {attempt}"
            if not self._is_native:
                choices += f" {self._max_tokens}"
            bodies = (r.body for r in all_records(view) if not is_bookkeeping(r.stream, r.slot))
            seed = codec.digest(*source.key, choices, self._project, self._cwd, *bodies)
            ledger = Ledger.of(view)
            key = Key(self._project, self._resumer.new_id(seed))
            records = [replace(record, marks=record.marks | INHERITED) for record in self._records(view, key)]
        cwd = source.info.cwd if self._resumer.is_library else self._cwd
        info = Info(self._client.source, clock.now(), cwd=cwd, title=source.info.title, parent=source.key)

        def plan(earlier: View | None) -> Decision[bool]:
            if earlier:
                return Decision(None, not (lineage.is_continued(earlier) or earlier.head.info.rewinds))
            return Decision(Change(records, info.but(metadata=source.info.metadata)), True)

        lineage.link(self._scope.writer, source.key, key)
        try:
            _, is_usable = self._scope.writer.decide(key, plan)
        except ErasedError:
            return None
        # A redaction that ran meanwhile could not yet see the new session.
        catch_up(self._scope, key, source.key, ledger)
        return key if is_usable else None

    def _records(self, view: View, key: Key) -> list[Record]:
        request, head = self._request, view.head
        before = None if request.before is None else find_message(view, request.before)
        target = self._target(key)
        if self._is_native and self._resumer.is_library:
            return self._resumer.branch(view, before, target)

        context = clients.context(view, before, request.agent_id)
        if self._is_native and has_content(context):
            return self._resumer.branch(view, before, target)
        turns, self._omitted = convert(
            context, clients.of(head.info.source).name, self._resumer.file_types, self._max_tokens
        )
        if not turns and not self._resumer.is_library:
            raise InvalidInputError(f"Nothing was said in session {head.key.session_id!r} to resume from.")
        records = self._resumer.write(turns, target)
        return [*records, origins_record(head, turns, self._client.source, records)]

    def _target(self, key: Key) -> Target:
        return Target(key.session_id, key.project, self._cwd, self._source.title, self._request.agent_id)

    def _write_files(self, key: Key, in_place: bool) -> list[Path] | None:
        """Write what the client reads. None if a file is in the way that does not hold the session."""
        wanted = self._request.write_files
        if not wanted and (wanted is not None or self._resumer.reads_store):
            return []
        return restore(self._scope, self._resumer, key, self._cwd, self._request.folder, in_place)

    def _result(self, key: Key, paths: list[Path]) -> Resumed:
        if paths:
            with self._scope.store.read(key) as view:
                self._omitted += self._resumer.omitted(existing(view, key))
        cwd = None if self._resumer.is_library else self._cwd
        fidelity: Literal["native", "foreign"] = "native" if self._is_native else "foreign"
        next_step = self._resumer.next_step(self._target(key), paths, self._scope.store.url)
        return Resumed(key.session_id, key.project, fidelity, cwd, paths, dict(self._omitted), next_step)


def _resolved(cwd: str) -> str:
    """The folder as a client that runs in it names it. One that is on another machine is left as it is."""
    return os.path.realpath(cwd) if os.path.isdir(cwd) else cwd
