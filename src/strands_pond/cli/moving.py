"""The commands that move sessions in, across and out."""

import os

import click

from .. import clients
from ..errors import AmbiguousError, NotFoundError
from ..operations.reports import ImportReport, Resumed
from ..pond import Pond
from . import watching
from .context import CLIENT_NAMES, Context, complete, json_option, source_option, suggest_ids
from .output import counted, one_line, print_json, printable, progress, say


@click.command("import", help=f"Import sessions of {CLIENT_NAMES}. With no path, from the clients' usual folders.")
@click.argument("paths", nargs=-1, type=click.Path(readable=False))
@click.option("--watch", is_flag=True, help="Keep running, and import each turn as it is written.")
@json_option
@click.pass_obj
def import_(context: Context, paths: tuple[str, ...], watch: bool, as_json: bool) -> None:
    if watch:
        watching.run(context, paths, as_json)
        return
    places = paths or tuple(map(str, clients.usual_places()))
    if not places:
        raise NotFoundError("Found no client's sessions in their usual places. Name a file or folder to import.")
    for place in places:
        if "://" not in place and not os.path.exists(place):
            raise NotFoundError(f"There is no file or folder {place!r}. Check the path.")
    pond, total = context.open(create=True), ImportReport()
    for place in places:
        with progress(f"Importing {place}") as advance:
            report = pond.import_path(place, progress=advance)
        total += report

    if as_json:
        print_json(total)
    else:
        passed_over = f", {total.erased:,} passed over as erased" if total.erased else ""
        click.echo(
            f"Imported {counted(total.records, 'record')} into {counted(total.sessions, 'session')}; "
            f"{total.unchanged:,} unchanged{passed_over}."
        )
    if total.unknown and not as_json:
        click.echo(one_line(f"Kept, but not understood: {_by_kind(total.unknown)}."))
    for problem in total.problems:
        say(one_line(problem))
    if total.problems:
        raise click.ClickException(f"{counted(len(total.problems), 'problem')}, listed above. The rest was imported.")


@click.command()
@click.argument("session", required=False, shell_complete=suggest_ids)
@click.option("--last", is_flag=True, help="The latest session, instead of an id.")
@source_option
@click.option("--to", required=True, type=click.Choice(list(clients.targets())), help="The client to carry on in.")
@click.option(
    "--cwd", type=click.Path(file_okay=False), help="Where it will run.  [default: the session's folder, or this one]"
)
@click.option("--before", metavar="MESSAGE", help="Branch just before this message.")
@click.option("--into", metavar="PROJECT", help="The new session's project.")
@click.option("--agent", metavar="ID", help="Which Strands agent to read from, or to write for.")
@click.option("--folder", type=click.Path(file_okay=False), help="Write here, not in the client's own folder.")
@click.option("--max-tokens", type=click.IntRange(1), metavar="N", help="The most history to give another client.")
@json_option
@click.pass_obj
def resume(
    context: Context,
    session: str | None,
    last: bool,
    source: str | None,
    to: str,
    cwd: str | None,
    before: str | None,
    into: str | None,
    agent: str | None,
    folder: str | None,
    max_tokens: int | None,
    as_json: bool,
) -> None:
    """Carry a session on in any client. It never overwrites."""
    if last == (session is not None) or (source and not last):
        raise click.UsageError("Give a session's id, or else --last. --source goes with --last.")
    pond = context.open()
    project, session_id = _latest(pond, source) if session is None else complete(pond, session)
    try:
        found = pond.session(session_id)
    except AmbiguousError:
        # Only then is it confined, which also keeps the new session in that project.
        pond = pond.project(project)
        found = pond.session(session_id)
    if cwd is None and not os.path.isdir(found.cwd or ""):
        cwd = os.getcwd()
    resumed = pond.resume(
        session_id,
        to,
        cwd,
        before,
        project=into,
        agent_id=agent,
        folder=folder,
        write_files=True,
        max_tokens=max_tokens,
    )
    if as_json:
        return print_json(resumed)
    return click.echo(printable(describe(resumed, to)))


def _latest(pond: Pond, source: str | None) -> tuple[str, str]:
    if not (found := pond.sessions(source, limit=1)):
        raise NotFoundError("There is no session to resume. See `strands-pond sessions`.")
    return found[0].project, found[0].id


def _by_kind(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {kind}" for kind, count in counts.items())


def describe(resumed: Resumed, to: str) -> str:
    how = "with its original records" if resumed.fidelity == "native" and not resumed.omitted else "converted"
    lines = [f"Session {one_line(resumed.session_id)} is ready for {to}, {how} ({resumed.fidelity})."]
    if resumed.omitted:
        lines.append(one_line(f"Left out: {_by_kind(resumed.omitted)}."))
    return "\n".join([*lines, *(f"File: {path}" for path in resumed.paths), "Next:", f"  {resumed.next}"])


@click.command()
@click.argument("session", nargs=-1, metavar="[SESSION]", shell_complete=suggest_ids)
@click.argument("file", type=click.Path(dir_okay=False, readable=False))
@json_option
@click.pass_obj
def export(context: Context, session: tuple[str, ...], file: str, as_json: bool) -> None:
    """Write a session to a .md, .html or .jsonl FILE. With no session, write all of them to a .zip."""
    if len(session) > 1:
        raise click.UsageError("Give one session and one file, or only a .zip file.")
    pond, session_id = context.open(), None
    if session:
        project, session_id = complete(pond, session[0])
        pond = pond.project(project)
    with progress("Exporting"):
        path = pond.export(file, session_id)
    return print_json({"path": path}) if as_json else click.echo(one_line(f"Wrote {path}."))


@click.command()
@click.argument("destination", metavar="URL")
@json_option
@click.pass_obj
def copy(context: Context, destination: str, as_json: bool) -> None:
    """Back up, move or export to another store. It copies what is new, and verifies it."""
    pond = context.open()
    with Pond(destination) as target, progress(f"Copying to {target.url}") as advance:
        report = pond.copy_to(target, progress=advance)
    if as_json:
        print_json(report)
    else:
        notes = {"unchanged": report.unchanged, "erased there too": report.erased}
        details = "".join(f"; {count:,} {note}" for note, count in notes.items() if count)
        amount = f"{counted(report.records, 'record')} of {counted(report.sessions, 'session')}"
        click.echo(f"Copied and verified {amount}{details}.")
    if report.refused:
        raise click.ClickException(
            f"Refused {counted(report.refused, 'session')} already erased there. To keep them, copy to a new store."
        )
