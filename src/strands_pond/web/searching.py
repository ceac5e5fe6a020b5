"""Search for a query that is still being typed."""

from collections.abc import Callable
from itertools import pairwise

from ..model import Hit


def as_typed(search: Callable[[str], list[Hit]], query: str, limit: int) -> list[list[Hit]]:
    """The hits by session, best first. The query's last word may be only the start of one."""
    hits = search(query)
    if query[-1:].isalnum():
        word, begun = query.split()[-1], search(f"{query}*")
        hits = begun + hits if _shows(begun, word) and not _shows(hits, word) else hits + begun
    unique: dict[tuple[str, str, str], Hit] = {}
    for hit in hits:
        unique.setdefault((hit.project, hit.session_id, hit.message_id), hit)
    by_session: dict[tuple[str, str], list[Hit]] = {}
    for hit in list(unique.values())[:limit]:
        by_session.setdefault((hit.project, hit.session_id), []).append(hit)
    return list(by_session.values())


def pieces(hit: Hit) -> list[str]:
    """Its snippet, cut so that every second piece is a match."""
    edges = [0, *(edge for span in hit.highlights for edge in span), len(hit.snippet)]
    return [hit.snippet[start:stop] for start, stop in pairwise(edges)]


def _shows(hits: list[Hit], word: str) -> bool:
    return any(word.casefold() in match.casefold() for hit in hits for match in pieces(hit)[1::2])
