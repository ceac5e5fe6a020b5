"""pond's search, checked against the logs: a hit counts only if its message is still there, and in scope."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from ... import clients
from ...errors import UnsupportedError
from ...log import Key, clock
from ...search.index import Found, Search
from ...search.query import parse
from ...search.ranking import fuse_ranks
from ...search.words import packed, tokenize, words
from . import logs, naming, wire
from .api import Api, literal
from .logs import ServerLog

_OpenLogs = Callable[[set[Key]], AbstractContextManager[dict[Key, ServerLog]]]


def search(
    api: Api,
    open_logs: _OpenLogs,
    wanted: Search,
    only: str | None,
) -> list[Found]:
    """`only` is the pond id of the one session to search, if there is one."""
    if wanted.tools or wanted.values:
        raise UnsupportedError("A pond server searches only what was said. The other backends search tools too.")
    for limit in dict.fromkeys((min(2 * wanted.limit, wire.MAX_HITS), wire.MAX_HITS)):
        scores, has_more = _ask(api, wanted, only, limit)
        found = _confirm(api, open_logs, wanted, scores)
        if len(found) >= wanted.limit or not has_more:
            break
    return found


def _ask(api: Api, wanted: Search, only: str | None, limit: int) -> tuple[dict[tuple[str, str], float], bool]:
    filters: dict[str, Any] = {"session_id": only, "source_agent": wanted.source}
    if wanted.project is not None:
        filters["project"] = {"regex": naming.project_pattern(wanted.project)}
    for name, bound in (("from_date", wanted.since), ("to_date", wanted.until)):
        filters[name] = None if bound is None else clock.to_datetime(bound).date().isoformat()

    modes = {"keyword": ["fts"], "semantic": ["vector"], "hybrid": ["fts", "vector"]}[wanted.mode]
    rankings, has_more = [], False
    for mode in modes:
        text = _in_each_case(wanted.text) if mode == "fts" else wanted.text
        response = api.search(query=text, mode=mode, limit=limit, filters=filters)
        has_more |= response.has_more
        matches = [(session.session_id, match) for session in response.sessions for match in session.matches]
        matches.sort(key=lambda pair: -pair[1].score)
        rankings.append({(session_id, m.message_id): m.score for session_id, m in matches if _passes(m, wanted)})
    return rankings[0] if len(rankings) == 1 else fuse_ranks(rankings), has_more


def _passes(match: wire.Match, wanted: Search) -> bool:
    """pond has no filter for a role, and its dates are whole days."""
    at = clock.to_micros(match.timestamp)
    return wanted.role in (None, match.role) and (wanted.since or at) <= at < (wanted.until or at + 1)


def _in_each_case(text: str) -> str:
    """Until its first `pond optimize` a server has no index, and matches words only as they are written."""
    return " ".join(dict.fromkeys([text, text.lower(), text.title(), text.upper()]))


def _confirm(
    api: Api,
    open_logs: _OpenLogs,
    wanted: Search,
    scores: dict[tuple[str, str], float],
) -> list[Found]:
    if not scores:
        return []
    names = ", ".join(map(literal, {session_id.partition("/")[0] for session_id, _ in scores}))
    rows = api.rows(f"SELECT session_id, project, options FROM sessions WHERE session_id IN ({names})")
    keys = {row["session_id"]: logs.key_of(row)[0] for row in rows}
    query = parse(wanted.text)
    # pond matches any word of a phrase, and any character of a Chinese word.
    is_strict = wanted.mode == "keyword" and query.exact and not query.otherwise and len(words(wanted.text)) > 1
    phrase = next(iter(query.terms), "") if is_strict else ""

    hits = [
        (key, message_id, score)
        for (session_id, message_id), score in sorted(scores.items(), key=lambda item: -item[1])
        if (key := keys.get(session_id.partition("/")[0]))
        and wanted.project in (None, key.project)
        and wanted.session_id in (None, key.session_id)
    ]
    found: list[Found] = []
    # Nearly every hit holds, so only as many sessions are read at a time as there are hits still wanted.
    while hits and (needed := wanted.limit - len(found)):
        batch, hits = hits[:needed], hits[needed:]
        with open_logs({key for key, _, _ in batch}) as opened:
            for key, message_id, score in batch:
                record = opened[key].published(message_id) if opened[key].current else None
                message = clients.reader(opened[key])(record) if record and not record.is_rewound else None
                is_said = message and message.text and record and (wanted.session_id or not record.counts_elsewhere)
                if (
                    record
                    and message
                    and is_said
                    and (not phrase or packed(phrase.split()) in tokenize(message.text)[0])
                ):
                    found.append(Found(opened[key].head, record, message, score))
    return found
