"""Telling a fork's copy from its own turns.

`gemini --session-file` copies the messages that stand, with their ids and times, under a new header. A notice names
the file, whose name may have the start of the session's id. So relatives are those that share that, or that have at
some time begun with the same message.

`/chat resume` copies a checkpoint's messages under new ids and times, and names nothing. There, relatives are those
that have begun with the same prompt and the same reply.
"""

import re
from collections import Counter
from collections.abc import Container, Iterable, Iterator

from ...log import Info, Record, codec
from ..shared.fields import Json, obj, text
from ..shared.ids import UUID
from ..shared.lines import Line
from ..shared.stamps import micros
from .lines import PATCH, SET, SPOKEN, id_of, is_header, listed_in, settings_in, updates_in
from .replay import Outline, Replay
from .stored import Stored

_RETELLINGS = ("summary", "memoryScratchpad")
_SAID = "said "
_NOTICE = "Imported session from "
_START_OF_ID = re.compile(r"\A([0-9a-f]{8})-[0-9a-f]{4}-|session-[\dT-]+-([0-9a-f]{8})\.jsonl?\Z")


def origin_file(opening: Iterable[Json]) -> str:
    notices = (text(line, "content") for line in opening if id_of(line).startswith("import-"))
    return next((notice.removeprefix(_NOTICE) for notice in notices if notice.startswith(_NOTICE)), "")


def with_roots(info: Info, replay: Replay, origin: str = "") -> Info:
    named = filter(None, map(_START_OF_ID.search, [text(replay.header, "sessionId"), origin]))
    roots = [*info.roots, *(codec.digest("start of id", found[1] or found[2]) for found in named)]
    for prompt, reply in replay.openings:
        roots += [_identity(prompt)] if micros(prompt, "timestamp") else []
        roots += [_SAID + codec.digest(Outline.of(prompt).words, reply)] if reply else []
    return info if info.subagent else info.but(roots=list(dict.fromkeys(roots)))


def has_opening(info: Info) -> bool:
    return any(root.startswith(_SAID) for root in info.roots)


def identified(stored: Stored) -> Iterator[tuple[Record, str]]:
    """A fork has a message as the last compaction repeated it, so the original goes by that identity too."""
    identities = _identities((line for _, line in stored.lines), stored.replay)
    for record, line in stored.lines:
        for identity in identities.get(id_of(line), ()):
            yield record, identity
            if original := stored.record_of(stored.replay.originals.get(line["id"], "")):
                yield original, identity


def copies(stored: Stored, held: Container[str]) -> list[Record]:
    """Of a checkpoint, all up to the last that is held, since it may have joined some messages together."""
    replay, lines = stored.replay, [line for _, line in stored.lines]
    found = _held(lines, replay, held)
    loaded = [id_of(line) for line in lines if id_of(line) in replay.loaded]
    found.update(loaded[: max((place for place, name in enumerate(loaded) if name in found), default=0)])
    return [record for record, line in stored.lines if id_of(line) in found]


def without_erased(lines: list[Line], forked_at: int, held: Container[str]) -> list[Line]:
    """A relative of an erased session, less what it copied that the store no longer has, and all that repeats that.

    An empty notice takes each one's place, since later lines refer to it.
    """
    replay = Replay(line.entry for line in lines)
    messages = [message for line in lines for message in (line.entry, *listed_in(line.entry)) if _is_spoken(message)]
    older = {message["id"] for message in messages if micros(message, "timestamp") < forked_at}
    present = _held(messages, replay, held)
    if not (lost := (older | replay.loaded) - present):
        return lines
    lost |= replay.summaries - present
    lost |= {message_id for message_id, original in replay.originals.items() if original in lost}
    kept = ((line, _without(line.entry, lost)) for line in lines)
    return [line if entry == line.entry else Line(entry, codec.encode(entry)) for line, entry in kept]


def _held(lines: list[Json], replay: Replay, held: Container[str]) -> set[str]:
    """The ids of the messages that a relative has.

    One is known by what it says only if it is from a checkpoint, or a compaction kept it. The relative may have been
    imported before that.
    """
    renamed = replay.loaded | set(map(id_of, replay.kept_in(lines)))
    return {
        message_id
        for message_id, (by_id, by_content) in _identities(lines, replay).items()
        if by_id in held or (message_id in renamed and by_content in held)
    }


def _identities(lines: Iterable[Json], replay: Replay) -> dict[str, tuple[str, str]]:
    """Two for each message: by its id, and by what it says and how often that was said before."""
    found, seen = dict[str, tuple[str, str]](), Counter[Outline]()
    for line in lines:
        if _is_spoken(line) and line["id"] not in found:
            outline = Outline.of(line)
            seen[outline] += line["id"] not in replay.originals or not seen[outline]
            found[line["id"]] = (
                _identity(line),
                codec.digest(outline.type, *outline.calls, outline.words, str(seen[outline])),
            )
    return found


def _without(line: Json, lost: set[str]) -> Json:
    if id_of(line) in lost:
        return {"id": line["id"], "timestamp": text(line, "timestamp"), "type": "info", "content": ""}
    if any(update["id"] in lost for update in updates_in(line)):
        order = {field: value for field, value in obj(line, PATCH).items() if field in ("removeIds", "orderIds")}
        return {PATCH: {"updates": [update for update in updates_in(line) if update["id"] not in lost], **order}}
    if not (settings := {field: value for field, value in settings_in(line).items() if field not in _RETELLINGS}):
        return {SET: {}} if SET in line else line
    if listed := listed_in(line):
        settings["messages"] = [_without(message, lost) for message in listed]
    return settings if is_header(line) else {SET: settings}


def _is_spoken(line: Json) -> bool:
    return bool(id_of(line)) and line.get("type") in SPOKEN


def _identity(message: Json) -> str:
    """Some releases give a message a new time when they load it. Only an id that is not random needs that."""
    return codec.digest(message["id"], "" if UUID.match(message["id"]) else text(message, "timestamp"))
