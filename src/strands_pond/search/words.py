"""Text to tokens.

A token is a short hash of a word's stem. The index therefore shows no text, though anyone with a dictionary can work
out which word a token stands for. A text's tokens are kept *packed*, end to end, so counting a substring counts a word
or a phrase.
"""

import re
import string
import unicodedata
from binascii import a2b_base64, b2a_base64
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain, pairwise

import snowballstemmer
from xxhash import xxh3_64_digest, xxh3_64_intdigest

from ..log.codec import to_bytes, to_text
from ..system import forks
from .english import BASE_FORMS

TOKEN_WIDTH = 7
TOKEN_BITS = 6 * TOKEN_WIDTH
PACKED_BYTES = 6

# A token is in base 64: a digit for its stem's first two letters, one for the first four, and these for the whole.
_OWN_DIGITS = TOKEN_WIDTH - 2
_DIGITS = f"{string.ascii_uppercase}{string.ascii_lowercase}{string.digits}+/"

# Thai, Lao, symbols, kana, Han, Hangul and emoji: each character is a word, and neighbours also form pairs.
_UNSPACED = (
    "\u0e01-\u0eff\u2600-\u27bf\u3005\u3041-\u3096\u30a1-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7a3\uf900-\ufaff"
    "\U0001f300-\U0001faff\U00020000-\U0003ffff"
)
_VOWEL_SIGNS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f"
_INDIC = "\u0900-\u0963\u0966-\u0dff"
# An apostrophe ends a word, except in a negation: "won't" is no form of "win".
WORD = re.compile(rf"[{_UNSPACED}]|(?:[^\W_{_UNSPACED}]|[{_INDIC}{_VOWEL_SIGNS}])+(?:\+\+|(?:#|['’][tT])(?![^\W_]))?")
UNSPACED_RUN = re.compile(f"[{_UNSPACED}]+")

_ACCENT = re.compile(f"[{_VOWEL_SIGNS}]")
_STROKED = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe", "’": "'"})
_CAMEL_HUMP = re.compile(r"(?=[A-Z])(?:(?<=[a-z])|(?<=[A-Z0-9])(?=.[a-z]{2}))")
_LONGEST_WORD = 200
# Code has few words, in endless combinations. So it is cut at all the ASCII punctuation that is never part of a word.
_PUNCTUATION = bytes(byte for byte in range(128) if not chr(byte).isalnum() and chr(byte) not in "+#'")
TO_SPACES = bytes.maketrans(_PUNCTUATION, b" " * len(_PUNCTUATION))
_MANY_MARKS = re.compile(r"(?:[^\w\s]|[\uff9e\uff9f]){64}")

_stemmer = snowballstemmer.stemmer("english")
_stemmer.maxCacheSize = 0  # `token` has a cache, so the stemmer sees each word once
_stemmer_lock = forks.new_lock()


def normalized(text: str) -> str:
    if len(text) > 2000 and not text.isascii():
        # Python sorts a run of combining marks in quadratic time, so long runs are broken up.
        text = _MANY_MARKS.sub(r"\g<0> ", text)
    return unicodedata.normalize("NFKC", text)


def words(text: str) -> list[str]:
    return WORD.findall(normalized(text))


def fold(word: str) -> str:
    """The word without case or accents."""
    if word.isascii():
        return word.lower()
    bare = _ACCENT.sub("", unicodedata.normalize("NFKD", word.casefold()))
    return unicodedata.normalize("NFC", bare).translate(_STROKED)


def stem_of(word: str) -> str:
    folded = fold(word)
    if len(folded) > _LONGEST_WORD:
        return folded
    with _stemmer_lock:
        stem: str = _stemmer.stemWord(BASE_FORMS.get(folded, folded))
    return stem


@lru_cache(maxsize=100_000)
def token(word: str) -> str:
    stem = stem_of(word)
    return _opening(stem[:4]) + b2a_base64(xxh3_64_digest(stem.encode())).decode()[:_OWN_DIGITS]


