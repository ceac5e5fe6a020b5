"""The tokens of model responses, in groups that each have one price."""

from collections.abc import Iterator
from typing import NamedTuple

from .. import clients
from ..log import View, all_entries, clock
from ..search.rows import MessageRow, message_rows

TOKEN_COLUMNS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")

_STEP = 1000


def query(period: str, within: str) -> str:
    """A `TokenCount` for each row, from the `messages` view. The two pieces are in the database's own dialect."""
    return f"""
        SELECT project, session_id, source_agent, model, {period},
            (input_tokens + cache_read_tokens + cache_write_tokens + {_STEP - 1}) / {_STEP} * {_STEP},
            count(*), {", ".join(f"sum({column})" for column in TOKEN_COLUMNS)}
        FROM messages WHERE {" + ".join(TOKEN_COLUMNS)} > 0 AND {within} GROUP BY 1, 2, 3, 4, 5, 6
    """


QUERY = query("substr(timestamp, 1, 15)", "(?1 IS NULL OR timestamp >= ?1) AND (?2 IS NULL OR timestamp < ?2)")


class TokenCount(NamedTuple):
    project: str
    session_id: str
    source: str
    model: str | None
    period: str
    """Ten minutes, as the start of an ISO time in UTC. Some prices depend on the time of day."""
    size: int
    """Each request's whole input, rounded up to a thousand tokens."""
    responses: int
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int

    @property
    def day(self) -> str:
        return self.period[:10]


def counted_in(view: View, since: int | None, until: int | None) -> Iterator[TokenCount]:
    """The same from a session's records, for a store that has no such view."""
    read = clients.reader(view)
    responses: dict[str, list[MessageRow]] = {}
    for record in all_entries(view):
        if not record.counts_elsewhere and (message := read(record)) and message.usage:
            rows = message_rows(view.head, record, message)
            responses[rows[0].response or record.message_id] = rows
    for row in (row for rows in responses.values() for row in rows):
        fresh, output, cached, written = (getattr(row, column) or 0 for column in TOKEN_COLUMNS)
        if fresh + output + cached + written and (since or row.at) <= row.at < (row.at + 1 if until is None else until):
            period, size = clock.iso(clock.to_datetime(row.at))[:15], -(-(fresh + cached + written) // _STEP) * _STEP
            yield TokenCount(
                row.project, row.session_id, row.source, row.model, period, size, 1, fresh, output, cached, written
            )
