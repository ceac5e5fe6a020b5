"""Printing. Stored text is shown with its control characters made visible, so it cannot drive the terminal."""

import codecs
import dataclasses
import io
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

import click

from ..log import codec

# Terminal controls, lone surrogates, and the marks that reorder text.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")
_WIDTH_IN_A_PIPE = 1_000_000
_OUR_SYMBOLS = {"→": "->", "←": "<-", "✗": "x", "·": "-", "…": "~"}


def printable(text: str) -> str:
    """The same length as the text, so that positions in it still hold."""
    return _UNPRINTABLE.sub(lambda match: chr(0x2400 + ord(match[0])) if match[0] < " " else "\ufffd", text)


def one_line(text: str) -> str:
    return printable(" ".join(text.split()))


class Screen:
    """Standard output. Rich would take ten times as long to lay a long chat out, so lines are plain strings."""

    def __init__(self) -> None:
        self.is_terminal = sys.stdout.isatty()
        self.width = shutil.get_terminal_size().columns if self.is_terminal else _WIDTH_IN_A_PIPE
        self._has_colour = self.is_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"

    def styled(self, text: str, style: str) -> str:
        """The text must be printable already."""
        return _painter(style)(text) if self._has_colour and style else text

    def print(self, lines: Iterable[str]) -> None:
        click.echo("\n".join(lines), color=True)


@cache
def _painter(style: str) -> Callable[[str], str]:
    from rich.style import Style

    return Style.parse(style).render


def escape_what_stdout_lacks() -> None:
    """A terminal such as Windows' cp1252 has few characters. The others must not end the command, or be lost."""
    codecs.register_error(__name__, _escaped)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors=__name__)


def _escaped(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    lacking = error.object[error.start : error.end].translate(str.maketrans(_OUR_SYMBOLS))
    return lacking.encode("ascii", "backslashreplace").decode(), error.end


def cut(line: str, width: int) -> str:
    from rich.cells import cell_len, set_cell_size

    return set_cell_size(line, width - 1) + "…" if cell_len(line) > width else line


def say(message: str) -> None:
    """A remark for the person, which a pipe does not get."""
    click.echo(printable(message), err=True)


def print_json(value: Any) -> None:
    encoded = codec.to_json(_plain(value))
    click.echo(_UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", encoded).encode())


def local_time(moment: datetime | None) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M}" if moment and 1970 < moment.year < 9999 else ""


def whereabouts(session_id: str, source: str, project: str) -> str:
    return one_line(f"{session_id} · {source} · project {project}")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


@contextmanager
def progress(label: str) -> Iterator[Callable[[int, int], None] | None]:
    """A bar, or a spinner until it is told a total. It is shown only on a terminal, and leaves no trace."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TaskProgressColumn, TextColumn

    console = Console(stderr=True)
    spinner = SpinnerColumn("line" if console.options.ascii_only else "dots")
    columns = (spinner, TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn())
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(one_line(label), total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, Path) else value
