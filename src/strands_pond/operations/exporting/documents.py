"""One session as Markdown, HTML or JSON Lines. Each is written a message at a time, and stored text stays text."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from markdown_it import MarkdownIt

from ...log import View, codec
from ...model import Message, Part, Session
from ...rendering.display import Display
from ...rendering.files import data_url, is_image
from ...rendering.templating import environment
from ..reading import messages_of
from ..timeline import latest_first

_MARKDOWN_SYNTAX = re.compile(r"[\\`*_{}\[\]<>#|~&!]")
_REACHES_OUT = re.compile(r"<[A-Za-z/!?]|!\[|\]:|\]\((?!https?:)|^ {0,3}(?:#{1,2}\s|=+\s*$|-+\s*$)", re.MULTILINE)
"""HTML, an image, a link's definition, a link that is not to the web, or a heading like the document's own."""
_BLOCK_PARSER = MarkdownIt("commonmark").disable("inline")


class Transcript(NamedTuple):
    session: Session
    messages: Iterable[Message]
    attach: Callable[[Part], str] | None = None
    """Stores a file elsewhere, and gives its path. Without it, a file's bytes go inside the document."""


def messages_in(view: View, rewound: bool = False) -> Iterator[Message]:
    """The history, oldest first, with only one message in memory at a time."""
    places = [(record.stream, record.slot) for record in latest_first(view, None)]
    return messages_of(view, filter(None, (view.get(*place) for place in reversed(places))), rewound=rewound)


def as_json_lines(transcript: Transcript) -> Iterator[bytes]:
    for message in transcript.messages:
        fields = dict(message)
        if transcript.attach:
            _detach(message.parts, fields["parts"], transcript.attach)
        # Some readers take U+2028 for the end of a line.
        yield json.dumps(fields).encode() + b"\n"


def as_markdown(transcript: Transcript) -> Iterator[bytes]:
    session = transcript.session
    yield _encoded(f"# {_inline(session.title or session.id)}\n\n{_inline(f'{session.id} · {session.source}')}\n")
    for message in transcript.messages:
        heading = " · ".join(filter(None, [message.role, _time(message), message.id]))
        blocks = [block for part in message.parts for block in _blocks(part, transcript.attach)]
        yield _encoded("\n\n".join([f"\n## {_inline(heading)}", *blocks]) + "\n")


def as_html(transcript: Transcript) -> Iterator[bytes]:
    page = _templates().get_template("export.html")
    return map(_encoded, page.generate(transcript._asdict(), display=Display(transcript.session)))


WRITERS = {".md": as_markdown, ".html": as_html, ".jsonl": as_json_lines}


@cache
def _templates() -> jinja2.Environment:
    return environment(Path(__file__).with_name("templates"))


def _blocks(part: Part, attach: Callable[[Part], str] | None) -> Iterator[str]:
    match part.type:
        case "text" if not part.injected:
            yield _contained(part.text)
        case "reasoning" if part.text:
            yield from ("*Thinking*", _fenced(part.text))
        case "tool_call":
            yield from (f"**Call:** {_inline(part.name)}", _fenced(_indented(part.params), "json"))
        case "tool_result":
            yield from ("**Failed:**" if part.is_failure else "**Result:**", _fenced(part.text))
            yield from (block for file in part.files for block in _blocks(file, attach))
        case "file":
            label = _inline(part.name or part.media_type or "file")
            target = part.data and (attach(part) if attach else data_url(part))
            yield f"{'!' if is_image(part) else ''}[{label}]({target})" if target else f"*{label}*"


def _contained(text: str) -> str:
    """What was said is usually Markdown, and stays so unless it would reach outside its own message."""
    lines: list[str] = re.split(r"\r\n?|\n", text)
    tokens = _BLOCK_PARSER.parse("\n".join([*lines, "", "What follows"]))
    if tokens[-1].type == "fence":
        return _fenced(text)
    # Inside a code block that is closed, anything goes.
    for start, stop in (token.map for token in tokens if token.type == "fence" and token.map and not token.level):
        lines[start:stop] = [""] * (stop - start)
    return _fenced(text) if _REACHES_OUT.search("\n".join(lines)) else text


def _fenced(text: str, language: str = "") -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{language}\n{text}\n{fence}"


def _inline(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", " ".join(text.split()))


def _detach(parts: list[Part], fields: list[Any], attach: Callable[[Part], str]) -> None:
    for part, own in zip(parts, fields, strict=True):
        if part.data:
            own.update(data=None, path=attach(part))
        _detach(part.files, own["files"], attach)


def _indented(value: object) -> str:
    return json.dumps(codec.portable(value), indent=2, ensure_ascii=False)


def _time(message: Message) -> str:
    return f"{message.created_at:%Y-%m-%d %H:%M} UTC" if message.created_at else ""


def _encoded(text: str) -> bytes:
    return codec.well_formed(text).encode()