def packed(tokens: Iterable[str]) -> bytes:
    """Each token's number, in `PACKED_BYTES`."""
    return a2b_base64(_DIGITS[0].join(["", *tokens]))


def each_in(tokens: bytes) -> list[bytes]:
    return [tokens[at : at + PACKED_BYTES] for at in range(0, len(tokens), PACKED_BYTES)]


def numbers_in(tokens: bytes) -> list[int]:
    return [int.from_bytes(each, "big") for each in each_in(tokens)]


def token_from(number: int) -> str:
    return b2a_base64(number.to_bytes(PACKED_BYTES, "big")).decode()[1:-1]


def number_of(token: str) -> int:
    return int.from_bytes(packed([token]), "big")


def numbers_starting(letters: str) -> range:
    """The token of a stem that starts with these letters, two or more, is among these numbers. So are some others."""
    digits = _opening(letters[:4])[: 2 if len(letters) >= 4 else 1]
    first, last = (number_of(digits.ljust(TOKEN_WIDTH, filler)) for filler in "A/")
    return range(first, last + 1)


def _opening(letters: str) -> str:
    return _DIGITS[xxh3_64_intdigest(letters[:2].encode()) % 64] + _DIGITS[xxh3_64_intdigest(letters.encode()) % 64]


def character_pairs(text: str) -> list[str]:
    runs = UNSPACED_RUN.findall(normalized(text))
    return [first + second for run in runs for first, second in pairwise(run)]


def humps(word: str) -> list[str]:
    """The words inside a camelCase one."""
    pieces = _CAMEL_HUMP.split(word)
    return pieces if len(pieces) > 1 else []


def taken_apart(chunk: str) -> tuple[Sequence[str], Sequence[str]]:
    """The words of a *chunk*, a run between spaces and punctuation; and its humps and pairs.

    Those come after a *break*, an empty word that no phrase spans.
    """
    if chunk.isascii() and chunk.isalnum():
        found, asides = [chunk], () if chunk[1:].islower() or chunk.isdigit() or chunk.isupper() else humps(chunk)
    elif not chunk.isascii() and len(pieces := chunk.split()) > 1:
        in_order, all_asides = zip(*map(taken_apart, pieces), strict=True)
        return list(chain(*in_order)), list(chain(*all_asides))
    else:
        found = words(chunk)
        asides = [hump for word in found if not word.islower() for hump in humps(word)]
        asides += [] if chunk.isascii() else character_pairs(chunk)
    return found, asides and ["", *asides]


Tokens = tuple[bytes, bytes]
"""Those of some text's words; and those of its breaks, humps and pairs."""


class _Chunks(dict[str, Tokens]):
    def __missing__(self, chunk: str) -> Tokens:
        found, asides = taken_apart(chunk)
        tokens = packed(map(token, found)), packed(map(token, asides)) if asides else b""
        if len(chunk) <= 64:
            if len(self) >= 300_000:
                self.clear()
            self[chunk] = tokens
        return tokens


_chunks = _Chunks()


def spaced(text: str) -> str:
    """The text with spaces between its chunks, each of which stays in its place."""
    return to_text(to_bytes(text).translate(TO_SPACES))


def tokens_in(chunk: str) -> list[bytes]:
    tokens = b"".join(_chunks[chunk])
    return [tokens] if len(tokens) == PACKED_BYTES else each_in(tokens)


def tokenize(text: str) -> tuple[bytes, int]:
    """A text's tokens in order, then its pairs and humps, with breaks between; and its length."""
    return joined(list(map(_chunks.__getitem__, spaced(text).split())))


def joined(pieces: list[Tokens]) -> tuple[bytes, int]:
    in_order = b"".join([tokens for tokens, _ in pieces])
    return in_order + b"".join([asides for _, asides in pieces]), len(in_order) // PACKED_BYTES
