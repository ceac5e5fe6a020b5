"""The tools. Each is its arguments, and their answer. The docstrings are what a model is told."""

import inspect
import re
from collections.abc import Callable
from datetime import date, datetime, timedelta, timezone
from functools import partial
from itertools import groupby
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from ..cli.times import moment
from ..errors import InvalidInputError, NotFoundError
from ..model import Hit, Message, Session
from ..pond import Pond
from .names import find_session, find_source, in_project, shown
from .text import ROOM, as_json, call, clipped, content_of, how_many_fit, one_line, size, start_of, when

_HIT_LENGTH = 530
"""With its heading. Ten hits then take 6,000 characters at most."""
_TITLE_LENGTH = 80
_SPARE_HITS = 5
_LONGEST_TURN, _MOST_STEPS = timedelta(minutes=15), 50
_SAID_SIZE, _TOOL_SIZE, _CENTRE_SIZE = 3000, 500, 6000
"""How much a page shows of a message, of one with only tool traffic, and of the one that was asked for."""
_MESSAGE_IDS = {"around", "after", "before", "message_id"}
_CELL_SIZE = 1000
_SQL_SECONDS = 20
_DIALECTS = {"postgresql": "PostgreSQL", "http": "DataFusion", "https": "DataFusion"}

_Tool = TypeVar("_Tool", bound="Tool")

Offset = Annotated[int, Meta(ge=0, le=10**9, description="How many to skip. An answer says when there are more.")]
Project = Annotated[str, Meta(description="Only this project: as an answer named it, or its folder.")]
Source = Annotated[str, Meta(description="Only this client, as an answer named it, such as claude-code or codex-cli.")]
Time = Annotated[str, Meta(description="A date in UTC such as 2027-01-31, or an age such as 7d or 12h.")]


def _limit(what: str) -> Meta:
    return Meta(ge=1, le=10**6, description=f"How many {what}, if they fit.")


class Tool(Struct, forbid_unknown_fields=True):
    @classmethod
    def description(cls) -> str:
        return inspect.cleandoc(cls.__doc__ or "")

    @classmethod
    def schema(cls) -> dict[str, Any]:
        made = msgspec.json.schema(cls)["$defs"][cls.__name__]
        unsaid = (("default", ""), ("maximum", 10**6), ("maximum", 10**9))
        fields = {
            name: {"type": "string", **dict(item for item in field.items() if item not in unsaid)}
            for name, field in made["properties"].items()
        }
        return {"type": "object", "properties": fields, "required": made["required"]}

    @classmethod
    def parse(cls: type[_Tool], arguments: dict[str, Any]) -> _Tool:
        """Models leave out an argument by giving null or nothing, and give the id "12" as 12 or as "[12]"."""
        fields = cls.schema()["properties"]
        given = {name: value for name, value in arguments.items() if value not in (None, "")}
        for name in given.keys() & fields.keys():
            if fields[name]["type"] == "string" and type(given[name]) is int:
                given[name] = str(given[name])
            if name in _MESSAGE_IDS and isinstance(given[name], str):
                given[name] = re.sub(r"^\[(.*\d)\]$", r"\1", given[name])
        try:
            return msgspec.convert(given, cls, strict=False)
        except msgspec.ValidationError as error:
            names = (f"{name} ({' or '.join(f['enum'])})" if "enum" in f else name for name, f in fields.items())
            raise InvalidInputError(f"{error}. The arguments are {', '.join(names)}.") from None

    def answer(self, pond: Pond) -> str:
        raise NotImplementedError


class Search(Tool):
    """Search the user's past sessions with Claude Code, Codex and other agents. The best hits come first.

    Each hit has a snippet. To see the rest and what followed, `read` with its session_id, and its id as `around`.
    """

    query: Annotated[str, Meta(description='Words, a whole question, a "quoted phrase", a prefix* or an identifier.')]
    limit: Annotated[int, _limit("hits")] = 10
    tools: Annotated[bool, Meta(description="Search tool calls and their output too, not only what was said.")] = False
    session_id: Annotated[str, Meta(description="Only this session.")] = ""
    project: Project = ""
    source: Source = ""
    role: Annotated[Literal["user", "assistant", "tool", "any"], Meta(description="Only this side.")] = "any"
    since: Time = ""
    until: Time = ""
    offset: Offset = 0

    def answer(self, pond: Pond) -> str:
        session = find_session(pond, self.session_id, self.project) if self.session_id else None
        limit, tools = min(self.limit, 100), self.tools or self.role == "tool"
        hits = (pond.project(session.project) if session else in_project(pond, self.project)).search(
            self.query,
            self.offset + limit + _SPARE_HITS,
            session_id=session.id if session else None,
            source=find_source(pond, self.source),
            role=None if self.role == "any" else self.role,
            since=_time(self.since),
            until=_time(self.until),
            tools=tools,
        )
        if not (hits := sorted(hits, key=lambda hit: self._is_its_own_question(pond, hit))[self.offset :]):
            wider = "fewer filters" if tools else "tools=true to search tool calls and output too"
            return "No more hits." if self.offset else f"No hits. Try other words, or {wider}."
        fitting = how_many_fit(f"{_heading(hit)}\n{_hit(hit)}" for hit in hits[:limit])
        lines = [line for heading, group in groupby(hits[:fitting], _heading) for line in (heading, *map(_hit, group))]
        first = call("read", session_id=shown(hits[0].session_id), around=hits[0].message_id[:200])
        return "\n".join([*lines, f"Next: {first}", *_more(self.offset + fitting, len(hits) > fitting)])

    def _is_its_own_question(self, pond: Pond, hit: Hit) -> bool:
        """Whether it may be the prompt that led to this call, or the call. Once imported, those match best of all."""
        is_recent = datetime.now(timezone.utc) - hit.created_at < _LONGEST_TURN
        if not is_recent or not (hit.role == "user" or (self.tools and self.query in hit.text)):
            return False
        history = partial(pond.project(hit.project).history, hit.session_id, files=False)
        try:
            # Most sessions end with an answer, which settles it without reading all that follows the hit.
            if any(last.id != hit.message_id and last.text and not last.tool_text for last in history(1)):
                return False
            turn = history(_MOST_STEPS, after=hit.message_id)
        except NotFoundError:
            return False
        if any(message.role == "user" for message in turn):
            return False
        return bool(turn[-1].tool_text or not turn[-1].text) if turn else True


