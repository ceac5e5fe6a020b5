"""Sessions in a pond server. Nothing is stored on the client."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from ...errors import DamagedError, ErasedError, UnsupportedError
from ...log import Grave, Head, Key, Plan, Reader
from ...reports import Status
from .. import Options
from ..base import Found, Listing, Params, Search
from ..frames import Digests, Frame
from ..remote import RemoteBackend
from . import carriers, imported, logs, naming, queries, searching
from .client import Client
from .logs import ServerLog


class ServerBackend(RemoteBackend[ServerLog]):
    can_purge = False

    def __init__(self, url: str, reader: Reader, options: Options) -> None:
        self._client = Client(url, options)
        self._reader = reader
        self.url = self._client.url
        super().__init__()

    def write_many(self, writes: Sequence[tuple[Key, Plan]]) -> list[Head | ErasedError | None]:
        """Commit to all the sessions at once, in rounds: one session's second write has to know that its first won."""
        held = {key: self._new_log(key.digests) for key, _ in writes}
        if held:
            logs.refresh(self._client, list(held.items()))
        owners: dict[str, Key] = {}
        for key, log in held.items():
            log.is_id_taken = log.is_id_taken or owners.setdefault(key.session_id, key) != key
        outcomes: list[Head | ErasedError | None] = [None] * len(writes)
        waiting = list(range(len(writes)))
        while waiting:
            this_round = list({writes[index][0]: index for index in reversed(waiting)}.values())[::-1]
            waiting = sorted(set(waiting) - set(this_round))
            frames = {}
            for index in this_round:
                key, plan = writes[index]
                change = plan(held[key] if held[key].current else None)
                frame = change and held[key].next_frame(key, change)
                outcomes[index] = frame.head if frame else held[key].current
                if frame and not _is_needless(held[key], frame):
                    frames[index] = frame
            prepared = [(log := held[writes[i][0]], *log.prepare(frame, self._reader)) for i, frame in frames.items()]
            for index, won in zip(frames, logs.commit(self._client, prepared) if frames else (), strict=True):
                key, plan = writes[index]
                if not won:
                    outcomes[index] = self.write(key, plan)
                if not won or held[key].is_overlay:
                    logs.refresh(self._client, [(key, held[key])])
        return outcomes

    def heads(self, listing: Listing) -> list[Head]:
        return listing.page(self._heads(listing.project))

    def find(self, session_id: str) -> list[Key]:
        return [head.key for head in self._heads(None, session_id)]

    def versions(self, project: str | None) -> dict[Key, tuple[int, int]]:
        return {head.key: (head.epoch, head.version) for head in self._heads(project)}

    def erase(self, heads: Sequence[Head], final: bool, idle_since: int | None = None) -> list[Head]:
        raise UnsupportedError.cannot_erase()

    def graves(self, project: str | None) -> list[Grave]:
        return []

    def add_graves(self, graves: Sequence[Grave]) -> None:
        raise UnsupportedError.cannot_erase()

    def recover(self, project: str | None) -> None:
        """A commit is one row, so none is ever half done."""

    def search(self, search: Search) -> list[Found]:
        if search.session_id is None:
            return searching.search(self._client, self._open, self._reader, search, None)
        found = []
        for key in [Key(search.project, search.session_id)] if search.project else self.find(search.session_id):
            with self._open([key]) as held:
                published_as = held[key].published_as
            found += (
                searching.search(self._client, self._open, self._reader, search, published_as) if published_as else []
            )
        return sorted(found, key=lambda match: -match.score)[: search.limit]

    def sql(self, query: str, params: Params, project: str | None, timeout: float) -> list[dict[str, Any]]:
        if project is not None:
            raise UnsupportedError("A pond server cannot confine SQL to one project. The embedded store and S3 can.")
        return queries.run(self._client, query, params, timeout)

    def status(self, project: str | None, check: bool) -> Status:
        heads = self.heads(Listing(project))
        scope = "true" if project is None else imported.messages_of(project)
        [row] = self._client.sql(f"SELECT count(*) AS messages FROM messages WHERE role != 'system' AND {scope}").rows
        status = Status(self.url, len(heads), row["messages"], None, 0, 0)
        for head in heads if check else ():
            try:
                logs.refresh(self._client, [(head.key, self._new_log(head.key.digests))])
            except DamagedError as error:
                status.problems.append(str(error))
        return status

    def release(self) -> None:
        self._client.close()

    def _heads(self, project: str | None, session_id: str | None = None) -> list[Head]:
        heads = {head.key: head for head in imported.heads(self._client, project, session_id)}
        for carrier in carriers.newest(self._client, project, session_id):
            if head := carrier.frame.head:
                heads[head.key] = (
                    logs.overlaid(heads[head.key], head) if carrier.is_overlay and head.key in heads else head
                )
        return list(heads.values())

    @contextmanager
    def _open(self, keys: Iterable[Key]) -> Iterator[dict[Key, ServerLog]]:
        """These logs, caught up together. They are locked in order, so that two callers cannot deadlock."""
        with ExitStack() as stack:
            held = {key: stack.enter_context(self._held(key.digests)) for key in sorted(keys)}
            if held:
                self._refresh_many(list(held.items()))
            yield held

    def _new_log(self, digests: Digests) -> ServerLog:
        return ServerLog(digests)

    def _refresh(self, log: ServerLog, key: Key | None) -> None:
        assert key is not None
        logs.refresh(self._client, [(key, log)])

    def _refresh_many(self, pairs: Sequence[tuple[Key, ServerLog]]) -> None:
        logs.refresh(self._client, pairs)

    def _advance(
        self, log: ServerLog, key: Key | None, next_frame: Callable[[ServerLog], Frame | None]
    ) -> Frame | None:
        # No commit number guards what `pond sync` imports, or who else takes a new session's id.
        log.is_loaded &= bool(log.number) and not log.is_overlay
        return super()._advance(log, key, next_frame)

    def _commit(self, log: ServerLog, frame: Frame) -> bool:
        assert frame.head is not None
        if _is_needless(log, frame):
            return True
        carrier, published = log.prepare(frame, self._reader)
        if published and frame.head.format == naming.STRANDS and log.number:
            # What is published stays, so first make sure that no one has redacted the prompt.
            self._refresh(log, frame.head.key)
            if log.number >= frame.last:
                return False
        return logs.commit(self._client, [(log, carrier, published)])[0]

    def _start_afresh(self) -> None:
        super()._start_afresh()
        self._client.abandon()


def _is_needless(log: ServerLog, frame: Frame) -> bool:
    """A summary of a session that pond imports would go stale unnoticed, so it is not worth an ingest."""
    return (
        log.is_overlay
        and not frame.records
        and frame.head is not None
        and frame.head.info.but(summary=None) == log.head.info
    )
