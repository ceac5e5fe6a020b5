"""The handle on a store."""

import atexit
import copy
import logging
import os
import re
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import date, datetime, time, timedelta
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, get_args

from .errors import DamagedError, InvalidInputError, PondError
from .log import clock
from .log.limits import MAX_QUERY_LENGTH, check_count, check_id
from .model import Hit, Message, Project, Role, Session
from .operations import browsing, copying, describing, erasing, reading, recovering, resuming, rewinding, usage
from .operations.listing import Before, list_sessions
from .operations.redacting import calls as redacting
from .operations.reports import CopyReport, EraseReport, ImportReport, Progress, RedactReport, Resumed
from .operations.scope import Scope
from .operations.waiting import with_interrupts
from .operations.writer import Writer
from .search.index import Embedding, Mode, Search
from .stores import Options, open_store, resolve_url
from .stores.base import Listing, Params, Status
from .system.spans import span

if TYPE_CHECKING:
    from .operations.importing.watching import Watcher
    from .search.embedders import EmbedderLike

logger = logging.getLogger(__name__)

PathLike: TypeAlias = str | os.PathLike[str]
PondLike: TypeAlias = "Pond | PathLike | None"

_Id = TypeVar("_Id", bound=str | None)

_writers: "weakref.WeakSet[Writer]" = weakref.WeakSet()