class Read(Tool):
    """Read a past session: around a search hit, on from a message, or else from its start.

    Long messages and tool output are shortened. Give one's id as `message_id` to read all of it.
    """

    session_id: Annotated[str, Meta(description="From `search` or `sessions`. Its start is enough.")]
    around: Annotated[str, Meta(description="A message's id: read it with those on each side.")] = ""
    after: Annotated[str, Meta(description="A message's id: read on from it.")] = ""
    before: Annotated[str, Meta(description="A message's id: read what led up to it.")] = ""
    limit: Annotated[int, _limit("messages")] = 20
    message_id: Annotated[str, Meta(description="Read only this message, in full.")] = ""
    offset: Annotated[int, Meta(ge=0, le=10**9, description="With message_id: the character to start at.")] = 0
    project: Annotated[str, Meta(description="Needed only if several projects have this session_id.")] = ""

    def answer(self, pond: Pond) -> str:
        if sum(map(bool, (self.around, self.after or self.before, self.message_id))) > 1:
            raise InvalidInputError("Give only one of around, message_id, and after or before.")
        if self.offset and not self.message_id:
            raise InvalidInputError("offset goes with message_id. To read on, give the last message's id as after.")
        session = find_session(pond, self.session_id, self.project)
        project = shown(session.project) if self.project else ""

        def read(**arguments: str | int) -> str:
            return call("read", session_id=shown(session.id), project=project, **arguments)

        try:
            lines = (self._message if self.message_id else self._page)(pond.project(session.project), session, read)
        except NotFoundError as error:
            raise NotFoundError(f"{error} Take an id from `search`, or start with {read()}.") from None
        return "\n".join([_heading(session), *lines])

    def _message(self, pond: Pond, session: Session, read: Callable[..., str]) -> list[str]:
        found = pond.history(session.id, 1, around=self.message_id, files=False)
        if not found or found[0].id != self.message_id:
            raise NotFoundError(f"Nothing was said in {self.message_id!r}.")
        whole = content_of(found[0])
        if self.offset > len(whole):
            raise InvalidInputError(f"The message has {len(whole)} characters. Give a smaller offset.")
        piece = start_of(whole[self.offset : self.offset + ROOM], ROOM)
        if (end := self.offset + len(piece)) < len(whole):
            onwards = f"[{len(whole) - end:,} more characters: {read(message_id=self.message_id, offset=end)}]"
        else:
            onwards = f"Later: {read(after=self.message_id)}"
        return [_label(found[0]), piece, onwards]

    def _page(self, pond: Pond, session: Session, read: Callable[..., str]) -> list[str]:
        before, after, around = (name or None for name in (self.before, self.after, self.around))
        is_start = not (before or after or around)
        history = partial(pond.history, session.id, files=False)
        messages = history(min(self.limit, 200), before, after=after, around=around, from_start=is_start)
        if not messages:
            return ["There are no messages there."]
        ids = [message.id for message in messages]
        anchor = ids.index(self.around) if around in ids else len(ids) - 1 if before and not after else 0
        blocks = [_block(message, is_centre=message.id == self.around) for message in messages]
        # What does not fit is what lies farthest from the message that was asked for.
        nearest = sorted(range(len(ids)), key=lambda index: (abs(index - anchor), index < anchor))
        kept = nearest[: how_many_fit(blocks[index] for index in nearest)]
        first, last = min(kept), max(kept)
        has_earlier = first > 0 or history(1, ids[first])
        has_later = last < len(ids) - 1 or history(1, after=ids[last])
        return [
            f"Earlier: {read(before=ids[first])}" if has_earlier else "(start of session)",
            *blocks[first : last + 1],
            f"Later: {read(after=ids[last])}" if has_later else "(end of session)",
        ]


