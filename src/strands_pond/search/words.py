"""Text to tokens.

A token is a short hash of a word's stem. The index therefore holds no readable text, not even in the fragments that
a b-tree keeps of deleted keys. All tokens have one width, so counting a substring counts a word or a phrase.
"""

import hashlib
import re
import threading
import unicodedata
from binascii import b2a_base64
from functools import lru_cache
from itertools import pairwise

import snowballstemmer

from ..log.codec import to_bytes
from .english import BASE_FORMS

TOKEN_WIDTH = 7

# Thai, Lao, symbols, kana, Han, Hangul and emoji: each character is a word, and neighbours also form pairs.
_UNSPACED = (
    "\u0e01-\u0eff\u2600-\u27bf\u3005\u3041-\u3096\u30a1-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7a3\uf900-\ufaff"
    "\U0001f300-\U0001faff\U00020000-\U0003ffff"
)
_VOWEL_SIGNS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f"
_INDIC = "\u0900-\u0963\u0966-\u0dff"
# An apostrophe ends a word, except in a negation: "won't" is no form of "win".
WORD = re.compile(rf"[{_UNSPACED}]|(?:[^\W_{_UNSPACED}]|[{_INDIC}{_VOWEL_SIGNS}])+(?:\+\+|#(?!\w)|['’][tT]\b)?")
UNSPACED_RUN = re.compile(f"[{_UNSPACED}]+")

_ACCENT = re.compile(f"[{_VOWEL_SIGNS}]")
_STROKED = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe", "’": "'"})
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z0-9])(?=[A-Z][a-z]{2})")
_ASIDE = re.compile(r" \(([^)]*)\)")
_LONGEST_WORD = 200
_MANY_MARKS = re.compile(r"(?:[^\w\s]|[\uff9e\uff9f]){64}")

_stemmer = snowballstemmer.stemmer("english")
_stemmer_lock = threading.Lock()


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


@lru_cache(maxsize=100_000)
def token(word: str) -> str:
    stem = fold(word)
    if len(stem) <= _LONGEST_WORD:
        with _stemmer_lock:
            stem = _stemmer.stemWord(BASE_FORMS.get(stem, stem))
    return b2a_base64(hashlib.blake2s(to_bytes(stem), digest_size=6).digest())[:TOKEN_WIDTH].decode()


def character_pairs(text: str) -> list[str]:
    runs = UNSPACED_RUN.findall(normalized(text))
    return [first + second for run in runs for first, second in pairwise(run)]


def humps(word: str) -> list[str]:
    """The words inside a camelCase one."""
    pieces = _CAMEL_HUMP.split(word)
    return pieces if len(pieces) > 1 else []


class _Chunks(dict[str, str]):
    """The tokens of each run of non-space characters, with those that are no part of a phrase in brackets."""

    def __missing__(self, chunk: str) -> str:
        found = words(chunk)
        asides = [hump for word in found for hump in humps(word)] + ([] if chunk.isascii() else character_pairs(chunk))
        tokens = "".join(f" {token(word)}" for word in found)
        if asides:
            tokens += f" ({' '.join(map(token, asides))})"
        if len(chunk) <= 64:
            if len(self) >= 300_000:
                self.clear()
            self[chunk] = tokens
        return tokens


_chunks = _Chunks()


def tokens_in(chunk: str) -> list[str]:
    """Every token of one run of non-space characters."""
    tokens = _chunks[chunk]
    return tokens.replace("(", "").replace(")", "").split() if "(" in tokens else tokens.split()


def tokenize(text: str) -> tuple[str, int]:
    """A text's tokens in order, then its pairs and humps, with full stops that no phrase spans; and its length."""
    tokens = "".join(map(_chunks.__getitem__, text.split()))
    if "(" not in tokens:
        return tokens, len(tokens) // (TOKEN_WIDTH + 1)
    in_order = _ASIDE.sub("", tokens)
    return f"{in_order} . {' . '.join(_ASIDE.findall(tokens))}", len(in_order) // (TOKEN_WIDTH + 1)
