"""The commands that take text out."""

import re
import sys

import click

from ..operations.redacting.calls import REPLACEMENT
from ..operations.reports import RedactReport
from .context import Context, complete, json_option, suggest_ids
from .output import counted, one_line, print_json, progress, say

_replacement_option = click.option(
    "--replacement", default=REPLACEMENT, show_default=True, help="What takes its place."
)


@click.command()
@click.argument("session", shell_complete=suggest_ids)
@click.argument("message")
@_replacement_option
@json_option
@click.pass_obj
def redact(context: Context, session: str, message: str, replacement: str, as_json: bool) -> None:
    """Replace one message's content for good, in every copy. `show` gives the message's id."""
    pond = context.open()
    with progress("Redacting"):
        report = pond.redact(complete(pond, session)[1], message, replacement=replacement)
    _print_report(report, "Redacted", as_json)


@click.command(context_settings={"ignore_unknown_options": True, "allow_extra_args": True})
@click.option(
    "--session", metavar="ID", shell_complete=suggest_ids, help="Only this session, its origin and its copies."
)
@click.option("--pattern", is_flag=True, help="Take what is read as a Python regular expression.")
@_replacement_option
@click.option("--dry-run", is_flag=True, help="Only say where it is.")
@json_option
@click.pass_obj
def scrub(context: Context, session: str | None, pattern: bool, replacement: str, dry_run: bool, as_json: bool) -> None:
    """Replace a secret for good, wherever it is. It is read from a prompt or from stdin."""
    # Left to click, the error would print the secret once more.
    if click.get_current_context().args:
        raise click.UsageError(
            "Unknown argument. Type the secret at the prompt or pipe it in: a shell keeps its history"
        )
    pond = context.open()
    session_id = None if session is None else complete(pond, session)[1]
    typed = _read_secret()
    try:
        secret = re.compile(typed) if pattern else typed
    except re.error as error:
        raise click.ClickException(f"The pattern is not valid at character {(error.pos or 0) + 1}.") from None
    with progress("Looking" if dry_run else "Scrubbing") as advance:
        report = pond.scrub(secret, session_id=session_id, replacement=replacement, dry_run=dry_run, progress=advance)
    _print_report(report, "Would scrub" if dry_run else "Scrubbed", as_json)


def _read_secret() -> str:
    if sys.stdin.isatty():
        typed: str = click.prompt("Secret", hide_input=True, err=True)
        return typed
    # `echo` and editors end it with a line break, which is no part of it.
    return sys.stdin.buffer.read().decode("utf-8-sig", "surrogateescape").strip("\r\n")


def _print_report(report: RedactReport, verb: str, as_json: bool) -> None:
    if as_json:
        print_json(report)
    else:
        for place in report.places:
            click.echo(one_line(f"{place.session_id or '(values)'} · project {place.project} · {place.name}"))
        click.echo(f"{verb} {counted(len(report.places), 'place')} in {counted(len(report.sessions), 'session')}.")
        for path in report.files:
            click.echo(one_line(f"Left alone, and still holds it: {path}"))
    for problem in report.problems:
        say(one_line(problem))
    if report.problems:
        raise click.ClickException("Some of it is left, as listed above.")
