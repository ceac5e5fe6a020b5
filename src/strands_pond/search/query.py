"""What a typed query asks for. Nothing typed is a syntax error."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from . import dates
from .dates import Days
from .english import STOP_WORDS
from .prefixes import Prefix
from .spotting import openings_of
from .words import UNSPACED_RUN, character_pairs, fold, normalized, packed, stem_of, token, words

_QUOTED_OR_BARE = re.compile(r'["“”„「]([^"“”„「」]+)["“”」]|([^\s"“”„「]+)')
_POSSESSIVE = re.compile(r"['’]s\b")
# Chinese and Japanese put no spaces between words, so only length or a question mark tells a sentence from a word.
_SENTENCE = re.compile(r"[?？。，、]|(?:[\u3041-\u3096\u3400-\u9fff].*?){6}")
_CODE = re.compile(r"\w(?:_|::|\\)\w|\w\w\.[a-z]\w|/\w[\w-]*/|^[a-z]{2,}[A-Z][a-z]")
_FEWEST_PASTED = 3
_MOST_PREFIXES = 8


@dataclass(frozen=True)
class Query:
    terms: dict[str, float]
    """Weights by term. A term is one token, or several that must follow one another."""
    prefixes: Sequence[Prefix] = ()
    exact: bool = False
    """Whether a hit must itself hold the one term or prefix."""
    verbatim: Sequence[str] = ()
    """Terms that put a document which holds them above those that do not."""
    days: Days = field(default_factory=dict)
    otherwise: "Query | None" = None
    """What to look for if this finds nothing, or nothing on its days."""
    typed: Sequence[str] = ()
    """The words that the terms were picked from."""

    @cached_property
    def tokens(self) -> set[str]:
        return {each for term in self.terms for each in term.split()}

    @cached_property
    def packed_tokens(self) -> set[bytes]:
        return {packed([each]) for each in self.tokens}

    @cached_property
    def openings(self) -> set[str]:
        return openings_of(stem_of(word) for word in self.typed if token(word) in self.tokens)

    @property
    def is_empty(self) -> bool:
        return not (self.terms or self.prefixes or self.days)


def parse(text: str) -> Query:
    pieces = _pieces(text)
    if len(pieces) != 1:
        return _sentence(text, pieces)
    piece, quoted = pieces[0]
    if not quoted and (prefix := Prefix.of(piece)):
        return Query({}, [prefix], exact=True)
    is_sentence = not quoted and UNSPACED_RUN.search(piece) and _SENTENCE.search(piece[:200])
    return Query(
        {_phrase(piece): 1}, exact=True, otherwise=_any_of(pieces) if is_sentence else None, typed=words(piece)
    )


def _pieces(text: str) -> list[tuple[str, bool]]:
    """What is between spaces or quotes, and whether it is the latter."""
    pieces = [(quoted or _POSSESSIVE.sub("", bare), bool(quoted)) for quoted, bare in _QUOTED_OR_BARE.findall(text)]
    return [(normalized(piece), quoted) for piece, quoted in pieces if words(piece)]


def _sentence(text: str, pieces: list[tuple[str, bool]]) -> Query:
    query = _any_of(pieces)
    if len(pieces) >= _FEWEST_PASTED:
        # Several words in a row may be an error message that was pasted.
        query = replace(query, verbatim=[*query.verbatim, _phrase(text)])
    days, rest = dates.read(text)
    if rest != text:
        # "Yesterday" asks for what was said then, and not for whoever once used that word.
        query = replace(_any_of(_pieces(rest), or_stop_words=False), verbatim=query.verbatim, otherwise=query)
    return replace(query, days=days)


def _phrase(piece: str) -> str:
    # Pairs do not span punctuation as single characters do, so the end of one clause and the start of the next are
    # not taken for a word.
    pairs = character_pairs(piece) if UNSPACED_RUN.fullmatch(piece) else []
    return " ".join(map(token, pairs or words(piece)))


def _any_of(pieces: list[tuple[str, bool]], or_stop_words: bool = True) -> Query:
    terms: dict[str, float] = {}
    prefixes, verbatim = list[Prefix](), list[str]()
    for piece, quoted in pieces:
        if not quoted and len(prefixes) < _MOST_PREFIXES and (prefix := Prefix.of(piece)):
            prefixes.append(prefix)
            continue
        telling = [word for word in words(UNSPACED_RUN.sub(" ", piece)) if fold(word) not in STOP_WORDS]
        telling += character_pairs(piece) + [run for run in UNSPACED_RUN.findall(piece) if len(run) == 1]
        is_verbatim = quoted or bool(telling and _CODE.search(piece[:200]))
        if is_verbatim or len(telling) > 1:
            # A path or an identifier counts whole as well as by its words.
            terms[_phrase(piece)] = 4 * len(words(piece)) if quoted else 1
            verbatim += [_phrase(piece)] * is_verbatim
        for word in telling:
            terms.setdefault(token(word), 1)
    if or_stop_words and not (terms or prefixes):
        terms = {token(word): 1 for piece, _ in pieces for word in words(piece)}
    return Query(terms, prefixes, verbatim=verbatim, typed=words(" ".join(piece for piece, _ in pieces)))
