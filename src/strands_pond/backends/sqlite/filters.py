"""A search's filters as SQL over `index_messages`."""

import json
from collections.abc import Iterable
from typing import Any

import apsw

from ...codec import to_bytes, well_formed
from ..base import Search
from .index_tables import RECORD_MASK


class Filters:
    def __init__(self, search: Search) -> None:
        wanted = {
            "log IN (SELECT id FROM logs WHERE name = ?)": search.session_id and to_bytes(search.session_id),
            "source = ?": search.source and well_formed(search.source),
            "role = ?": search.role,
            "at >= ?": search.since,
            "at < ?": search.until,
        }
        self._conditions = [condition for condition, value in wanted.items() if value is not None]
        self.params: list[Any] = [value for value in wanted.values() if value is not None]

    def on(self, doc_column: str) -> str:
        """A condition on a document id. It takes `params`."""
        if not self._conditions:
            return "true"
        conditions = " AND ".join(self._conditions)
        return f"EXISTS (SELECT 1 FROM index_messages WHERE record = {doc_column} & {RECORD_MASK} AND {conditions})"

    def passing(self, connection: apsw.Connection, docs: Iterable[int]) -> list[int]:
        if not self._conditions:
            return list(docs)
        rows = connection.execute(
            f"SELECT value FROM json_each(?) WHERE {self.on('value')}", (json.dumps(list(docs)), *self.params)
        )
        return [doc for (doc,) in rows]
