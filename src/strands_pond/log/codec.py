"""Values to record bodies and back, exactly.

A body is JSON, so a line of a client's transcript is a body as it stands. What JSON cannot hold (bytes, and keys
that are not strings) travels beside it rather than inside it, so no value of the user's can be taken for an escape:

    "+" [value, [[path, byte count or null], ...]] "\\n" bytes...
"""

import hashlib
import json
import math
from collections.abc import Sequence
from datetime import date, time
from decimal import Decimal
from typing import Any
from uuid import UUID

import msgspec

from ..errors import DamagedError, InvalidInputError
from ..model import portable as portable
from ..model import well_formed as well_formed
from .limits import MAX_NESTING, MAX_RECORD_BYTES, MIB

_Path = list[str | int]

_PATCHED = b"+"
_SCALARS = frozenset({str, int, float, bool, type(None)})

_dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode
_strict_loads = msgspec.json.Decoder().decode
_strict_lines = msgspec.json.Decoder().decode_lines
_strict_dumps = msgspec.json.Encoder().encode
_sorted_dumps = msgspec.json.Encoder(order="sorted").encode


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def to_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")


def digest(*pieces: str | bytes) -> str:
    """A name for some content that says nothing of it."""
    joined = b"\xff".join(to_bytes(piece) if isinstance(piece, str) else piece for piece in pieces)
    return hashlib.sha256(joined).hexdigest()[:32]


def fingerprint(value: Any) -> bytes:
    """The same for JSON values that are deep-equal, whatever the order of their keys."""
    try:
        text = _sorted_dumps(value)
    except UnicodeEncodeError:
        text = json.dumps(value, sort_keys=True).encode()
    return hashlib.blake2b(text, digest_size=16).digest()


def to_json(value: Any) -> str:
    """JSON text for another program. Unlike `encode`, it is not exact: see `portable`."""
    return _dumps(portable(value))


def to_line(body: bytes) -> bytes:
    """A JSON body as a line of a UTF-8 file, where a lone surrogate has to be an escape."""
    return to_text(body).encode("utf-8", "backslashreplace") + b"\n"


def parse_json(text: bytes) -> Any:
    try:
        return _strict_loads(text)
    except ValueError:
        # Transcripts hold lone surrogates and NaN, which only the slower parser takes.
        return json.loads(text)


def parse_input(text: bytes) -> Any:
    """Parse JSON that comes from outside, holding it to the nesting limit."""
    try:
        value = parse_json(text)
    except RecursionError:
        raise _too_deep("The JSON") from None
    except ValueError as error:
        raise InvalidInputError(f"Not valid JSON: {error}") from None
    # In a short text, counting brackets is quicker than going through the value.
    may_be_deep = len(text) > 10 * MAX_NESTING or text.count(b"[") + text.count(b"{") > MAX_NESTING
    if may_be_deep and not _is_plain(value, MAX_NESTING):
        _Flattener("The JSON").visit(value)
    return value


def encode(value: Any, name: str = "value", skip: int = 0) -> bytes:
    """The body for a value. In an error, `name` stands for the value and the first `skip` steps into it."""
    try:
        body = _strict_dumps(value) if _is_plain(value, MAX_NESTING) else _encode_exactly(value, name, skip)
    except InvalidInputError:
        raise
    except UnicodeEncodeError:
        body = _encode_exactly(value, name, skip)
    except ValueError as error:
        raise InvalidInputError(f"{name} cannot be stored: {error}") from None
    if len(body) > MAX_RECORD_BYTES:
        raise InvalidInputError(f"{name} takes {len(body) / MIB:.0f} MiB; the limit is {MAX_RECORD_BYTES // MIB} MiB.")
    return body


def decode(body: bytes) -> Any:
    try:
        return _unflatten(body) if body.startswith(_PATCHED) else parse_json(body)
    except (ValueError, LookupError, TypeError) as error:
        raise DamagedError("A stored record cannot be decoded. Run `strands-pond status --check`.") from error