class Pond:
    """A store of agent sessions. Share one: it is safe across threads, event loops and `fork`.

    Args:
        url: A file path, `postgresql://…`, `s3://bucket/prefix` or `http://host:port`. By default `$STRANDS_POND_URL`,
            else `pond.db` in the user's data folder.
        fsync: With False, a write to a file or to PostgreSQL survives a killed process, but not a power cut.
        create: With False, a file or a PostgreSQL schema that does not exist is an error.
        embedder: For semantic search: a fastembed model's name, or a Strands `Embedder`.
        boto_session: For S3: the session to make a client from.
        s3_client: For S3: the client itself.
        cache_dir: For S3: where the search index is kept.
        headers: For a server: HTTP headers, such as a proxy's token.
        timeout: Seconds to wait for a response. By default 8 for S3, which tries twice, and 60 for the others.
        transport: For a server: an httpx transport.
    """

    def __init__(
        self,
        url: PathLike | None = None,
        *,
        fsync: bool = True,
        create: bool = True,
        embedder: "EmbedderLike" = None,
        boto_session: Any = None,
        s3_client: Any = None,
        cache_dir: PathLike | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float | None = None,
        transport: Any = None,
    ) -> None:
        self._options = Options(fsync, create, boto_session, s3_client, cache_dir, headers, timeout, transport)
        self._scope = Scope(Writer(open_store(resolve_url(url), self._options)))
        self._embedding = cache(lambda: _load_embedding(embedder))
        self.url = self._scope.store.url
        _writers.add(self._scope.writer)
        if self._scope.store.is_local:
            with suppress(PondError):
                recovering.finish_tasks(self._scope)

    def __repr__(self) -> str:
        confined = "" if self._scope.project is None else f".project({self._scope.project!r})"
        return f"Pond({self.url!r}){confined}"

    def __enter__(self) -> "Pond":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Finish removing redacted bytes, and disconnect. Closing a project's handle leaves the store open."""
        writer = self._scope.writer
        writer.close() if self._scope.project is None else writer.release()

    def project(self, name: str) -> "Pond":
        """The same store, confined to one project for good."""
        confined = copy.copy(self)
        confined._scope = self._scope.narrowed(name)
        return confined

    @property
    def confined_to(self) -> str | None:
        """The project of a handle that `project` made."""
        return self._scope.project

    def projects(self) -> list[Project]:
        """The projects that have sessions, the latest updated first."""
        return browsing.projects(self._scope)

    def sessions(
        self,
        source: str | None = None,
        limit: int | None = None,
        before: Before | None = None,
        *,
        since: date | None = None,
        prefix: str | None = None,
        subagents: bool = False,
        waiting: bool | None = None,
    ) -> list[Session]:
        """Sessions, the latest updated first. For the next page, pass the last one as `before`.

        Its `(updated_at, id)` does as well. With `since`, only those updated from then on. With `prefix`, only those
        whose ids start with it. A subagent belongs to its parent, and is listed only with `subagents`. With
        `waiting=True`, only those that have `interrupts` to answer.
        """
        source, prefix = _optional_id(source, "source"), _optional_id(prefix, "prefix")
        listing = Listing(
            self._scope.project,
            source,
            prefix,
            limit=_optional_count(limit),
            for_people=not subagents,
            waiting=waiting,
            since=_bound(since, days_after=0),
        )
        return list_sessions(self._scope, listing, before)

    def session(self, session_id: str) -> Session:
        return with_interrupts(self._scope, reading.head_of(self._scope, session_id)).session()

    def children(self, session: Session | str, limit: int | None = None) -> list[Session]:
        """The sessions that were forked, branched, converted or spawned from this one, the latest first."""
        return browsing.children(self._scope, session, _optional_count(limit))

    def history(
        self,
        session_id: str,
        limit: int | None = None,
        before: Message | str | None = None,
        *,
        after: Message | str | None = None,
        around: Message | str | None = None,
        from_start: bool = False,
        injected: bool = False,
        rewound: bool = False,
        files: bool = True,
    ) -> list[Message]:
        """The last `limit` messages, oldest first. For the page before, pass the first one, or its id, as `before`.

        Args:
            after: Give the first `limit` messages after this one instead.
            around: Give `limit` messages with this one in the middle.
            from_start: Give the session's first `limit` messages instead.
            injected: Include what a client injected, such as its instructions and summaries.
            rewound: Include what `rewind` took back.
            files: If False, an image or a document that would have to be downloaded has `b""` as its data.
        """
        page = reading.Page(
            _optional_count(limit), _message_id(before), _message_id(after), _message_id(around), from_start
        )
        return reading.history(self._scope, session_id, page, injected, rewound, files)

    def update(
        self,
        session_id: str,
        title: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        *,
        merge: bool = False,
    ) -> Session:
        """Set a session's title, or replace its metadata. With `merge`, only the keys that are given are replaced.

        An empty title goes back to the first prompt. On a project's handle, the session need not have begun.
        """
        return describing.update(self._scope, session_id, title, metadata, merge)

    def annotate(self, /, session_id: str, message_id: Message | str, **values: Any) -> Message:
        """Merge these values into a message's `annotations`, and give the message. No model sees them."""
        return describing.annotate(self._scope, session_id, _message_id(message_id), values)

    def rewind(self, session_id: str, before: Message | str) -> list[Message]:
        """Take back this message and all that follow it, and give them. The chat carries on from there.

        They leave the agents' windows, the history, search and recall. They are still stored, and their tokens still
        count. An agent that was made before this gets a `ConflictError`.
        """
        return rewinding.rewind(self._scope, session_id, _message_id(before))

    def search(
        self,
        query: str,
        limit: int = 10,
        mode: Mode = "keyword",
        *,
        project: str | None = None,
        session_id: str | None = None,
        source: str | None = None,
        role: Role | None = None,
        since: date | None = None,
        until: date | None = None,
        tools: bool = False,
    ) -> list[Hit]:
        """The messages that best match a word, a `prefix*`, a "quoted phrase" or a whole question.

        A date in the query, such as "last week" or "in March", puts that time's messages first.

        A date in `since` or `until` includes that whole day, in UTC. With `tools`, calls and results match too.
        """
        if not isinstance(query, str) or len(query) > MAX_QUERY_LENGTH:
            raise InvalidInputError(f"A query is a string of at most {MAX_QUERY_LENGTH:,} characters.")
        _check_choice(mode, "mode", get_args(Mode))
        _check_choice(role or "user", "role", get_args(Role))
        scope = self._scope if project is None else self._scope.narrowed(project)
        search = Search(
            query,
            check_count(limit, "limit"),
            mode,
            scope.project,
            _optional_id(session_id, "session id"),
            _optional_id(source, "source"),
            role,
            _bound(since, days_after=0),
            _bound(until, days_after=1),
            tools,
            embedding=self._embedding,
        )
        return reading.search(scope, search)

    def sql(self, query: str, params: Params = (), *, timeout: float = 30.0) -> list[dict[str, Any]]:
        """Run one read-only query on the views `sessions`, `messages` and `parts`."""
        if not isinstance(query, str) or isinstance(params, str | bytes):
            raise InvalidInputError("Give the query as a string, and its parameters as a tuple or a dictionary.")
        if not isinstance(timeout, int | float) or not timeout > 0:
            raise InvalidInputError(f"The timeout is a number of seconds, not {timeout!r}.")
        return self._scope.store.sql(query, params, self._scope.project, timeout)

    def usage(
        self, by: Sequence[str] = ("day", "model"), since: date | None = None, until: date | None = None
    ) -> list[dict[str, Any]]:
        """Tokens and dollars, by any of `day` (in UTC), `model`, `project`, `source` and `session`.

        A row's `cost_usd` is None if any of its tokens are from a model whose price is not known.
        """
        return usage.usage(self._scope, by, _bound(since, days_after=0), _bound(until, days_after=1))

    def export(self, path: PathLike, session_id: str | None = None) -> Path:
        """Write a session to a `.md`, `.html` or `.jsonl` file; or all in scope, with attachments, to a `.zip`."""
        from .operations.exporting import export

        file = Path(path).expanduser()
        export(self._scope, file, None if session_id is None else self._scope.key(session_id))
        return file

    def import_path(self, path: PathLike, *, progress: Progress | None = None) -> ImportReport:
        """Import a file, a folder, or the `s3://` prefix of Strands' S3 manager. A second run adds only what is new."""
        from .operations.importing.walk import import_path

        return import_path(self._scope, path, self._options, progress)

    def watch(self, *paths: PathLike) -> "Watcher":
        """Import these files and folders, by default the clients' usual ones, and then whatever is added to them.

        The work is done as you iterate. It gives an `ImportReport` for what was there, and one for each change, until
        its `stop` is called. A path need not exist yet. A store that is unavailable is reported, and tried again.
        """
        from .operations.importing.watching import Watcher

        return Watcher(self._scope, paths)

    def resume(
        self,
        session_id: str,
        to: str,
        cwd: PathLike | None = None,
        before: Message | str | None = None,
        *,
        project: str | None = None,
        agent_id: str | None = None,
        folder: PathLike | None = None,
        write_files: bool | None = None,
        max_tokens: int | None = None,
    ) -> Resumed:
        """Make a session ready to carry on in a client, one of `resume_targets`. It never overwrites.

        Args:
            cwd: The folder that the client will run in. By default the session's own, else the current one.
            before: Branch just before this message.
            project: The new session's project, instead of the usual one.
            agent_id: Which Strands agent to read from, or to write for.
            folder: Where to write, instead of the client's own folder.
            write_files: Whether to write the files that the client reads. By default yes, except for Claude, whose
                SDK reads the store.
            max_tokens: The most history to give another client. By default, what leaves room in its usual window.
        """
        if max_tokens is not None and (type(max_tokens) is not int or max_tokens < 1):
            raise InvalidInputError(f"max_tokens is a whole number above 0, not {max_tokens!r}.")
        request = resuming.Request(
            to=to,
            cwd=None if cwd is None else os.path.realpath(os.path.expanduser(cwd)),
            before=_message_id(before),
            project=project,
            agent_id=_optional_id(agent_id, "agent id"),
            folder=None if folder is None else Path(folder).absolute(),
            write_files=write_files,
            max_tokens=max_tokens,
        )
        return resuming.resume(self._scope, session_id, request)

    def resume_targets(self, source: str | None = None) -> list[str]:
        """What `resume` takes as `to`. The client of a session from this source comes first."""
        return browsing.resume_targets(source)

    def redact(
        self, session_id: str, message_id: Message | str, *, replacement: str = redacting.REPLACEMENT
    ) -> RedactReport:
        """Replace one message's content: here, in its origin and in every copy. The bytes are then gone."""
        with span("redact", self._scope.project, session_id), self._redacting(replacement, dry_run=False):
            return redacting.redact(self._scope, self._scope.key(session_id), _message_id(message_id), replacement)

    def scrub(
        self,
        secret: str | re.Pattern[str],
        *,
        session_id: str | None = None,
        replacement: str = redacting.REPLACEMENT,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> RedactReport:
        """Replace each occurrence of a string or a pattern, and leave the rest. The bytes are then gone.

        With `session_id`, only in that session, its subagents, and wherever its messages came from or were copied to.
        """
        with span("redact", self._scope.project, session_id), self._redacting(replacement, dry_run):
            key = None if session_id is None else self._scope.key(session_id)
            return redacting.scrub(self._scope, secret, key, replacement, dry_run, progress)

    @contextmanager
    def _redacting(self, replacement: str, dry_run: bool) -> Iterator[None]:
        # Model APIs refuse a text block that is blank.
        if not check_id(replacement, "replacement").strip():
            raise InvalidInputError("The replacement must not be blank.")
        erasing.require_erasure(self._scope)
        if not dry_run:
            recovering.recover(self._scope)
        yield
        if not dry_run:
            recovering.finish_purges(self._scope)

    def erase(
        self, session_id: str, allow_reuse: bool = False, cascade: bool = False, *, dry_run: bool = False
    ) -> EraseReport:
        """Remove every byte of a session, and of the sessions converted or branched from it.

        If one of those has been continued this raises, unless `cascade`. The id cannot be used again, unless
        `allow_reuse`, which also lifts the ban from an earlier erasure.
        """
        with span("erase", self._scope.project):
            return erasing.erase(self._scope, session_id, "erase" if cascade else "refuse", allow_reuse, dry_run)

    def erase_all(
        self, older_than: timedelta | datetime | None = None, dry_run: bool = False, *, allow_reuse: bool | None = None
    ) -> EraseReport:
        """Erase everything in this project, or the sessions that have been idle for longer than `older_than`.

        Unless `allow_reuse` says otherwise, their ids may be used again only with `older_than`.
        """
        from .operations.retention import gone_on

        if older_than is None:
            if self._scope.project is None:
                raise InvalidInputError("This would erase every project. Name a project, or give older_than.")
            idle_since = None
        elif isinstance(older_than, datetime):
            idle_since = clock.to_micros(older_than)
        elif isinstance(older_than, timedelta) and older_than >= timedelta(0):
            idle_since = max(clock.now() - older_than // timedelta(microseconds=1), 0)
        else:
            raise InvalidInputError(
                f"older_than is a timedelta that is not negative, or a datetime; not {older_than!r}."
            )
        allow_reuse = older_than is not None if allow_reuse is None else allow_reuse
        with span("erase", self._scope.project):
            return erasing.erase_all(self._scope, idle_since, allow_reuse, dry_run, gone_on)

    def copy_to(self, other: "Pond | PathLike", *, progress: Progress | None = None) -> CopyReport:
        """Bring another store up to date with this one, erasures and redactions included, and verify it."""
        if isinstance(other, Pond):
            return copying.copy(self._scope, other._scope, progress)
        with Pond(check_id(os.fspath(other), "destination")) as target:
            return copying.copy(self._scope, target._scope, progress)

    def status(self, check: bool = False) -> Status:
        """Counts and sizes. With `check`, it finishes erasures, verifies every record and rebuilds a damaged index."""
        if check:
            with suppress(DamagedError):
                recovering.recover(self._scope)
        status = self._scope.store.status(self._scope.project, check)
        status.unfinished_erasures += len(self._scope.store.tasks(self._scope.project))
        return status


def _load_embedding(embedder: "EmbedderLike") -> Embedding:
    from .search.embedders import embedding_for

    return embedding_for(embedder)


def _optional_id(value: str | None, what: str) -> str | None:
    return None if value is None else check_id(value, what)


def _optional_count(limit: int | None) -> int | None:
    return None if limit is None else check_count(limit, "limit")


def _check_choice(value: object, what: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InvalidInputError(f"The {what} is one of {', '.join(choices)}; not {value!r}.")


def _message_id(message: Message | _Id) -> str | _Id:
    return message.id if isinstance(message, Message) else message


def _bound(day_or_time: date | None, days_after: int) -> int | None:
    if day_or_time is None:
        return None
    if not isinstance(day_or_time, date):
        raise InvalidInputError(f"since and until are dates or datetimes, not {day_or_time!r}.")
    if isinstance(day_or_time, datetime):
        micros = clock.to_micros(day_or_time)
    else:
        micros = clock.to_micros(datetime.combine(day_or_time, time())) + days_after * 86_400_000_000
    # The end of the last day, or a time in a far zone, may lie outside what a datetime can hold.
    return min(max(micros, clock.to_micros(datetime.min)), clock.to_micros(datetime.max))


@atexit.register
def _release_all() -> None:
    for writer in list(_writers):
        try:
            writer.release()
        except PondError as error:
            logger.warning("%s", error)
