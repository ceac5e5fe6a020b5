"""Listing, erasing and checking the logs in a PostgreSQL schema."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import msgspec

from ...errors import ErasedError
from ...log import Head, Key, Plan, Tombstone, View, codec
from ...log.codec import to_text
from ...search.index import Found, Search
from .. import Options
from ..base import Erasing, Listing, Params, Status, Task, is_erasable
from ..columns import head_from, listed
from ..tokens import TokenCount
from . import checking, keys, prepared, schema, sql
from .address import Address
from .connection import Connection, as_array
from .database import Database
from .derived import storable
from .index.searching import Index
from .logs import Logs
from .reading import HEAD_COLUMNS, in_project
from .schema import TICK_BITS

_USUAL_TIMEOUT = 60.0
_ERASED_TOGETHER = 100

_KEY_COLUMNS = "whole_project, coalesce(whole_name, name)"
_DELETE = """
    WITH entries AS (DELETE FROM pond.entries WHERE log = ANY($1::bigint[])),
        named_values AS (DELETE FROM pond.named_values WHERE log = ANY($1::bigint[])),
        damaged AS (DELETE FROM pond.damaged WHERE log = ANY($1::bigint[])),
        gone AS (DELETE FROM pond.logs WHERE id = ANY($1::bigint[]) RETURNING project_key, id)
    INSERT INTO pond.purges (project_key, log) SELECT * FROM gone
"""
_ADD_TOMBSTONES = """
    INSERT INTO pond.tombstones SELECT * FROM unnest($1::text[], $2::text[], $3::bigint[], $4::integer[])
    ON CONFLICT DO NOTHING