class Sessions(Tool):
    """List the user's past sessions, the latest first, with their titles and folders."""

    limit: Annotated[int, _limit("sessions")] = 20
    project: Project = ""
    source: Source = ""
    since: Time = ""
    offset: Offset = 0

    def answer(self, pond: Pond) -> str:
        limit = min(self.limit, 200)
        found = in_project(pond, self.project).sessions(
            find_source(pond, self.source), self.offset + limit + 1, since=_time(self.since)
        )[self.offset :]
        if not found:
            return "No sessions." + (" Try without filters." if self != Sessions(self.limit) else "")
        lines = [f"{when(session.updated_at)} {_heading(session)}" for session in found[:limit]]
        fitting = how_many_fit(lines)
        return "\n".join([*lines[:fitting], *_more(self.offset + fitting, len(found) > fitting)])


class Sql(Tool):
    """Run one read-only SELECT on the archive, to count or to filter exactly. The views:

    sessions(session_id, project, source_agent, title, cwd, parent_session_id, metadata, created_at, updated_at)
    messages(session_id, message_id, project, source_agent, role, timestamp, search_text, model, input_tokens, \
output_tokens, cache_read_tokens, cache_write_tokens)
    parts(session_id, message_id, project, ordinal, type, tool_name, call_id, is_failure, variant_data)

    The dialect is SQLite's, unless an error names another. Times are in UTC. search_text is what was said. A part's \
type is text, reasoning, file, tool_call or tool_result, and variant_data is JSON with its text, params or result. \
Rows come back tab-separated.
    """

    query: Annotated[str, Meta(description="The SELECT.")]
    offset: Offset = 0

    def answer(self, pond: Pond) -> str:
        try:
            rows = pond.sql(self.query, timeout=_SQL_SECONDS)
        except InvalidInputError as error:
            dialect = _DIALECTS.get(pond.url.partition("://")[0], "SQLite")
            raise InvalidInputError(f"{error} The dialect is {dialect}'s.") from None
        if not (page := rows[self.offset : self.offset + ROOM // 10]):
            return "No rows."
        if not page[0]:
            raise InvalidInputError("The SELECT names no column.")
        room = max(ROOM // (2 * len(page) * len(page[0])), min(_CELL_SIZE, ROOM // (2 * len(page[0]))), 10)
        lines, left = [_row(list(page[0]), 100, ROOM // 4)], ROOM
        for row in page:
            line = _row(list(row.values()), room, ROOM // 2)
            if (left := left - size(f"{lines[-1]}\n")) < size(f"{line}\n"):
                break
            lines.append(line)
        notes = ["Values that end in … were cut. Take the rest with substr()."] * any("…" in line for line in lines)
        end = self.offset + len(lines) - 1
        return "\n".join([*lines, *notes, *_more(end, end < len(rows), f"{len(rows):,} rows in all. ")])


TOOLS: dict[str, type[Tool]] = {"search": Search, "read": Read, "sessions": Sessions, "sql": Sql}


def _time(value: str) -> date | None:
    try:
        return moment(value) if value else None
    except ValueError as error:
        raise InvalidInputError(str(error)) from None


def _more(offset: int, has_more: bool, lead: str = "") -> list[str]:
    return [f"{lead}For more, repeat the call with offset={offset}."] if has_more else []


def _heading(of: Hit | Session) -> str:
    session_id, folder = (of.session_id, None) if isinstance(of, Hit) else (of.id, of.cwd)
    names = [f"session {shown(session_id)}", one_line(of.source, 20), f"project {shown(of.project)}"]
    return " | ".join(filter(None, [*names, one_line(folder or "", 120), one_line(of.title or "", _TITLE_LENGTH)]))


def _hit(hit: Hit) -> str:
    label = f"  [{one_line(hit.message_id, 120)}] {hit.label} {when(hit.created_at)}: "
    return label + one_line(hit.snippet, _HIT_LENGTH - len(_heading(hit)) - len(label))


def _label(message: Message) -> str:
    return f"[{one_line(message.id, 200)}] {message.role} {when(message.created_at)}"


def _block(message: Message, is_centre: bool) -> str:
    whole = content_of(message)
    room = _CENTRE_SIZE if is_centre else min(size(message.text[:_SAID_SIZE]), _SAID_SIZE) + _TOOL_SIZE
    start = start_of(whole, room)
    rest = f'[{len(whole) - len(start):,} more characters: message_id="{message.id[:200]}", offset={len(start)}]'
    return "\n".join(filter(None, [_label(message), start, rest if len(start) < len(whole) else ""]))


def _row(values: list[Any], cell_room: int, room: int) -> str:
    texts = ("NULL" if value is None else value if isinstance(value, str) else as_json(value) for value in values)
    cells = (clipped(text, cell_room).replace("\t", "\\t").replace("\n", "\\n") for text in texts)
    return clipped("\t".join(cells), room)
