"""Reading JSON files as clients leave them: compressed, torn, or with a line gone bad."""

import codecs
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from io import BufferedIOBase
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from xxhash import xxh3_64

from ...answers import EXCERPT_PLACEHOLDER, PLACEHOLDER
from ...errors import InvalidInputError
from ...log import codec
from ...log.limits import MAX_RECORD_BYTES, MIB
from .fields import as_object

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_DOCUMENT_BYTES = 512 * MIB
MAX_EXPANSION = 1000
MAX_BAD_LINES = 1000
MAX_BLANK_RUN = 100_000

SUFFIXES = (".jsonl", ".jsonl.zst")

_ALWAYS_EXPANDS_TO = 16 * MIB
_PLACEHOLDERS = re.compile("|".join(map(re.escape, (PLACEHOLDER, EXCERPT_PLACEHOLDER))).encode())


class Line(Struct, gc=False):
    entry: Any
    body: bytes
    _fingerprint: bytes = b""
    original: bytes = b""
    """The fingerprint that it has in its file, if that is another."""

    @property
    def fingerprint(self) -> bytes:
        """Worked out on demand, as it costs as much as parsing did and most lines of a new file need none."""
        self._fingerprint = self._fingerprint or codec.fingerprint(self.entry)
        return self._fingerprint


class Cursor(Struct):
    """How far a file has been read. It stops short of a line that is still being written."""

    offset: int = 0
    lines: int = 0
    _hash: xxh3_64 = msgspec.field(default_factory=xxh3_64)

    @property
    def checksum(self) -> int:
        return self._hash.intdigest() % 2**53

    def advance(self, data: bytes, lines: int) -> None:
        self.offset += len(data)
        self.lines += lines
        self._hash.update(data)

    def copy(self) -> "Cursor":
        return Cursor(self.offset, self.lines, self._hash.copy())


def read_lines(path: Path, problems: list[str], cursor: Cursor | None = None) -> Iterator[Line]:
    """The file's JSON objects. A bad line is added to `problems`, as is whatever ends the reading early."""
    try:
        with _open(path) as file:
            yield from _lines(path, file, problems, cursor or Cursor())
    except InvalidInputError as error:
        problems.append(str(error))
    except (zstd.ZstdError, EOFError) as error:
        problems.append(f"{path}: cannot be decompressed: {error}")


def _lines(path: Path, file: BufferedIOBase, problems: list[str], cursor: Cursor) -> Iterator[Line]:
    bad_lines, last_filled = 0, cursor.lines
    if cursor.offset:
        file.seek(cursor.offset)
    for number, raw in enumerate(iter(partial(file.readline, MAX_RECORD_BYTES + 1), b""), cursor.lines + 1):
        if len(raw) > MAX_RECORD_BYTES:
            raise InvalidInputError(f"{path}:{number}: the line is over {MAX_RECORD_BYTES // MIB} MiB.")
        if not (body := raw.removeprefix(codecs.BOM_UTF8).strip()):
            if number - last_filled >= MAX_BLANK_RUN:
                raise InvalidInputError(f"{path}:{number}: gave up after {MAX_BLANK_RUN:,} blank lines in a row.")
            cursor.advance(raw, raw.endswith(b"\n"))
            continue
        last_filled = number
        try:
            line = _parse(body)
        except InvalidInputError as error:
            if _is_torn(raw):
                # Were the rest of it to come now, that would be read as a line of its own.
                return
            problems.append(f"{path}:{number}: {error}")
            if (bad_lines := bad_lines + 1) >= MAX_BAD_LINES:
                raise InvalidInputError(f"{path}:{number}: gave up after {MAX_BAD_LINES:,} bad lines.") from None
            cursor.advance(raw, raw.endswith(b"\n"))
        else:
            cursor.advance(raw, raw.endswith(b"\n"))
            yield line


def _is_torn(raw: bytes) -> bool:
    """Whether the client is still writing this line, or lost power. A later import picks it up."""
    return not raw.endswith(b"\n") and b"\r" not in raw and raw.removeprefix(codecs.BOM_UTF8).startswith((b"{", b"\0"))


def _parse(body: bytes) -> Line:
    if 0 in body[:4]:
        raise InvalidInputError("Not UTF-8 text: it has NUL bytes. If the file is UTF-16, save it as UTF-8.")
    entry = codec.parse_input(body)
    if not isinstance(entry, dict):
        raise InvalidInputError("Not a JSON object.")
    return Line(entry, body)


def _open(path: Path) -> BufferedIOBase:
    if path.suffix != ".zst":
        return path.open("rb")
    # Measuring it first is cheap, and refuses a bomb before any of it is stored. Damage is met again when it is read.
    allowance = _ALWAYS_EXPANDS_TO + MAX_EXPANSION * path.stat().st_size
    with suppress(zstd.ZstdError, EOFError), zstd.open(path) as file:
        while chunk := file.read(MIB):
            if (allowance := allowance - len(chunk)) < 0:
                raise InvalidInputError(f"{path}: expands to over {MAX_EXPANSION:,} times its size.")
    opened: BufferedIOBase = zstd.open(path)
    return opened


def has_lines(path: Path, content: bytes, field: str) -> bool:
    """Whether the file has each line of `content` that has this field. One with a placeholder cannot be compared."""
    present = {line.fingerprint for line in read_lines(path, [])}
    lines = (line for line in content.split(b"\n") if line and not _PLACEHOLDERS.search(line))
    wanted = (as_object(codec.parse_json(line)) for line in lines)
    return all(codec.fingerprint(entry) in present for entry in wanted if field in entry)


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
