"""The seal on what the MCP tools answer, by which an import knows those answers again.

An answer quotes stored sessions, and its client writes it into a transcript. Stored again, it would be found twice and
outlive an erasure. A tool's name does not tell it, since users name the server and scripts call it. So it tells itself:

    [strands-pond answer LETTERS-LINES-WHOLE]
    ...
    [end of answer WHOLE]

That is the number of its letters, a short checksum of the start of each line, and a checksum of all. The lines tell
where an answer that was cut ends, and the user's own text begins. Only letters count, because clients escape an answer,
wrap it in JSON and number its lines.
"""

import re
from collections.abc import Container, Iterator
from itertools import islice, pairwise

from xxhash import xxh32_hexdigest

MARK = "[strands-pond answer "
PLACEHOLDER = "[strands-pond's answer was not kept. Ask it again to see it.]"
EXCERPT_PLACEHOLDER = "[not kept]"
"""Neither is longer than what it replaces."""
SHORTENED = re.compile(r"(.*)~[0-9a-f]{8}")
"""How an answer gives a long name: its start, and a checksum."""

_HEADER = re.compile(re.escape(MARK) + r"(\d{1,6})-((?:[0-9a-f]{2})*)-([0-9a-f]{8})\]")
_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|[nrtbf])?")
_NOT_LETTERS = re.compile(r"[\W\d_\U00010000-\U0010ffff]+")
_NOT_LETTERS_OR_DIGITS = re.compile(r"[\W_\U00010000-\U0010ffff]+")
_NOTICE = re.compile(r"truncat|omitted", re.IGNORECASE)
"""What a client says where it has cut the middle out of an answer."""
_NEWLINE = re.compile(r"\n|(?<!\\)\\+n|\Z")
_ESCAPED_NEWLINE = re.compile(r"(\\+)n")
_PIECE = re.compile(r'((?<!\\)\\+(?:["n]|u2026)|["\n…])')
_SESSION_OR_MESSAGE = re.compile(r"\bsession (\S+) \| |^ *\[(.+?)\] \w+ \d{4}-", re.MULTILINE)
_EXCERPT_LETTERS = 12
_START_LETTERS = 8
_CHECKED_LINES = 50
_NOTICE_LETTERS = 1000
_LONGEST = 500_000
"""No answer takes more characters, however it is escaped."""


def sealed(text: str) -> str:
    letters, lines = _letters(text), "".join(check for check, _ in islice(_line_checks(text), _CHECKED_LINES))
    whole = _checksum(letters)
    return f"{MARK}{len(letters)}-{lines}-{whole}]\n{text}\n{_footer(whole)}"


def headers_in(text: str) -> list[str]:
    return [header[0] for header in _HEADER.finditer(text)]


def replaced(text: str, spared: Container[str] = ()) -> str:
    """The text with a placeholder for each answer in it, but for those with these headers."""
    pieces, done = [], 0
    for start, end in _spans(text, spared):
        pieces += [text[done:start], PLACEHOLDER]
        done = end
    return "".join([*pieces, text[done:]]) if pieces else text


def answers_in(text: str) -> list[str]:
    return [text[start:end] for start, end in _spans(text, ())]


def quoted_in(text: str) -> tuple[list[str], list[str]]:
    """The ids of the sessions that the answers in a text have a heading for, and of the messages under those."""
    found = _SESSION_OR_MESSAGE.findall(_NEWLINE.sub("\n", "\n".join(answers_in(text))))
    return sorted({session for session, _ in found} - {""}), sorted({message for _, message in found} - {""})


def without_excerpts(text: str, quoted: str, own: str) -> str:
    """The text less each line, or string in quotes, that is taken from `quoted` and is not also in `own`."""
    pieces = _PIECE.split(text)
    gists = {index: gist for index, piece in enumerate(pieces) if (gist := _gist(piece))}
    quoted_letters, quoted, own = _letters(quoted), _gist(quoted), _gist(own)

    def is_excerpt(index: int) -> bool:
        # A script may have numbered the lines.
        forms = (gists[index], quoted), (_letters(pieces[index]), quoted_letters)
        return any(len(form) >= _EXCERPT_LETTERS and form in whole for form, whole in forms) and gists[index] not in own

    taken = set(filter(is_excerpt, gists))
    for index in taken:
        pieces[index] = EXCERPT_PLACEHOLDER
    # A short one is known by what it stands next to.
    neighbours = list(pairwise(gists))
    for pair in (*neighbours, *reversed(neighbours)):
        if len(rest := set(pair) - taken) == 1 and gists[pair[0]] + gists[pair[1]] in quoted:
            taken |= rest
            pieces[rest.pop()] = ""
    return "".join(pieces) if taken else text


def _spans(text: str, spared: Container[str]) -> Iterator[tuple[int, int]]:
    done = 0
    for header in _HEADER.finditer(text):
        if header.start() >= done and header[0] not in spared and (end := _end_of(header, text)):
            yield header.start(), (done := end)


def _end_of(header: re.Match[str], text: str) -> int | None:
    """Where the answer ends, if it is one: whole, or as a client or a script has cut it. One that was edited is not."""
    count, checks, whole = int(header[1]), re.findall("..", header[2]), header[3]
    body, footer, _ = text[header.end() : header.end() + _LONGEST].partition(_footer(whole))
    if not footer:
        end = header.end() + _length_of_start(body, count, checks)
        return end if end > header.end() and end - header.start() >= len(PLACEHOLDER) else None
    letters = _letters(body)
    is_cut = _NOTICE.search(body) and len(letters) < count + _NOTICE_LETTERS and _length_of_start(body, count, checks)
    return header.end() + len(body) + len(footer) if is_cut or _checksum(letters) == whole else None


def _length_of_start(text: str, count: int, checks: list[str]) -> int:
    """How much of the text is the start of an answer with so many letters, and these checksums of its lines."""
    if newline := _ESCAPED_NEWLINE.match(text):
        # It is in a JSON string, whose closing quote is escaped once less.
        text = re.split(rf'(?<!\\)\\{{{len(newline[1]) - 1}}}"', text, maxsplit=1)[0]
    length = matched = 0
    for expected, (check, end) in zip(checks, _line_checks(text), strict=False):
        if check != expected:
            break
        length, matched = end, matched + 1
    # Of the lines that have no checksum, all that is known is how many letters they can have.
    return len(text) if matched == _CHECKED_LINES and len(_letters(text)) <= count else length


def _line_checks(text: str) -> Iterator[tuple[str, int]]:
    """The checksum of the start of each line that is long enough to tell by, and where that line ends."""
    start = 0
    for newline in _NEWLINE.finditer(text):
        if len(letters := _letters(text[start : newline.start()])) >= _START_LETTERS:
            yield _checksum(letters[:_START_LETTERS])[:2], newline.start()
        start = newline.end()


def _footer(whole: str) -> str:
    return f"[end of answer {whole}]"


def _letters(text: str) -> str:
    return _NOT_LETTERS.sub("", _unescaped(text))


def _gist(text: str) -> str:
    return _NOT_LETTERS_OR_DIGITS.sub("", _unescaped(text))


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)) if escape[1] else "", text)


def _checksum(letters: str) -> str:
    return xxh32_hexdigest(letters.encode())
