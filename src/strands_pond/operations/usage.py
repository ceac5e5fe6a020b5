"""Tokens and dollars, added up."""

from collections.abc import Sequence
from typing import Any

from ..errors import InvalidInputError
from ..stores.tokens import TOKEN_COLUMNS, TokenCount
from .scope import Scope

KEYS = {"day": "day", "model": "model", "project": "project", "source": "source", "session": "session_id"}


def usage(scope: Scope, by: Sequence[str], since: int | None, until: int | None) -> list[dict[str, Any]]:
    by = [by] if isinstance(by, str) else by
    if not isinstance(by, list | tuple) or not all(isinstance(name, str) and name in KEYS for name in by):
        raise InvalidInputError(f"Usage can be grouped by any of {', '.join(KEYS)}; not {by!r}.")
    names = grouping(by)
    # The price list takes half a second to load.
    from .prices import cost_of

    rows: dict[tuple[Any, ...], dict[str, Any]] = {}
    for count in scope.store.token_counts(scope.project, since, until):
        group = tuple(getattr(count, KEYS[name]) for name in names)
        if group not in rows:
            rows[group] = {**dict(zip(names, group, strict=True)), **dict.fromkeys(TOKEN_COLUMNS, 0), "cost_usd": 0}
        _add(rows[group], count, cost_of(count))
    for row in rows.values():
        row["cost_usd"] = None if row["cost_usd"] is None else float(round(row["cost_usd"], 10))
    return [rows[group] for group in sorted(rows, key=lambda group: [value or "" for value in group])]


def grouping(by: Sequence[str]) -> list[str]:
    """An id means one session only within its project."""
    return list(dict.fromkeys([*by, *(["project"] if "session" in by else [])]))


def _add(row: dict[str, Any], count: TokenCount, cost: Any) -> None:
    for column in TOKEN_COLUMNS:
        row[column] += getattr(count, column)
    # A total that left some tokens out would look like the whole cost.
    row["cost_usd"] = None if cost is None or row["cost_usd"] is None else row["cost_usd"] + cost