def decode_all(bodies: Sequence[bytes]) -> list[Any]:
    """`decode` for each body, in one call of the parser if they are plain JSON."""
    try:
        values = _strict_lines(b"\n".join(bodies))
    except ValueError:
        values = []
    return values if len(values) == len(bodies) else list(map(decode, bodies))


def _is_plain(value: Any, levels: int) -> bool:
    """Whether it has only what the fast encoder writes exactly. Most messages do."""
    if levels < 0:
        return False
    if type(value) is dict:
        for key, item in value.items():
            if type(key) is not str or (type(item) is not str and not _is_plain(item, levels - 1)):
                return False
        return True
    if type(value) is list or isinstance(value, tuple):
        for item in value:  # noqa: SIM110 - every append pays for this, and a generator is slower
            if type(item) is not str and not _is_plain(item, levels - 1):
                return False
        return True
    return value is None or type(value) in (str, int, bool) or (type(value) is float and math.isfinite(value))


def _encode_exactly(value: Any, name: str, skip: int) -> bytes:
    flattener = _Flattener(name, skip)
    flat = flattener.visit(value)
    if not flattener.patches:
        return to_bytes(_dumps(flat))
    return b"".join([_PATCHED, to_bytes(_dumps([flat, flattener.patches])), b"\n", *flattener.blobs])


def _too_deep(name: str) -> InvalidInputError:
    return InvalidInputError(f"{name} is nested more than {MAX_NESTING} levels deep, or contains itself.")


class _Flattener:
    """Turns a value into plain JSON data, noting the patches that restore it."""

    def __init__(self, name: str, skip: int = 0) -> None:
        self.name = name
        self.skip = skip
        self.path: _Path = []
        self.patches: list[tuple[_Path, int | None]] = []
        self.blobs: list[bytes] = []

    def visit(self, value: Any) -> Any:
        if isinstance(value, dict):
            return self._visit_dict(value)
        if isinstance(value, list | tuple):
            return [item if type(item) in _SCALARS else self._child(index, item) for index, item in enumerate(value)]
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, bytes | bytearray | memoryview):
            self.blobs.append(bytes(value))
            self.patches.append((self.path.copy(), len(self.blobs[-1])))
            return None
        if isinstance(value, set | frozenset):
            return self.visit(sorted(value, key=lambda item: (0, item) if type(item) is int else (1, str(item))))
        if isinstance(value, date | time):
            return value.isoformat()
        if isinstance(value, Decimal | UUID):
            return str(value)
        where = self.name + "".join(f"[{step!r}]" for step in self.path[self.skip :])
        raise InvalidInputError(f"{where} is a {type(value).__name__}, which has no JSON form. Convert it first.")

    def _visit_dict(self, value: dict[Any, Any]) -> Any:
        flat = {}
        for key in value:
            if not isinstance(key, str):
                return self._visit_pairs(value)
        for key, item in value.items():
            flat[key] = item if type(item) in _SCALARS else self._child(key, item)
        return flat

    def _visit_pairs(self, value: dict[Any, Any]) -> Any:
        pairs = self.visit(list(value.items()))
        if any(isinstance(key, list) for key, _ in pairs):
            raise InvalidInputError(f"{self.name} has a dictionary whose keys are collections. Use strings.")
        self.patches.append((self.path.copy(), None))
        return pairs

    def _child(self, step: str | int, value: Any) -> Any:
        if len(self.path) >= MAX_NESTING:
            raise _too_deep(self.name)
        self.path.append(step)
        flat = self.visit(value)
        self.path.pop()
        return flat


def _unflatten(body: bytes) -> Any:
    offset = body.index(b"\n") + 1
    root = parse_json(body[1:offset])
    for path, size in root[1]:
        holder, last = root, 0
        for step in path:
            holder, last = holder[last], step
        if size is None:
            holder[last] = dict(holder[last])
        else:
            holder[last] = body[offset : offset + size]
            offset += size
    return root[0]
