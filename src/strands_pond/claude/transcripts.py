"""The Claude SDK's operations on a pond, as blocking calls."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from claude_agent_sdk import fold_session_summary

from ..adapter import Adapter
from ..clients.claude import Claude, noting, spills
from ..clients.claude.entries import SOURCE
from ..clients.claude.layout import SIDE_CALLS
from ..clients.shared.fields import text
from ..clients.shared.lines import Line
from ..clients.shared.tally import Tally
from ..errors import ConflictError, InvalidInputError, NotFoundError
from ..log import MAIN, REMOVED, Change, Head, Indexed, Info, Key, Record, View, annotations, clock, codec, decoded
from ..log.limits import check_id
from ..operations import erasing
from ..operations.writer import claiming
from ..pond import PondLike
from ..stores.base import Listing
from . import quotes
from .forks import Forks, is_copy
from .moves import Moves


class Transcripts(Adapter):
    def __init__(self, pond: PondLike, project: str, keeps_answers: bool = True) -> None:
        """A pond that is only a copy has no need to keep what our own MCP tools answered."""
        super().__init__(pond, project, None)
        self._keeps_answers = keeps_answers
        self._moves = Moves(self._scope)
        self._forks = Forks(self._scope)

    def append(self, sdk_key: Any, entries: Sequence[Any], whole: bool = False) -> None:
        """Add entries at the end. With `whole`, they are an entire transcript, and only what is missing is added."""
        given, stream = self._place(sdk_key)
        lines = [_line(entry) for entry in entries]
        is_fork = stream == MAIN and is_copy(given, lines)
        if stream == MAIN:
            lines = self._forks.without_erased(given, lines, is_fork)
        if not lines:
            return
        key = self._moves.known(given)
        may_create = not self._moves.may_have_moved(given, stream, lines)
        head = self._add(key, stream, lines, whole, may_create)
        if head is None and not may_create:
            head = self._add(self._moves.continued(given, lines), stream, lines, whole, may_create=True)
        if head and is_fork:
            self._forks.compare(head)

    def load(self, sdk_key: Any) -> list[Any] | None:
        given, stream = self._place(sdk_key)
        with self._moves.read(given) as view:
            stored = decoded(view.entries(stream) if view and view.head.format == SOURCE else [])
        return [entry for _, entry in stored] or None

    def sessions(self, project_key: str) -> list[Any]:
        return [
            {"session_id": head.key.session_id, "mtime": head.updated_at // 1000} for head in self._heads(project_key)
        ]

    def summaries(self, project_key: str) -> list[Any]:
        heads = self._heads(project_key)
        if lacking := [(head.key, _add_summary) for head in heads if head.info.summary is None]:
            made = {head.key: head for head in self._writer.write_many(lacking) if isinstance(head, Head)}
            heads = [made.get(head.key, head) for head in heads]
        return [
            {"session_id": head.key.session_id, "mtime": head.updated_at // 1000, "data": dict(head.info.summary)}
            for head in heads
            if head.info.summary is not None
        ]

    def subkeys(self, sdk_key: Any) -> list[str]:
        with self._moves.read(self._place(sdk_key)[0]) as view:
            streams = view.streams() if view and view.head.format == SOURCE else []
        return [stream for stream in streams if stream != MAIN and not stream.endswith(SIDE_CALLS)]

    def delete(self, sdk_key: Any) -> None:
        key, stream = self._place(sdk_key)
        erasing.require_erasure(self._scope)
        with self._moves.read(key) as view:
            if view and view.head.format != SOURCE:
                return
            key = view.head.key if view else key
        if stream != MAIN:
            self._writer.write(key, partial(_remove_stream, stream))
            self._scope.store.recover(key.project)
            return
        with suppress(NotFoundError):
            erasing.erase(self._scope.narrowed(key.project), key.session_id, "spare")

    def _add(self, key: Key, stream: str, lines: list[Line], whole: bool, may_create: bool) -> Head | None:
        """The session's head, or None if there is no such session and none may be made."""
        lines = quotes.traced(self._scope, key, lines) if self._keeps_answers else quotes.without_answers(lines)
        ids = {text(line.entry, "uuid") for line in lines} - {""}
        with self._writer.memo((key, SOURCE, stream), partial(Tally, stream, "uuid")) as tally:

            def plan(view: View | None) -> Change | None:
                if view and view.head.format != SOURCE:
                    raise ConflictError(f"Session {key.session_id!r} was written by {view.head.info.source}.")
                self._writer.store.before_working_on(sum(len(line.body) for line in lines))
                # Where reading is costly, lines that are all new need no tally of what came before them.
                is_new = isinstance(view, Indexed) and not whole and not view.entries_with(stream, ids)
                own = Tally(stream, "uuid", start=view.end(stream)) if view and is_new else tally
                missing = own.missing(view, lines, Counter() if whole else None) if view or may_create else []
                return _change(view, key, missing) if missing else None

            return self._writer.write(key, claiming(plan))

    def _project(self, project_key: str) -> str:
        return self._scope.project or check_id(project_key, "project key")

    def _place(self, sdk_key: Any) -> tuple[Key, str]:
        key = Key(self._project(sdk_key.get("project_key")), check_id(sdk_key.get("session_id"), "session id"))
        return key, MAIN if sdk_key.get("subpath") is None else check_id(sdk_key["subpath"], "subpath")

    def _heads(self, project_key: str) -> list[Head]:
        heads = self._scope.store.heads(Listing(self._project(project_key), SOURCE))
        return [head for head in heads if not head.info.subagent]


