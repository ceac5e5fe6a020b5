"""Text to tokens.

A token is a short hash of a word's stem. The index therefore shows no text, though anyone with a dictionary can work
out which word a token stands for. All tokens have one width, so counting a substring counts a word or a phrase.
"""

import re
import unicodedata
from binascii import a2b_base64, b2a_base64
from collections.abc import Iterable
from functools import lru_cache
from itertools import pairwise

import snowballstemmer
from xxhash import xxh3_64_intdigest

from ..log.codec import to_bytes, to_text
from ..system import forks
from .english import BASE_FORMS

TOKEN_WIDTH = 7
TOKEN_BITS = 6 * TOKEN_WIDTH
BREAK = "."
"""Stands between two tokens that no phrase spans."""

# A token's bits are 6 for its stem's first two letters, 6 for the first four, and these for the whole.
_OWN_BITS = TOKEN_BITS - 12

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
    return token_from(_opening(stem[:4]) | xxh3_64_intdigest(to_bytes(stem)) >> 64 - _OWN_BITS)


def token_from(number: int) -> str:
    return b2a_base64((number << 6).to_bytes(6, "big"))[:TOKEN_WIDTH].decode()


def number_of(token: str) -> int:
    return int.from_bytes(a2b_base64(token + "A"), "big") >> 6


def numbers_starting(letters: str) -> range:
    """The token of a stem that starts with these letters, two or more, is among these numbers. So are some others."""
    bits = _OWN_BITS if len(letters) >= 4 else _OWN_BITS + 6
    first = _opening(letters[:4]) >> bits << bits
    return range(first, first + (1 << bits))


@lru_cache(maxsize=20_000)
def _opening(letters: str) -> int:
    two, four = xxh3_64_intdigest(to_bytes(letters[:2])), xxh3_64_intdigest(to_bytes(letters))
    return (two % 64 << 6 | four % 64) << _OWN_BITS


def character_pairs(text: str) -> list[str]:
    runs = UNSPACED_RUN.findall(normalized(text))
    return [first + second for run in runs for first, second in pairwise(run)]


def humps(word: str) -> list[str]:
    """The words inside a camelCase one."""
    pieces = _CAMEL_HUMP.split(word)
    return pieces if len(pieces) > 1 else []


Tokens = tuple[str, str]
"""Those of some text in order; then its humps and pairs, after breaks. Each token has a space before it."""


class _Chunks(dict[str, Tokens]):
    """The tokens of each *chunk*, a run between spaces and punctuation."""

    def __missing__(self, chunk: str) -> Tokens:
        if chunk.isascii() and chunk.isalnum():
            is_plain = chunk[1:].islower() or chunk.isdigit() or chunk.isupper()
            tokens = " " + token(chunk), "" if is_plain else _after_break(humps(chunk))
        elif not chunk.isascii() and len(pieces := chunk.split()) > 1:
            tokens = joined(tokens_by_chunk(pieces))
        else:
            found = words(chunk)
            asides = [hump for word in found if not word.islower() for hump in humps(word)]
            asides += [] if chunk.isascii() else character_pairs(chunk)
            tokens = " ".join(["", *map(token, found)]), _after_break(asides)
        if len(chunk) <= 64:
            if len(self) >= 300_000:
                self.clear()
            self[chunk] = tokens
        return tokens


_chunks = _Chunks()


def _after_break(asides: list[str]) -> str:
    return " ".join(["", BREAK, *map(token, asides)]) if asides else ""


def spaced(text: str) -> str:
    """The text with spaces between its chunks, each of which stays in its place."""
    return to_text(to_bytes(text).translate(TO_SPACES))


def tokens_in(chunk: str) -> list[str]:
    return "".join(_chunks[chunk]).replace(BREAK, "").split()


def tokenize(text: str) -> tuple[str, int]:
    """A text's tokens in order, then its pairs and humps, with breaks between; and its length."""
    return with_length(joined(tokens_by_chunk(spaced(text).split())))


def tokens_by_chunk(chunks: Iterable[str]) -> list[Tokens]:
    return list(map(_chunks.__getitem__, chunks))


def joined(pieces: list[Tokens]) -> Tokens:
    return "".join([in_order for in_order, _ in pieces]), "".join([asides for _, asides in pieces])


def with_length(tokens: Tokens) -> tuple[str, int]:
    in_order, asides = tokens
    return in_order + asides, len(in_order) // (TOKEN_WIDTH + 1)