"""


class PostgresStore(Erasing):
    def __init__(self, url: str, options: Options) -> None:
        address = Address.parse(url)
        self.url = address.url
        self._database = Database(address, options.timeout or _USUAL_TIMEOUT)
        try:
            with self._database.connection() as connection:
                self._identity = schema.prepare(connection, options.create)
                prepared.prepare(connection)
            self._database.on_connect(prepared.prepare)
        except BaseException:
            self._database.release()
            raise
        self._index = Index(self._database)
        self._logs = Logs(self._database, options.fsync, self._index.purge)

    @property
    def identity(self) -> str:
        return self._identity

    def read(self, key: Key) -> AbstractContextManager[View | None]:
        return self._logs.read(key)

    def read_many(self, keys: Sequence[Key]) -> Iterator[View | None]:
        return self._logs.read_many(keys)

    def write(self, key: Key, plan: Plan) -> Head | None:
        return self._logs.write(key, plan)

    def write_many(self, writes: Sequence[tuple[Key, Plan]]) -> list[Head | ErasedError | None]:
        return self._logs.write_many(writes)

    def heads(self, listing: Listing) -> list[Head]:
        return listed(listing, self._newest)

    def _newest(self, listing: Listing, before: tuple[int, Key] | None) -> list[Head]:
        """Only a head tells if the listing admits it. So it asks for more, from the start, until there are enough."""
        query, params = _newest_first(listing, before)
        count = None if listing.limit is None else listing.limit + 20
        while True:
            found, wanted = list[Head](), -1 if listing.limit is None else listing.limit
            rows = self._database.ask(f"{query} LIMIT {count or 'ALL'}", *params)
            for row in rows:
                if wanted and listing.admits(head := head_from(*row)):
                    found.append(head)
                    wanted -= not listing.sinks(head)
            if count is None or not wanted or len(rows) < count:
                return found
            count *= 8

    def find(self, session_id: str) -> list[Key]:
        rows = self._database.ask("SELECT whole_project FROM pond.logs WHERE name = $1", keys.shortened(session_id))
        return [Key(to_text(project), session_id) for (project,) in rows]

    def versions(self, project: str | None) -> dict[Key, tuple[int, int]]:
        query = f"SELECT {_KEY_COLUMNS}, epoch, version FROM pond.logs WHERE {in_project(project)} ORDER BY id"
        rows = self._database.ask(query)
        return {Key(to_text(owner), to_text(name)): (epoch, version) for owner, name, epoch, version in rows}

    def erase(self, heads: Sequence[Head], final: bool, idle_since: int | None = None) -> list[Head]:
        erased = []
        for start in range(0, len(heads), _ERASED_TOGETHER):
            with self._database.connection() as connection:
                erased += _erase(connection, heads[start : start + _ERASED_TOGETHER], final, idle_since)
        for head in erased:
            self._logs.forget(head.key)
        for project in {head.key.project for head in heads}:
            self._index.purge(project)
        return erased

    def tombstones(self, project: str | None) -> list[Tombstone]:
        return [Tombstone(*row) for row in self._database.ask(f"SELECT * FROM pond.tombstones {_of(project)}")]

    def add_tombstones(self, tombstones: Sequence[Tombstone]) -> None:
        with self._database.connection() as connection:
            _add_tombstones(connection, tombstones)

    def tasks(self, project: str | None) -> list[Task]:
        rows = self._database.ask(f"SELECT project, name, body FROM pond.tasks {_of(project)} ORDER BY id")
        return [Task(*row) for row in rows]

    def add_task(self, task: Task) -> None:
        self._database.ask("INSERT INTO pond.tasks (project, name, body) VALUES ($1, $2, $3)", *task)

    def remove_task(self, task: Task) -> None:
        self._database.ask("DELETE FROM pond.tasks WHERE name = $1", task.name)

    def recover(self, project: str | None) -> None:
        self._index.purge(project)

    def purge_superseded(self, project: str | None) -> None:
        self._index.purge_superseded(project)

    def search(self, search: Search) -> list[Found]:
        return self._index.search(search)

    def sql(self, query: str, params: Params, project: str | None, timeout: float) -> list[dict[str, Any]]:
        return sql.run(self._database, query, params, project, timeout)

    def token_counts(self, project: str | None, since: int | None, until: int | None) -> Iterator[TokenCount]:
        return sql.token_counts(self._database, project, since, until)

    def status(self, project: str | None, check: bool) -> Status:
        return checking.status(self._database, self._logs, self._index, project, check)

    def release(self) -> None:
        self._database.release()

    def is_stale(self) -> bool:
        return self._database.has_missed_tables


def _newest_first(listing: Listing, before: tuple[int, Key] | None) -> tuple[str, list[Any]]:
    conditions, params = [in_project(listing.project)], list[Any]()

    def given(value: Any) -> str:
        params.append(value)
        return f"${len(params)}"

    if listing.source is not None:
        conditions.append(f"source = {given(storable(listing.source))}")
    if listing.id_prefix:
        conditions.append("name >= {} AND name < {}".format(*map(given, keys.starting_with(listing.id_prefix))))
    if listing.since is not None:
        conditions.append(f"tick >= {given(listing.since >> TICK_BITS)}")
    if before:
        place = ", ".join(map(given, (before[0], *map(codec.to_bytes, before[1]))))
        conditions.append(f"tick <= {given(before[0] >> TICK_BITS)} AND (updated_at, {_KEY_COLUMNS}) < ({place})")
    # Without the tick, the server goes by the names and not by the times.
    order = "updated_at DESC, 1 DESC, 2 DESC" if listing.id_prefix else "tick DESC, updated_at DESC, 1 DESC, 2 DESC"
    return f"SELECT {HEAD_COLUMNS} FROM pond.logs WHERE {' AND '.join(conditions)} ORDER BY {order}", params


def _erase(connection: Connection, heads: Sequence[Head], final: bool, idle_since: int | None) -> list[Head]:
    """The logs are locked first, so that the statement which deletes their records sees every one."""
    digests = as_array(head.key.digests[1] for head in heads)
    lock = f"SELECT key, id, epoch, updated_at FROM pond.logs WHERE key = ANY('{digests}') ORDER BY key FOR UPDATE"
    with connection.writing(lock) as [rows]:
        stored, going = {key.hex: row for key, *row in rows}, {}
        for head in heads:
            if row := stored.get(head.key.digests[1]):
                log, epoch, updated_at = row
                if is_erasable(msgspec.structs.replace(head, epoch=epoch, updated_at=updated_at), head, idle_since):
                    going[log] = head
        connection.ask(_DELETE, as_array(going))
        _add_tombstones(connection, [tombstone for head in going.values() for tombstone in head.tombstones(final)])
    return list(going.values())


def _add_tombstones(connection: Connection, tombstones: Sequence[Tombstone]) -> None:
    # In one order, so that two who add the same ones cannot each wait for the other.
    if rows := sorted((project, session, epoch, int(kind)) for project, session, epoch, kind in tombstones):
        connection.ask(_ADD_TOMBSTONES, *map(list, zip(*rows, strict=True)))


def _of(project: str | None) -> str:
    return "" if project is None else f"WHERE project = '{codec.digest(project)}'"
