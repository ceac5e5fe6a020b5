"""A conversation, and search hits, as people read them."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime

from ..log import codec
from ..model import Hit, Message, Part, Session
from .output import Screen, counted, cut, local_time, one_line, printable, whereabouts

_ROLE_STYLES = {"user": "bold cyan", "assistant": "bold green", "task": "bold magenta", "subagent": "bold magenta"}
_FOLDED_WIDTH = 100
_INDENT = "    "


def print_chat(session: Session, messages: list[Message], unfold: bool) -> None:
    screen = Screen()
    lines = _heading(screen, session.title, session.id, session.source, session.project)
    speaker = None
    for message in messages:
        role = _role(message)
        if is_new_turn := (role, message.stream) != speaker:
            speaker = (role, message.stream)
            lines += ["", _byline(screen, role, message.created_at, message.id)]
        lines += _message(screen, message, unfold, "" if is_new_turn else one_line(f"· {message.id}"))
    screen.print(lines)


def _role(message: Message) -> str:
    """A tool's result is part of the turn that called it. What a subagent is asked was not said by the user."""
    if message.subagent:
        return "task" if message.role == "user" else "subagent"
    return "assistant" if message.role == "tool" else message.role


def _heading(screen: Screen, title: str | None, session_id: str, source: str, project: str) -> list[str]:
    return [
        screen.styled(cut(one_line(title or session_id), screen.width), "bold"),
        screen.styled(whereabouts(session_id, source, project), "dim"),
    ]


def _byline(screen: Screen, role: str, at: datetime | None, message_id: str) -> str:
    details = one_line(f"{local_time(at)} · {message_id}")
    return f"{screen.styled(role, _ROLE_STYLES.get(role, 'bold'))}  {screen.styled(details, 'dim')}"


def _message(screen: Screen, message: Message, unfold: bool, tag: str) -> Iterator[str]:
    """The tag, which has the id, ends the first line if that is folded. Otherwise it has a line of its own."""
    parts = [part for part in message.parts if unfold or not (part.injected or part.type == "reasoning")]
    if tag and (unfold or not parts or parts[0].type in ("text", "file")):
        yield screen.styled(tag, "dim")
        tag = ""
    for part in parts:
        if part.type == "text" and not part.injected:
            yield _wrapped(screen, printable(part.text.replace("\r\n", "\n")), screen.width)
        elif part.type == "file":
            yield screen.styled(one_line(f"[{part.media_type or 'file'} {part.name}".strip() + "]"), "dim")
        else:
            label, body, style = _aside(part)
            whole = screen.styled(f"  {label} {printable(body)}", style) if unfold else None
            yield whole or _folded(screen, label, body, style, tag)
        tag = ""


def _aside(part: Part) -> tuple[str, str, str]:
    """The label, body and style of a part that no one said."""
    if part.type == "tool_call":
        return one_line(f"→ {part.name}"), codec.to_json(part.params), "yellow"
    if part.type == "tool_result":
        return ("✗", part.text, "red") if part.is_failure else ("←", part.text, "dim")
    return "injected:" if part.injected else "thinking:", part.text, "dim italic"


def _folded(screen: Screen, label: str, body: str, style: str, tag: str) -> str:
    width = min(screen.width, _FOLDED_WIDTH)
    first, *rest = body.strip().splitlines() or [""]
    notes = (f" (+{counted(len(rest), 'line')})" if rest else "") + (tag and f" {tag}")
    line = cut(f"  {label} {one_line(first[: 2 * width])}", max(width - len(notes), 20))
    return screen.styled(line, style) + screen.styled(notes, "dim")


def _wrapped(screen: Screen, text: str, width: int) -> str:
    """A terminal would break a long line in the middle of a word."""
    if not screen.is_terminal:
        return text
    wrapper = textwrap.TextWrapper(width, break_long_words=False, break_on_hyphens=False)
    return "\n".join(wrapper.fill(line) if len(line) > width else line for line in text.split("\n"))


def print_hits(hits: list[Hit]) -> None:
    screen, lines = Screen(), []
    by_session = defaultdict(list)
    for hit in hits:
        by_session[hit.project, hit.session_id].append(hit)
    for first, *others in by_session.values():
        lines += ["", *_heading(screen, first.title, first.session_id, first.source, first.project)]
        for hit in (first, *others):
            snippet = _wrapped(screen, _highlighted(screen, hit), max(screen.width - len(_INDENT), 10))
            lines += [
                "  " + _byline(screen, hit.label, hit.created_at, hit.message_id),
                textwrap.indent(snippet, _INDENT),
            ]
    screen.print(lines[1:])


def _highlighted(screen: Screen, hit: Hit) -> str:
    snippet, pieces, done = printable(hit.snippet), [], 0
    for start, stop in hit.highlights:
        pieces += [snippet[done:start], screen.styled(snippet[max(start, done) : stop], "bold yellow")]
        done = stop
    return "".join([*pieces, snippet[done:]])
