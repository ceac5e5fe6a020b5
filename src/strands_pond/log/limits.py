"""The stated limits, and the checks that hold callers to them."""

from ..errors import InvalidInputError

MIB = 1024 * 1024

MAX_ID_LENGTH = 2048
MAX_RECORD_BYTES = 128 * MIB
MAX_NESTING = 200
MAX_METADATA_BYTES = 64 * 1024
MAX_QUERY_LENGTH = 100_000
MAX_POSITION = 2**53


def check_id(value: object, what: str) -> str:
    """Ids are opaque: any string will do that is neither empty nor over the limit."""
    if not isinstance(value, str) or not value:
        raise InvalidInputError(f"The {what} must be a non-empty string, not {value!r}.")
    if len(value) > MAX_ID_LENGTH:
        raise InvalidInputError(f"The {what} has {len(value):,} characters; the limit is {MAX_ID_LENGTH:,}.")
    return value


def check_count(value: object, what: str) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or not 0 <= value <= MAX_POSITION:
        raise InvalidInputError(f"The {what} must be a whole number from 0 to 2**53, not {value!r}.")
    return value
