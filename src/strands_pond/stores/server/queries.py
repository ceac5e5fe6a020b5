"""Users' SQL on a pond server."""

import re
from collections.abc import Mapping
from typing import Any

from ...errors import InvalidInputError
from ..base import Params
from .api import Api, literal
from .carriers import PREFIX

_QUOTED_OR_PARAMETER = re.compile(r"""'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/|::|(\?)|:([A-Za-z_]\w*)""", re.DOTALL)
_OPENING = re.compile(
    r"(?:\s|--[^\n]*\n|/\*.*?\*/)*(?:(WITH(?:\s+RECURSIVE)?)\b|(?=SELECT\b))", re.IGNORECASE | re.DOTALL
)
_WITHOUT_CARRIERS = f"sessions AS (SELECT * FROM sessions WHERE source_agent NOT LIKE '{PREFIX}%')"


def run(api: Api, query: str, params: Params, timeout: float) -> list[dict[str, Any]]:
    query = _bound(query, params)
    if (opening := _OPENING.match(query)) and "sessions" in query.lower():
        query = f"{opening[1] or 'WITH'} {_WITHOUT_CARRIERS}{',' if opening[1] else ''} {query[opening.end() :]}"
    response = api.sql(query, timeout)
    if response.truncated:
        raise InvalidInputError("A pond server returns at most 1,000 rows or 2 MiB. Page with LIMIT and OFFSET.")
    return [{column: row.get(column) for column in response.columns} for row in response.rows]


def _bound(query: str, params: Params) -> str:
    named = params if isinstance(params, Mapping) else {}
    positional = [] if isinstance(params, Mapping) else list(params)

    def bind(match: re.Match[str]) -> str:
        if (match[1] and not positional) or (match[2] and match[2] not in named):
            raise InvalidInputError(f"The query has a parameter {match[0]} with no value.")
        return literal(positional.pop(0)) if match[1] else literal(named[match[2]]) if match[2] else match[0]

    bound = _QUOTED_OR_PARAMETER.sub(bind, query)
    if positional:
        raise InvalidInputError(f"The query has no place for {len(positional)} of its parameters.")
    return bound
