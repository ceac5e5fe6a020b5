"""A conversation, and search hits, as people read them."""

from collections import defaultdict
from datetime import datetime

from rich.text import Text

from ..log import codec
from ..model import Hit, Message, Part, Session
from .output import console, counted, local_time, one_line, text, whereabouts

_ROLE_STYLES = {"user": "bold cyan", "assistant": "bold green"}
_FOLDED_WIDTH = 100


def print_chat(session: Session, messages: list[Message], unfold: bool) -> None:
    out = console()
    width = min(out.width, _FOLDED_WIDTH)
    out.print(text(one_line(session.title or session.id), "bold"), no_wrap=True, overflow="ellipsis")
    lines = [text(whereabouts(session.id, session.source, session.project), "dim")]
    speaker = None
    for message in messages:
        # A tool's result stays under the turn that called it.
        if message.role != "tool" and (message.role, message.stream) != speaker:
            speaker = (message.role, message.stream)
            lines += [Text(), _byline(message.role, message.created_at, message.id)]
        lines += [line for part in message.parts if (line := _part(part, unfold, width)) is not None]
    for line in lines:
        out.print(line, soft_wrap=not out.is_terminal)


def _byline(role: str, at: datetime | None, message_id: str) -> Text:
    details = text(one_line(f"{local_time(at)} · {message_id}"), "dim")
    return Text.assemble((role, _ROLE_STYLES.get(role, "bold")), "  ", details)


def _part(part: Part, unfold: bool, width: int) -> Text | None:
    if part.type == "text" and not part.injected:
        return text(part.text.replace("\r\n", "\n"))
    if part.type == "file":
        return text(one_line(f"[{part.media_type or 'file'} {part.name}".strip() + "]"), "dim")
    if part.type == "tool_call":
        return _folded(f"→ {part.name}", codec.to_json(part.params), "yellow", unfold, width)
    if part.type == "tool_result":
        return _folded("✗" if part.is_failure else "←", part.text, "red" if part.is_failure else "dim", unfold, width)
    return (
        _folded("injected:" if part.injected else "thinking:", part.text, "dim italic", True, width) if unfold else None
    )


def _folded(label: str, body: str, style: str, unfold: bool, width: int) -> Text:
    if unfold:
        return text(f"  {one_line(label)} {body}", style)
    first, *rest = body.strip().splitlines() or [""]
    more = f" (+{counted(len(rest), 'line')})" if rest else ""
    line = text(f"  {one_line(label)} {one_line(first[: 2 * width])}", style)
    line.truncate(max(width - len(more), 20), overflow="ellipsis")
    return line.append(more, "dim")


def print_hits(hits: list[Hit]) -> None:
    out = console()
    by_session = defaultdict(list)
    for hit in hits:
        by_session[hit.project, hit.session_id].append(hit)
    for number, (first, *others) in enumerate(by_session.values()):
        if number:
            out.print()
        out.print(text(one_line(first.title or first.session_id), "bold"), no_wrap=True, overflow="ellipsis")
        out.print(text(whereabouts(first.session_id, first.source, first.project), "dim"), soft_wrap=True)
        for hit in (first, *others):
            snippet = text(hit.snippet)
            for start, stop in hit.highlights:
                snippet.stylize("bold yellow", start, stop)
            out.print(Text("  ") + _byline(hit.role, hit.created_at, hit.message_id))
            for line in snippet.wrap(out, max(out.width - 4, 10)):
                out.print(Text("    ") + line, soft_wrap=True)
