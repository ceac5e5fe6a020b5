"""Carrying a session on in any client."""

import os
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from .. import clock, codec
from ..errors import ErasedError, InvalidInputError, UnavailableError
from ..files import create_whole
from ..formats import FORMATS, claude, codex, opencode, strands, turns
from ..formats.base import Format, Target
from ..formats.fields import as_object
from ..formats.lines import read_lines
from ..log import INHERITED, MAIN, Change, Info, Key, Record, View, all_records, existing, find_message
from ..model import Message
from ..projects import project_key
from ..reports import Resumed
from ..scope import Scope
from . import lineage
from .reading import messages_of

DEFAULT_AGENT = "default"

TARGETS: dict[str, Format] = {"strands": strands, "claude": claude, "codex": codex, "opencode": opencode}

_UUID = re.compile(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_ID_FORMS = {"claude": _UUID, "codex": _UUID, "opencode": re.compile(r"ses_[0-9A-Za-z_]{1,64}")}
"""The ids that a client resumes by. They are also safe as file names. Strands takes any."""


@dataclass(frozen=True)
class Request:
    to: str
    cwd: str | None
    before: str | None
    project: str | None
    agent_id: str | None
    folder: Path | None
    write_files: bool


def resume(scope: Scope, session_id: str, request: Request) -> Resumed:
    if request.to not in TARGETS:
        raise InvalidInputError(f"Cannot resume in {request.to!r}. Choose one of {', '.join(TARGETS)}.")
    return _Resumption(scope, scope.key(session_id), request).run()


class _Resumption:
    def __init__(self, scope: Scope, source: Key, request: Request) -> None:
        self._scope = scope
        self._request = request
        self._target = TARGETS[request.to]
        with scope.backend.read(source) as view:
            self._source = existing(view, source).head
        self._is_native = self._source.format == self._target.SOURCE
        self._cwd = request.cwd or _resolved(self._source.info.cwd or os.getcwd())
        self._project = self._choose_project()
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
        if (form := _ID_FORMS.get(request.to)) and not form.fullmatch(key.session_id):
            return False
        return self._is_native and request.before is None and self._project == key.project

    def _choose_project(self) -> str:
        request, source = self._request, self._source
        if request.project is not None:
            return self._scope.narrowed(request.project).project or request.project
        if self._scope.project is not None or self._target is strands:
            return source.key.project
        # A rollout names its first folder for good. Claude and opencode file a session under the one it runs in.
        has_moved = request.cwd not in (None, _resolved(source.info.cwd or ""))
        stays = self._is_native and (self._target is codex or not has_moved)
        return source.key.project if stays else project_key(self._cwd)

    def _derive(self, attempt: int) -> Key | None:
        """Create the new session, or find it from an earlier run. None if that one cannot be used again."""
        source, request = self._source, self._request
        with self._scope.backend.read(source.key) as found:
            view = existing(found, source.key)
            choices = f"{source.epoch} {request.to} {request.before} {request.agent_id} {attempt}"
            seed = codec.digest(*source.key, choices, self._project, self._cwd, *(r.body for r in all_records(view)))
            key = Key(self._project, self._target.new_id(seed))
            records = [replace(record, marks=record.marks | INHERITED) for record in self._records(view, key)]
        cwd = source.info.cwd if self._target is strands else self._cwd
        info = Info(self._target.SOURCE, clock.now(), cwd=cwd, title=source.info.title, parent=source.key)
        usable = True

        def plan(earlier: View | None) -> Change | None:
            nonlocal usable
            usable = earlier is None or not lineage.is_continued(earlier)
            return None if earlier else Change(records, info.but(metadata=source.info.metadata))

        lineage.link(self._scope.journal, source.key, key)
        try:
            self._scope.journal.write(key, plan)
        except ErasedError:
            return None
        return key if usable else None

    def _records(self, view: View, key: Key) -> list[Record]:
        request, head = self._request, view.head
        before = None if request.before is None else find_message(view, request.before)
        if before and head.format == claude.SOURCE and before.stream != MAIN:
            raise InvalidInputError(f"Message {request.before!r} is a subagent's. Branch at one of the main agent's.")
        target = Target(key.session_id, self._cwd, head.title, request.agent_id or DEFAULT_AGENT)
        if self._is_native and self._target is strands:
            return strands.branch(view, before, target)

        mended, omitted = turns.mend(self._context(view, before), self._target.FILE_TYPES)
        if not mended and self._target is not strands:
            raise InvalidInputError(f"Nothing was said in session {head.key.session_id!r} to resume from.")
        if self._is_native:
            return self._target.branch(view, before, target)
        self._omitted = omitted
        return self._target.write(mended, target)

    def _context(self, view: View, before: Record | None) -> list[Message]:
        source_format = FORMATS.get(view.head.format)
        stream = self._agent_stream(view, before) if source_format is strands else MAIN
        if source_format:
            return source_format.context(view, stream, before)
        records = view.entries(stream, stop=before.position) if before else view.entries(stream)
        return list(messages_of(view.head, records, injected=True))

    def _agent_stream(self, view: View, before: Record | None) -> str:
        agents = [stream for stream in view.streams() if view.end(stream)]
        chosen = before.stream if before else self._request.agent_id
        if chosen is None and len(agents) <= 1:
            return agents[0] if agents else DEFAULT_AGENT
        if (chosen or DEFAULT_AGENT) not in agents:
            raise InvalidInputError(f"Name one of the session's agents: {', '.join(map(repr, agents))}.")
        return chosen or DEFAULT_AGENT

    def _write_files(self, key: Key, in_place: bool) -> list[Path] | None:
        """Write what the client reads. None if a file is in the way that does not hold the session."""
        if not self._request.write_files:
            return []
        with self._scope.backend.read(key) as found:
            view = existing(found, key)
            files = self._target.files(view, self._cwd, self._request.folder)
            needs_parent = self._target is codex and codex.is_fork(view)
        try:
            if main := next(iter(files), None):
                if main.exists() and not _serves(main, files[main], in_place):
                    return None
                if needs_parent and not self._restore_parent():
                    return None
            for path, content in files.items():
                with suppress(FileExistsError):
                    create_whole(path, content)
        except OSError as error:
            raise UnavailableError(f"Cannot write {error.filename}: {error.strerror}.") from error
        lineage.note_files(self._scope.journal, key, list(files))
        return list(files)

    def _restore_parent(self) -> bool:
        """Codex reads a fork's earlier history from its parent's rollout."""
        if not self._source.info.parent:
            return False
        parent = Key(*self._source.info.parent)
        with self._scope.backend.read(parent) as view:
            if view is None:
                return False
        return _Resumption(self._scope, parent, self._request)._write_files(parent, in_place=True) is not None

    def _result(self, key: Key, paths: list[Path]) -> Resumed:
        cwd = None if self._target is strands else self._cwd
        fidelity: Literal["native", "foreign"] = "native" if self._is_native else "foreign"
        return Resumed(key.session_id, key.project, fidelity, cwd, paths, dict(self._omitted))


def _resolved(cwd: str) -> str:
    """The folder as a client that runs in it names it. One that is on another machine is left as it is."""
    return os.path.realpath(cwd) if os.path.isdir(cwd) else cwd


def _serves(path: Path, content: bytes, in_place: bool) -> bool:
    """Whether a file that is already there will do.

    A converted session's must be untouched. A client's own may have more than the store, but not less.
    """
    if not in_place or path.suffix == ".json":
        return path.read_bytes() == content
    try:
        held = {line.fingerprint for line in read_lines(path, [])}
    except InvalidInputError:
        return False
    wanted = (as_object(codec.parse_json(line)) for line in content.split(b"\n") if line)
    return all(codec.fingerprint(entry) in held for entry in wanted if "uuid" in entry or "payload" in entry)
