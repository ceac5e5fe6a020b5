"""What users' SQL gives back, in any database: rows as dictionaries, or one of a few errors."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from ..errors import InvalidInputError, worded
from ..log.limits import MIB

MAX_RESULT_BYTES = 256 * MIB
READ_ONLY = "SQL is read-only: give one SELECT on sessions, messages and parts."


def collected(names: Iterable[str], rows: Iterable[Sequence[Any]]) -> list[dict[str, Any]]:
    keys, found, size = _distinct(names), [], 0
    for row in rows:
        found.append(dict(zip(keys, row, strict=True)))
        size += 200 + sum(len(value) if isinstance(value, str | bytes) else 30 for value in row)
        if size > MAX_RESULT_BYTES:
            raise InvalidInputError(f"The result is over {MAX_RESULT_BYTES // MIB} MiB. Add a LIMIT.")
    return found


def timed_out(timeout: float) -> InvalidInputError:
    option = worded("the timeout", "--timeout")
    return InvalidInputError(f"The query ran for over {timeout:g} seconds. Narrow it, or raise {option}.")


def failed(cause: object) -> InvalidInputError:
    return InvalidInputError(f"The query failed: {cause}. The views are sessions, messages and parts.")


def _distinct(names: Iterable[str]) -> list[str]:
    """Number the repeats, as SQLite does in a subquery, or one column would hide another in a row's dictionary."""
    repeats = Counter[str]()
    distinct: list[str] = []
    for name in names:
        numbered = name
        while numbered in distinct:
            repeats[name] += 1
            numbered = f"{name}:{repeats[name]}"
        distinct.append(numbered)
    return distinct
