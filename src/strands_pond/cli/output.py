"""Printing. Stored text is only ever given to Rich as `Text`, with its control characters made visible."""

import dataclasses
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..log import codec

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

# Terminal controls, lone surrogates, and the marks that reorder text.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")
_WIDTH_IN_A_PIPE = 1_000_000


def printable(text: str) -> str:
    """The same length as the text, so that positions in it still hold."""
    return _UNPRINTABLE.sub(lambda match: chr(0x2400 + ord(match[0])) if match[0] < " " else "\ufffd", text)


def one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def text(content: str, style: str = "") -> "Text":
    from rich.text import Text

    return Text(printable(content), style)


def console() -> "Console":
    from rich.console import Console

    return Console(highlight=False, markup=False, emoji=False, width=None if sys.stdout.isatty() else _WIDTH_IN_A_PIPE)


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

    columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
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
