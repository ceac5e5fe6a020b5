"""Sessions in a pond server. Nothing is opened on this machine."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from ... import clients
from ...errors import DamagedError, ErasedError, UnsupportedError
from ...log import Head, Key, Plan
from ...search.index import Found, Search
from .. import Options
from ..base import Listing, Params, Status
from ..frames import Digests, Frame
from ..remote import RemoteStore
from ..tokens import TokenCount, counted_in
from . import carriers, imported, logs, queries, searching
from .api import Api
from .logs import ServerLog


class ServerStore(RemoteStore[ServerLog]):
    notes_children = False

    def __init__(self, url: str, options: Options) -> None:
        self._api = Api(url, options)
        self.url = self._api.url
        super().__init__()

    def write_many(self, writes: Sequence[tuple[Key, Plan]]) -> list[Head | ErasedError | None]:
        """Commit to all the sessions at once, in rounds: one session's second write has to know that its first won."""
        opened = {key: self._new_log(key.digests) for key, _ in writes}
        self._refresh_many(list(opened.items()))
        owners: dict[str, Key] = {}
        for key, log in opened.items():
            log.is_id_taken = log.is_id_taken or owners.setdefault(key.session_id, key) != key
        outcomes: list[Head | ErasedError | None] = [None] * len(writes)
        waiting = list(range(len(writes)))
        while waiting:
            this_round = list({writes[index][0]: index for index in reversed(waiting)}.values())[::-1]
            waiting = sorted(set(waiting) - set(this_round))
            frames = {}
            for index in this_round:
                key, plan = writes[index]
                change = plan(opened[key] if opened[key].current else None)
                frame = change and opened[key].next_frame(key, change)
                outcomes[index] = frame.head if frame else opened[key].current
                if frame and not _is_needless(opened[key], frame):
                    frames[index] = frame
            prepared = [(log := opened[writes[i][0]], *log.prepare(frame)) for i, frame in frames.items()]
            for index, won in zip(frames, logs.commit(self._api, prepared), strict=True):
                key, plan = writes[index]
                if not won:
                    outcomes[index] = self.write(key, plan)
                if not won or opened[key].is_overlay:
                    self._refresh(opened[key], key)
        return outcomes

    def heads(self, listing: Listing) -> list[Head]:
        return listing.page(self._heads(listing.project))

    def find(self, session_id: str) -> list[Key]:
        return [head.key for head in self._heads(None, session_id)]

    def versions(self, project: str | None) -> dict[Key, tuple[int, int]]:
        return {head.key: (head.epoch, head.version) for head in self._heads(project)}

    def search(self, search: Search) -> list[Found]:
        if search.session_id is None:
            return searching.search(self._api, self._open, search, None)
        found = []
        for key in [Key(search.project, search.session_id)] if search.project else self.find(search.session_id):
            with self._open([key]) as opened:
                published_as = opened[key].published_as
            found += searching.search(self._api, self._open, search, published_as) if published_as else []
        return sorted(found, key=lambda match: -match.score)[: search.limit]

    def sql(self, query: str, params: Params, project: str | None, timeout: float) -> list[dict[str, Any]]:
        if project is not None:
            raise UnsupportedError("A pond server cannot confine SQL to one project. The other backends can.")
        return queries.run(self._api, query, params, timeout)

    def token_counts(self, project: str | None, since: int | None, until: int | None) -> Iterator[TokenCount]:
        """pond's tables have no tokens, so the sessions are read."""
        for view in filter(None, self.read_many([head.key for head in self.heads(Listing(project))])):
            yield from counted_in(view, since, until)

    def status(self, project: str | None, check: bool) -> Status:
        heads = self.heads(Listing(project))
        scope = "true" if project is None else imported.messages_of(project)
        [row] = self._api.sql(f"SELECT count(*) AS messages FROM messages WHERE role != 'system' AND {scope}").rows
        status = Status(self.url, len(heads), row["messages"], None, 0, 0)
        for head in heads if check else ():
            try:
                self._refresh(self._new_log(head.key.digests), head.key)
            except DamagedError as error:
                status.problems.append(str(error))
        return status

    def release(self) -> None:
        self._api.close()

    def _heads(self, project: str | None, session_id: str | None = None) -> list[Head]:
        heads = {head.key: head for head in imported.heads(self._api, project, session_id)}
        for carrier in carriers.newest(self._api, project, session_id):
            if head := carrier.frame.head:
                heads[head.key] = (
                    logs.overlaid(heads[head.key], head) if carrier.is_overlay and head.key in heads else head
                )
        return list(heads.values())

    @contextmanager
    def _open(self, keys: Iterable[Key]) -> Iterator[dict[Key, ServerLog]]:
        """These logs, caught up together. They are locked in order, so that two callers cannot deadlock."""
        with ExitStack() as stack:
            opened = {key: stack.enter_context(self._locked(key.digests)) for key in sorted(keys)}
            self._refresh_many(list(opened.items()))
            yield opened

    def _new_log(self, digests: Digests) -> ServerLog:
        return ServerLog(digests)

    def _refresh(self, log: ServerLog, key: Key | None) -> None:
        assert key is not None
        logs.refresh(self._api, [(key, log)])

    def _refresh_many(self, pairs: Sequence[tuple[Key, ServerLog]]) -> None:
        logs.refresh(self._api, pairs)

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
        carrier, published = log.prepare(frame)
        if published and clients.of(frame.head.format).on_server.may_redact_prompts and log.number:
            # What is published stays, so first make sure that no one has redacted the prompt.
            self._refresh(log, frame.head.key)
            if log.number >= frame.last:
                return False
        return logs.commit(self._api, [(log, carrier, published)])[0]

    def _reset(self) -> None:
        super()._reset()
        self._api.abandon()


def _is_needless(log: ServerLog, frame: Frame) -> bool:
    """A summary of a session that pond imports would go stale unnoticed, so it is not worth an ingest."""
    return (
        log.is_overlay
        and not frame.records
        and frame.head is not None
        and frame.head.info.but(summary=None) == log.head.info
    )