def _line(entry: Any) -> Line:
    body = codec.encode(entry, "entry")
    if not body.startswith(b"{"):
        raise InvalidInputError("A transcript entry must be a JSON object: string keys, and no bytes.")
    return Line(codec.decode(body), body)


def _change(view: View | None, key: Key, missing: list[tuple[Line, Record]]) -> Change:
    before = view.head.info if view else Info(SOURCE, clock.now(), subagent=True, revision=Claude.revision)
    added = [line.entry for line, _ in missing]
    change = Change([record for _, record in missing], before.but(compared=False))
    info = noting.finished(key.session_id, key.project, view, change, added).info or before
    # A session that was imported has no summary to fold into. The next listing makes one.
    if change.records[0].stream == MAIN and (before.subagent or before.summary is not None):
        info = info.but(summary=_fold(before.summary, key, added))
    return Change(change.records, None if view and info == before else info)


def _fold(summary: dict[str, Any] | None, key: Key, entries: list[Any]) -> dict[str, Any]:
    earlier: Any = None if summary is None else {"session_id": key.session_id, "mtime": 0, "data": summary}
    return fold_session_summary(earlier, {"project_key": key.project, "session_id": key.session_id}, entries)["data"]


def _add_summary(view: View | None) -> Change | None:
    if view is None or view.head.info.summary is not None:
        return None
    summary = _fold(None, view.head.key, [codec.decode(record.body) for record in view.entries(MAIN)])
    return Change(info=view.head.info.but(summary=summary), at=view.head.updated_at)


def _remove_stream(stream: str, view: View | None) -> Change | None:
    if view is None or not (records := view.entries(stream)):
        return None
    info = view.head.info
    files = sorted({name for record in records for name in spills.names_in(record)})
    removals = [Record(stream, record.slot, REMOVED) for record in records]
    removals += [Record(MAIN, name, REMOVED) for name in files if view.get(MAIN, name)]
    noted = (annotations.PREFIX + record.message_id for record in records if info.annotated)
    removals += [Record(MAIN, name, REMOVED) for name in noted if view.get(MAIN, name)]
    deleted = [*info.deleted, *map(codec.digest, (stream, *files))]
    return Change(removals, info.but(deleted=deleted), view.head.updated_at, purge=True)
