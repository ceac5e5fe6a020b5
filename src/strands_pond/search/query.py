"""What a typed query asks for. Nothing typed is a syntax error."""

import re
from dataclasses import dataclass

from .english import STOP_WORDS
from .words import UNSPACED_RUN, character_pairs, fold, normalized, token, words

_QUOTED_OR_BARE = re.compile(r'["“”„「]([^"“”„「」]+)["“”」]|([^\s"“”„「]+)')
_POSSESSIVE = re.compile(r"['’]s\b")
# Chinese and Japanese put no spaces between words, so only length or a question mark tells a sentence from a word.
_SENTENCE = re.compile(r"[?？。，、]|(?:[\u3041-\u3096\u3400-\u9fff].*?){6}")


@dataclass(frozen=True)
class Query:
    terms: dict[str, float]
    """Weights by term. A term is one token, or several that must follow one another."""
    exact: bool = False
    """Whether a hit must itself hold the one term."""
    otherwise: "Query | None" = None
    """What to look for if this finds nothing."""


def parse(text: str) -> Query:
    pieces = [(quoted or _POSSESSIVE.sub("", bare), bool(quoted)) for quoted, bare in _QUOTED_OR_BARE.findall(text)]
    pieces = [(normalized(piece), quoted) for piece, quoted in pieces if words(piece)]
    if len(pieces) != 1:
        return _any_of(pieces)
    piece, quoted = pieces[0]
    is_sentence = not quoted and UNSPACED_RUN.search(piece) and _SENTENCE.search(piece[:200])
    return Query({_phrase(piece): 1}, exact=True, otherwise=_any_of(pieces) if is_sentence else None)


def _phrase(piece: str) -> str:
    # Pairs do not span punctuation as single characters do, so the end of one clause and the start of the next are
    # not taken for a word.
    pairs = character_pairs(piece) if UNSPACED_RUN.fullmatch(piece) else []
    return " ".join(map(token, pairs or words(piece)))


def _any_of(pieces: list[tuple[str, bool]]) -> Query:
    terms: dict[str, float] = {}
    for piece, quoted in pieces:
        telling = [word for word in words(UNSPACED_RUN.sub(" ", piece)) if fold(word) not in STOP_WORDS]
        telling += character_pairs(piece) + [run for run in UNSPACED_RUN.findall(piece) if len(run) == 1]
        if quoted or len(telling) > 1:
            # A path or an identifier counts whole as well as by its words. Quotes put a phrase above all else.
            terms[_phrase(piece)] = 4 * len(words(piece)) if quoted else 1
        for word in telling:
            terms.setdefault(token(word), 1)
    if not terms:
        terms = {token(word): 1 for piece, _ in pieces for word in words(piece)}
    return Query(terms)
