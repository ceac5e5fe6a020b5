"""The seal on what the MCP tools answer, by which an import knows those answers again.

An answer quotes stored sessions, and its client writes it into a transcript. Stored again, it would be found twice and
outlive an erasure. A tool's name does not tell it, since users name the server and scripts call it. So it tells itself:

    [strands-pond answer LETTERS-OPENING-WHOLE]
    ...
    [end of answer WHOLE]

That is the number of its letters, a checksum of the first of them, and one of all. Only letters count, because clients
escape an answer, wrap it in JSON and number its lines.
"""

import re
from collections.abc import Container, Iterator

from xxhash import xxh32_hexdigest

MARK = "[strands-pond answer "
PLACEHOLDER = "[strands-pond's answer was not kept. Ask it again to see it.]"
EXCERPT_PLACEHOLDER = "[not kept]"
"""Neither is longer than what it replaces."""

_HEADER = re.compile(re.escape(MARK) + r"(\d{1,6})-([0-9a-f]{4})-([0-9a-f]{8})\]")
_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|[nrtbf])?")
_NOT_LETTERS = re.compile(r"[\W\d_\U00010000-\U0010ffff]+")
_NOTICE = re.compile(r"truncat|omitted|\.\.\.(?:\n|\\+n)</persisted-output>", re.IGNORECASE)
"""What a client says where it has cut an answer."""
_PIECE = re.compile(r'((?<!\\)\\+["n]|["\n])')
_EXCERPT_LETTERS = 12
_OPENING_LETTERS = 100
_NOTICE_LETTERS = 1000
_LONGEST = 500_000
"""No answer takes more characters, however it is escaped."""


def sealed(text: str) -> str:
    letters = _letters(text)
    whole = _checksum(letters)
    return f"{MARK}{len(letters)}-{_opening(letters)}-{whole}]\n{text}\n{_footer(whole)}"


def headers_in(text: str) -> list[str]:
    return [header[0] for header in _HEADER.finditer(text)]


def replaced(text: str, spared: Container[str] = ()) -> str:
    """The text with a placeholder for each answer in it, but for those with these headers."""
    pieces, done = [], 0
    for start, end in _spans(text, spared):
        pieces += [text[done:start], PLACEHOLDER]
        done = end
    return "".join([*pieces, text[done:]]) if pieces else text


def letters_of_answers(text: str) -> str:
    return "".join(_letters(text[start:end]) for start, end in _spans(text, ()))


def without_excerpts(text: str, letters: str) -> str:
    """The text less each line, or string in quotes, that is taken from the answers which have these letters."""
    pieces = _PIECE.split(text)
    taken = [len(own := _letters(piece)) >= _EXCERPT_LETTERS and own in letters for piece in pieces]
    if not any(taken):
        return text
    return "".join(EXCERPT_PLACEHOLDER if is_taken else piece for piece, is_taken in zip(pieces, taken, strict=True))


def _spans(text: str, spared: Container[str]) -> Iterator[tuple[int, int]]:
    done = 0
    for header in _HEADER.finditer(text):
        if header.start() >= done and header[0] not in spared and (end := _end_of(header, text)):
            yield header.start(), (done := end)


def _end_of(header: re.Match[str], text: str) -> int | None:
    """Where the answer ends, if it is one: whole, or as a client or a script has cut it. One that was edited is not."""
    count, opening, whole = int(header[1]), header[2], header[3]
    body, footer, _ = text[header.end() : header.end() + _LONGEST].partition(_footer(whole))
    letters, end = _letters(body), header.end() + len(body) + len(footer)
    if footer and _checksum(letters) == whole:
        return end
    if _opening(letters[:count]) != opening:
        return None
    is_cut_by_client = _NOTICE.search(body) and len(letters) < count + _NOTICE_LETTERS
    is_cut_by_script = not footer and len(letters) <= count
    return end if is_cut_by_client or is_cut_by_script else None


def _footer(whole: str) -> str:
    return f"[end of answer {whole}]"


def _letters(text: str) -> str:
    return _NOT_LETTERS.sub("", _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)) if escape[1] else "", text))


def _opening(letters: str) -> str:
    return _checksum(letters[:_OPENING_LETTERS])[:4]


def _checksum(letters: str) -> str:
    return xxh32_hexdigest(letters.encode())
