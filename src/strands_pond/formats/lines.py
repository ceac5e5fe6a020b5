"""Reading JSON files as clients leave them: compressed, torn, or with a line gone bad."""

import codecs
import sys
from collections.abc import Iterator
from io import BufferedIOBase
from pathlib import Path
from typing import Any, NamedTuple

from .. import codec
from ..errors import InvalidInputError
from ..limits import MAX_RECORD_BYTES, MIB

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_DOCUMENT_BYTES = 512 * MIB
MAX_EXPANSION = 1000
MAX_BAD_LINES = 1000

_ALWAYS_EXPANDS_TO = 16 * MIB


class Line(NamedTuple):
    entry: Any
    body: bytes
    fingerprint: bytes

    @classmethod
    def of(cls, entry: Any, body: bytes) -> "Line":
        return cls(entry, body, codec.fingerprint(entry))


def read_lines(path: Path, problems: list[str]) -> Iterator[Line]:
    """The file's JSON objects. A bad line is added to `problems`; a file that cannot be read on raises."""
    bad_lines = 0
    try:
        with _open(path) as file:
            for number, raw in enumerate(iter(lambda: file.readline(MAX_RECORD_BYTES + 1), b""), 1):
                if len(raw) > MAX_RECORD_BYTES:
                    raise InvalidInputError(f"{path}:{number}: the line is over {MAX_RECORD_BYTES // MIB} MiB.")
                if not (body := raw.removeprefix(codecs.BOM_UTF8).strip()):
                    continue
                try:
                    yield _parse(body)
                except InvalidInputError as error:
                    # With no newline, the client is still writing it or lost power. A later import picks it up.
                    if raw.endswith(b"\n"):
                        problems.append(f"{path}:{number}: {error}")
                    if (bad_lines := bad_lines + 1) >= MAX_BAD_LINES:
                        raise InvalidInputError(f"{path}: gave up after {MAX_BAD_LINES:,} bad lines.") from None
    except (zstd.ZstdError, EOFError) as error:
        raise InvalidInputError(f"{path}: cannot be decompressed: {error}") from error


def _parse(body: bytes) -> Line:
    if b"\0" in body[:4]:
        raise InvalidInputError("Not UTF-8 text. If the file is UTF-16, save it as UTF-8.")
    entry = codec.parse_input(body)
    if not isinstance(entry, dict):
        raise InvalidInputError("Not a JSON object.")
    return Line.of(entry, body)


def _open(path: Path) -> BufferedIOBase:
    if path.suffix != ".zst":
        return path.open("rb")
    # Measuring it first is cheap, and refuses a bomb before any of it is stored.
    allowance = _ALWAYS_EXPANDS_TO + MAX_EXPANSION * path.stat().st_size
    with zstd.open(path) as file:
        while chunk := file.read(MIB):
            if (allowance := allowance - len(chunk)) < 0:
                raise InvalidInputError(f"{path}: expands to over {MAX_EXPANSION:,} times its size.")
    opened: BufferedIOBase = zstd.open(path)
    return opened


def read_bytes(path: Path) -> bytes:
    if path.stat().st_size > MAX_DOCUMENT_BYTES:
        raise InvalidInputError(f"{path}: the file is over {MAX_DOCUMENT_BYTES // MIB} MiB.")
    return path.read_bytes()


def read_whole(path: Path) -> Any:
    """A file that is one JSON document."""
    return parse_document(read_bytes(path), path)


def parse_document(data: bytes, name: object) -> Any:
    try:
        return codec.parse_input(data)
    except InvalidInputError as error:
        raise InvalidInputError(f"{name}: {error}") from None
