"""What a search needs of a record, so that it need not download files, or tool traffic that it does not look at.

An outline is the record with its bulk left out. No client is asked what its bulk is: a cut is tried, and kept if the
client still reads the same from what remains.
"""

import base64
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec.structs import replace

from ... import clients
from ...log import OMITTED, Record, codec
from ...model import Message, Part
from .layout import Need, tag_of

SHORT = 2048
"""What was said in no more bytes than this is not worth a request of its own, or an outline."""

_WORTH_SKIMMING = 64 * 1024
"""Smaller tool traffic has no outline, since a search would download those of all of it."""
_BULKY = 256
_WIDE = 32
_TRIES = 48
_UNSAID = ("tool_call", "tool_result", "reasoning")
_ENCODED = re.compile(r"(data:[^,]{,200};base64,)?[A-Za-z0-9+/\r\n]{40}")


class _Cut(NamedTuple):
    size: int
    holder: Any
    key: Any


def described(format_name: str, record: Record) -> tuple[Need, bytes, bytes]:
    """What the whole body is needed for; the body that serves other needs, which may need none; and its tag."""
    try:
        entry_id = clients.of(format_name).entry_id(record) if isinstance(record.slot, int) else ""
        return *_outline(format_name, record), tag_of(entry_id)
    except Exception:
        # A store keeps any bytes. A body that its client cannot read is downloaded whole, and reported then.
        return Need.SAID, b"", b""


def _outline(format_name: str, record: Record) -> tuple[Need, bytes]:
    message, size = clients.read(format_name, record), len(record.body)
    if isinstance(record.slot, str):
        return Need.VALUES if message else Need.TOOLS, b""
    parts = message.parts if message else []
    is_unsaid = bool(parts) and all(part.type in _UNSAID for part in parts)
    if size <= SHORT or not clients.is_known(format_name):
        return Need.TOOLS if is_unsaid else Need.SAID, b""

    def shrunk(meaning: Callable[[Message], object], cut: Callable[[Any], Any]) -> bytes:
        def means_the_same(body: bytes) -> bool:
            other = clients.read(format_name, Record(record.stream, record.slot, body, record.marks))
            return (other and meaning(other)) == (message and meaning(message))

        return _shrunk(record.body, cut, means_the_same)

    is_mostly_said = message is not None and 2 * len(message.text) > size
    is_skipped = is_unsaid and size < _WORTH_SKIMMING
    said = b"" if is_skipped else record.body if is_mostly_said else shrunk(_what_is_said, _emptied)
    # A client's bookkeeping may repeat a message's files.
    if any(part.type == "file" or part.files for part in parts) or (not message and b";base64," in record.body):
        without_files = shrunk(_all_but_files, _omitted_if_file)
        if len(without_files) <= min(len(said) + SHORT + size // 100, size // 2):
            return Need.FILES, without_files
    if is_unsaid:
        return Need.TOOLS, said if len(said) <= SHORT else b""
    return (Need.TOOLS, said) if len(said) <= size // 2 else (Need.SAID, b"")


def _what_is_said(message: Message) -> object:
    # An erasure finds a session's offloaded results by its calls.
    calls = {part.call_id for part in message.parts} - {""}
    return message.role, message.text, message.created_at, message.is_said, calls


def _all_but_files(message: Message) -> object:
    def stripped(part: Part) -> Part:
        return replace(part, data=part.data and OMITTED, files=list(map(stripped, part.files)))

    return replace(message, parts=list(map(stripped, message.parts)))


def _emptied(bulk: Any) -> Any:
    return type(bulk)()


def _omitted_if_file(bulk: Any) -> Any:
    if isinstance(bulk, str) and (match := _ENCODED.match(bulk)):
        return (match[1] or "") + base64.b64encode(OMITTED).decode()
    return OMITTED if isinstance(bulk, bytes) else bulk


def _shrunk(body: bytes, cut_down: Callable[[Any], Any], means_the_same: Callable[[bytes], bool]) -> bytes:
    """Try all the cuts at once, and where that goes too far, each half of them, the larger first."""
    value, cuts = codec.decode(body), list[_Cut]()
    _find_cuts(value, cuts)
    cuts = [cut for cut in cuts if cut_down(cut.holder[cut.key]) is not cut.holder[cut.key]]
    waiting = [sorted(cuts, key=lambda cut: -cut.size)]
    for _ in range(_TRIES):
        if not waiting:
            break
        group = waiting.pop()
        taken = [cut.holder[cut.key] for cut in group]
        for cut, bulk in zip(group, taken, strict=True):
            cut.holder[cut.key] = cut_down(bulk)
        if means_the_same(shorter := codec.encode(value)):
            body = shorter
            continue
        for cut, bulk in zip(group, taken, strict=True):
            cut.holder[cut.key] = bulk
        half = len(group) // 2
        waiting += [group[half:], group[:half]] if half else []
    return body


def _find_cuts(value: Any, cuts: list[_Cut]) -> int:
    """Note the long strings in a value, and its collections of many items. It returns about how large the value is."""
    if not isinstance(value, dict | list):
        return len(value) if isinstance(value, str | bytes) else 8
    total = 0
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        size = _find_cuts(item, cuts)
        if size > _BULKY and (not isinstance(item, dict | list) or len(item) > _WIDE):
            cuts.append(_Cut(size, value, key))
        total += size + 8
    return total
