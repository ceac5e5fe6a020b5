"""`import --watch`, and ending a command that runs until it is told to."""

import os
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime

import click

from ..operations.reports import ImportReport
from .context import Context
from .output import counted, one_line, print_json, say


@contextmanager
def until_stopped() -> Iterator[None]:
    """Ctrl-C and SIGTERM are how it is meant to end, so neither is an error."""
    signals = (signal.SIGINT, signal.SIGTERM)

    def stop(*_: object) -> None:
        # A client sends one signal soon after the other, which would cut short the last import.
        for number in signals:
            signal.signal(number, lambda *_: None)
        raise KeyboardInterrupt

    handlers = [signal.signal(number, stop) for number in signals]
    try:
        with suppress(KeyboardInterrupt):
            yield
    finally:
        for number, handler in zip(signals, handlers, strict=True):
            signal.signal(number, handler)


def run(context: Context, paths: Sequence[str], as_json: bool) -> None:
    with until_stopped():
        watcher = context.open(create=True).watch(*paths)
        for path in paths:
            if not os.path.exists(os.path.expanduser(path)):
                say(one_line(f"There is no {path} yet. Waiting for it."))
        where = ", ".join(paths) or "the clients' usual folders"
        say(one_line(f"Watching {where}. Ctrl-C stops it."))
        for report in watcher:
            _print(report, as_json)


def _print(report: ImportReport, as_json: bool) -> None:
    if as_json:
        print_json(report)
    elif report.records or not report.problems:
        amount = f"{counted(report.records, 'record')} into {counted(report.sessions, 'session')}"
        click.echo(f"{datetime.now():%H:%M:%S} Imported {amount}.")
    for problem in report.problems:
        say(one_line(problem))
