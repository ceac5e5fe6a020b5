"""What the transcript's templates call on."""

import re
from collections.abc import Iterator
from datetime import datetime, timezone, tzinfo
from time import thread_time

from markupsafe import Markup

from ..model import Message, Part, Session, leaves
from . import calls, code, markdown
from .edits import Edit
from .files import data_url
from .turns import Step, Subagent, anchor_of

_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_NUMBERED = re.compile(r" *(\d{1,9})(?:\t|→|\| ?|: ?)")
_DIFF_LINES = {"+": "<ins>+{}\n</ins>", "-": "<del>-{}\n</del>", " ": "<span> {}\n</span>", "@": "<i>{}\n</i>"}


class Display:
    """How one session is shown. These are the choices for a file that stands alone; the viewer makes others."""

    zone: tzinfo | None = timezone.utc
    longest: int | None = None
    """How much of one text is shown. A display that sets this has a `text_url` for the rest."""
    highlights_files = False
    """Whether the files that tools read and edit are highlighted. That takes longer than all the rest together."""
    target: str | None = None
    """The message to draw attention to."""

    as_json = staticmethod(calls.as_json)
    input_of = staticmethod(calls.input_of)

    def __init__(self, session: Session) -> None:
        self.session = session

    def file_url(self, step: Step, file: Part) -> str:
        return data_url(file)

    def link_to(self, message: Message) -> str:
        return f"#{anchor_of(message.id)}"

    def subagent_url(self, subagent: Subagent) -> str | None:
        """Where to read its work, if that is not among the messages."""
        return None

    def deadline(self, text: str) -> float:
        """The thread's time by which this text must be formatted. Only text that is built to be slow reaches it."""
        return thread_time() + 0.25 + len(text) * 1e-5

    def highlights_reads(self) -> bool:
        return self.highlights_files

    def time(self, moment: datetime | None) -> str:
        return local_time(moment, self.zone)

    def is_target(self, step: Step | Subagent) -> bool:
        if self.target is None:
            return False
        if isinstance(step, Subagent):
            return any(message.id == self.target for message in step.messages)
        return self.target in (step.message.id, step.result and step.result.message.id)

    def is_cut(self, part: Part) -> bool:
        return self.longest is not None and len(part.text) + sum(map(len, leaves(part.params))) > self.longest

    def prose(self, text: str, is_typed: bool) -> Markup:
        text = text[: self.longest]
        return Markup(markdown.to_html(text, self._highlighted, self.deadline(text), is_typed))

    def call(self, part: Part) -> calls.Call:
        has_time = thread_time() < self.deadline("")
        return calls.call_of(part, self.session.cwd, with_edits=has_time and not self.is_cut(part))

    def diff(self, edit: Edit) -> Markup:
        lines = zip(edit.lines, self._file_lines([line.text for line in edit.lines], edit.path), strict=True)
        return Markup("".join(_DIFF_LINES[line.sign].format(html) for line, html in lines))

    def output(self, result: Part, file_read: str) -> str:
        text = _TERMINAL_CODE.sub("", result.text[: self.longest]).strip("\n")
        if not (file_read and self.highlights_reads()) or result.is_failure:
            return text
        return Markup("\n".join(self._numbered(text.split("\n"), file_read)))

    def _numbered(self, lines: list[str], path: str) -> Iterator[str]:
        numbers = list(map(_NUMBERED.match, lines))
        if sum(map(bool, numbers)) * 2 < len(lines):
            numbers = [None] * len(lines)
        bare = [line[number.end() :] if number else line for line, number in zip(lines, numbers, strict=True)]
        for number, html in zip(numbers, self._file_lines(bare, path), strict=True):
            yield f'<span class="number">{number[1]} </span>{html}' if number else html

    def _file_lines(self, lines: list[str], path: str) -> list[str]:
        return self._highlighted("\n".join(lines), path if self.highlights_files else "").split("\n")[: len(lines)]

    def _highlighted(self, text: str, language: str) -> str:
        lexer = code.lexer_for(language)
        return code.highlighted(text, lexer, self.deadline(text))


def local_time(moment: datetime | None, zone: tzinfo | None = None) -> str:
    """Empty for a time that no clock gave, and that may not fit another zone."""
    if not moment or not 1970 < moment.year < 9999:
        return ""
    return f"{moment.astimezone(zone):%Y-%m-%d %H:%M}{f' {zone}' if zone else ''}"
