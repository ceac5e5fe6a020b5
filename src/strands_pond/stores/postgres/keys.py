"""Ids and names as an index takes them. It has room for about 2,700 bytes a row, and one id may have 8,192."""

import hashlib

from ...log.codec import to_bytes
from ..columns import AFTER_ANY_TEXT

_KEPT_BYTES = 256


def shortened(text: str) -> bytes:
    """A long one is its start, which is enough to search by a prefix, and a digest of it all."""
    data = to_bytes(text)
    return data if len(data) <= _KEPT_BYTES else data[:_KEPT_BYTES] + hashlib.sha256(data).digest()


def columns(column: str, text: str) -> dict[str, str]:
    """The text as the server reads bytes in JSON: shortened, and if that loses any of it, whole as well."""
    short = shortened(text)
    given = {column: literal(short)}
    return given if len(short) <= _KEPT_BYTES else {**given, f"whole_{column}": literal(to_bytes(text))}


def literal(data: bytes) -> str:
    return f"\\x{data.hex()}"


def starting_with(prefix: str) -> tuple[bytes, bytes]:
    """The bounds of what may start with it."""
    low = to_bytes(prefix)[:_KEPT_BYTES]
    # A digest may start with any byte.
    return low, low + AFTER_ANY_TEXT * (hashlib.sha256().digest_size + 1)
