"""The commands that erase and check."""

from datetime import timedelta
from functools import partial

import click

from ..errors import NotFoundError
from ..operations.reports import EraseReport
from .context import Context, json_option, suggest_ids
from .output import counted, one_line, print_json, progress, say, whereabouts
from .times import age

_NAMED_IN_A_QUESTION = 20
_TITLE_SHOWN = 60


@click.command()
@click.argument("session", required=False, shell_complete=suggest_ids)
@click.option("--all", "everything", is_flag=True, help="Everything in the --project.")
@click.option("--older-than", type=age, metavar="AGE", help="Every session idle for longer than this, such as 90d.")
@click.option("--cascade", is_flag=True, help="Also sessions that were made from it and continued.")
@click.option(
    "--allow-reuse/--no-reuse", default=None, help="Let the id be used again.  [default: only with --older-than]"
)
@click.option("--dry-run", is_flag=True, help="Only say what would go.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@json_option
@click.pass_obj
def erase(
    context: Context,
    session: str | None,
    everything: bool,
    older_than: timedelta | None,
    cascade: bool,
    allow_reuse: bool | None,
    dry_run: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Erase a session, a project or what is old, for good. A session takes its whole id."""
    if (session is None) != (everything or older_than is not None):
        raise click.UsageError("Give a session's whole id, or else --all or --older-than.")
    if session is None and cascade:
        raise click.UsageError("--cascade is for one session, not for --all or --older-than.")
    pond = context.open()
    if everything and older_than is None and context.project is None:
        raise click.ClickException("That would erase every project. Add --project NAME, or --older-than.")
    if session is None:
        run = partial(pond.erase_all, older_than, allow_reuse=allow_reuse)
    else:
        run = partial(pond.erase, session, bool(allow_reuse), cascade)
    try:
        if not (yes or dry_run):
            _confirm(run(dry_run=True))
        with progress("Erasing"):
            report = run(dry_run=dry_run)
    except NotFoundError as error:
        raise NotFoundError(f"{error} Erasing takes the whole id: see `strands-pond sessions`.") from error
    if as_json:
        return print_json(report)
    click.echo(
        "\n".join([*_lines(report, titled=dry_run), f"{'Would erase' if dry_run else 'Erased'} {_amount(report)}."])
    )
    for path in report.files:
        click.echo(one_line(f"Left alone, and written by resume: {path}"))
    return None


def _confirm(doomed: EraseReport) -> None:
    if not (doomed.sessions or doomed.values):
        return
    lines = _lines(doomed, titled=True)
    for line in lines[:_NAMED_IN_A_QUESTION]:
        say(line)
    if len(lines) > _NAMED_IN_A_QUESTION:
        say(f"… and {len(lines) - _NAMED_IN_A_QUESTION:,} more. --dry-run lists them all.")
    click.confirm(f"Erase {_amount(doomed)} for good?", abort=True, err=True)


def _lines(report: EraseReport, titled: bool) -> list[str]:
    """A title helps a person decide. Once it is erased, it does not belong in a job's log."""
    return [
        whereabouts(s.id, s.source, s.project)
        + (f"\n  {one_line(s.title)[:_TITLE_SHOWN]}" if titled and s.title else "")
        for s in report.sessions
    ]


def _amount(report: EraseReport) -> str:
    return counted(len(report.sessions), "session") + (
        f" and {counted(report.values, 'value')}" if report.values else ""
    )


@click.command()
@click.option("--check", is_flag=True, help="Verify every record, rebuild a damaged index, and finish erasures.")
@json_option
@click.pass_obj
def status(context: Context, check: bool, as_json: bool) -> None:
    """Count what the store holds, and check it."""
    pond = context.open()
    with progress("Checking" if check else "Counting"):
        found = pond.status(check)
    if as_json:
        print_json(found)
    else:
        from rich.filesize import decimal

        facts = {
            "Store": one_line(found.url),
            "Sessions": f"{found.sessions:,}",
            "Messages": f"{found.messages:,}",
            "Size": "known only to the server" if found.bytes is None else decimal(found.bytes),
            "Index lag": counted(found.index_lag, "record"),
            "Unfinished erasures": f"{found.unfinished_erasures:,}",
        }
        click.echo("\n".join(f"{name:<21}{value}" for name, value in facts.items()))
        for line in [*found.repairs, *found.problems] or (["Every record is sound."] if check else []):
            click.echo(one_line(line))
    if found.problems:
        raise click.ClickException(f"The store has {counted(len(found.problems), 'problem')}. Restore it from a copy.")
